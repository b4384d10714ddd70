"""What a copy remembers about its place in the group, in one small file beside its journal."""

from typing import Final

import msgspec
from msgspec import Struct

from batonmq.ha.replication.frames import Inventory
from batonmq.ha.replication.history import Term
from batonmq.journal.base import Damaged, StoreError
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.layout import REPLICA_STATE
from batonmq.journal.format import checksummed, is_intact
from batonmq.model.values import UNDECODABLE

VERSION: Final = 1
_CHECKSUM_SIZE: Final = 8


class _Versioned(Struct, frozen=True):
    version: int


class Record(_Versioned, frozen=True):
    copy: str  # Names this directory. The journal's own id names the group.
    promised: Term = Term()  # It follows no earlier master.
    promotions: int = 0  # Of the master that its journal came from.
    has_right: bool = False  # To confirm alone, in a pair.
    paired: bool = False  # It has been in sync with another copy.
    nonces: dict[int, str] = {}  # By epoch.
    installing: Inventory | None = None  # What the store is being changed into.


def read_record(folder: Folder) -> Record | None:
    data = folder.read(REPLICA_STATE)
    if data is None:
        return None
    try:
        if is_intact(data):
            text = data[:-_CHECKSUM_SIZE]
            version = msgspec.json.decode(text, type=_Versioned).version
            if version > VERSION:
                raise StoreError(
                    f"{folder.where(REPLICA_STATE)} has version {version}, and this batonmq "
                    f"reads only up to {VERSION}; upgrade batonmq"
                )
            return msgspec.json.decode(text, type=Record)
    except UNDECODABLE:
        pass
    raise Damaged(
        f"{folder.where(REPLICA_STATE)} is damaged; empty the directory to fill it from the "
        "master, or delete that file if this is the group's only copy"
    )


def write_record(folder: Folder, record: Record) -> None:
    folder.publish(REPLICA_STATE, [checksummed(msgspec.json.encode(record))])
