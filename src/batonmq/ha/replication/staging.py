"""Brings the master's files into `incoming/`, while the store itself stays whole and usable."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Final

from batonmq.ha.replication.copy import Contents, Copy
from batonmq.ha.replication.frames import FetchCheckpoint, FetchSegment, Inventory, Pieces
from batonmq.ha.replication.history import History, common_end
from batonmq.ha.replication.install import INCOMING, incoming
from batonmq.ha.replication.link import Link
from batonmq.journal.base import Checkpoint, LeftBehind, Unavailable
from batonmq.journal.directory import layout
from batonmq.journal.directory.checkpoints import checkpoint_pieces
from batonmq.journal.directory.folder import CREATE_NEW
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.layout import FILE_HEADER_SIZE
from batonmq.journal.directory.segment import SegmentFile
from batonmq.journal.format import pack_end, pack_part
from batonmq.model.position import SEGMENT_SHIFT, offset_of, segment_of

CHUNK_SIZE: Final = 4 << 20  # Each costs a round trip and a sync.


class Staging:
    """Outlives a connection, so that a long catch-up goes on where it broke off."""

    def __init__(self, copy: Copy) -> None:
        self.copied = self.missing = 0  # Bytes of segments.
        self._copy = copy
        self._sizes: dict[int, int] = {}  # Of the segments that are here, synced and checked.
        self._checkpoint: Checkpoint | None = None
        self._source: History = ()

    async def fetch(self, link: Link, wanted: Inventory, had: Contents) -> bool:
        """Get what `had` lacks. False if the master deleted some of it first."""
        self._forget_what_differs(wanted)
        common = common_end(had.history, wanted.history)
        starts = {
            n: self._sizes.get(n) or _own_part(had, common, wanted, n) for n in wanted.segments
        }
        due = [n for n in sorted(starts) if not self._is_here(had, common, wanted, n)]
        self.missing = sum(wanted.segments[n] - starts[n] for n in due)
        is_whole = True
        for number in due:
            try:
                await self._fetch_segment(link, wanted, number, starts[number])
            except LeftBehind:
                is_whole = False
        for checkpoint in wanted.checkpoints[:1]:
            if checkpoint not in had.checkpoints or checkpoint.position > common:
                is_whole &= await self.fetch_checkpoint(link, wanted, checkpoint)
        await self._copy.visit(partial(_remove_all_but, self._names(wanted)))
        return is_whole

    async def fetch_checkpoint(self, link: Link, wanted: Inventory, checkpoint: Checkpoint) -> bool:
        if checkpoint == self._checkpoint:
            return True
        name = incoming(layout.checkpoint_name(checkpoint))
        header = next(checkpoint_pieces(wanted.group, checkpoint, ()))
        await self._copy.visit(partial(_begin, name, [header]))
        index, size = 0, len(header)
        offset: int | None = FILE_HEADER_SIZE
        while offset is not None:
            reply = await link.ask(FetchCheckpoint(wanted.term, checkpoint, index, offset), Pieces)
            if reply.pieces is None:
                return False
            frames = [pack_part(index + n, part) for n, part in enumerate(reply.pieces)]
            index, offset = index + len(frames), reply.next_offset
            frames += [pack_end(index)] if offset is None else []
            await self._copy.visit(partial(_write, name, size, frames))
            size += sum(map(len, frames))
        self._checkpoint = checkpoint
        return True

    def forget(self) -> None:
        """Call before the files are used up."""
        self._sizes, self._checkpoint, self.copied, self.missing = {}, None, 0, 0

    def _forget_what_differs(self, wanted: Inventory) -> None:
        common = common_end(self._source, wanted.history)
        self._source = wanted.history
        self._sizes = {
            number: size
            for number, size in self._sizes.items()
            if number << SEGMENT_SHIFT | size <= common and size <= wanted.segments.get(number, 0)
        }
        checkpoint = self._checkpoint
        if checkpoint and (
            checkpoint.position > common or checkpoint not in wanted.checkpoints[:1]
        ):
            self._checkpoint = None

    def _is_here(self, had: Contents, common: int, wanted: Inventory, number: int) -> bool:
        size = wanted.segments[number]
        if number in self._sizes:
            return self._sizes[number] == size
        is_exact = common == had.end.position == number << SEGMENT_SHIFT | size
        is_finished = number < min(segment_of(common), segment_of(wanted.confirmed.position))
        return number in had.segments and (is_exact or is_finished)

    def _names(self, wanted: Inventory) -> set[str]:
        names = [wanted.seal.segment_name(number) for number in self._sizes]
        names += [layout.checkpoint_name(self._checkpoint)] if self._checkpoint else []
        return set(map(incoming, names))

    async def _fetch_segment(self, link: Link, wanted: Inventory, number: int, start: int) -> None:
        own, size = wanted.seal.segment_name(number), wanted.segments[number]
        name = incoming(own)
        if self._sizes.pop(number, None) is None:
            await self._copy.visit(partial(_begin_with, name, own, start))
        for offset in range(start, size, CHUNK_SIZE):
            length = min(CHUNK_SIZE, size - offset)
            reply = await link.ask(FetchSegment(wanted.term, number, offset, length), Pieces)
            if reply.pieces is None:
                self.missing -= size - offset
                raise LeftBehind(own)
            await self._copy.visit(partial(_write, name, offset, reply.pieces))
            self.copied, self.missing = self.copied + length, self.missing - length
        await self._copy.visit(partial(_check, name, wanted.group, start, size))
        self._sizes[number] = size


def _own_part(had: Contents, common: int, wanted: Inventory, number: int) -> int:
    """How many of a segment's first bytes the store already has."""
    if number not in had.segments or number > segment_of(common):
        return 0
    shared = offset_of(common) if number == segment_of(common) else had.segments[number]
    return min(shared, wanted.segments[number])


def _begin(name: str, pieces: Iterable[bytes], store: Store) -> None:
    store.remove(name)  # It may be a second name of a file that is in use.
    with store.opened(name, CREATE_NEW) as file:
        offset = 0
        for piece in pieces:
            store.disk.write(file, offset, [piece])
            offset += len(piece)
        if offset:
            store.disk.sync(file)


def _begin_with(name: str, own: str, size: int, store: Store) -> None:
    if not size:
        return _begin(name, (), store)
    with store.opened(own) as file:
        chunks = range(0, size, CHUNK_SIZE)
        _begin(
            name, (store.disk.read(file, at, min(CHUNK_SIZE, size - at)) for at in chunks), store
        )


def _write(name: str, offset: int, pieces: list[bytes], store: Store) -> None:
    """Synced through the handle that wrote it, which is the only one sure to hear of a failure."""
    with store.opened(name, os.O_RDWR) as file:
        store.disk.write(file, offset, [b"".join(pieces)])
        store.disk.sync(file)


def _check(name: str, group: str, start: int, size: int, store: Store) -> None:
    with SegmentFile(store, name, group) as file:
        end = max(file.start, file.number << SEGMENT_SHIFT | start)
        for batch in file.batches(end):
            end = batch.end
        is_complete = offset_of(file.end_of_file()) == size
        if not (file.has_header() and is_complete and file.is_blank_from(end)):
            raise Unavailable(
                f"segment {file.number} came from the master damaged at offset {offset_of(end)}; "
                "run `batonmq journal verify` on the master's store"
            )


def _remove_all_but(names: set[str], store: Store) -> None:
    for name in store.names(INCOMING):
        if name not in names:
            store.remove(name)
