"""A lease in one row of a database, judged on that database's clock alone.

Each process also shows its presence with a lock that ends with its connection. A crash is
noticed by that, long before the lease runs out.
"""

import asyncio
import contextlib
import time
from typing import Final

import msgspec
import xxhash

from batonmq.config.store_urls import parse_database_url
from batonmq.ha.locker import Holder, LockState, Offer, Sighting
from batonmq.journal.base import StoreError
from batonmq.journal.sql.session import Session
from batonmq.journal.sql.tables import TableSet, insert_once
from batonmq.model.errors import BatonError

POLL_PERIOD: Final = 0.05
PRESENCE_CHECK_PERIOD: Final = 0.1
_OFFERS_PER_LEASE: Final = 4

TABLES: Final = TableSet(
    "lock",
    version=1,
    columns={
        "lock": "id INTEGER PRIMARY KEY, term BIGINT NOT NULL, state VARCHAR(40) NOT NULL, "
        "holder TEXT NOT NULL, presence BIGINT NOT NULL, expires BIGINT NOT NULL, "
        "renewals BIGINT NOT NULL",
        "offers": "id BIGINT PRIMARY KEY, presence BIGINT NOT NULL, offer INTEGER NOT NULL, "
        "expires BIGINT NOT NULL",
    },
)
_OURS: Final = "id = 1 AND presence = $1 AND state = 'held'"


class SqlLocker:
    def __init__(self, url: str, holder: Holder, lease: float) -> None:
        self._url = parse_database_url(url)
        self._holder = holder
        self._lease_ms = round(lease * 1000)
        self._session = Session(self._url, lease)
        # Apart, because a request that times out costs its connection.
        self._presence = _Presence(Session(self._url, lease, patient=True), holder)
        self._crash = _CrashWatch(self._url.crash_grace)
        self._prepared = False
        self._offered = (Offer.NONE, 0.0)  # And until when it need not be written again.

    def __str__(self) -> str:
        return str(self._url)

    async def observe(self, wait: float) -> Sighting:
        deadline = time.monotonic() + wait
        while True:
            seen = await self._look()
            left = deadline - time.monotonic()
            if seen.state is not LockState.HELD or left <= 0:
                return seen
            await asyncio.sleep(min(POLL_PERIOD, left))

    async def acquire(self, seen: Sighting) -> bool:
        await self._prepare()
        await self._presence.show()
        # A holder that was only late, and has renewed since, keeps the lock.
        still = " AND (expires <= {now} OR state <> 'held')" * (seen.state is LockState.EXPIRED)
        await self._session.query(
            "UPDATE {prefix}lock SET term = term + 1, state = 'held', presence = $1, holder = $2, "
            "expires = {now} + $3 WHERE id = 1 AND term = $4" + still,
            self._presence.key,
            msgspec.json.encode(self._holder).decode(),
            self._lease_ms,
            seen.term,
        )
        # Asked afresh, because an earlier try may have won it and lost the reply.
        won = await self._session.query(
            f"SELECT 1 FROM {{prefix}}lock WHERE {_OURS} AND term = $2",
            self._presence.key,
            seen.term + 1,
        )
        if won:
            self._presence.keep()
        return bool(won)

    async def renew(self) -> bool:
        await self._prepare()
        # The counter makes MySQL count the row even within one millisecond.
        sql = "UPDATE {prefix}lock SET expires = {now} + $2, renewals = renewals + 1 WHERE " + _OURS
        ours = await self._session.write((sql, (self._presence.key, self._lease_ms)), repeat=True)
        if ours:
            self._presence.keep()
        else:
            await self._presence.stop_keeping()
        return ours

    async def release(self, state: LockState) -> None:
        await self._prepare()
        sql = "UPDATE {prefix}lock SET state = $2 WHERE " + _OURS
        try:
            await self._session.query(sql, self._presence.key, state.value)
        finally:
            await self._presence.stop_keeping()

    async def offer(self, offer: Offer) -> None:
        await self._prepare()
        await self._presence.show()
        asked_at = time.monotonic()
        if offer is self._offered[0] and asked_at < self._offered[1]:
            return  # Each write costs the database a sync.
        self._offered = (offer, 0.0)
        await self._session.query(
            "INSERT INTO {prefix}offers VALUES ($1, $1, $2, {now} + $3) "
            "{upsert} offer = $2, expires = {now} + $3",
            self._presence.key,
            int(offer),
            self._lease_ms,
        )
        self._offered = (offer, asked_at + self._lease_ms / 1000 / _OFFERS_PER_LEASE)

    async def best_offer(self) -> Offer:
        await self._prepare()
        rows = await self._session.query(
            "SELECT offer FROM {prefix}offers WHERE id <> $1 AND expires > {now} AND {is_held}",
            self._presence.key,
        )
        return Offer(max((offer for (offer,) in rows), default=Offer.NONE))

    async def close(self) -> None:
        await self._presence.close()
        self._session.close()

    async def _prepare(self) -> None:
        if not self._prepared:
            await TABLES.ensure(self._session, insert_once("lock", 1, 0, "new", "null", 0, 0, 0))
            await TABLES.check_rights(self._session)
            await self._session.query("DELETE FROM {prefix}offers WHERE expires < {now}")
            self._prepared = True

    async def _look(self) -> Sighting:
        await self._prepare()
        asked_at = time.monotonic()
        rows = await self._session.query(
            "SELECT term, state, holder, expires <= {now}, {is_held} FROM {prefix}lock WHERE id = 1"
        )
        try:
            [(term, stored, holder, expired, present)] = rows
            state, holder = LockState(stored), msgspec.json.decode(holder, type=Holder | None)
        except ValueError:
            raise StoreError(
                f"the row of the table {self._url.prefix}lock in {self._url} is missing or "
                "damaged; stop the brokers, delete the row 'lock' from the table "
                f"{self._url.prefix}versions, drop {self._url.prefix}lock and start them again"
            ) from None
        if state is LockState.HELD:
            if self._crash.noticed(term, bool(present), self._session.connections, asked_at):
                state = LockState.DIED
            elif expired:
                state = LockState.EXPIRED
        return Sighting(state, holder, term)


