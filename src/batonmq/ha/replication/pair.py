"""Without an arbiter: a master's rules for each `on_peer_loss`, and a lock made of two cards."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Final, NoReturn

from batonmq.ha.locker import Holder, LockState, Offer, Sighting
from batonmq.ha.replication import decisions
from batonmq.ha.replication.copy import Copy
from batonmq.ha.replication.feed import Feed
from batonmq.ha.replication.frames import Card, Grant
from batonmq.ha.replication.mesh import Mesh

_SEAT: Final = "peer"


class Continue:
    """The master may always confirm alone, so the standby takes over only when told to."""

    def __init__(self) -> None:
        self.in_sync: dict[str, str] = {}

    def obstacle(self, synced: Collection[str]) -> str | None:
        return None

    def seat(self, copy: str) -> str:
        return _SEAT

    def note_cleared(self) -> None:
        pass

    async def tend(self, feeds: Mapping[str, Feed], awaited: Collection[str]) -> None:
        self.in_sync = {feed.copy: feed.name for feed in feeds.values() if feed.is_level}

    def part(self, feeds: Collection[Feed]) -> None:
        for feed in feeds:
            if feed.is_level:
                feed.link.send(Grant())


class Takeover:
    """At most one of the two holds the right to confirm alone. A new master begins with it."""

    def __init__(self, copy: Copy) -> None:
        self.in_sync: dict[str, str] = {}
        self._copy = copy
        self._is_alone = True
        self._peer_may_have_right = False

    def obstacle(self, synced: Collection[str]) -> str | None:
        if self._is_alone or synced:
            return None
        return "waiting for the standby, which holds the right to serve alone"

    def seat(self, copy: str) -> str:
        return _SEAT

    def note_cleared(self) -> None:
        self._peer_may_have_right, self.in_sync = False, {}

    async def tend(self, feeds: Mapping[str, Feed], awaited: Collection[str]) -> None:
        feed = feeds.get(_SEAT)
        if self._peer_may_have_right:
            self.in_sync = self.in_sync if feed else {}
        elif feed and feed.is_level:
            await self._renounce()
            if feeds.get(_SEAT) is feed:
                self._peer_may_have_right, self.in_sync = True, {feed.copy: feed.name}
                feed.link.send(Grant())
        elif not self._is_alone:
            await self._copy.update(has_right=True)
            self._is_alone = True

    async def _renounce(self) -> None:
        self._is_alone = False
        await self._copy.update(has_right=False)

    def part(self, feeds: Collection[Feed]) -> None:
        pass


class PairLocker:
    """There is no lock to take: a broker that says it leads holds it. `take_over` decides."""

    def __init__(self, mesh: Mesh, me: Holder, card: Callable[[], Card]) -> None:
        self.offered = Offer.NONE
        self._mesh, self._me, self._card = mesh, me, card
        [self._peer] = mesh.peers
        self._last = Sighting(LockState.NEW)

    @property
    def parting(self) -> LockState | None:
        last = self._last
        return last.state if last.holder == self._me and last.state is not LockState.HELD else None

    @property
    def defers(self) -> bool:
        return self._last.state is LockState.RESERVED and self._last.holder != self._me

    async def keep_looking(self) -> NoReturn:
        """Or a short reign, and the way it ended, could pass between two calls of `observe`."""
        while True:
            self._look()
            await self._mesh.changed.next()

    async def observe(self, wait: float) -> Sighting:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await self._mesh.changed.until(lambda: self._look().state is not LockState.HELD)
        return self._last

    async def acquire(self, seen: Sighting) -> bool:
        if self._look() != seen:
            return False
        self._last = Sighting(LockState.HELD, self._me, seen.term + 1)
        return True

    async def renew(self) -> bool:
        return True

    async def release(self, state: LockState) -> None:
        if self._last.state is LockState.HELD and self._last.holder == self._me:
            self._last = Sighting(state, self._me, self._last.term)
            self._mesh.changed.fire()

    async def offer(self, offer: Offer) -> None:
        if offer is not self.offered:
            self.offered = offer
            self._mesh.changed.fire()

    async def best_offer(self) -> Offer:
        return self._peer.card.offer if self._peer.card else Offer.NONE

    async def close(self) -> None:
        await self.offer(Offer.NONE)

    def _look(self) -> Sighting:
        me, peer, last = self._card(), self._peer, self._last
        if master := decisions.master_among(me, self._mesh.cards):
            last = Sighting(LockState.HELD, master.holder, master.promised.epoch)
        elif last.state is LockState.HELD and last.holder != self._me:
            said = peer.last_card
            parting = said.parting if said and said.holder == last.holder else None
            state = parting or (LockState.EXPIRED if peer.is_silent else LockState.DIED)
            last = Sighting(state, last.holder, last.term)
        elif self.defers and (back := peer.card) and back.holder != last.holder:
            has_lost_its_store = back.newness < me.newness
            last = Sighting(LockState.NEW) if has_lost_its_store else last
        self._last = last
        return last
