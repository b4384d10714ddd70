"""Reads, verifies and repairs an archive, which is finished segments and nothing else."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Final

from batonmq.journal.base import Batch, Damaged, LeftBehind, StoreError
from batonmq.journal.care.source import Progress, no_progress
from batonmq.journal.care.survey import Report
from batonmq.journal.directory import layout
from batonmq.journal.directory.folder import Folder, reaching
from batonmq.journal.directory.segment import SegmentFile
from batonmq.journal.disk import Disk
from batonmq.journal.format import damage
from batonmq.model.position import offset_of, segment_of

SET_ASIDE: Final = "damaged"

_VOTES: Final = 5  # Files that are asked which store the archive is of.


class Archive:
    """The segments that a directory held when this was made. It blocks the loop."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.store_id = ""
        with reaching(path):
            files = layout.segment_files(os.listdir(path) if os.path.isdir(path) else [])
        self.names = {n: os.path.basename(layout.segment_name(n, e)) for n, e in sorted(files)}

    async def open(self, *, create: bool = False) -> None:
        votes: Counter[str] = Counter()
        with reaching(self.path), Folder(Disk(), self.path) as folder:
            for name in reversed(self.names.values()):
                data = folder.read(name, layout.FILE_HEADER_SIZE)
                header = layout.unpack_file_header(layout.Kind.SEGMENT, data, folder.where(name))
                votes.update([header.store_id] if header else [])
                if votes.total() == _VOTES:
                    break
        if not votes:
            raise damage(self.path, "the header of every segment is wrong")
        self.store_id = votes.most_common(1)[0][0]

    async def close(self) -> None:
        pass

    async def segments(self) -> dict[int, int]:
        with reaching(self.path), Folder(Disk(), self.path) as folder:
            return {number: folder.size(name) or 0 for number, name in self.names.items()}

    async def read_segment(self, number: int) -> AsyncIterator[Batch]:
        for batch in self.batches(number, self.store_id):
            yield batch

    def batches(self, number: int, store_id: str) -> Iterator[Batch]:
        with reaching(self.path), Folder(Disk(), self.path) as folder:
            if not folder.has(self.names[number]):
                raise LeftBehind(f"{folder.where(self.names[number])} has been removed.")
            with SegmentFile(folder, self.names[number], store_id) as file:
                end = file.start
                for batch in file.batches(end) if file.has_header() else ():
                    end = batch.end
                    yield batch
                is_short = end == file.start or end < self._known_end(folder, number, store_id)
                if is_short or not file.is_blank_from(end):
                    raise file.damage_at(end)

    def locate(self, position: int) -> str:
        path = os.path.join(self.path, self.names[segment_of(position)])
        return f"{path} at offset {offset_of(position)}"

    def _known_end(self, folder: Folder, number: int, store_id: str) -> int:
        """A file that is cut between two batches looks whole. Only the next one can tell."""
        if (name := self.names.get(number + 1)) is not None:
            with suppress(FileNotFoundError), SegmentFile(folder, name, store_id) as file:
                if file.has_header() and (first := file.header_at(file.start)):
                    return first.previous
        return 0


def is_archive(path: str) -> bool:
    return bool(Archive(path).names) and not os.path.exists(os.path.join(path, layout.IDENTITY))


async def verify_archive(archive: Archive, progress: Progress = no_progress) -> Report:
    try:
        found = await _damage_in(archive, progress)
    except Damaged as error:
        return Report(damage=[str(error)])
    sizes = await archive.segments()
    return Report(archive.store_id, len(sizes), sum(sizes.values()), damage=[*found.values()])


async def repair_archive(archive: Archive, progress: Progress = no_progress) -> list[str]:
    """Moves damaged segments aside whole, so that readers report a gap. Returns the damage."""
    store, last = os.path.split(os.path.realpath(archive.path))
    if last == layout.SEGMENTS and os.path.isdir(os.path.join(store, layout.EPOCHS)):
        raise StoreError(f"{archive.path} is part of a store. Repair {store} instead.")
    found = await _damage_in(archive, progress)
    with reaching(archive.path), Folder(Disk(), archive.path) as folder:
        for name in found:
            folder.make_directory(SET_ASIDE)
            folder.rename(name, f"{SET_ASIDE}/{name}")
            folder.sync_directory(SET_ASIDE)
            folder.sync_directory()
    return list(found.values())


async def _damage_in(archive: Archive, progress: Progress) -> dict[str, str]:
    await archive.open()
    found, done, sizes = {}, 0, await archive.segments()
    total = sum(sizes.values())
    for number, size in sizes.items():
        try:
            async for _ in archive.read_segment(number):
                pass
        except LeftBehind:
            continue
        except Damaged as error:
            found[archive.names[number]] = str(error)
        done += size
        progress("Reading", done, total)
    return found
