"""An archive is a directory of finished segment files, each holding only confirmed batches."""

from collections.abc import Iterator
from contextlib import suppress

from batonmq.journal.base import Unavailable
from batonmq.journal.directory.epochs import Seal
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.layout import FILE_HEADER_SIZE
from batonmq.journal.directory.segment import SegmentFile
from batonmq.model.position import segment_of


def archive_segment(store: Store, seal: Seal, number: int, archive: Folder) -> None:
    name = seal.segment_name(number)
    kept_as = name.rpartition("/")[2]
    if not store.has(name):
        return
    _, sealed_end = seal.owner(number)
    is_cut = sealed_end is not None and segment_of(sealed_end) == number
    with SegmentFile(store, name, store.id) as file:
        start = file.start - FILE_HEADER_SIZE
        end = sealed_end if sealed_end and is_cut else file.end_of_file()
        if archive.has(kept_as):
            _check_same(archive, kept_as, file.chunks(start, end))
        elif is_cut or not _link(store, name, archive, kept_as):  # An old master may write on.
            archive.publish(kept_as, file.chunks(start, end))
    archive.sync_directory()


def _link(store: Store, name: str, archive: Folder, kept_as: str) -> bool:
    with suppress(OSError):  # Another file system, most likely.
        store.disk.link(store.handle, name, archive.handle, kept_as)
        return True
    return False


def _check_same(archive: Folder, name: str, chunks: Iterator[bytes]) -> None:
    """A master may have died between archiving a segment and deleting it."""
    offset = 0
    with archive.opened(name) as file:
        for chunk in chunks:
            if archive.disk.read(file, offset, len(chunk)).rstrip(b"\0") != chunk.rstrip(b"\0"):
                raise Unavailable(
                    f"{archive.where(name)} is from another history. "
                    "Give each store, and each restored backup, an archive of its own."
                )
            offset += len(chunk)
