"""The seam between our SQL and a database's driver.

SQL is written once, with parameters as `$1` and the words that differ in braces, such as
`{blob}`. Each driver module has `WORDS`, `connect` and `translate`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from batonmq.config.store_urls import DatabaseUrl, Endpoint
from batonmq.model.errors import BatonError

Row: TypeAlias = Sequence[Any]
Value: TypeAlias = int | str | bytes | None
Statement: TypeAlias = tuple[str, Sequence[Value]]


class MissingTable(BatonError):
    pass


class Connection(Protocol):
    """Each call is one request and one transaction.

    So the server never waits for us while it holds a lock, and a frozen broker blocks nobody.
    """

    async def query(self, sql: str, values: Sequence[Value]) -> Sequence[Row]: ...

    async def write(self, guard: Statement, then: Sequence[Statement]) -> bool:
        """Run `guard`, and say whether it changed a row. In `then`, `{guarded}` says the same.

        No two of the statements may touch one row, nor rely on each other's changes.
        """

    async def hold(self, key: int) -> bool:
        """Try to take a named lock that lasts as long as this connection, or check on it."""

    async def end_stalled_writers(self, table: str) -> None:
        """End our user's connections that stopped halfway through sending a write to `table`."""

    async def durability_warnings(self, tables: Sequence[str]) -> list[str]: ...

    def abort(self) -> None:
        """Close at once, without waiting for the server."""


class Driver(Protocol):
    WORDS: Mapping[str, str]

    async def connect(self, url: DatabaseUrl, endpoint: Endpoint, lease: float) -> Connection:
        """Raises `Unavailable` if the server is only a replica."""

    def translate(self, error: Exception) -> BatonError | None:
        """`Unavailable`, `StoreError` or `MissingTable`; None if the driver did not cause it."""
