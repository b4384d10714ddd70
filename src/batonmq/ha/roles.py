"""One broker's life in its group: follow, take over, serve, step down, and follow again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, NoReturn, Protocol, TypeVar

from batonmq.config.schema import Config
from batonmq.ha.board import Role, RoleBoard
from batonmq.ha.election import Standing, decide
from batonmq.ha.follower import Follower
from batonmq.ha.lease import Progress, keep_lease
from batonmq.ha.locker import Holder, Locker, LockState, Offer, Sighting, Vetting
from batonmq.ha.tasks import first_of
from batonmq.journal.base import Deposed, Journal, Unavailable, Writer
from batonmq.model.errors import Refused

log = logging.getLogger(__name__)

FOLLOW_PERIOD: Final = 0.05
RETRY_PERIOD: Final = 0.1
_FAILBACK_PAUSE: Final = 20  # Leases, after a preferred broker failed to take the role.

T = TypeVar("T")


class Service(Protocol):
    """What a master does with the role."""

    def check(self, seen: Sighting) -> None:
        """Called once at start. Raises if this broker could never serve."""

    async def serve(
        self, follower: Follower, writer: Writer, progress: Progress, reason: str
    ) -> NoReturn:
        """Serve clients until cancelled or `Deposed`, and drop them all on the way out."""

    async def wind_down(self) -> None:
        """Beside `serve`: stop taking work, and finish what has been taken."""


@dataclass(frozen=True)
class _Parting:
    state: LockState
    reason: str


class Roles:
    def __init__(
        self,
        config: Config,
        journal: Journal,
        locker: Locker,
        me: Holder,
        service: Service,
        board: RoleBoard,
    ) -> None:
        self._config, self._ha = config, config.ha
        self._journal, self._locker, self._me = journal, locker, me
        self._service, self._board = service, board
        self.follower = Follower(journal, config.store.duplicate_window)
        self._time = asyncio.get_running_loop().time
        self._stopping = asyncio.Event()
        self._handover = asyncio.Event()
        self._promoted = False
        self._wants_role_back = config.ha.preferred
        self._no_failback_until = 0.0
        self._led_epoch = 0
        self._watched_term: int | None = None
        self._moved_at = self._time()
        self._follow_trouble: str | None = None
        self._vetting = locker if isinstance(locker, Vetting) else None
        self._may_be_stale = self._vetting is not None  # With no master to measure its lag by.

    def stop(self) -> None:
        self._stopping.set()

    async def hand_over(self) -> None:
        """Begin a planned switch of master."""
        if self._board.role is not Role.MASTER:
            raise Refused(f"this broker is not the master ({self._board.reason}); ask the master")
        give_up = self._time() + self._ha.lease
        while await self._locker.best_offer() is Offer.NONE:
            if self._time() > give_up:
                raise Refused("no standby is ready to take over; start one, or let it catch up")
            await asyncio.sleep(RETRY_PERIOD)
        self._handover.set()

    def promote(self) -> None:
        """Take the role even though it was kept for another broker, or this copy may be stale."""
        board = self._board
        if board.role is Role.MASTER or board.master is not None:
            raise Refused("the group has a live master; run `batonmq handover` on it instead")
        if self._vetting:
            self._vetting.check_promotion()
        self._promoted = True

    async def run(self) -> None:
        """Until `stop`. Raises a `BatonError` that needs an operator."""
        await first_of(self._stopping.wait(), self._open())
        while not self._stopping.is_set():
            reason = await first_of(self._until_stopped(), self._follow(), self._await_lock())
            await self._hold_lock(reason)

    async def _until_stopped(self) -> None:
        await self._stopping.wait()

    async def _open(self) -> bool:
        await self._patiently(self._journal.open)
        self._service.check(await self._patiently(lambda: self._locker.observe(0)))
        return True

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await call()
            except Unavailable as error:
                self._board.wait(str(error), troubled=True)
                await asyncio.sleep(RETRY_PERIOD)

    async def _follow(self) -> NoReturn:
        follower = self.follower
        while True:
            before = follower.position, follower.epoch
            try:
                await follower.advance()
                self._follow_trouble = None
            except Unavailable as error:
                self._follow_trouble = str(error)
                follower.caught_up, follower.lag = False, None
            if before != (follower.position, follower.epoch):
                self._moved_at = self._time()
            self._show_progress()
            idle = follower.caught_up or self._follow_trouble
            await asyncio.sleep(FOLLOW_PERIOD if idle else 0)

    def _show_progress(self) -> None:
        follower, board = self.follower, self._board
        board.epoch = follower.epoch or board.epoch  # A new follower has read nothing yet.
        board.lag = None if self._may_be_stale else follower.lag

    async def _await_lock(self) -> str | None:
        """Returns, with the reason, once the lock is ours."""
        wait, free = 0.0, (Sighting(LockState.HELD), 0.0)
        while True:
            try:
                seen = await self._locker.observe(wait)
                if (seen.term, seen.holder) != (free[0].term, free[0].holder) or (
                    free[0].state is LockState.HELD and seen.holder != self._me
                ):
                    free = seen, self._time()
                if reason := await self._consider(seen, self._time() - free[1]):
                    return reason
            except Unavailable as error:
                self._board.wait(str(error), troubled=True)
                await asyncio.sleep(RETRY_PERIOD)
                wait = 0.0
                continue
            wait = self._ha.renewal_period / 2 if self._board.ready else FOLLOW_PERIOD
            if seen.state is not LockState.HELD:
                is_recent = self._time() - free[1] < self._ha.lease
                await asyncio.sleep(FOLLOW_PERIOD / 5 if is_recent else RETRY_PERIOD)

    async def _consider(self, seen: Sighting, free_for: float) -> str | None:
        follower, board = self.follower, self._board
        held_by_other = seen.state is LockState.HELD and seen.holder != self._me
        if held_by_other:
            self._watched_term, self._promoted, self._led_epoch = seen.term, False, 0
        vetting = self._vetting
        objection = await vetting.objection(has_master=held_by_other) if vetting else None
        self._may_be_stale = objection is not None and not (held_by_other and follower.lag)
        self._show_progress()
        standing = Standing(
            self._me,
            follower.caught_up,
            free_for,
            quiet_for=self._time() - self._moved_at,
            saw_holder_serve=self._watched_term == seen.term,
            overtaken=0 < self._led_epoch < follower.epoch,
            promoted=self._promoted,
            objection=objection,
            has_listeners=bool(self._config.listen),
        )
        decision = decide(seen, standing, self._ha)
        if decision.acquire:
            if seen.holder == self._me and seen.state is LockState.RELEASED_TO_PREFERRED:
                self._no_failback_until = self._time() + _FAILBACK_PAUSE * self._ha.lease
            if vetting:
                vetting.overrule(standing.promoted)
            return decision.reason if await self._locker.acquire(seen) else None
        ready = not objection and _is_small(follower.lag) and (follower.caught_up or board.ready)
        offer = Offer.PREFERRED if self._wants_role_back else Offer.READY
        await self._locker.offer(offer if ready and self._config.listen else Offer.NONE)
        if self._follow_trouble:
            board.wait(self._follow_trouble, troubled=True)
        elif held_by_other or ready or objection:
            master = seen.holder if held_by_other else None
            is_stuck = bool(objection) and not held_by_other and free_for > self._ha.lease / 2
            troubled = decision.mistake or is_stuck
            board.stand_by(decision.reason, ready=ready, master=master, troubled=troubled)
        else:
            board.wait(decision.reason)
        return None

    async def _hold_lock(self, reason: str | None) -> None:
        """Lead if the lock was won, and in any case leave it free."""
        parting = _Parting(LockState.RELEASED, "it is stopping")
        writers: list[Writer] = []
        try:
            if reason is not None:
                self._promoted, self._wants_role_back = False, self._ha.preferred
                self._handover.clear()
                progress = Progress()
                lease = keep_lease(self._locker, self._ha, progress)
                parting = await first_of(self._lead(progress, writers, reason), lease)
        except Deposed as error:
            parting = _Parting(LockState.RELEASED, str(error))
        finally:
            if reason is not None:
                self._board.step_down(parting.reason, stopping=self._stopping.is_set())
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(self._ha.lease):
                    await self._locker.release(parting.state)
        # The state may be ahead of the journal, so it is thrown away. A write that still hangs
        # keeps this broker from competing for a role that it could not fill.
        self.follower = Follower(self._journal, self._config.store.duplicate_window)
        for writer in writers:
            await first_of(writer.close(), self._after_stopping())

    async def _after_stopping(self) -> None:
        await self._stopping.wait()
        await asyncio.sleep(self._ha.lease)

    async def _lead(self, progress: Progress, writers: list[Writer], reason: str) -> _Parting:
        follower = self.follower
        follower.replayed = 0
        await self._patiently(lambda: progress.watch(self._locker.offer(Offer.NONE)))
        writer = await self._patiently(lambda: progress.watch(self._journal.take_over()))
        writers.append(writer)
        progress.steps = lambda: writer.steps
        self._led_epoch = writer.epoch
        follower.caught_up = False
        while not follower.caught_up:
            await self._patiently(lambda: progress.watch(follower.advance()))
        if follower.position != writer.sealed_end or follower.epoch > writer.epoch:
            raise Deposed("another broker took over before this one could serve")
        serving = self._service.serve(follower, writer, progress, reason)
        return await first_of(serving, self._part(), self._explain_delay(progress))

    async def _explain_delay(self, progress: Progress) -> NoReturn:
        while True:
            await asyncio.sleep(self._ha.renewal_period)
            if self._board.role is not Role.MASTER and progress.trouble:
                self._board.wait(progress.trouble, troubled=True)

    async def _part(self) -> _Parting:
        parting = await first_of(self._on_stop(), self._on_handover(), self._on_failback())
        with suppress(TimeoutError):
            async with asyncio.timeout(self._ha.lease):
                await self._service.wind_down()
        return parting

    async def _on_stop(self) -> _Parting:
        await self._stopping.wait()
        state = LockState.RELEASED if self._ha.failover_on_shutdown else LockState.RESERVED
        return _Parting(state, "it is stopping")

    async def _on_handover(self) -> _Parting:
        await self._handover.wait()
        self._wants_role_back = False  # Or failback would undo what the operator asked for.
        return _Parting(LockState.RELEASED, "an operator asked for a handover")

    async def _on_failback(self) -> _Parting:
        yields = self._ha.allow_failback and not self._ha.preferred
        while True:
            await asyncio.sleep(self._ha.renewal_period)
            if not self._config.listen:  # It leads only so that another can copy its store.
                with suppress(Unavailable):
                    if await self._locker.best_offer() is not Offer.NONE:
                        return _Parting(LockState.RELEASED, "a broker with listeners is ready")
            elif yields and self._time() >= self._no_failback_until:
                with suppress(Unavailable):
                    if await self._locker.best_offer() is Offer.PREFERRED:
                        reason = "the preferred broker is ready to take the role back"
                        return _Parting(LockState.RELEASED_TO_PREFERRED, reason)


def _is_small(lag: int | None) -> bool:
    """A standby of a busy master is seldom exactly level, and need not be to take over."""
    return lag is not None and lag < 50_000
