"""An arbiter in memory: a lease and a compare-and-set value, behind a network that may fail."""

import asyncio
import json

from batonmq.ha.locker import LockState, Offer, Sighting
from batonmq.journal.base import Unavailable

TIMEOUT = 0.15


class Arbiter:
    def __init__(self, world):
        self.world = world
        self.lock, self.expires = Sighting(LockState.NEW), 0.0
        self.offers = {}
        self.revision, self.value = 0, b""
        self.unreachable = set()  # Names of brokers whose requests never arrive.
        self.unanswered = set()  # Those whose requests arrive, perhaps late, but get no reply.
        self.deceived = set()  # Those that are told their lease was renewed, whoever holds it.

    def heal(self):
        self.unreachable.clear()
        self.unanswered.clear()
        self.deceived.clear()

    async def call(self, name, request, *, is_swap=False):
        random = self.world.random
        if name in self.unreachable or (is_swap and name in self.unanswered):
            if name not in self.unreachable:
                self._later(random.choice([0.01, 0.01, 0.5, 2]) * random.random(), request)
            await asyncio.sleep(TIMEOUT)
            raise Unavailable("the arbiter did not answer")
        reply = self._later(random.uniform(1e-3, 1e-2), request)
        await asyncio.sleep(1.1e-2)
        return reply[0]

    def _later(self, delay, request):
        """A request that has been sent takes effect even if its sender dies."""
        reply = []
        self.world.after(delay, lambda: reply.append(request()))
        return reply

    def members(self):
        return sorted(json.loads(self.value)["membership"]["members"].values())

    def sighting(self):
        lock = self.lock
        if lock.state is LockState.HELD and self.world.now >= self.expires:
            return Sighting(LockState.EXPIRED, lock.holder, lock.term)
        return lock


class SimRegister:
    def __init__(self, arbiter, name):
        self._arbiter, self._name = arbiter, name

    async def read(self):
        arbiter = self._arbiter
        return await arbiter.call(self._name, lambda: (arbiter.revision, arbiter.value))

    async def swap(self, revision, value):
        arbiter = self._arbiter

        def swap():
            if arbiter.revision != revision:
                return False
            arbiter.revision, arbiter.value = revision + 1, value
            return True

        return await arbiter.call(self._name, swap, is_swap=True)

    async def close(self):
        pass


class SimLocker:
    def __init__(self, arbiter, me, lease):
        self._arbiter, self._me, self._lease = arbiter, me, lease

    async def observe(self, wait):
        await asyncio.sleep(wait if self._arbiter.sighting().state is LockState.HELD else 0)
        return await self._call(self._arbiter.sighting)

    async def acquire(self, seen):
        def acquire():
            if self._arbiter.sighting() == seen:
                self._arbiter.lock = Sighting(LockState.HELD, self._me, seen.term + 1)
                return self._renew()
            return False

        return await self._call(acquire)

    async def renew(self):
        return self._me.name in self._arbiter.deceived or await self._call(self._renew)

    async def release(self, state):
        def release():
            if self._is_mine():
                self._arbiter.lock = Sighting(state, self._me, self._arbiter.lock.term)

        await self._call(release)

    async def offer(self, offer):
        arbiter = self._arbiter
        until = arbiter.world.now + self._lease
        await self._call(lambda: arbiter.offers.update({self._me.id: (offer, until)}))

    async def best_offer(self):
        offers = await self._call(lambda: dict(self._arbiter.offers))
        offers.pop(self._me.id, None)
        now = self._arbiter.world.now
        return max((offer for offer, until in offers.values() if until > now), default=Offer.NONE)

    async def close(self):
        self._arbiter.offers.pop(self._me.id, None)

    def _call(self, request):
        return self._arbiter.call(self._me.name, request)

    def _is_mine(self):
        return self._arbiter.lock.state is LockState.HELD and self._arbiter.lock.holder == self._me

    def _renew(self):
        if self._is_mine():
            self._arbiter.expires = self._arbiter.world.now + self._lease
        return self._is_mine()
