"""A master's place in a network of brokers: its links, its neighbours and what it tells them."""

import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from batonmq.core.broker import Broker
from batonmq.core.queue import Queue
from batonmq.core.records import Cause
from batonmq.model.demand import Want
from batonmq.model.destination import QUEUE, Destination
from batonmq.model.errors import InUse, ProtocolError, Refused, quoted
from batonmq.network.forwarding import Forwarding
from batonmq.network.link import Link
from batonmq.network.memory import Memory
from batonmq.network.receiving import Receiving
from batonmq.network.sending import IN_DOUBT, Sender
from batonmq.network.topology import Known, Topology
from batonmq.protocols.link.handler import Services
from batonmq.wire.link.bridge import SERVICE, Advert, Edge
from batonmq.wire.link.framing import encode_frame

log = logging.getLogger(__name__)

_GATHER_SECONDS: Final = 0.02
_RETRY_SECONDS: Final = 0.1
_SWEEP_SECONDS: Final = 60.0


class Network:
    """Every master has one, since any may be dialled: `broker.shared(Network)`."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.links: dict[Link, None] = {}
        self.senders: dict[str, Sender] = {}
        self.received: Counter[str] = Counter()
        self.control_frames = self.control_bytes = 0
        self._rewiring = False
        self._latest: dict[str, dict[str, Link]] = {}  # For each of `memory.bridges`, even if down.
        self.memory = Memory(broker.log)
        self.topology = Topology(broker.group)
        self.topology.groups[broker.group] = Known(broker.config.name, (broker.epoch, 0))
        for advert in self.memory.adverts():
            self.topology.apply(advert)
        for key, noted in broker.log.notes(IN_DOUBT).items():
            group, _, batch = key.partition(" ")
            self._sender(group).resume(int(batch), noted)
        self.forwarding = Forwarding(self)
        self.receiving = Receiving(self)
        self._advertise(edges=True)
        broker.beyond = self
        broker.destinations.forget_routes()
        broker.shared(Services)[SERVICE] = partial(Link, self, dialled=False)
        self._retry()
        broker.timers.after(_SWEEP_SECONDS, self._sweep)

    def outboxes(self, destination: Destination) -> list[Queue]:
        return self.forwarding.outboxes(destination)

    def queue_created(self, queue: Queue) -> None:
        if queue.key.startswith(QUEUE):
            self.forwarding.aim(queue)

    def dispatched(self, queues: Iterable[Queue]) -> None:
        # First, so that news of a temporary queue travels ahead of the request that names it.
        if self.broker.demand.changed:
            self._advertise(edges=False)
        forwarding, inflows = self.forwarding, self.receiving.by_queue
        if self.links or forwarding.lanes:
            for queue in queues:
                if queue in forwarding.lanes:
                    forwarding.dispatched(queue)
                for flow in list(inflows.get(queue, ())):
                    self.receiving.grant(flow)
            forwarding.end_turn()

    def sender_to(self, neighbour: str, destination: Destination) -> Sender | None:
        sender = self.senders.get(neighbour)
        if sender is None or sender.link is None or not sender.ready or not sender.link.outward:
            return None
        return sender if sender.link.may_read(destination) else None

    def is_barred(self, group: str, destination: Destination) -> bool:
        """Whether every bridge toward `group` is known to lack the right to read.

        What was kept for such a group could never leave, and would fill the store.
        """
        links = [
            self._latest.get(neighbour, {}).get(key)
            for neighbour in self.topology.ways_to(group, destination)
            for key in self.memory.bridges.get(neighbour, ())
        ]
        return bool(links) and all(link and not link.may_read(destination) for link in links)

    def link_opened(self, link: Link) -> None:
        if link.group == self.broker.group:
            raise ProtocolError("it belongs to this broker's own group")
        for other in self._links_to(link.group):
            if other.epoch < link.epoch:
                other.drop("its group has a new master")
        self.links[link] = None
        self.memory.set_bridge(link.group, link.key, link.outward)
        latest = self._latest.get(link.group, {}) | {link.key: link}
        kept = self.memory.bridges[link.group]
        self._latest[link.group] = {key: each for key, each in latest.items() if key in kept}
        self._links_changed(link.group)
        log.info("a bridge with %s is up (%s)", link.title, direction_of(link))

    def link_closed(self, link: Link) -> None:
        if link in self.links:
            del self.links[link]
            self.receiving.link_closed(link)
            self._links_changed(link.group)
            log.info("a bridge with %s is down", link.title)

    def learn(self, advert: Advert, source: Link) -> None:
        topology = self.topology
        if advert.origin == topology.me:
            mine = topology.groups[topology.me]
            if advert.version > mine.version:  # Our store was restored to an earlier epoch.
                mine.version = advert.version[0] + 1, 0
                self._flood(topology.advert_of(topology.me), None)
        elif topology.is_news(advert):
            self._flood(advert, source)
            rewired, wants = topology.apply(advert)
            known = topology.groups[advert.origin]
            if rewired or advert.whole:
                self.memory.set_group(advert.origin, known.name, known.edges)
            for want in wants:
                self.memory.set_want(advert.origin, want, wanted=want in known.wants)
            self._changed(wants, rewired=rewired or advert.whole)

    def paths_changed(self) -> None:
        self._changed([], rewired=True)

    def release(self, name_or_id: str, *, discard: bool) -> dict[str, Any]:
        """Give up on a group. What is in doubt is queued again, unless it is to be discarded."""
        group = self._find(name_or_id)
        if self._links_to(group):
            raise InUse(f"{quoted(name_or_id)} is connected; only a group that is gone is released")
        sender = self._sender(group)
        in_doubt = sender.messages_in_doubt()
        for batch in sorted(sender.in_doubt):
            sender.settle(batch, Cause.DISCARDED if discard else None)
        outboxes = [queue for queue, (to, _) in self.forwarding.held.items() if to == group]
        copies = sum(queue.backlog.count for queue in outboxes)
        for queue in outboxes:
            self.forwarding.remove_outbox(queue)
        del self.senders[group]
        self._latest.pop(group, None)
        wants = self.topology.forget(group)
        for want in wants:
            self.memory.set_want(group, want, wanted=False)
        self.memory.forget(group)
        self.receiving.forget(group)
        self._advertise(edges=True)
        self._changed(wants, rewired=True)
        log.warning("released group %s: %d in doubt, %d topic copies", group, in_doubt, copies)
        return {
            "group": group,
            "requeued": 0 if discard else in_doubt,
            "discarded": in_doubt if discard else 0,
            "topic_copies_dropped": copies,
        }

    def known_groups(self) -> dict[str, str]:
        """Every other group that is heard of or owed something, and its last master's name."""
        owed = [*self.senders, *self.memory.bridges, *(g for g, _ in self.forwarding.held.values())]
        names = {group: known.name for group, known in self.topology.groups.items()}
        del names[self.topology.me]
        return dict.fromkeys(owed, "") | names

    def _find(self, name_or_id: str) -> str:
        groups = self.known_groups()
        found = [group for group, name in groups.items() if name_or_id in (group, name)]
        if len(found) != 1:
            problem = "names several groups" if found else "is no group of this network"
            raise Refused(f"{quoted(name_or_id)} {problem}; give an id from `batonmq network list`")
        return found[0]

    def _sender(self, group: str) -> Sender:
        if group not in self.senders:
            self.senders[group] = Sender(self.broker, group)
        return self.senders[group]

    def _links_to(self, group: str) -> list[Link]:
        return [link for link in self.links if link.group == group]

    def _links_changed(self, group: str) -> None:
        """However many bridges join two groups, one connection carries each direction."""
        sender, links = self._sender(group), self._links_to(group)
        # Even one that may carry nothing can settle what is in doubt.
        usable = [link for link in links if link.outward] or links
        if sender.link not in usable:
            sender.use(usable[0] if usable else None)
            if sender.link is not None:
                for origin in self.topology.groups:
                    sender.link.send(self.topology.advert_of(origin))
        self.paths_changed()
        if not self._rewiring:  # After a takeover, all bridges come up together: tell of them once.
            self._rewiring = True
            self.broker.timers.after(_GATHER_SECONDS, self._advertise_edges)

    def _advertise_edges(self) -> None:
        self._rewiring = False
        self._advertise(edges=True)
        self.paths_changed()

    def _changed(self, wants: list[Want], *, rewired: bool) -> None:
        self.forwarding.wants_changed(wants)
        if rewired:
            self.forwarding.paths_changed()

    def _advertise(self, *, edges: bool) -> None:
        demand, mine = self.broker.demand, self.topology.groups[self.topology.me]
        counts = ((want, demand.counts.get(want, 0)) for want in demand.changed)
        wants = [(want, count) for want, count in counts if count != mine.wants.get(want, 0)]
        demand.changed = {}
        if wants or edges:
            version = mine.version[0], mine.version[1] + 1
            own = self._own_edges() if edges else None
            advert = Advert(self.topology.me, version, mine.name, False, own, wants)
            self.topology.apply(advert)
            self._flood(advert, None)

    def _own_edges(self) -> list[Edge]:
        up = {(link.group, link.key) for link in self.links}
        return [
            Edge(group, terms, (group, key) in up)
            for group, bridges in self.memory.bridges.items()
            for key, terms in bridges.items()
        ]

    def _flood(self, advert: Advert, source: Link | None) -> None:
        if self.links:
            encoded = encode_frame(advert)
            informed = advert.origin, source and source.group
            for group, sender in self.senders.items():
                if sender.link is not None and group not in informed:
                    sender.link.send_encoded(encoded, control=True)

    def _retry(self) -> None:
        self.receiving.retry()
        self.broker.timers.after(_RETRY_SECONDS, self._retry)

    def _sweep(self) -> None:
        self.forwarding.sweep()
        self.broker.timers.after(_SWEEP_SECONDS, self._sweep)


def direction_of(link: Link) -> str:
    return "both" if link.outward and link.inward else "out" if link.outward else "in"
