"""Verify and backup: read all of a store, and prove that a broker could start from what was read.

A master may be deleting as we read, so reading goes in rounds until nothing needed is missing.
"""

from dataclasses import dataclass, field
from itertools import compress
from typing import Final

from batonmq.core.records import UnreadableRecord, read_records
from batonmq.core.state import State
from batonmq.journal.base import Batch, Checkpoint, Damaged, LeftBehind, Unavailable
from batonmq.journal.care.builder import StoreBuilder
from batonmq.journal.care.source import Progress, Source, no_progress, restore
from batonmq.journal.directory.writer import CHECKPOINTS_KEPT
from batonmq.journal.disk import Disk
from batonmq.journal.format import damage
from batonmq.model.errors import quoted
from batonmq.model.position import (
    BATCH_HEADER_SIZE,
    ORIGIN,
    offset_of,
    segment_of,
    segment_start,
)

MAX_ROUNDS: Final = 50


@dataclass
class Report:
    store_id: str = ""
    segments: int = 0
    size: int = 0
    checkpoints: int = 0
    messages: dict[str, int] = field(default_factory=dict)  # Waiting, in each queue.
    damage: list[str] = field(default_factory=list)


async def verify(source: Source, progress: Progress = no_progress) -> Report:
    survey = _Survey(source, progress, None)
    try:
        await source.open(create=False)
        await survey.run()
    except Damaged as error:  # Of the id or the seal, without which nothing else can be found.
        survey.found(error)
    return survey.report


async def backup(source: Source, path: str, progress: Progress = no_progress) -> Report:
    """Copy the store to a new directory store. Raises `Damaged` if the copy would lack anything."""
    await source.open(create=False)
    with StoreBuilder(Disk(), path, source.store_id) as copy:
        survey = _Survey(source, progress, copy)
        await survey.run()
        copy.finish()
    return survey.report


