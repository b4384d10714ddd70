"""What `batonmq drill` does: accounts for a stream of messages across one fault. Not public."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from batonmq.client.errors import ConnectionLost, NotConnected
from batonmq.client.ledger import Load, Pace
from batonmq.client.openwire import Endpoint
from batonmq.model.errors import BatonError, Refused
from batonmq.model.uri import InvalidUri
from batonmq.wire.openwire.commands import DestinationChange

PACE: Final = Pace(senders=4, pause=0.01, backlog=100)  # Light enough for a group in production.
STEADY: Final = 2 * PACE.backlog  # So many confirms come before the fault, and after it.
CONNECT_TIMEOUT: Final = 15.0
_POLL: Final = 0.02
_REMOVAL_TRIES: Final = 10


class Drill:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        if not endpoint.policy.attempts:
            raise InvalidUri(
                "a drill must reconnect; write --url as failover:(tcp://a:61616,tcp://b:61616)"
            )
        self.queue = f"batonmq.drill.{secrets.token_hex(6)}"
        self.load = Load(
            endpoint.url,
            self.queue,
            PACE,
            user=endpoint.user,
            password=endpoint.password,
            tls=endpoint.tls,
        )
        self.master_name: str | None = None  # At the start.
        self.drained = False  # Until then, a missing message may only be late.
        self.unfinished: str | None = None  # Why it proves nothing.
        self.left_behind: str | None = None  # Why its queue could not be removed.
        self._endpoint = endpoint
        self._timeout = timeout

    async def run(self, cause_fault: Callable[[], Awaitable[None]]) -> None:
        """An error before the fault is raised. A later one goes to `unfinished`."""
        try:  # Learn now whether we may clean up, not when it is too late.
            self.master_name = await self._remove_queue()
        except Refused as refusal:
            raise Refused(
                f"the drill could not remove its queue afterwards: {refusal}; "
                "give --user the rights read, write and admin on queue://batonmq.drill.>"
            ) from None
        traffic = asyncio.ensure_future(self.load.run())
        try:
            await self._steady(traffic, "the group confirmed too few messages")
            settled = len(self.load.connections)
            await cause_fault()
            await self._see_through(traffic, settled)
        finally:
            traffic.cancel()
            await asyncio.gather(traffic, return_exceptions=True)
            await self._clean_up()

    async def _see_through(self, traffic: asyncio.Future[None], settled: int) -> None:
        load = self.load
        try:
            struck = "the senders reached no new master"
            await self._until(lambda: len(load.connections) > settled, traffic, struck)
            await self._steady(traffic, "the new master confirmed too few messages")
            load.finish()
            await self._until(traffic.done, traffic, "the queue did not drain")
            self.drained = True
        except BatonError as error:
            self.unfinished = str(error)
            load.books.outage = max(
                load.books.outage, time.monotonic() - (load.books.last_confirm or 0)
            )

    async def _steady(self, traffic: asyncio.Future[None], failure: str) -> None:
        confirmed = self.load.books.confirmed
        wanted = len(confirmed) + STEADY
        await self._until(lambda: len(confirmed) >= wanted, traffic, failure)

    async def _until(
        self, reached: Callable[[], bool], traffic: asyncio.Future[None], failure: str
    ) -> None:
        give_up = time.monotonic() + self._timeout
        while True:
            if traffic.done() and (error := traffic.exception()):
                raise error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            if reached():
                return
            if time.monotonic() > give_up:
                raise BatonError(
                    f"{failure} within {self._timeout:g}s; see `batonmq status`, check that "
                    "--url lists every member, or raise --timeout"
                )
            await asyncio.sleep(_POLL)

    async def _clean_up(self) -> None:
        for _ in range(_REMOVAL_TRIES):
            try:
                await self._remove_queue()
                self.left_behind = None
                return
            except NotConnected as error:
                self.left_behind = str(error)
                return
            except BatonError as error:  # Perhaps it has not yet seen our consumer go.
                self.left_behind = str(error)
                await asyncio.sleep(0.3)

    async def _remove_queue(self) -> str | None:
        """Returns the master's name. STOMP has no way to do this."""
        search, limit = self._endpoint.search(), min(CONNECT_TIMEOUT, self._timeout)
        with suppress(TimeoutError, ConnectionLost):
            async with asyncio.timeout(limit):
                connection = await search.find()
                try:
                    await connection.change_queue(self.queue, DestinationChange.REMOVE)
                finally:
                    await connection.close()
                return connection.broker_name
        raise NotConnected(
            f"no master answered within {limit:g}s ({search.progress}); check that one runs"
        )
