"""A lease in etcd.

Under `/batonmq/NAME/lock/`, `record` says who took the lock last and how they left it, `alive`
lasts as long as their lease, and each standby has a key in `offers/`.
"""

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass
from typing import Final
from urllib.parse import quote

import msgspec

from batonmq.config.store_urls import parse_etcd_url
from batonmq.ha.etcd_client import Entry, EtcdClient, delete, put
from batonmq.ha.locker import Holder, LockState, Offer, Sighting
from batonmq.journal.base import StoreError
from batonmq.model.errors import BatonError
from batonmq.model.values import UNDECODABLE

VERSION: Final = 1
POLL_PERIOD: Final = 0.1


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    lock: Sighting


@dataclass(frozen=True)
class _Keys:
    record: Entry | None
    alive: Entry | None
    offers: dict[str, Entry]
    lock: Sighting  # As recorded: HELD even if its lease has expired.


class EtcdLocker:
    def __init__(self, url: str, holder: Holder, lease: float) -> None:
        self._url = parse_etcd_url(url)
        self._holder = holder
        self._seconds = math.ceil(lease)
        self._etcd = EtcdClient(self._url, timeout=max(lease / 4, 0.75))
        self._root = f"/batonmq/{quote(self._url.name, safe='')}/lock/"
        self._record, self._alive = f"{self._root}record", f"{self._root}alive"
        self._offer_key = f"{self._root}offers/{holder.id}"
        self._offered: tuple[Offer, int] | None = None  # With its lease.

    def __str__(self) -> str:
        return str(self._url)

    async def observe(self, wait: float) -> Sighting:
        deadline = time.monotonic() + wait
        while True:
            keys = await self._read()
            if keys.lock.state is not LockState.HELD:
                return keys.lock
            if keys.alive is None:
                return Sighting(LockState.EXPIRED, keys.lock.holder, keys.lock.term)
            left = deadline - time.monotonic()
            if left <= 0:
                return keys.lock
            await asyncio.sleep(min(POLL_PERIOD, left))

    async def acquire(self, seen: Sighting) -> bool:
        keys = await self._read()
        came_back = seen.state is LockState.EXPIRED and keys.alive is not None
        if keys.lock.term == seen.term and not came_back:
            if await self._take(keys, seen.term + 1):
                return True
            keys = await self._read()
        # An earlier try may have won it and lost the reply.
        return self._is_ours(keys) and keys.lock.term == seen.term + 1

    async def renew(self) -> bool:
        while self._is_ours(keys := await self._read()):
            if keys.alive is not None and await self._etcd.keep_alive(keys.alive.lease):
                return True
            # The lease ran out, but nobody has taken the lock yet.
            if await self._take(keys, keys.lock.term):
                return True
        return False

    async def release(self, state: LockState) -> None:
        keys = await self._read()
        if self._is_ours(keys):
            left = self._encode(state, keys.lock.term)
            await self._etcd.write(
                {self._record: keys.record}, [put(self._record, left), delete(self._alive)]
            )

    async def offer(self, offer: Offer) -> None:
        made, lease = self._offered or (None, 0)
        if made is None or not await self._etcd.keep_alive(lease):
            made, lease = None, await self._etcd.grant(self._seconds)
        if made is not offer:
            self._offered = None
            await self._etcd.write({}, [put(self._offer_key, b"%d" % offer, lease)])
            self._offered = (offer, lease)

    async def best_offer(self) -> Offer:
        made = {e.value for key, e in (await self._read()).offers.items() if key != self._offer_key}
        return max((offer for offer in Offer if b"%d" % offer in made), default=Offer.NONE)

    async def close(self) -> None:
        if self._offered is not None:
            self._offered = None
            with contextlib.suppress(BatonError):  # Then it lapses with its lease.
                await self._etcd.write({}, [delete(self._offer_key)])
        await self._etcd.close()

    def _is_ours(self, keys: _Keys) -> bool:
        holder = keys.lock.holder
        held = keys.lock.state is LockState.HELD
        return held and holder is not None and holder.id == self._holder.id

    async def _take(self, keys: _Keys, term: int) -> bool:
        lease = await self._etcd.grant(self._seconds)
        return await self._etcd.write(
            {self._record: keys.record},
            [put(self._record, self._encode(LockState.HELD, term)), put(self._alive, b"", lease)],
        )

    def _encode(self, state: LockState, term: int) -> bytes:
        return msgspec.json.encode(_Record(VERSION, Sighting(state, self._holder, term)))

    async def _read(self) -> _Keys:
        entries = await self._etcd.read(self._root)
        record, alive = entries.pop(self._record, None), entries.pop(self._alive, None)
        lock = Sighting(LockState.NEW) if record is None else self._decode(record.value)
        return _Keys(record, alive, entries, lock)

    def _decode(self, value: bytes) -> Sighting:
        try:
            version = msgspec.json.decode(value, type=_Versioned).version
            if version == VERSION:
                return msgspec.json.decode(value, type=_Record).lock
        except UNDECODABLE:
            raise StoreError(
                f"the key {self._record} in {self._url} was not written by batonmq; "
                "delete it, or choose another name"
            ) from None
        raise StoreError(
            f"the lock in {self._url} has version {version}, and this batonmq knows only "
            f"version {VERSION}; upgrade batonmq"
        )
