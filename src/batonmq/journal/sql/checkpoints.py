"""A checkpoint is its framed parts, cut into rows, and a row that is added last to list it."""

from collections.abc import AsyncIterator, Iterator

from batonmq.journal.base import Checkpoint, LeftBehind
from batonmq.journal.format import (
    PART_HEADER_SIZE,
    damage,
    frame_size,
    pack_end,
    pack_part,
    unpack_part,
)
from batonmq.journal.sql.schema import READ_BUDGET, REQUEST_SIZE
from batonmq.journal.sql.session import Session


async def list_checkpoints(session: Session) -> dict[Checkpoint, int]:
    """Newest first, each with the id of its rows."""
    rows = await session.query(
        "SELECT at, epoch, id FROM {prefix}checkpoints ORDER BY at DESC, id DESC"
    )
    return {Checkpoint(at, epoch): rows_id for at, epoch, rows_id in rows}


def checkpoint_rows(parts: Iterator[bytes]) -> Iterator[bytes]:
    pending, count = bytearray(), 0
    for part in parts:
        pending += pack_part(count, part)
        count += 1
        while len(pending) >= REQUEST_SIZE:
            yield bytes(pending[:REQUEST_SIZE])
            del pending[:REQUEST_SIZE]
    yield bytes(pending) + pack_end(count)


async def read_parts(session: Session, checkpoint: Checkpoint) -> AsyncIterator[bytes]:
    rows_id = (await list_checkpoints(session)).get(checkpoint)
    where = f"{session.url}, table {session.url.prefix}checkpoint_data, checkpoint {rows_id}"
    dropped = LeftBehind(f"A checkpoint in {session.url} has been replaced by a newer one.")
    if rows_id is None:
        raise dropped
    pending, fetched, index = bytearray(), 0, 0
    while True:
        while len(pending) < (size := frame_size(bytes(pending[:PART_HEADER_SIZE]))):
            rows = await session.query(
                "SELECT at, data FROM {prefix}checkpoint_data "
                "WHERE checkpoint = $1 AND at >= $2 AND at < $3 ORDER BY at",
                rows_id,
                fetched,
                fetched + READ_BUDGET,
            )
            if not rows or rows[0][0] != fetched or not rows[0][1]:
                if rows_id not in (await list_checkpoints(session)).values():
                    raise dropped
                raise damage(where, f"the row at {fetched} is missing or cut short")
            for at, data in rows:
                if at == fetched:
                    pending += data
                    fetched += len(data)
        part = unpack_part(index, bytes(pending[:size]), where)
        if part is None:
            return
        del pending[:size]
        index += 1
        yield part