class _CrashWatch:
    """Tells a holder that died from one that only lost its connection."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._witness: int | None = None  # Our connection, when we last saw the holder present.
        self._absent: tuple[int, float] | None = None  # A term, and since when.

    def noticed(self, term: int, present: bool, connection: int, asked_at: float) -> bool:
        if present or self._witness is None:
            self._witness = connection
        # If our own connection broke too, the fault was the database's or the network's,
        # and the holder gets its whole lease to come back.
        if present or self._witness != connection:
            self._absent = None
            return False
        if self._absent is None or self._absent[0] != term:
            self._absent = (term, time.monotonic())
        return asked_at - self._absent[1] >= self._grace


class _Presence:
    """A named lock that the database drops when this process's connection ends."""

    def __init__(self, session: Session, holder: Holder) -> None:
        self.key = xxhash.xxh3_64_intdigest(f"{session.url.prefix}{holder.id}".encode()) >> 1
        self._session = session
        self._keeper: asyncio.Task[None] | None = None

    async def show(self) -> None:
        # Refused only while the server still counts an earlier connection of ours as alive.
        await self._session.call(lambda connection: connection.hold(self.key), repeat=True)

    def keep(self) -> None:
        """Replace a lost connection before the others take it for a crash."""
        if self._keeper is None:
            self._keeper = asyncio.create_task(self._keep())

    async def stop_keeping(self) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper is not None:
            keeper.cancel()
            await asyncio.wait([keeper])

    async def close(self) -> None:
        await self.stop_keeping()
        self._session.close()

    async def _keep(self) -> None:
        while True:
            with contextlib.suppress(BatonError):  # `renew` meets the same fault, and reports it.
                await self.show()
            await asyncio.sleep(PRESENCE_CHECK_PERIOD)
