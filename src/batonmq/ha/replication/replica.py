"""One broker's part in a replicated group: it follows, votes, and begins epochs."""

import asyncio
from typing import Any

from batonmq.config.schema import Config
from batonmq.ha.locker import Holder, LockState
from batonmq.ha.replication import decisions
from batonmq.ha.replication.arbiter import InSyncSet, Register, read_membership, write_membership
from batonmq.ha.replication.copy import Copy, Pen
from batonmq.ha.replication.decisions import Membership
from batonmq.ha.replication.frames import (
    Ballot,
    Card,
    Done,
    FetchCheckpoint,
    FetchSegment,
    Follow,
    Survey,
)
from batonmq.ha.replication.history import Term
from batonmq.ha.replication.library import Library
from batonmq.ha.replication.link import LinkLost, unexpected
from batonmq.ha.replication.master import Master
from batonmq.ha.replication.mesh import Caller, Contexts, Mesh
from batonmq.ha.replication.pair import Continue, PairLocker, Takeover
from batonmq.ha.replication.rules import Rules
from batonmq.ha.replication.standby import Standby
from batonmq.journal.base import Deposed, StoreError
from batonmq.journal.disk import Disk
from batonmq.model.errors import BatonError, Refused, quoted
from batonmq.wire.link.framing import Frame


