"""The `Journal` of a replicated broker: reads of its own copy, which catching up may replace."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from batonmq.ha.follower import Rewritten
from batonmq.ha.replication.replica import Replica
from batonmq.journal.base import Checkpoint, Tail, Writer
from batonmq.journal.directory import DirectoryJournal
from batonmq.model.errors import BatonError
from batonmq.model.position import ORIGIN, Span, segment_of

T = TypeVar("T")


class ReplicatedJournal:
    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self._copy = replica.copy
        self._local = DirectoryJournal(self._copy.path, disk=self._copy.disk)
        self._installs = -1  # How many there had been when `_local` was opened.

    @property
    def store_id(self) -> str:
        return self._copy.group

    async def open(self) -> None:
        await self.replica.open()

    async def checkpoints(self) -> list[Checkpoint]:
        found = await self._read(lambda local: local.checkpoints())
        self._copy.rewound_to, self._copy.shortcut = None, ORIGIN  # The caller is starting afresh.
        return found

    async def read_checkpoint(self, checkpoint: Checkpoint) -> AsyncIterator[bytes]:
        try:
            async for part in self._local.read_checkpoint(checkpoint):
                yield part
        except BatonError:
            if self._is_current():
                raise
        if not self._is_current():
            raise Rewritten("The store was replaced while a checkpoint was read.")

    async def follow(self, after: int) -> Tail:
        tail = await self._read(lambda local: self._follow(local, after))
        confirmed = self.replica.standby.confirmed
        if confirmed is None or confirmed.records <= (tail.records or 0):
            return tail
        return replace(tail, records=confirmed.records)

    async def read(self, spans: Sequence[Span]) -> list[bytes]:
        return await self._read(lambda local: local.read(spans))

    async def segments(self) -> dict[int, int]:
        return await self._read(lambda local: local.segments())

    def locate(self, position: int) -> str:
        return self._local.locate(position)

    async def take_over(self) -> Writer:
        return await self.replica.take_over()

    async def close(self) -> None:
        await self.replica.close()
        await self._local.close()

    async def _follow(self, local: DirectoryJournal, after: int) -> Tail:
        if (common := self._copy.rewound_to) is not None and after > common:
            raise Rewritten("Batches that were read have been set aside.")
        if segment_of(self._copy.shortcut) > segment_of(after) + 1:
            raise Rewritten("Loading the master's checkpoint is quicker than reading on.")
        self._copy.rewound_to = None
        return await local.follow(after)

    def _is_current(self) -> bool:
        return self._installs == self._copy.installs

    async def _read(self, call: Callable[[DirectoryJournal], Awaitable[T]]) -> T:
        """Whatever was read while the store was being replaced means nothing, errors included."""
        while True:
            if not self._is_current():
                self._local, self._installs = await self._copy.reader()
                continue
            try:
                result = await call(self._local)
            except BatonError:
                if self._is_current():
                    raise
            else:
                if self._is_current():
                    return result
