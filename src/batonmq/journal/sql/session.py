"""One connection to a database that replaces itself, bounds every wait and explains failures."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Final, TypeVar

from batonmq.config.store_urls import DatabaseUrl, Endpoint
from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.sql.driver import Connection, Driver, MissingTable, Row, Statement, Value
from batonmq.journal.sql.tls import untrusted
from batonmq.model.errors import BatonError

MIN_TIMEOUT: Final = 1.0
MAX_TIMEOUT: Final = 30.0

T = TypeVar("T")
log = logging.getLogger(__name__)


class Session:
    """Calls take turns. In SQL, `{prefix}` and the driver's words are filled in.

    After `Unavailable` a write may or may not have happened, and may yet happen.
    """

    def __init__(self, url: DatabaseUrl, lease: float, *, patient: bool = False) -> None:
        self.url = url
        self.connections = 0  # How many were made: a change means that one was lost.
        self._lease = lease
        self._url_worked = False
        self._driver = _load_driver(url)
        self._connection: Connection | None = None
        self._endpoints = list(url.endpoints)
        self._turn = asyncio.Lock()
        shortest = MAX_TIMEOUT if patient else min(max(lease / 3, MIN_TIMEOUT), MAX_TIMEOUT)
        self._shortest_timeout = self._timeout = shortest
        words = {**self._driver.WORDS, "prefix": url.prefix}
        self._spell = lru_cache(maxsize=256)(lambda sql: sql.format_map(words))

    def another(self) -> "Session":
        session = Session(self.url, self._lease)
        session._url_worked = self._url_worked
        return session

    def word(self, name: str) -> str:
        return self._driver.WORDS[name]

    async def query(self, sql: str, *values: Value) -> Sequence[Row]:
        """Run a statement that is harmless to repeat. It is, once, if the connection was stale."""
        spelled = self._spell(sql)
        return await self.call(lambda connection: connection.query(spelled, values), repeat=True)

    async def write(self, guard: Statement, *then: Statement, repeat: bool = False) -> bool:
        """See `Connection.write`."""
        first, *rest = [(self._spell(sql), values) for sql, values in (guard, *then)]
        return await self.call(lambda connection: connection.write(first, rest), repeat=repeat)

    async def call(self, use: Callable[[Connection], Awaitable[T]], *, repeat: bool = False) -> T:
        async with self._turn:
            if repeat and self._connection is not None:
                try:
                    return await self._attempt(use)
                except Unavailable as error:
                    if isinstance(error.__cause__, TimeoutError):
                        raise
            return await self._attempt(use)

    def close(self) -> None:
        """A later call connects again."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.abort()

    async def _attempt(self, use: Callable[[Connection], Awaitable[T]]) -> T:
        connection = self._connection or await self._connect()
        started, timeout = time.monotonic(), self._timeout
        try:
            async with asyncio.timeout(timeout):
                result = await use(connection)
        except BaseException as error:
            self.close()  # It may be in the middle of a reply, or of a transaction.
            if isinstance(error, TimeoutError):
                # A short wait finds a dead connection within the lease. It grows so that a
                # server that is only slow still gets its work done.
                self._timeout = min(timeout * 2, MAX_TIMEOUT)
            if isinstance(error, Exception):
                raise self._explain(error, timeout) from error
            raise
        took = time.monotonic() - started
        self._timeout = min(max(self._shortest_timeout, took * 3, timeout * 0.9), MAX_TIMEOUT)
        return result

    async def _connect(self) -> Connection:
        for _ in self._endpoints[1:]:
            try:
                return await self._connect_to_first()
            except Unavailable as error:
                log.debug("trying the next host: %s", error)
        return await self._connect_to_first()

    async def _connect_to_first(self) -> Connection:
        endpoint: Endpoint = self._endpoints[0]
        try:
            async with asyncio.timeout(self.url.connect_timeout):
                self._connection = await self._driver.connect(self.url, endpoint, self._lease)
        except Exception as error:
            self._endpoints.append(self._endpoints.pop(0))
            failure = self._explain(error, self.url.connect_timeout)
            # A login that worked before may work again, and stopping would end the whole group.
            raise (Unavailable(str(failure)) if self._url_worked else failure) from error
        self._url_worked = True
        self.connections += 1
        return self._connection

    def _explain(self, error: Exception, timeout: float) -> Exception:
        known = error if isinstance(error, BatonError) else self._driver.translate(error)
        if isinstance(error, ssl.SSLCertVerificationError):
            known = untrusted(error)
        elif isinstance(error, TimeoutError):
            known = Unavailable(f"no answer in {timeout:.1f}s")
        elif known is None:
            # Also what a driver raises on a reply that it cannot parse.
            known = Unavailable(describe_failure(error))
        if isinstance(known, Unavailable):
            return Unavailable(f"the database {self.url} is unavailable: {known}")
        if isinstance(known, MissingTable):
            return TablesGone(
                f"the database {self.url} has lost a table ({known}). It was dropped, or the "
                "database was restored to an earlier point; restore it before starting again"
            )
        return StoreError(f"the database {self.url} cannot be used: {known}")


class TablesGone(StoreError):
    pass


def describe_failure(error: BaseException) -> str:
    if isinstance(error, ConnectionError | FileNotFoundError) and error.errno:
        return os.strerror(error.errno)
    return str(error).partition("\n")[0][:200] or type(error).__name__


def _load_driver(url: DatabaseUrl) -> Driver:
    # Imported late, so that a broker on a directory starts without them.
    if url.engine == "postgresql":
        from batonmq.journal.sql import postgresql

        return postgresql
    from batonmq.journal.sql import mysql

    return mysql