class Replica:
    """`register` is the arbiter's, and None in a pair that has no arbiter."""

    def __init__(
        self,
        config: Config,
        me: Holder,
        register: Register | None,
        disk: Disk,
        tls: Contexts | None = None,
    ) -> None:
        assert config.replication is not None
        self._settings, self._ha = config.replication, config.ha
        self._has_listeners = bool(config.listen)
        self._me, self._register = me, register
        self.copy = Copy(config.store.url, config.store.archive, disk)
        self.mesh = Mesh(self._settings, config.ha.lease, tls, disk.unique, self.card)
        self.standby = Standby(self.copy, self.mesh, self.card)
        self.pair = None if register else PairLocker(self.mesh, me, self.card)
        self.is_forced = False  # By `batonmq promote`, for the next `take_over`.
        self._master: Master | None = None
        self._is_campaigning = False

    @property
    def master(self) -> Master | None:
        """While this broker leads."""
        return self._master if self._master and not self._master.ended else None

    @property
    def _is_newcomer(self) -> bool:
        """So if it is at odds with a peer, the mistake is more likely its own."""
        return not (self.standby.has_followed or self._master)

    def card(self) -> Card:
        copy, record, leading = self.copy, self.copy.record, self.master is not None
        card = Card(
            self._me,
            copy.group,
            record.copy,
            self._settings.on_peer_loss or "arbiter",
            record.promised,
            copy.newness._replace(used=True) if leading else copy.newness,
            leading,
            record.has_right,
            self._ha.preferred,
            self._has_listeners,
        )
        if pair := self.pair:
            card.defers, card.offer, card.parting = pair.defers, pair.offered, pair.parting
        return card

    async def open(self) -> None:
        await self.copy.open(keeps_right=self._settings.on_peer_loss == "takeover")
        await self.mesh.open(self._answer)
        await self.mesh.changed.until(lambda: self.mesh.has_tried_all)  # One may be our twin.
        self.check()
        self.mesh.spawn(self.standby.run())
        if self.pair:
            self.mesh.spawn(self.pair.keep_looking())

    async def close(self) -> None:
        self.step_down(LockState.RESERVED)
        await self.standby.leave()
        await self.mesh.close()
        if self._register:
            await self._register.close()
        await self.copy.close()

    def check(self) -> None:
        """Raises what this broker cannot go on with."""
        if self.mesh.failure:
            raise self.mesh.failure
        if self.mesh.twin and self._is_newcomer:
            raise StoreError(self.mesh.twin)

    async def objection(self, *, has_master: bool) -> str | None:
        """Why this broker could not take over now."""
        objection = await self._objection_to_leading(has_master)
        if objection and decisions.master_among(self.card(), self.mesh.cards):
            return self.standby.describe()
        objection = objection or (None if has_master else self.objection_to_numbers())
        if objection or (self.pair and self._is_newcomer):
            for peer in self.mesh.peers:
                if peer.trouble and not isinstance(peer.trouble, LinkLost):
                    return f"no link to {peer}: {peer.trouble}"
        return objection

    def objection_to_numbers(self) -> str | None:
        needed, found = self._copies_needed(), 1 + len(self.mesh.cards)
        if found >= needed:
            return None
        setting = "min_copies" if needed == self._settings.min_copies else "wait_for_standby"
        return (
            f"replication.{setting} asks for {needed} copies, and only {found} can be reached; "
            "start another broker, or change that setting"
        )

    async def take_over(self) -> Master:
        self._is_campaigning = True
        try:
            async with self.standby.paused():
                had = await self.copy.survey()
                nonce = self.copy.disk.unique()
                term, rules = await (
                    self._win_at_arbiter(self._register, nonce)
                    if self._register
                    else self._win_in_pair()
                )
                return await self._lead(await self.copy.begin(had, term, nonce), rules)
        finally:
            self._is_campaigning = False

    def step_down(self, state: LockState) -> None:
        if master := self.master:
            why = Deposed(f"epoch {master.epoch} has ended")
            master.end(why, parting=state is not LockState.RESERVED)

    def status(self) -> dict[str, Any]:
        master, standby, staging = self.master, self.standby, self.standby.staging
        catching_up = {"copied": staging.copied, "missing": staging.missing}
        return {
            "copy": self.copy.record.copy,
            "rules": self.card().rules,
            "in_sync": sorted([self._me.name, *master.rules.in_sync.values()]) if master else None,
            "catching_up": catching_up if standby.master and not standby.is_streaming else None,
            "peers": [
                {
                    "address": peer.uri and peer.uri.address,
                    "name": peer.last_card and peer.last_card.name,
                    "trouble": peer.trouble and str(peer.trouble),
                }
                for peer in self.mesh.peers
            ],
        }

    def _copies_needed(self) -> int:
        is_first_start = self._settings.wait_for_standby and not self.copy.record.paired
        return max(self._settings.min_copies, 2 if is_first_start else 1)

    async def _objection_to_leading(self, has_master: bool) -> str | None:
        if self._register:
            _, membership = await read_membership(self._register)
            return self._objection_with_arbiter(membership)
        me, [peer] = self.card(), self.mesh.peers
        if not has_master:
            if self.standby.master and peer.last_card and peer.last_card.parting:
                return "hearing the last master out"  # It may have sent a `Grant`.
            return decisions.objection_in_pair(me, peer.card, str(peer))
        return None if me.has_right or self.standby.in_sync else "it is not in sync"

    def _objection_with_arbiter(self, membership: Membership | None) -> str | None:
        cards = self.mesh.cards
        everyone = len(cards) == len(self.mesh.peers)
        return decisions.objection_with_arbiter(self.card(), cards, everyone, membership)

    async def _win_at_arbiter(self, register: Register, nonce: str) -> tuple[Term, Rules]:
        revision, old = await read_membership(register)
        if (objection := self._objection_with_arbiter(old)) and not self.is_forced:
            raise Deposed(objection)
        me = self.card()
        at_least = max(self.copy.last_epoch, old.epoch if old else 0)
        term = decisions.next_term(me, self.mesh.cards, at_least)
        members = (old.members if old and not objection else {}) | {me.copy: me.name}
        membership = Membership(me.group, term.epoch, nonce, members)
        await write_membership(register, revision, membership)
        return term, InSyncSet(register, membership, me.copy, self._settings.min_copies)

    async def _win_in_pair(self) -> tuple[Term, Rules]:
        me, [peer] = self.card(), self.mesh.peers
        term = decisions.next_term(me, self.mesh.cards, self.copy.last_epoch)
        if not decisions.leads_by_right(me, peer.card) and (no := await self._canvass(me, term)):
            if not self.is_forced:
                raise Deposed(f"its peer did not let it lead: {no}")
            term = decisions.next_term(me, self.mesh.cards, self.copy.last_epoch, forced=True)
        takes_right = self._settings.on_peer_loss == "takeover"
        await self.copy.update(promised=term, has_right=takes_right)
        return term, Takeover(self.copy) if takes_right else Continue()

    async def _canvass(self, me: Card, term: Term) -> str | None:
        """Why the peer gave no vote. Asking must leave most of the lease for the takeover."""
        [peer] = self.mesh.peers
        if peer.card is None:
            return str(peer.trouble)
        try:
            async with asyncio.timeout(self._ha.lease / 2):
                link, _ = await self.mesh.dial(peer)
                with link:
                    await link.ask(Ballot(term, me.newness), Done)
        except BatonError as error:
            return str(error)
        except TimeoutError:
            return "it did not answer in time"
        return None

    async def _lead(self, pen: Pen, rules: Rules) -> Master:
        copy = self.copy
        library = await Library.of(copy, pen.appender.seal)
        self._master = Master(
            copy, pen, library, rules, self.mesh, self.card, self._copies_needed, self._ha.lease
        )
        return self._master

    async def _answer(self, caller: Caller, request: Frame) -> None:
        if isinstance(request, Ballot | Follow) and self.pair:
            await self._check_is_the_peer(caller.card)
        if isinstance(request, Ballot) and self.pair:
            await self._vote(request)
            return caller.link.send(Done())
        if not isinstance(request, Follow | Survey | FetchSegment | FetchCheckpoint):
            raise unexpected(request)
        if (master := self.master) is None:
            raise LinkLost("this broker no longer leads")
        if isinstance(request, Follow):
            await master.feed(caller, request)
        else:
            await master.lend(caller, request)

    async def _check_is_the_peer(self, card: Card) -> None:
        """A third broker that says it holds no right says nothing about the second."""
        [peer] = self.mesh.peers
        try:
            async with asyncio.timeout(self._ha.lease / 2):
                await self.mesh.changed.until(lambda: peer.card and peer.card.copy == card.copy)
        except TimeoutError:
            raise Refused(
                f"{quoted(self._me.name)} does not find {quoted(card.name)} to be {peer}; check "
                "its replication.peers, and set ha.lock for more than two brokers"
            ) from None

    async def _vote(self, ballot: Ballot) -> None:
        def check() -> None:
            if objection := decisions.objection_to_ballot(self.card(), ballot):
                raise Refused(objection)

        check()
        if self._is_campaigning:  # Each would wait for the other's vote.
            raise Refused("its peer is taking over itself")
        async with asyncio.timeout(self._ha.lease), self.standby.paused():
            check()
            await self.copy.survey()
            check()
            await self.copy.update(promised=ballot.term, has_right=False)
