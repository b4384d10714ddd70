"""Keeps a group's in-sync set beside its lock, in etcd or a database."""

from typing import Final
from urllib.parse import quote

from batonmq.config.store_urls import is_etcd_url, parse_database_url, parse_etcd_url
from batonmq.ha.etcd_client import Entry, EtcdClient, put
from batonmq.ha.replication.arbiter import Register
from batonmq.journal.sql.session import Session
from batonmq.journal.sql.tables import TableSet, insert_once

TABLES: Final = TableSet(
    "members",
    version=1,
    columns={"members": "id INTEGER PRIMARY KEY, revision BIGINT NOT NULL, members TEXT NOT NULL"},
)


def make_register(url: str, lease: float) -> Register:
    return EtcdRegister(url, lease) if is_etcd_url(url) else SqlRegister(url, lease)


class EtcdRegister:
    def __init__(self, url: str, lease: float) -> None:
        self._url = parse_etcd_url(url)
        self._etcd = EtcdClient(self._url, timeout=max(lease / 4, 0.75))
        self._key = f"/batonmq/{quote(self._url.name, safe='')}/members"

    def __str__(self) -> str:
        return f"the key {self._key} in {self._url}"

    async def read(self) -> tuple[int, bytes]:
        entry = (await self._etcd.read(self._key)).get(self._key)
        return (entry.revision, entry.value) if entry else (0, b"")

    async def swap(self, revision: int, value: bytes) -> bool:
        return await self._etcd.write({self._key: Entry(b"", revision, 0)}, [put(self._key, value)])

    async def close(self) -> None:
        await self._etcd.close()


class SqlRegister:
    def __init__(self, url: str, lease: float) -> None:
        self._session = Session(parse_database_url(url), lease)
        self._is_prepared = False

    def __str__(self) -> str:
        return f"the row of the table {self._session.url.prefix}members in {self._session.url}"

    async def read(self) -> tuple[int, bytes]:
        session = self._session
        if not self._is_prepared:
            await TABLES.ensure(session)
            await TABLES.check_rights(session)
            self._is_prepared = True
        sql, values = insert_once("members", 1, 0, "")
        while not (rows := await session.query("SELECT revision, members FROM {prefix}members")):
            await session.query(sql, *values)
        return rows[0][0], rows[0][1].encode()

    async def swap(self, revision: int, value: bytes) -> bool:
        sql = "UPDATE {prefix}members SET revision = revision + 1, members = $2 WHERE revision = $1"
        return await self._session.write((sql, (revision, value.decode())))

    async def close(self) -> None:
        self._session.close()
