"""Rebuilds the state from whatever survives. In doubt, a message is kept and marked redelivered."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Final, NamedTuple

from batonmq.core.backlog import Chunk
from batonmq.core.records import Copied, Declared, Deleted, Record, Removed, Stored
from batonmq.core.state import State
from batonmq.journal.base import Damaged, LeftBehind
from batonmq.journal.care.scavenge import Find, scavenge
from batonmq.journal.care.source import Progress, Wreck, restore
from batonmq.model.destination import QUEUE, Destination
from batonmq.model.position import ORIGIN, segment_of, segment_start

ORPHANS: Final = "queue://batonmq.salvaged"


@dataclass
class Gap:
    """Records that are gone. Any messages among them were numbered between these two."""

    where: str
    size: int | None
    after_number: int
    before_number: int | None = None


class Survivor(NamedTuple):
    number: int
    queue: str
    position: int
    size: int
    deliveries: int
    deadline: int


class Salvage:
    def __init__(self, wreck: Wreck, progress: Progress) -> None:
        self.state = State()
        self.gaps: list[Gap] = []
        self.epoch = 0
        self.last_segment = 0
        self._wreck = wreck
        self._progress = progress
        self._end = ORIGIN
        self._unbounded_gaps: list[Gap] = []
        # Copies whose originals are gone. They come in no order, so a backlog cannot take them.
        self._copies: dict[str, dict[int, Survivor]] = {}

    async def run(self, confirmed: int = ORIGIN) -> None:
        """`confirmed` is how far the journal is known to have reached."""
        await self._load_checkpoint()
        sizes = await self._wreck.segments()
        self.last_segment = max([*sizes, segment_of(self._end), segment_of(confirmed)])
        wanted = [number for number in sorted(sizes) if number >= segment_of(self._end)]
        done, total = 0, sum(sizes[number] for number in wanted)
        for number in wanted:
            for find in scavenge(await self._wreck.segment_image(number), number):
                self._take(find)
            done += sizes[number]
            self._progress("Salvaging", done, total)
        self._reach(confirmed)

    def destination_of(self, queue: str) -> str:
        """Where a queue's messages go: itself, unless nothing says any more what it was."""
        return queue if queue in self.state.declared else ORPHANS

    def survivors(self) -> Iterator[Survivor]:
        """Each message that should be waiting, once for each of its queues, by number."""
        lanes = [
            _survivors_in(queue, lane.chunks)
            for queue, backlog in self.state.backlogs.items()
            for lane in backlog.lanes
        ]
        return heapq.merge(*lanes, *(sorted(copies.values()) for copies in self._copies.values()))

    async def _load_checkpoint(self) -> None:
        remains: State | None = None
        for checkpoint in await self._wreck.checkpoints():
            self.epoch = max(self.epoch, checkpoint.epoch)
            state = State()
            try:
                await restore(self._wreck, checkpoint, state)
            except (Damaged, LeftBehind):
                remains = remains if remains and remains.declared else state
                continue
            self.state, self._end = state, checkpoint.position
            return
        if remains:  # Its first parts name the subscriptions, which nothing else may.
            self.state.notes = remains.notes
            for declared in remains.declared.values():
                self.state.declare(declared)

    def _take(self, find: Find) -> None:
        if find.position < self._end:
            find = _from(self._end, find)
            if not find.records and not find.holes:
                return
        if find.header:
            self._reach(find.header.previous)
            self.epoch = max(self.epoch, find.header.epoch)
        elif segment_of(find.position) > segment_of(self._end) + 1:
            self._reach(find.position)
        holes = list(find.holes)
        for record, position, size in find.records:
            while holes and holes[0][0] < position:
                self._lose(*holes.pop(0))
            # Half a transaction must not remove a message whose successor was in the other half.
            if not (find.holes and isinstance(record, Removed | Deleted)):
                self._apply(record, position, size)
        for hole in holes:
            self._lose(*hole)
        ends = [at + size for _, at, size in find.records] + [sum(hole) for hole in find.holes]
        self._end = max(find.header.end if find.header else self._end, *ends, find.position)
        if find.header:
            self.state.records = find.header.records

    def _reach(self, position: int) -> None:
        """Note as lost whatever lay between our end and `position`."""
        if position <= self._end:
            return
        if segment_of(position) == segment_of(self._end):
            self._lose(self._end, position - self._end)
        else:
            self._lose(segment_start(segment_of(self._end) + 1), None)

    def _lose(self, position: int, size: int | None) -> None:
        gap = Gap(self._wreck.locate(position), size, self.state.last_number)
        self.gaps.append(gap)
        self._unbounded_gaps.append(gap)

    def _apply(self, record: Record, position: int, size: int) -> None:
        if isinstance(record, Stored):
            if record.number <= self.state.last_number:
                return  # From a batch that was never confirmed, and whose seal is lost.
            while self._unbounded_gaps:
                self._unbounded_gaps.pop().before_number = record.number
        if isinstance(record, Stored | Copied):
            for queue in record.queues:
                self._find_room(queue, record, position, size)
        elif isinstance(record, Removed):
            for number in record.numbers:
                self._copies.get(record.queue, {}).pop(number, None)
        elif isinstance(record, Deleted):
            self._copies.pop(record.queue, None)
        self.state.apply(record, position, size)

    def _find_room(self, queue: str, record: Stored | Copied, position: int, size: int) -> None:
        if queue not in self.state.declared and queue.startswith(QUEUE):
            self.state.declare(Declared(queue, Destination(queue)))
        backlog = self.state.backlogs.get(queue)
        if backlog is None or (isinstance(record, Copied) and not backlog.find(record.number)):
            deadline = record.deadline
            survivor = Survivor(record.number, queue, position, size, 0, deadline)
            self._copies.setdefault(queue, {})[record.number] = survivor


def _from(position: int, find: Find) -> Find:
    """The part of `find` that a checkpoint at `position` does not cover."""
    records = [found for found in find.records if found[1] >= position]
    return Find(position, None, records, [hole for hole in find.holes if sum(hole) > position])


def _survivors_in(queue: str, chunks: list[Chunk]) -> Iterator[Survivor]:
    for chunk in chunks:
        for at in compress(range(len(chunk.status)), chunk.status):
            deadline = chunk.deadlines[at] if chunk.deadlines else 0
            place = chunk.positions[at], chunk.sizes[at]
            yield Survivor(chunk.numbers[at], queue, *place, chunk.counts[at], deadline)
