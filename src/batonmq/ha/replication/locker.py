"""The `Locker` of a replicated broker: a lock that only a copy fit to serve should try for."""

from batonmq.ha.locker import Locker, LockState, Offer, Sighting
from batonmq.ha.replication.replica import Replica
from batonmq.model.errors import Refused


class ReplicaLocker:
    """`lock` is the arbiter's, or the replica's own `pair`."""

    def __init__(self, replica: Replica, lock: Locker) -> None:
        self._replica, self._lock = replica, lock

    async def objection(self, *, has_master: bool) -> str | None:
        objection = await self._replica.objection(has_master=has_master)
        self._replica.check()
        return objection

    def check_promotion(self) -> None:
        if objection := self._replica.objection_to_numbers():
            raise Refused(f"it could confirm nothing: {objection}")

    def overrule(self, promoted: bool) -> None:
        self._replica.is_forced = promoted

    async def observe(self, wait: float) -> Sighting:
        self._replica.check()
        return await self._lock.observe(wait)

    async def acquire(self, seen: Sighting) -> bool:
        return await self._lock.acquire(seen)

    async def renew(self) -> bool:
        self._replica.check()
        return await self._lock.renew()

    async def release(self, state: LockState) -> None:
        self._replica.step_down(state)
        await self._lock.release(state)

    async def offer(self, offer: Offer) -> None:
        await self._lock.offer(offer)

    async def best_offer(self) -> Offer:
        return await self._lock.best_offer()

    async def close(self) -> None:
        await self._lock.close()
