"""The `Writer` of a replicated journal: it syncs here and on the standbys at the same time."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from batonmq.ha.lease import Awaiting
from batonmq.ha.replication import decisions
from batonmq.ha.replication.copy import Copy, Pen
from batonmq.ha.replication.feed import PATIENCE, Feed
from batonmq.ha.replication.frames import (
    Append,
    Card,
    Confirmed,
    Done,
    FetchCheckpoint,
    FetchSegment,
    Follow,
    Join,
    Leave,
    Survey,
    Synced,
)
from batonmq.ha.replication.history import newness_of
from batonmq.ha.replication.library import Library
from batonmq.ha.replication.link import BEATS_PER_LEASE, unexpected
from batonmq.ha.replication.mesh import Caller, Mesh
from batonmq.ha.replication.rules import Rules
from batonmq.ha.tasks import Signal, end_task, first_of
from batonmq.journal.base import Batch, Deposed, Unavailable
from batonmq.model.errors import BatonError, Refused, quoted
from batonmq.wire.link.framing import encode_frame

log = logging.getLogger(__name__)


class Master:
    def __init__(
        self,
        copy: Copy,
        pen: Pen,
        library: Library,
        rules: Rules,
        mesh: Mesh,
        card: Callable[[], Card],
        copies_needed: Callable[[], int],
        lease: float,
    ) -> None:
        self.library, self.rules = library, rules
        self.feeds: dict[str, Feed] = {}  # By seat.
        self.ended: Exception | None = None
        self._copy, self._mesh, self._card = copy, mesh, card
        self._local, self._appender = pen
        self._copies_needed, self._lease = copies_needed, lease
        self._in_flight: Batch | None = None
        # A broker appends only once it has found its store whole. Until then no other copy is made
        # like this one or leaves the in-sync set, or the loss of a file here would be the group's.
        self._has_appended = False
        self._newest_call: dict[str, int] = {}  # By seat.
        self._beats = 0
        self._trouble: str | None = None
        self._tidying = asyncio.Lock()
        self._answered, self._reseated = Signal(), asyncio.Event()
        self._task = asyncio.create_task(self._run())

    @property
    def epoch(self) -> int:
        return self._local.epoch

    @property
    def sealed_end(self) -> int:
        return self._local.sealed_end

    @property
    def steps(self) -> int:
        return self._local.steps

    @property
    def short_of_space(self) -> bool:
        return self._local.short_of_space or any(f.short_of_space for f in self.feeds.values())

    async def append(self, batch: Batch) -> None:
        self._check()
        if not self._has_appended:
            self._has_appended = True
            self._answered.fire()
        if self._in_flight is not batch:  # Otherwise the caller is trying again.
            self._in_flight, self.library.written = batch, batch.end
            if feeds := [feed for feed in self.feeds.values() if feed.has_joined]:
                frame = encode_frame(Append(batch))
                for feed in feeds:
                    feed.send_batch(frame)
        await self._local.append(batch)
        began = self._beats
        while obstacle := self._obstacle_to_commit(batch.end):
            if self._beats > began + 1:
                raise self._held_up(obstacle)
            await self._answered.next()
        self._in_flight = None
        self.library.confirmed(self._appender.confirmed)

    async def announce(self) -> None:
        self._check()
        mark = self._appender.vouched = self.library.end
        for feed in self.feeds.values():
            if feed.has_joined:
                in_sync = feed.copy in self.rules.in_sync
                feed.send(encode_frame(Confirmed(mark, self.library.tidied, in_sync)))
        await self._local.announce()
        # An idle master must notice it too.
        if self._has_appended and (obstacle := self._obstacle(mark.position)):
            raise self._held_up(obstacle)

    async def save_checkpoint(self, position: int, parts: Iterator[bytes]) -> None:
        async with self._tidying:
            await self._local.save_checkpoint(position, parts)
            await self.library.note_checkpoints()

    async def delete(self, segments: Iterable[int]) -> None:
        segments = list(segments)
        async with self._tidying:
            self.library.note_deleted(segments)
            await self._local.delete(segments)

    def end(self, why: Exception, *, parting: bool = False) -> None:
        """Confirm nothing more."""
        if self.ended is None:
            self.ended = why
            self._appender.vouched = self.library.end
            history = self.library.inventory().history
            self._copy.newness = newness_of(history, self.library.term.promotions)
            if parting:
                self.rules.part(self.feeds.values())
            for feed in self.feeds.values():
                feed.link.close()
            self.feeds.clear()
            self._task.cancel()
            self._answered.fire()
            self._mesh.changed.fire()

    async def close(self) -> None:
        self.end(Deposed(f"epoch {self.epoch} has ended"))
        await end_task(self._task)
        await self._local.close()

    async def lend(self, caller: Caller, request: Survey | FetchSegment | FetchCheckpoint) -> None:
        if feed := self.feeds.get(self.rules.seat(caller.card.copy)):
            feed.note_request()
        caller.link.send(await self.library.answer(request))

    async def feed(self, caller: Caller, request: Follow) -> None:
        """Serve one standby for as long as its link lasts."""
        seat = self.rules.seat(caller.card.copy)
        if request.term != self.library.term or caller.order < self._newest_call.get(seat, 0):
            raise Refused("that request to follow is out of date")
        if old := self.feeds.get(seat):
            old.link.close()
        feed = self.feeds[seat] = Feed(caller)
        self._newest_call[seat] = caller.order
        self.rules.note_cleared()
        self._reseat()
        try:
            await feed.link.ask(Done(), Join)
            await self._answered.until(lambda: self._has_appended or self.ended)
            self._check()
            async with self._tidying:  # What the inventory lists stays until it has been copied.
                self._join(feed)
                self._note(feed, await feed.link.expect(Synced))
            while isinstance(frame := await feed.link.receive(), Synced):
                self._note(feed, frame)
            if not isinstance(frame, Leave):
                raise unexpected(frame)
            if self.feeds.get(seat) is feed:
                self.rules.note_cleared()
                self._drop(seat, feed, "it is stopping")
        except BatonError as error:
            self._drop(seat, feed, str(error))

    def _join(self, feed: Feed) -> None:
        feed.has_joined = True
        feed.send(encode_frame(self.library.inventory()))
        if self._in_flight:
            feed.send_batch(encode_frame(Append(self._in_flight)))

    def _note(self, feed: Feed, answer: Synced) -> None:
        was_level = feed.is_level
        feed.answered(answer, self.library.end.position)
        if feed.is_level and not was_level:
            log.info("%s has caught up", quoted(feed.name))
            self._reseat()
        self._answered.fire()

    def _drop(self, seat: str, feed: Feed, why: str) -> None:
        feed.link.close()
        if self.feeds.get(seat) is feed:
            del self.feeds[seat]
            if feed.has_joined:
                log.warning("lost the standby %s: %s", quoted(feed.name), why)
            self._reseat()

    def _reseat(self) -> None:
        self._reseated.set()
        self._answered.fire()

    def _check(self) -> None:
        if self.ended:
            raise self.ended

    def _obstacle_to_commit(self, end: int) -> str | None:
        for feed in self.feeds.values():
            if feed.holds_up_the_commit:
                return f"waiting for {quoted(feed.name)} to sync"
        return self._obstacle(end)

    def _obstacle(self, end: int) -> str | None:
        self._check()
        synced = [feed.copy for feed in self.feeds.values() if (feed.synced or -1) >= end]
        if obstacle := self.rules.obstacle(synced):
            return f"{obstacle}; {self._trouble}" if self._trouble else obstacle
        needed = self._copies_needed()
        if needed > 1 and 1 + sum(copy in self.rules.in_sync for copy in synced) < needed:
            return f"waiting until {needed} copies are in sync"
        return None

    def _held_up(self, obstacle: str) -> Unavailable:
        is_coming = any(feed.is_busy for feed in self.feeds.values())
        return Awaiting(obstacle) if is_coming else Unavailable(obstacle)

    async def _run(self) -> None:
        try:
            await first_of(self._beat(), self._tend())
        except Exception as error:
            self.end(error)

    async def _beat(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._lease / BEATS_PER_LEASE)
            self._beats += 1
            if objection := decisions.objection_to_going_on(self._card(), self._mesh.cards):
                raise Deposed(objection)
            for seat, feed in list(self.feeds.items()):
                if why := feed.beat(self._lease / BEATS_PER_LEASE):
                    self._drop(seat, feed, why)
            self._reseat()

    async def _tend(self) -> NoReturn:
        await self._answered.until(lambda: self._has_appended)
        while True:
            self._reseated.clear()
            try:
                await self.rules.tend(self.feeds, self._awaited())
                if self.rules.in_sync and not self._copy.record.paired:
                    await self._copy.update(paired=True)
                self._trouble = None
            except Unavailable as error:
                self._trouble = str(error)
            self._answered.fire()
            await self._reseated.wait()

    def _awaited(self) -> list[str]:
        """A new master gives the standbys that are alive a moment, rather than go on alone."""
        if self._beats >= PATIENCE:
            return []
        return [card.copy for card in self._mesh.cards if not card.leading]