class _Survey:
    def __init__(self, source: Source, progress: Progress, copy: StoreBuilder | None) -> None:
        self.report = Report()
        self._source = source
        self._progress = progress
        self._copy = copy
        self._ends: dict[int, int] = {}  # Of the segments that were read to their end.
        self._damaged: set[int] = set()
        self._base: Checkpoint | None = None
        self._state: State | None = None  # That of `_base` and of the batches up to `_end`.
        self._end = ORIGIN
        self._epoch: int | None = None  # Of the last batch that was applied.
        self._was_overtaken = False

    def found(self, error: Damaged) -> None:
        if self._copy:
            raise error
        if str(error) not in self.report.damage:
            self.report.damage.append(str(error))

    async def run(self) -> None:
        self.report.store_id = self._source.store_id
        for round_ in range(MAX_ROUNDS):
            try:
                if self._state is None:
                    await self._load(from_oldest=round_ == 0 and not self._copy)
                if await self._read_round():
                    return self._sum_up()
            except LeftBehind:
                self._state = None
        raise Unavailable("The master deletes faster than the store can be read. Try again later.")

    async def _load(self, *, from_oldest: bool) -> None:
        """Verify reads every checkpoint, and the batches that a fall back on the oldest needs."""
        checkpoints = await self._checkpoints()
        self.report.checkpoints = 1 if self._copy and checkpoints else len(checkpoints)
        self._base, self._state, self._end, self._epoch = None, State(), ORIGIN, None
        failure = None
        for checkpoint in checkpoints:
            state = State()
            parts: list[bytes] = []
            try:
                await restore(self._source, checkpoint, state, parts.append if self._copy else None)
            except Damaged as error:
                failure = failure or error
                if not self._copy:
                    self.found(error)
                continue
            self._base, self._state, self._end = checkpoint, state, checkpoint.position
            if self._copy:
                self._copy.set_checkpoint(checkpoint, parts)
            if not from_oldest:
                break
        if failure and self._base is None:
            self.found(failure)

    async def _checkpoints(self) -> list[Checkpoint]:
        """A crash can bring a dropped one back, without the segments that followed it."""
        return (await self._source.checkpoints())[:CHECKPOINTS_KEPT]

    async def _read_round(self) -> bool:
        """Whether nothing is left to read."""
        sizes = await self._source.segments()
        first = segment_of(self._end)
        wanted = [n for n in sorted(sizes) if n >= first or n not in self._ends]
        for number in [n for n in self._ends if n >= first and n not in sizes]:
            self._forget(number)
        self._was_overtaken = False
        done, total = 0, sum(sizes[number] for number in wanted)
        for number in wanted:
            await self._read_segment(number, done, total)
            done += sizes[number]
        if self._state is None:
            return bool(self.report.damage)
        if self._was_overtaken:  # What we have is whole, but older than when we began.
            return False
        needed = {number for number, used in self._state.usage.items() if used}
        needed |= {segment_of(self._end)} - {0}
        missing = needed - self._ends.keys() - self._damaged
        if missing & sizes.keys() or (missing and await self._is_outdated()):
            return False
        self._check_messages(self._state)
        if missing and not self.report.damage:
            self.found(damage(self._source.locate(self._end), "the file is missing"))
        await self._check_end()
        return True

    async def _read_segment(self, number: int, done: int, total: int) -> None:
        end = None
        try:
            async for batch in self._source.read_segment(number):
                await self._take(batch)
                end = batch.end
                self._progress("Reading", min(done + offset_of(end), total), total)
        except LeftBehind:
            end = None
            self._was_overtaken |= number >= segment_of(self._end)
        except UnreadableRecord as error:
            self._give_up_on(number, damage(self._source.locate(error.position), str(error)))
        except Damaged as error:
            self._give_up_on(number, error)
        if end is not None:
            self._ends[number] = end
        else:
            self._forget(number)

    def _forget(self, number: int) -> None:
        self._ends.pop(number, None)
        if self._epoch and number == segment_of(self._end):  # It may have been left out.
            self._state = None
        if self._copy:
            self._copy.drop(number)

    def _give_up_on(self, number: int, error: Damaged) -> None:
        self.found(error)
        self._damaged.add(number)
        if number >= segment_of(self._end):
            self._state = None

    async def _take(self, batch: Batch) -> None:
        if self._epoch and batch.epoch > self._epoch and batch.previous < self._end:
            self._state = None  # We had read a batch that a takeover has since left out.
        if self._state and batch.end > self._end and batch.previous != self._end:
            await self._report_gap(batch)
        if self._state and batch.end > self._end:
            self._state.apply_batch(batch.payload, batch.position)
            self._end, self._epoch = batch.end, batch.epoch
        elif not self._copy:
            for _ in read_records(batch.payload, batch.position + BATCH_HEADER_SIZE):
                pass
        if self._copy:
            self._copy.add(batch)

    async def _report_gap(self, batch: Batch) -> None:
        self._state = None
        if not await self._is_outdated():
            number = segment_of(self._end)
            if segment_of(batch.previous) == number:
                start = self._end
            else:
                start = segment_start(number + 1 if number in self._ends or not number else number)
            what = "confirmed batches are missing from here on, and no older checkpoint covers them"
            self.found(damage(self._source.locate(start), what))

    async def _is_outdated(self) -> bool:
        """Whether the master may have deleted what follows our checkpoint."""
        checkpoints = await self._checkpoints()
        if self._base is None:
            return len(checkpoints) > self.report.checkpoints
        return self._base not in checkpoints

    def _check_messages(self, state: State) -> None:
        for queue, backlog in state.backlogs.items():
            lost: dict[int, list[int]] = {}
            for chunk in backlog.chunks():
                for position in compress(chunk.positions, chunk.status):
                    if position >= self._ends.get(segment_of(position), 0):
                        lost.setdefault(segment_of(position), []).append(position)
            for number, positions in lost.items():
                if number not in self._damaged:
                    what = f"{len(positions)} waiting message(s) of {quoted(queue)} are missing"
                    self.found(damage(self._source.locate(min(positions)), what))

    async def _check_end(self) -> None:
        """Following fails if more is known to have been confirmed than is there."""
        try:
            await self._source.follow(self._end)
        except Damaged as error:
            self.found(error)
        except LeftBehind as error:
            if await self._is_outdated():
                return  # What we have read is whole, and the master has moved on.
            more_existed = any(each.position > self._end for each in await self._checkpoints())
            if more_existed and segment_of(self._end) + 1 not in await self._source.segments():
                self.found(damage(self._source.locate(self._end), str(error).rstrip(".")))

    def _sum_up(self) -> None:
        self.report.segments = len(self._ends.keys() | self._damaged)
        self.report.size = sum(map(offset_of, self._ends.values()))
        if self._state:
            backlogs = self._state.backlogs.items()
            self.report.messages = {queue: log.count for queue, log in backlogs if log.count}
