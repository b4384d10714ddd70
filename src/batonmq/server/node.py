"""One member of a group, wired together without a socket, so that the simulation runs it too."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn, Protocol

from batonmq.config.schema import Config
from batonmq.core.backlog import IN_MEMORY
from batonmq.core.broker import Broker
from batonmq.core.log import Log
from batonmq.core.records import RECORDS_VERSION, EpochBegan
from batonmq.core.upkeep import Upkeep, segment_size_for
from batonmq.ha.board import Role, RoleBoard
from batonmq.ha.follower import Follower
from batonmq.ha.lease import Progress
from batonmq.ha.locker import Holder, Locker, Sighting
from batonmq.ha.lockers import lock_kind
from batonmq.ha.roles import Roles
from batonmq.ha.tasks import first_of
from batonmq.journal.base import Damaged, Deposed, Journal, Unavailable, Writer
from batonmq.model.position import segment_start
from batonmq.network.network import Network
from batonmq.protocols.registry import HANDLERS
from batonmq.server.bridges import Bridges
from batonmq.server.engine import Engine
from batonmq.server.housekeeping import keep_house

log = logging.getLogger(__name__)


class Doors(Protocol):
    """How clients reach a master."""

    def check(self, seen: Sighting) -> None:
        """Called once at start. Raises if they could never open."""

    async def open(self, engine: Engine) -> None: ...

    def stop_intake(self) -> None:
        """Accept no connection, read no frame and deliver no message from now on."""

    def close(self) -> None:
        """Hang up on everyone, sending nothing that is still held back."""


class Node:
    def __init__(
        self,
        config: Config,
        journal: Journal,
        locker: Locker,
        me: Holder,
        doors: Doors,
        clock: Callable[[], float],
    ) -> None:
        """`clock` gives seconds since 1970."""
        self.config, self.journal, self.me = config, journal, me
        self._locker, self._doors, self._clock = locker, doors, clock
        self.board = RoleBoard(config.name)
        self.roles = Roles(config, journal, locker, me, self, self.board)
        self.engine: Engine | None = None  # While it is master.
        self.bridges: Bridges | None = None
        self.progress: Progress | None = None
        self.replayed_at_takeover: int | None = None

    async def run(self) -> None:
        """Until `roles.stop`. Raises a `BatonError` that needs an operator."""
        try:
            await self.roles.run()
        finally:
            await first_of(self._close(), asyncio.sleep(self.config.ha.lease))

    async def _close(self) -> None:
        await self._locker.close()
        await self.journal.close()

    def check(self, seen: Sighting) -> None:
        self._doors.check(seen)

    async def serve(
        self, follower: Follower, writer: Writer, progress: Progress, reason: str
    ) -> NoReturn:
        engine = await self._build(follower, writer, progress, reason)
        self.replayed_at_takeover = follower.replayed
        try:
            await first_of(engine.run(), self._open(engine, progress, reason))
            raise AssertionError("serving ends only by raising")
        finally:
            self.engine = self.progress = self.bridges = None
            self._doors.close()

    async def wind_down(self) -> None:
        if self.engine is not None and self.board.role is Role.MASTER:
            self.engine.accepting = False
            self._doors.stop_intake()
            if self.bridges is not None:
                self.bridges.stop_intake()
            await self.engine.flush()

    async def _open(self, engine: Engine, progress: Progress, reason: str) -> NoReturn:
        await engine.durable()
        self.engine, self.progress = engine, progress
        await self._doors.open(engine)
        self.board.lead(engine.broker.epoch, reason)
        self.bridges = Bridges(self.config, engine)
        await first_of(keep_house(engine), self.bridges.run())
        raise AssertionError("serving ends only by raising")

    async def _build(
        self, follower: Follower, writer: Writer, progress: Progress, reason: str
    ) -> Engine:
        config, journal, state = self.config, self.journal, follower.state
        try:
            segments = await progress.watch(journal.segments())
            checkpoints = await progress.watch(journal.checkpoints())
            needed = (s for s, live in state.usage.items() if live and s != IN_MEMORY)
            if missing := [segment for segment in needed if segment not in segments]:
                await writer.announce()  # A later master may rightly have deleted them.
                raise Damaged(
                    f"{journal.locate(segment_start(min(missing)))} is missing, and held messages; "
                    "restore a backup, or run `batonmq journal repair`"
                )
        except Unavailable as error:
            raise Deposed(str(error)) from None
        now, lock = int(self._clock() * 1000), lock_kind(config)
        if state.takeovers and (before := state.takeovers[-1].lock) not in ("", lock):
            log.warning(
                "the last master used a lock of another kind (%s, not %s); "
                "give every broker of the group the same ha.lock",
                before,
                lock,
            )
        batches = Log(state, writer.sealed_end, segment_size_for(config.store.limit))
        batches.write(EpochBegan(RECORDS_VERSION, writer.epoch, now, config.name, reason, lock))
        broker = Broker(config, batches, journal.store_id, writer.epoch, now)
        broker.room.disk_full = writer.short_of_space
        upkeep = Upkeep(broker, dict(segments), [each.position for each in checkpoints])
        for handler in HANDLERS.values():
            handler.master_began(broker)
        broker.shared(Network)
        return Engine(broker, upkeep, journal, writer, progress, self._clock)
