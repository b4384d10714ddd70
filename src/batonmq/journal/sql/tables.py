"""Sets of tables that are created on first use and carry a version."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.sql.driver import Statement, Value
from batonmq.journal.sql.session import Session, TablesGone

_CREATE_ATTEMPTS: Final = 5


@dataclass(frozen=True)
class TableSet:
    name: str
    version: int
    columns: Mapping[str, str]  # By table name, without the prefix. Each has a primary key.

    async def exists(self, session: Session) -> bool:
        try:
            rows = await session.query(
                "SELECT version FROM {prefix}versions WHERE id = $1", self.name
            )
        except TablesGone:
            return False
        if rows and rows[0][0] != self.version:
            raise StoreError(
                f"the {self.name} tables in {session.url} have version {rows[0][0]}, and this "
                f"batonmq knows only version {self.version}; upgrade batonmq"
            )
        return bool(rows)

    async def ensure(self, session: Session, *first_rows: Statement) -> None:
        """Needs the right to create tables only if they are missing."""
        for attempts_left in reversed(range(_CREATE_ATTEMPTS)):
            if await self.exists(session):
                return
            try:
                return await self._create(session, first_rows)
            except Unavailable:  # Brokers that start together get in each other's way.
                if not attempts_left:
                    raise
                await asyncio.sleep(0.05)

    async def check_rights(self, session: Session) -> None:
        """Find out now, and not at the takeover, that this user may not write."""
        for table, columns in self.columns.items():
            key = columns.split()[0]
            for sql in (
                f"INSERT INTO {{prefix}}{table} SELECT * FROM {{prefix}}{table}",
                f"UPDATE {{prefix}}{table} SET {key} = {key}",
                f"DELETE FROM {{prefix}}{table}",
            ):
                await session.query(f"{sql} WHERE 1 = 0")

    async def _create(self, session: Session, first_rows: tuple[Statement, ...]) -> None:
        versions = {"versions": "id VARCHAR(40) PRIMARY KEY, version INTEGER NOT NULL"}
        for table, columns in {**versions, **self.columns}.items():
            await session.query(
                f"CREATE TABLE IF NOT EXISTS {{prefix}}{table} ({columns}) {{table_options}}"
            )
            if "data {blob}" in columns and (alter := session.word("store_plainly")):
                await session.query(alter.format(table=session.url.prefix + table))
        # MySQL cannot create tables in a transaction, so the version comes last: it marks them
        # as complete.
        for sql, values in (*first_rows, insert_once("versions", self.name, self.version)):
            await session.query(sql, *values)


def insert_once(table: str, *values: int | str) -> Statement:
    """Insert a row, unless one has its `id`."""
    marks = ", ".join(f"${n}" for n in range(1, len(values) + 1))
    return (
        f"INSERT INTO {{prefix}}{table} VALUES ({marks}) {{upsert}} id = {{prefix}}{table}.id",
        values,
    )


def insert_if_guarded(table: str, *values: Value) -> Statement:
    marks = ", ".join(f"${n}" for n in range(1, len(values) + 1))
    return (
        f"INSERT INTO {{prefix}}{table} SELECT {marks} FROM (SELECT 1) AS one WHERE {{guarded}}",
        values,
    )
