"""An archive is a directory of finished segment files, each holding only confirmed batches."""

from contextlib import suppress

from batonmq.journal.base import Unavailable
from batonmq.journal.directory.epochs import Seal
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.layout import FILE_HEADER_SIZE, Kind, unpack_file_header
from batonmq.journal.directory.segment import SegmentFile
from batonmq.model.position import segment_of


def archive_segment(store: Store, seal: Seal, number: int, archive: Folder) -> None:
    name = seal.segment_name(number)
    kept_as = name.rpartition("/")[2]
    if not store.has(name):
        return
    data = archive.read(kept_as, FILE_HEADER_SIZE)
    header = unpack_file_header(Kind.SEGMENT, data, archive.where(kept_as))
    if header and header.store_id != store.id:
        raise Unavailable(
            f"{archive.where(kept_as)} is from another store. Give each store its own archive."
        )
    _, sealed_end = seal.owner(number)
    with SegmentFile(store, name, store.id) as file:
        if sealed_end and segment_of(sealed_end) == number:
            end = sealed_end  # Its old master may yet write beyond, so it cannot be shared.
        else:
            end = file.end_of_file()
            with suppress(OSError):  # Another file system, most likely.
                store.disk.link(store.handle, name, archive.handle, kept_as)
                archive.sync_directory()
                return
        archive.publish(kept_as, file.chunks(file.start - FILE_HEADER_SIZE, end))
