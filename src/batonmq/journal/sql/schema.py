"""The journal's tables. They hold the bytes that a directory's files would, cut into rows."""

from typing import Final

from batonmq.journal.sql.tables import TableSet

ROW_SIZE: Final = 256 << 10  # MySQL reads a whole row to return any part of it.
REQUEST_SIZE: Final = 4 * ROW_SIZE  # Escaping can double it; `mysql.MIN_PACKET` allows for that.
READ_BUDGET: Final = 2 << 20

TABLES: Final = TableSet(
    "journal",
    version=1,
    columns={
        # One row, and the fence: every change is guarded by an update of it. `nonce` names the
        # epoch's owner. `written` is ahead of `confirmed` while a large batch is on its way in.
        "head": "id INTEGER PRIMARY KEY, store VARCHAR(32) NOT NULL, epoch BIGINT NOT NULL, "
        "nonce BIGINT NOT NULL, confirmed BIGINT NOT NULL, records BIGINT NOT NULL, "
        "written BIGINT NOT NULL, checkpoint BIGINT NOT NULL, touches BIGINT NOT NULL",
        # Never deleted: they prove to a reader that the history it saw is still the history.
        "epochs": "epoch BIGINT PRIMARY KEY, nonce BIGINT NOT NULL, sealed_end BIGINT",
        # `size` is null until the next segment starts. A dropped one only awaits its sweep.
        "segments": "number BIGINT PRIMARY KEY, epoch BIGINT NOT NULL, size BIGINT, "
        "dropped INTEGER NOT NULL",
        # `at` is the position of the row's first byte. No row spans two batches.
        "batches": "at BIGINT PRIMARY KEY, data {blob} NOT NULL",
        "checkpoints": "id BIGINT PRIMARY KEY, at BIGINT NOT NULL, epoch BIGINT NOT NULL",
        "checkpoint_data": "checkpoint BIGINT NOT NULL, at BIGINT NOT NULL, "
        "data {blob} NOT NULL, PRIMARY KEY (checkpoint, at)",
    },
)
