"""Reads a directory store that may have lost its id, its seal or any part of any file."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Final

from batonmq.journal.base import Checkpoint, Damaged, LeftBehind, StoreError
from batonmq.journal.directory import epochs, layout
from batonmq.journal.directory.checkpoints import read_parts
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.identity import Store, read_id
from batonmq.journal.directory.layout import FILE_HEADER_SIZE, Kind, unpack_file_header
from batonmq.journal.format import unpack_header
from batonmq.model.position import BATCH_HEADER_SIZE, Span, offset_of, segment_of, segment_start

_BLOCK: Final = 4096


def recover_id(folder: Folder) -> str:
    """Every file names its store."""
    with suppress(Damaged):
        if store_id := read_id(folder):
            return store_id
    votes: Counter[str] = Counter()
    kinds = {layout.SEGMENTS: Kind.SEGMENT, layout.EPOCHS: Kind.SEAL}
    for directory, kind in kinds.items():
        for name in folder.names(directory):
            data = folder.read(name, FILE_HEADER_SIZE)
            if header := unpack_file_header(kind, data, folder.where(name)):
                votes[header.store_id] += 1
    if not votes:
        raise StoreError(f"No file in {folder.path} says what store it is of. Restore a backup.")
    return votes.most_common(1)[0][0]


class DirectoryWreck:
    """It blocks the loop, which is the tool's alone."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listed = layout.segment_files(store.names(layout.SEGMENTS))
        try:
            self._seal = epochs.look(store).seal
        except Damaged:
            self._seal = self._guess_seal()
        head = epochs.read_head(store, self._seal.epoch) or self._seal.end
        checkpoints = layout.checkpoint_files(store.names(layout.CHECKPOINTS))
        self._checkpoints = [found for found in reversed(checkpoints) if self._seal.includes(found)]
        self.confirmed = max([head.position, *(found.position for found in self._checkpoints)])

    @property
    def store_id(self) -> str:
        return self._store.id

    async def checkpoints(self) -> list[Checkpoint]:
        return self._checkpoints

    async def read_checkpoint(self, checkpoint: Checkpoint) -> AsyncIterator[bytes]:
        index = 0
        offset: int | None = FILE_HEADER_SIZE
        while offset is not None:  # Part by part, to have all that come before any damage.
            try:
                parts, offset = read_parts(self._store, checkpoint, index, offset, 1)
            except OSError as error:
                raise LeftBehind(str(error)) from error
            index += len(parts)
            for part in parts:
                yield part

    async def segments(self) -> dict[int, int]:
        return {
            number: self._store.size(layout.segment_name(number, epoch)) or 0
            for number, epoch in self._listed
            if epoch == self._seal.owner(number)[0]
        }

    async def segment_image(self, number: int) -> bytes:
        name = self._seal.segment_name(number)
        size = self._store.size(name) or 0
        _, end = self._seal.owner(number)
        if end and segment_of(end) == number:
            size = min(size, offset_of(end))
        return self._read(name, 0, size)

    async def read(self, spans: Sequence[Span]) -> list[bytes]:
        name = self._seal.segment_name
        return [self._read(name(segment_of(at)), offset_of(at), size) for at, size in spans]

    def locate(self, position: int) -> str:
        return self._store.where(self._seal.segment_name(segment_of(position)), offset_of(position))

    def _read(self, name: str, offset: int, size: int) -> bytes:
        """Blocks that the disk cannot read come as zeros."""
        try:
            with self._store.opened(name) as file:
                return self._store.disk.read(file, offset, size)
        except FileNotFoundError:
            return b""
        except PermissionError:
            raise
        except OSError:
            if size <= _BLOCK:
                return bytes(size)
        starts = range(offset, offset + size, _BLOCK)
        return b"".join(self._read(name, at, min(_BLOCK, offset + size - at)) for at in starts)

    def _guess_seal(self) -> epochs.Seal:
        """Each epoch's first batch says where the one before it ended."""
        firsts: dict[int, int] = {}
        for number, epoch in self._listed:
            firsts.setdefault(epoch, number)
        ends: list[tuple[int, int]] = []
        newest = later = max(firsts, default=0)
        for epoch in sorted(firsts, reverse=True)[1:]:
            if firsts[epoch] < firsts[later]:
                ends.append((epoch, self._end_before(firsts[later], later, epoch)))
                later = epoch
        return epochs.Seal(newest, tuple(reversed(ends)))

    def _end_before(self, number: int, epoch: int, earlier_epoch: int) -> int:
        name = layout.segment_name(number, epoch)
        header = unpack_header(self._read(name, FILE_HEADER_SIZE, BATCH_HEADER_SIZE))
        last = max(n for n, each in self._listed if each == earlier_epoch and n < number)
        if header and segment_of(header.previous) == last:
            return header.previous
        size = self._store.size(layout.segment_name(last, earlier_epoch)) or 0
        return segment_start(last) + max(size - FILE_HEADER_SIZE, 0)
