"""What a master's store holds, and the reads that let a standby copy it."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Self

from batonmq.ha.replication.copy import Copy
from batonmq.ha.replication.frames import FetchCheckpoint, FetchSegment, Inventory, Pieces, Survey
from batonmq.ha.replication.staging import CHUNK_SIZE
from batonmq.journal.base import Checkpoint, Damaged, LeftBehind, Unavailable
from batonmq.journal.directory.checkpoints import read_parts
from batonmq.journal.directory.epochs import Mark, Seal
from batonmq.journal.directory.identity import Store
from batonmq.model.errors import ProtocolError, Refused
from batonmq.model.position import offset_of, segment_of


class Library:
    """Kept in memory, because a listing of files could not be of one moment."""

    def __init__(
        self, copy: Copy, seal: Seal, segments: dict[int, int], checkpoints: list[Checkpoint]
    ) -> None:
        self.term = copy.record.promised
        self.end = seal.end  # Of what is confirmed.
        self.written = seal.end.position
        self.tidied = 0
        self._copy, self._seal = copy, seal
        self._segments, self._checkpoints = segments, checkpoints

    @classmethod
    async def of(cls, copy: Copy, seal: Seal) -> Self:
        return cls(copy, seal, *await copy.listing(seal))

    def confirmed(self, end: Mark) -> None:
        self.end = end
        self._segments[segment_of(end.position)] = offset_of(end.position)

    async def note_checkpoints(self) -> None:
        _, self._checkpoints = await self._copy.listing(self._seal)
        self.tidied += 1

    def note_deleted(self, segments: Iterable[int]) -> None:
        for number in segments:
            self._segments.pop(number, None)
        self.tidied += 1

    def inventory(self) -> Inventory:
        """To be encoded at once: it shares what goes on changing."""
        return Inventory(
            self._copy.group,
            self.term,
            self._copy.record.nonces,
            self._seal,
            self.end,
            self.written,
            self._segments,
            self._checkpoints,
        )

    async def answer(self, request: Survey | FetchSegment | FetchCheckpoint) -> Inventory | Pieces:
        if request.term != self.term:
            raise Refused("that request is for another epoch")
        if isinstance(request, Survey):
            return self.inventory()
        try:
            return await self._copy.read(partial(self._read, request))
        except Damaged as damage:
            raise Unavailable(f"the master's store is damaged: {damage}") from None

    def _read(self, request: FetchSegment | FetchCheckpoint, store: Store) -> Pieces:
        if request.offset < 0 or (isinstance(request, FetchSegment) and request.size < 0):
            raise ProtocolError("a standby asked for bytes before the start of a file")
        with suppress(FileNotFoundError, LeftBehind):
            if isinstance(request, FetchCheckpoint):
                where = request.checkpoint, request.index, request.offset
                return Pieces(*read_parts(store, *where, CHUNK_SIZE))
            with store.opened(self._seal.segment_name(request.number)) as file:
                return Pieces(
                    [store.disk.read(file, request.offset, min(request.size, CHUNK_SIZE))]
                )
        return Pieces(None)
