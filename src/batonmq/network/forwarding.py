"""Decides which messages go to which neighbour.

A queue's messages stay in the queue, and lanes draw them toward groups whose consumers have credit
to spare. A topic's message is copied at its first group into an outbox for each group that wants
it, and travels to that group alone, so no change of path can double it or lose it.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from batonmq.core.access import ANONYMOUS
from batonmq.core.advisories import is_advisory
from batonmq.core.patterns import PatternIndex
from batonmq.core.queue import Queue
from batonmq.core.session import Session
from batonmq.model.demand import Interest, Want
from batonmq.model.destination import QUEUE, Destination, is_temporary, is_wildcard
from batonmq.model.errors import InvalidSelector, NoRoom
from batonmq.network.lane import Lane, LaneKey
from batonmq.network.sending import Sender
from batonmq.network.topology import is_always_forwarded

if TYPE_CHECKING:
    from batonmq.network.link import Link
    from batonmq.network.network import Network

OUTBOX_PREFIX: Final = "bridge://"

_Plan = dict[LaneKey, dict[str, tuple[Sender, int]]]


class _NoClient:
    congested = False

    def drop(self, reason: str) -> None:
        pass


class Forwarding:
    def __init__(self, network: "Network") -> None:
        self._network, self._broker, self._topology = network, network.broker, network.topology
        self.session = Session(self._broker, _NoClient(), ANONYMOUS, None, None)
        self.lanes: dict[Queue, dict[LaneKey, Lane]] = {}
        self.gathering: dict[Sender, None] = {}
        self.congested: dict[tuple[Lane, Link], None] = {}
        self.held: dict[Queue, tuple[str, Destination]] = {}  # Outboxes: for whom, and of what.
        self._used_before: dict[Queue, int] = {}
        for key in list(self._broker.destinations.queues):
            if key.startswith(OUTBOX_PREFIX):
                group, _, destination = key.removeprefix(OUTBOX_PREFIX).partition("/")
                self.outbox(group, Destination(destination))

    def outboxes(self, destination: Destination) -> list[Queue]:
        topology = self._topology
        if len(topology.groups) < 2 or destination.startswith(QUEUE) or is_advisory(destination):
            return []
        groups = {
            group: None
            for group, want, _ in topology.wanting(destination)
            if topology.is_served(group, want, destination)
        }
        groups |= dict.fromkeys(self._always_to(destination))
        is_barred = self._network.is_barred
        return [self.outbox(g, destination) for g in groups if not is_barred(g, destination)]

    def outbox(self, group: str, destination: Destination) -> Queue:
        destinations, key = self._broker.destinations, _outbox_key(group, destination)
        queue = destinations.queues.get(key)
        if queue is None or queue not in self.held:
            queue = destinations.internal(key)
            queue.rules = self._broker.policies.rules_for(destination)
            self.held[queue] = group, destination
            self.aim(queue)
        return queue

    def sweep(self) -> None:
        """Remove outboxes that have been empty since the last sweep."""
        before, self._used_before = self._used_before, {}
        for queue in list(self.held):
            if queue.backlog.count or before.get(queue) != queue.enqueued:
                self._used_before[queue] = queue.enqueued
            else:
                self.remove_outbox(queue)

    def remove_outbox(self, queue: Queue) -> None:
        del self.held[queue]
        self._broker.destinations.delete(queue)
        self.aim(queue)

    def wants_changed(self, wants: Iterable[Want]) -> None:
        destinations = self._broker.destinations
        names: list[str] = []
        wildcards: PatternIndex[None] | None = None
        for interest, pattern in dict.fromkeys((want.interest, want.pattern) for want in wants):
            if interest is not Interest.CONSUMER:
                destinations.forget_routes()
                if is_temporary(pattern):
                    self._temporary_changed(pattern)
                continue
            if destinations.virtual_topic_of(pattern) and self._is_wanted(pattern):
                with suppress(NoRoom):
                    destinations.queue(pattern)  # It must exist to be fed.
            if is_wildcard(pattern):
                wildcards = wildcards or PatternIndex()
                wildcards.add(pattern, None)
            else:
                names.append(pattern)
        if wildcards is not None:
            names += (queue.key for queue in self._named_queues() if wildcards.covering(queue.key))
        for name in dict.fromkeys(names):
            if name in destinations.queues:
                self.aim(destinations.queues[name])

    def paths_changed(self) -> None:
        topology = self._topology
        self._broker.destinations.forget_routes()
        indexes = (*topology.exact.values(), *topology.wildcards.values())
        self.wants_changed(want for wants in indexes for _, want in wants)
        bridges = self._network.memory.bridges.values()
        always = any(terms.always for each in bridges for terms in each.values())
        for queue in dict.fromkeys([*self.lanes, *self.held, *self._named_queues() * always]):
            self.aim(queue)

    def aim(self, queue: Queue) -> None:
        """Bring a queue's lanes into line with the demand and the paths."""
        plan = self._plan(queue)
        lanes = self.lanes.pop(queue, {})
        for key, lane in list(lanes.items()):
            if key not in plan:
                lane.aim({})
                del lanes[key]
        destination = self.held[queue][1] if queue in self.held else Destination(queue.key)
        for key, targets in plan.items():
            with suppress(InvalidSelector):  # Written for a later version.
                lanes[key] = lanes.get(key) or Lane(self, queue, destination, key)
                lanes[key].aim(targets)
        if lanes:
            self.lanes[queue] = lanes

    def dispatched(self, queue: Queue) -> None:
        if queue.deleted:
            self.aim(queue)
        elif queue.backlog.count:
            for lane in self.lanes[queue].values():
                lane.open_flows()

    def end_turn(self) -> None:
        gathering, self.gathering = self.gathering, {}
        for sender in gathering:
            sender.flush()
        for lane, link in list(self.congested):
            if link.has_ended or not link.congested:
                del self.congested[lane, link]
                lane.refresh()

    def _temporary_changed(self, destination: Destination) -> None:
        """Its outboxes do not wait for a sweep, since a client may make one for each request."""
        destinations, exists = self._broker.destinations, self._is_wanted(destination)
        destinations.set_remote_temporary(destination, exists=exists)
        for group in () if exists else self._topology.groups:
            queue = destinations.queues.get(_outbox_key(group, destination))
            if queue is not None and not queue.backlog.count:
                self.remove_outbox(queue)

    def _plan(self, queue: Queue) -> _Plan:
        if queue.deleted or len(self._topology.groups) < 2:
            return {}
        if queue in self.held:
            group, destination = self.held[queue]
            sender = self._toward(group, destination, any_ttl=True)
            return {LaneKey(pushed=True): {group: (sender, 1)}} if sender else {}
        destination, plan = Destination(queue.key), _Plan()
        reachable = [
            (group, want, count, sender)
            for group, want, count in self._topology.wanting(destination)
            if (sender := self._toward(group, destination, any_ttl=False))
        ]
        if exclusive := [each for each in reachable if each[1].exclusive]:
            reachable = [min(exclusive, key=lambda each: each[0])]
        for group, want, count, sender in reachable:
            targets = plan.setdefault(LaneKey((want.selector, want.numeric_strings)), {})
            targets[group] = sender, count + targets.get(group, (sender, 0))[1]
        for group in self._always_to(destination):
            if direct := self._network.sender_to(group, destination):
                plan[LaneKey(pushed=True, unless_visited=group)] = {group: (direct, 1)}
        return plan

    def _toward(self, group: str, destination: Destination, *, any_ttl: bool) -> Sender | None:
        hop = self._topology.next_hop(group, destination, any_ttl=any_ttl)
        return None if hop is None else self._network.sender_to(hop, destination)

    def _always_to(self, destination: Destination) -> list[str]:
        return [
            group
            for group, bridges in self._network.memory.bridges.items()
            if any(is_always_forwarded(terms, destination) for terms in bridges.values())
        ]

    def _is_wanted(self, destination: Destination) -> bool:
        topology = self._topology
        wants = topology.exact.get(destination) or topology.wildcards.get(destination, {})
        return any(
            topology.joins(topology.me, group, destination)
            and not self._network.is_barred(group, destination)
            for group, _ in wants
        )

    def _named_queues(self) -> list[Queue]:
        return [q for key, q in self._broker.destinations.queues.items() if key.startswith(QUEUE)]


def _outbox_key(group: str, destination: Destination) -> str:
    return f"{OUTBOX_PREFIX}{group}/{destination}"
