"""Who may lead, follow and confirm. An objection is None, or the sentence that says why not."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from batonmq.ha.replication.frames import Ballot, Card
from batonmq.ha.replication.history import Term
from batonmq.model.errors import quoted

_FORCE = "or accept the loss with `batonmq promote`"


class Membership(Struct, frozen=True):
    """The one value that an arbiter keeps for a group."""

    group: str
    epoch: int
    nonce: str  # Of the master of that epoch.
    members: dict[str, str]  # The in-sync copies: ids, and their brokers' names.


def objection_to_peer(me: Card, peer: Card) -> str | None:
    who = quoted(peer.name)
    if peer.holder.id == me.holder.id:
        return "that is this broker itself; take its address out of replication.peers"
    if peer.copy == me.copy:
        return (
            f"{who} and {quoted(me.name)} have the same store id {me.copy}, so one store is a "
            "copy of the other; empty the copied directory, and it will fill from the master"
        )
    if peer.group != me.group and peer.newness.used and me.newness.used:
        return (
            f"{who} belongs to another group (store {peer.group}) than {quoted(me.name)} (store "
            f"{me.group}); correct replication.peers, or empty the directory that is not wanted"
        )
    if peer.rules != me.rules:
        return (
            f"{who} goes by {quoted(peer.rules)} and {quoted(me.name)} by {quoted(me.rules)}; "
            "give both the same ha.lock or replication.on_peer_loss"
        )
    return None


def master_among(me: Card, peers: Sequence[Card]) -> Card | None:
    """The one to follow. One from before our promise may be deposed and not know it."""
    masters = [
        peer
        for peer in peers
        if peer.leading and may_follow(me.promised, peer.promised)
        if peer.group == me.group or not me.newness.used
    ]
    return max(masters, key=lambda peer: (peer.promised, peer.copy), default=None)


def may_follow(promised: Term, term: Term) -> bool:
    return term >= promised


def objection_to_going_on(me: Card, peers: Sequence[Card]) -> str | None:
    """For a master. Only copies that were promoted apart can lead in the same term."""
    for peer in peers:
        is_rival = peer.leading and peer.promised == me.promised and peer.copy > me.copy
        if peer.group == me.group and (peer.promised > me.promised or is_rival):
            return f"{quoted(peer.name)} has gone on to epoch {peer.promised.epoch}"
    return None


def objection_with_arbiter(
    me: Card, peers: Sequence[Card], everyone_heard: bool, membership: Membership | None
) -> str | None:
    if membership is None:
        return _objection_to_founding(me, peers, everyone_heard)
    if me.copy in membership.members:
        return None
    if me.newness.used and me.group != membership.group:
        return (
            f"ha.lock belongs to another group (store {membership.group}, not {me.group}); "
            "give this group a lock of its own, or empty this broker's directory"
        )
    names = " or ".join(sorted(map(quoted, membership.members.values())))
    return (
        f"this copy may lack confirmed messages, and waits for {names}, in sync at epoch "
        f"{membership.epoch}; start that broker with its store, {_FORCE}"
    )


def _objection_to_founding(me: Card, peers: Sequence[Card], everyone_heard: bool) -> str | None:
    for peer in peers:
        if peer.leading:
            return f"{quoted(peer.name)} is master by another lock; give both the same ha.lock"
        if peer.newness > me.newness:
            return f"leaving the role to {quoted(peer.name)}, whose copy is newer"
    if me.promised != Term() and not everyone_heard:
        return (
            "the arbiter has no record of this group, so this copy waits to compare itself with "
            f"every peer; start them, {_FORCE}"
        )
    return None


def objection_in_pair(me: Card, peer: Card | None, absent: str) -> str | None:
    if peer is None:
        if me.has_right:
            return None
        return (
            f"this copy may lack confirmed messages, and waits for {absent}; "
            f"start that broker, {_FORCE}"
        )
    if leads_by_right(me, peer):
        return None
    if leads_by_right(peer, me) and not peer.defers:
        return f"leaving the role to {quoted(peer.name)}, which holds the right to serve alone"
    if _rank(peer) > _rank(me):
        return f"leaving the role to {quoted(peer.name)}, whose copy is as new or newer"
    return None


def leads_by_right(me: Card, peer: Card | None) -> bool:
    """Whether it needs no vote. A promotion of the peer voids the right."""
    return me.has_right and (peer is None or peer.promised.promotions <= me.promised.promotions)


def _rank(card: Card) -> tuple[object, ...]:
    gave_up = card.defers or card.parting is not None
    return card.newness, card.has_listeners, not gave_up, card.preferred, card.copy


def objection_to_ballot(me: Card, ballot: Ballot) -> str | None:
    if me.leading or ballot.term <= me.promised:
        return f"{quoted(me.name)} has already begun epoch {me.promised.epoch}"
    if ballot.newness < me.newness:
        return f"{quoted(me.name)} has the newer copy"
    return None


def next_term(me: Card, peers: Sequence[Card], at_least: int = 0, *, forced: bool = False) -> Term:
    terms = [me.promised, *(peer.promised for peer in peers)]
    epoch = max(at_least, *(term.epoch for term in terms)) + 1
    return Term(max(term.promotions for term in terms) + forced, epoch)


def next_members(
    members: dict[str, str], level: dict[str, str], awaited: Collection[str], min_copies: int
) -> dict[str, str]:
    """`level` have synced all that is confirmed, and `awaited` are about to."""
    wanted = level | {copy: name for copy, name in members.items() if copy in awaited}
    for copy, name in members.items():
        if len(wanted) < min_copies:
            wanted.setdefault(copy, name)
    return wanted
