"""Keeps a client connected to whichever broker is serving."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final, Protocol

from batonmq.client.connection import Connection, Greeting, dial
from batonmq.client.errors import NotConnected
from batonmq.client.reconnect import ReconnectPolicy, Search
from batonmq.model.errors import BatonError
from batonmq.model.uri import Uri

log = logging.getLogger(__name__)

PRIORITY_PROBE_PERIOD: Final = 1.0
DISCONNECT_TIMEOUT: Final = 10.0
SLOW_START: Final = 2.0


class Rider(Protocol):
    """State that must be set up again on each new connection."""

    def attach(self, connection: Connection) -> None: ...

    def fail(self, error: BatonError) -> None:
        """There will be no further connection."""


class Link:
    def __init__(
        self, policy: ReconnectPolicy, greeting: Greeting, on_timeout: Callable[[BatonError], None]
    ) -> None:
        self.riders: list[Rider] = []
        self.closed = False
        self._policy = policy
        self._dial = partial(dial, greeting=greeting)
        self._search = Search(policy, self._dial)
        self._on_timeout = on_timeout
        self._connection: Connection | None = None
        self._changed = asyncio.Event()
        self._error: BatonError | None = NotConnected("the client is not open; call connect()")
        self._keeper: asyncio.Task[None] | None = None

    @property
    def connection(self) -> Connection | None:
        connection = self._connection
        return None if connection is None or connection.closed.is_set() else connection

    async def open(self) -> None:
        if self._keeper is None and not self.closed:
            self._error = None
            self._keeper = asyncio.create_task(self._keep())
        notice = asyncio.get_running_loop().call_later(
            SLOW_START, lambda: log.warning("waiting for a broker (%s)", self._search.progress)
        )
        try:
            await self.ready()
        finally:
            notice.cancel()

    async def ready(self) -> Connection:
        """The present connection, waiting for one as long as the URL's `timeout` allows."""
        if connection := self.connection:
            return connection
        try:
            async with asyncio.timeout(self._policy.timeout):
                while (connection := self.connection) is None:
                    if self._error is not None:
                        raise self._error.with_traceback(None)
                    await self._changed.wait()
        except TimeoutError:
            raise self._timed_out() from None
        return connection

    def _timed_out(self) -> NotConnected:
        return NotConnected(
            f"no broker answered within the timeout of {self._policy.timeout:g}s "
            f"({self._search.progress}); check that one runs, or raise the URL's timeout"
        )

    async def close(self, timeout: float) -> None:
        connection, self.closed = self.connection, True
        self._end(NotConnected("the client is closed; make a new one"))
        if self._keeper is not None:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        if connection is not None:
            await connection.disconnect(min(timeout, DISCONNECT_TIMEOUT))

    async def _keep(self) -> None:
        try:
            connection = await self._search.find()
            while True:
                self._use(connection)
                connection = await self._better_than(connection) or await self._replace(connection)
        except BatonError as error:
            self._end(error)
        except Exception as error:  # Or every caller would wait for ever.
            self._end(NotConnected(f"the client met an internal fault ({error!r}); make a new one"))
            raise

    def _use(self, connection: Connection) -> None:
        log.info("connected to %s", connection.uri.address)
        for rider in self.riders:  # Resends go first, so that messages keep their order.
            rider.attach(connection)
        self._publish(connection)

    def _end(self, error: BatonError) -> None:
        self._error = error
        self._publish(None)
        for rider in list(self.riders):
            rider.fail(error)

    def _publish(self, connection: Connection | None) -> None:
        self._connection = connection
        self._changed.set()
        self._changed.clear()

    async def _replace(self, lost: Connection) -> Connection:
        problem = f"lost the connection to {lost.uri.address} ({lost.reason})"
        if not self._policy.attempts:
            raise NotConnected(f"{problem}; a failover: URL that allows attempts would reconnect")
        log.warning("%s; reconnecting", problem)
        timeout, loop = self._policy.timeout, asyncio.get_running_loop()
        timer = timeout and loop.call_later(timeout, lambda: self._on_timeout(self._timed_out()))
        try:
            return await self._search.find(lost.uri)
        finally:
            if timer:
                timer.cancel()

    async def _better_than(self, current: Connection) -> Connection | None:
        """Wait until `current` ends (None), or a priority broker has taken its place."""
        wanted = () if current.uri in self._policy.priority else self._policy.priority
        while wanted and not await _ends_within(current, PRIORITY_PROBE_PERIOD):
            for uri in wanted:
                if better := await self._probe(uri):
                    self._publish(None)
                    try:
                        # The two may not share a store, so let the old one confirm what it has.
                        await current.disconnect(DISCONNECT_TIMEOUT)
                    except asyncio.CancelledError:
                        better.abort()
                        raise
                    return better
        await current.closed.wait()
        return None

    async def _probe(self, uri: Uri) -> Connection | None:
        try:
            async with asyncio.timeout(3 * PRIORITY_PROBE_PERIOD):
                return await self._dial(uri)
        except (BatonError, TimeoutError):
            return None


async def _ends_within(connection: Connection, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await connection.closed.wait()
    return connection.closed.is_set()
