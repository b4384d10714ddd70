"""The commit loop: drives the core, and lets nothing out until what it rests on is durable.

One commit is in flight at a time. Whatever connections do meanwhile forms the next batch.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import accumulate
from time import perf_counter
from typing import Final, NoReturn, Protocol, TypeVar

from batonmq.core.broker import Broker
from batonmq.core.records import UnreadableRecord
from batonmq.core.upkeep import Upkeep
from batonmq.ha.follower import damage_at
from batonmq.ha.lease import Progress
from batonmq.ha.tasks import first_of
from batonmq.journal.base import Batch, Damaged, Deposed, Journal, LeftBehind, Unavailable, Writer
from batonmq.model.position import Span

TICK: Final = 0.025
ANNOUNCE_PERIOD: Final = 0.1
MAX_BATCH_BYTES: Final = 8 * 1024 * 1024  # Beyond it, sockets are not read until it is cut.
_LAZY_BYTES: Final = 256 * 1024
_LAZY_SECONDS: Final = 0.05  # With a tick, how long records that nobody waits for may wait.
_RETRY_PERIOD: Final = 0.05
_COMMIT_BOUNDS: Final = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5]

T = TypeVar("T")


class Outlet(Protocol):
    """Something that holds output back, such as a connection."""

    def seal(self) -> None:
        """What has been gathered so far belongs to the batch just cut."""

    def release(self) -> None:
        """What was sealed may go out."""


class _Waiter:
    def __init__(self, at_cut: Callable[[], None] | None) -> None:
        self._at_cut = at_cut
        self.released = asyncio.Event()

    def seal(self) -> None:
        if self._at_cut is not None:
            self._at_cut()

    def release(self) -> None:
        self.released.set()


class Engine:
    def __init__(
        self,
        broker: Broker,
        upkeep: Upkeep,
        journal: Journal,
        writer: Writer,
        progress: Progress,
        clock: Callable[[], float],
    ) -> None:
        self.broker, self.upkeep, self.writer = broker, upkeep, writer
        self._journal, self._progress, self._clock = journal, progress, clock
        self.confirmed = broker.log.end
        self.outlets: dict[Outlet, None] = {}  # Those that have gathered output since the last cut.
        self.after_cut: list[Callable[[], None]] = []  # Readers that wait for a smaller batch.
        self.giving_way: deque[Callable[[], None]] = deque()  # Until deliveries have caught up.
        self.accepting = True  # A handshake may end after its listener has closed.
        self.commits = 0
        self.commit_seconds = 0.0
        self._commit_buckets = [0] * (len(_COMMIT_BOUNDS) + 1)
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()
        self._turn_due = self._ended = False
        self._sealed: list[Outlet] = []
        self._batch: Batch | None = None  # In flight.
        self._lazy_since: float | None = None
        self._announce_at = 0.0
        self._spans: list[Span] = []  # Being read.
        self._read_wanted = asyncio.Event()
        self._resting: asyncio.Future[None] | None = None  # The writer, with nothing to write.
        self._failure: asyncio.Future[NoReturn] = self._loop.create_future()

    async def run(self) -> NoReturn:
        try:
            await first_of(self._write(), self._read(), self._tick(), self._failed())
            raise AssertionError("the engine's activities end only by raising")
        finally:
            self._ended, self.accepting = True, False

    def wake(self) -> None:
        """Call before using the core from outside a turn. A turn follows the present callbacks."""
        if not self._turn_due:
            self._turn_due = True
            self.broker.now = int(self._clock() * 1000)
            if not self._rouse_writer():
                self._loop.call_soon(self._turn)

    async def durable(self, at_cut: Callable[[], None] | None = None) -> None:
        """Wait until all that is done so far is. `at_cut` runs with the state at a batch's end."""
        waiter = _Waiter(at_cut)
        self.outlets[waiter] = None
        self.wake()
        await waiter.released.wait()

    def commit_histogram(self) -> list[tuple[float, int]]:
        """Bounds in seconds, and how many commits took no longer."""
        return list(zip(_COMMIT_BOUNDS, accumulate(self._commit_buckets), strict=False))

    async def flush(self) -> None:
        """Commit everything, and tell the followers."""
        await self.durable()
        await self.durable()  # Releasing output may acknowledge what it delivered.
        finished, self._announce_at = self._progress.finished, 0.0
        while self._announce_at == 0 or self._progress.finished == finished:
            self.wake()
            await asyncio.sleep(0.001)

    def _rouse_writer(self) -> bool:
        """It takes the next turn itself, so that no input slips in between a cut and its write."""
        resting, self._resting = self._resting, None
        if resting is None or resting.cancelled():
            return False
        resting.set_result(None)
        return True

    def _turn(self) -> None:
        self._turn_due = False
        if self._ended:
            return
        try:
            self._advance()
        except Exception as error:
            self._ended = True
            self._failure.set_exception(error)

    def _advance(self) -> None:
        broker = self.broker
        broker.run()
        if broker.reads.waiting and not self._spans:
            self._spans = broker.reads.start(self.confirmed)
            if self._spans:
                self._read_wanted.set()
        if self._batch is None:
            if broker.log.size and self._commit_is_due():
                self._cut()
            elif self.outlets:
                self._seal()
                self._release()
        if broker.dirty:
            self.wake()
        if self.giving_way:
            self._loop.call_soon(self._resume_readers)

    def _resume_readers(self) -> None:
        while self.giving_way and not self.broker.is_behind and not self._ended:
            self.giving_way.popleft()()

    def _commit_is_due(self) -> bool:
        broker = self.broker
        if (
            self.outlets
            or broker.log.size > _LAZY_BYTES
            or (broker.reads.waiting and not self._spans)
        ):
            return True
        if self._lazy_since is None:
            self._lazy_since = self._loop.time()
        return self._loop.time() - self._lazy_since >= _LAZY_SECONDS

    def _cut(self) -> None:
        broker = self.broker
        position, previous, payload = broker.log.cut()
        self._batch = Batch(
            position, previous, broker.epoch, broker.state.records, broker.now, payload
        )
        self.upkeep.appended(broker.log.end)
        self._lazy_since = None
        self._seal()
        self._rouse_writer()
        if self.after_cut:
            for resume in self.after_cut:
                self._loop.call_soon(resume)
            self.after_cut = []

    def _seal(self) -> None:
        self._sealed, self.outlets = list(self.outlets), {}
        for outlet in self._sealed:
            outlet.seal()

    def _release(self) -> None:
        sealed, self._sealed = self._sealed, []
        for outlet in sealed:
            outlet.release()

    async def _write(self) -> NoReturn:
        writer, watch, broker = self.writer, self._progress.watch, self.broker
        while True:
            if self._batch is None:
                resting = self._resting = self._loop.create_future()
                await resting
                self._turn()
            if (batch := self._batch) is not None:
                began = perf_counter()  # The loop's clock has only whole milliseconds.
                await self._append(batch)
                self.commits += 1
                took = perf_counter() - began
                self.commit_seconds += took
                self._commit_buckets[bisect_left(_COMMIT_BOUNDS, took)] += 1
                self.confirmed, self._batch = batch.end, None
                self._release()
                if self.outlets or broker.log.size or broker.dirty or broker.reads.waiting:
                    self.wake()
            if self._loop.time() >= self._announce_at:
                with suppress(Unavailable):
                    await watch(writer.announce())
                self._announce_at = self._loop.time() + ANNOUNCE_PERIOD
            broker.room.disk_full = writer.short_of_space

    async def _append(self, batch: Batch) -> None:
        await self._patiently(lambda: self._progress.watch(self.writer.append(batch)))

    async def _read(self) -> NoReturn:
        while True:
            await self._read_wanted.wait()
            self._read_wanted.clear()
            try:
                records = await self._patiently(lambda: self._journal.read(self._spans))
                self.wake()
                self.broker.reads.finish(records)
            except UnreadableRecord as error:
                await self._blame_the_store(damage_at(self._journal, error))
            except (LeftBehind, Damaged) as error:
                await self._blame_the_store(error)
            self._spans = []

    async def _blame_the_store(self, error: LeftBehind | Damaged) -> NoReturn:
        """A later master may rightly have deleted what this one still wants."""
        tail = await self._patiently(lambda: self._epoch_now())
        if tail > self.broker.epoch:
            raise Deposed("another broker has taken over")
        if isinstance(error, Damaged):
            raise error
        raise Damaged(f"{error}; restore a backup, or run `batonmq journal repair`")

    async def _epoch_now(self) -> int:
        try:
            return (await self._journal.follow(self.confirmed)).epoch
        except LeftBehind:
            return self.broker.epoch + 1

    async def _tick(self) -> NoReturn:
        while True:
            self.wake()
            self.broker.timers.uptime = self._loop.time() - self._began
            self.broker.tick()
            await asyncio.sleep(TICK)

    async def _failed(self) -> NoReturn:
        await self._failure

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Clients wait meanwhile. The lease bounds how long."""
        while True:
            try:
                return await call()
            except Unavailable:
                await asyncio.sleep(_RETRY_PERIOD)
