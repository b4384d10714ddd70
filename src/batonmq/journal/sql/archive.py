"""Copies a finished segment out of the database, into the file a directory store would archive."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial

from batonmq.journal.base import Batch, Unavailable
from batonmq.journal.directory.folder import Folder, make_path, reaching
from batonmq.journal.directory.layout import (
    FILE_HEADER_SIZE,
    Kind,
    segment_name,
    unpack_file_header,
)
from batonmq.journal.directory.segment import segment_header
from batonmq.journal.disk import Disk, Worker
from batonmq.journal.format import pack_header
from batonmq.journal.sql.schema import READ_BUDGET
from batonmq.model.position import offset_of


async def archive_segment(
    path: str, store_id: str, number: int, epoch: int, batches: AsyncIterator[Batch], worker: Worker
) -> None:
    disk, name = Disk(), segment_name(number, epoch).rpartition("/")[2]
    opened = ExitStack()  # Only `worker` touches it, so a cancelled call cleans up in order.

    def begin() -> tuple[Folder, str, int]:
        make_path(disk, path)
        folder = opened.enter_context(Folder(disk, path))
        kept = folder.read(name, FILE_HEADER_SIZE)
        header = unpack_file_header(Kind.SEGMENT, kept, folder.where(name))
        if header and header.store_id != store_id:
            raise Unavailable(
                f"{folder.where(name)} is from another store. Give each store its own archive."
            )
        return folder, *opened.enter_context(folder.drafting(name))

    def finish() -> None:
        disk.sync(file)
        folder.rename(draft, name)
        folder.sync_directory()

    with reaching(path):
        try:
            folder, draft, file = await worker.run(begin)
            offset, pieces = 0, [segment_header(store_id, number, epoch)]
            async for batch in batches:
                pieces += pack_header(batch), batch.payload
                if offset_of(batch.end) - offset >= READ_BUDGET:
                    await worker.run(partial(disk.write, file, offset, [b"".join(pieces)]))
                    offset, pieces = offset_of(batch.end), []
            await worker.run(partial(disk.write, file, offset, [b"".join(pieces)]))
            await worker.run(finish)
        finally:
            await worker.run(opened.close)
