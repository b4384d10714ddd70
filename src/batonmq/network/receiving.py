"""Takes messages from neighbours, and tells each flow how many it may send."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from msgspec import msgpack

from batonmq.core.advisories import is_advisory
from batonmq.core.queue import Queue
from batonmq.model.destination import QUEUE, Destination, is_topic, is_wildcard
from batonmq.model.errors import NoRoom, ProtocolError, Refused, quoted
from batonmq.model.message import MAX_PRIORITY, Message, Travel
from batonmq.model.values import UNDECODABLE, decode_narrow, is_value
from batonmq.network.lane import LaneKey
from batonmq.network.link import Link, check_name
from batonmq.wire.link.bridge import Batch, Confirm, Credit, Mark, Open

if TYPE_CHECKING:
    from batonmq.network.network import Network

log = logging.getLogger(__name__)

WINDOW: Final = 2000  # Messages that one flow may have on the way.
MAX_FLOWS: Final = 200_000  # On one connection.
MAX_VISITED: Final = 64
_WINDOW_NEAR_A_SIZE_LIMIT: Final = 16
_RECEIVED: Final = "network.received"
_FENCED: Final = "network.fenced"

_decode = msgpack.Decoder(Message, ext_hook=decode_narrow).decode


@dataclass(eq=False)
class Inflow:
    link: Link
    request: Open
    queue: Queue | None = None  # Unless it is for a topic or a temporary destination.
    received: int = 0
    allowed: int = 0
    refused: bool = False


class Receiving:
    def __init__(self, network: "Network") -> None:
        self._network, self._broker = network, network.broker
        self._carriers: dict[str, Link] = {}  # The one connection that each neighbour sends on.
        self.by_queue: dict[Queue, dict[Inflow, None]] = {}
        self._starved: dict[Inflow, None] = {}

    def begin(self, link: Link) -> None:
        self._carriers[link.group] = link
        self.end_flows(link)
        # Something to commit, since a deposed master's mark is stale and must not get out.
        self._broker.log.note(_FENCED, link.group, f"{link.id} {self._broker.next_tag()}".encode())
        link.send(Mark(self._last_batch(link.group)))

    def link_closed(self, link: Link) -> None:
        self.end_flows(link)
        if self._carriers.get(link.group) is link:
            del self._carriers[link.group]

    def forget(self, group: str) -> None:
        self._broker.log.note(_FENCED, group, None)

    def end_flows(self, link: Link) -> None:
        for flow in list(link.inflows):
            self.close(link, flow)

    def open(self, link: Link, request: Open) -> None:
        name = request.destination
        check_name(name)
        if is_advisory(name):
            raise ProtocolError(f"it offered messages for {quoted(name)}, which cannot be bridged")
        if request.flow in link.inflows or len(link.inflows) >= MAX_FLOWS:
            raise ProtocolError(f"it opened a flow twice, or more than {MAX_FLOWS} of them")
        if not request.pushed and not name.startswith(QUEUE):
            raise ProtocolError(f"it waits for consumers of {quoted(name)}, which is no queue")
        if request.target not in self._network.topology.groups:
            raise ProtocolError("it offered messages for a group that it has not advertised")
        flow = link.inflows[request.flow] = Inflow(link, request)
        self.grant(flow)

    def close(self, link: Link, flow_id: int) -> None:
        if (flow := link.inflows.pop(flow_id, None)) is not None:
            self._starved.pop(flow, None)
            self._unindex(flow)

    def take(self, link: Link, batch: Batch) -> None:
        if self._carriers.get(link.group) is not link:
            raise ProtocolError("its group has begun to send on another connection")
        if batch.number != self._last_batch(link.group) + 1:
            raise ProtocolError("it sent a batch out of turn")
        # All that can fail comes first, since a batch is taken whole or not at all.
        arrivals = []
        for flow_id, deliveries, encoded in batch.messages:
            if (flow := link.inflows.get(flow_id)) is None or not flow.allowed or flow.refused:
                raise ProtocolError("it sent messages on a flow that is not open")
            message = self._read(flow, encoded)
            arrivals.append((flow, deliveries, message, self._queues_for(flow, message)))
        broker = self._broker
        for flow, deliveries, message, queues in arrivals:
            flow.received += 1
            number = broker.store(message, queues, source=link.group)
            for queue in queues if deliveries > 0 else ():
                queue.recount({number: deliveries})
        broker.log.note(_RECEIVED, link.group, b"%d" % batch.number)
        link.send(Confirm(batch.number))
        self._network.received[link.group] += len(arrivals)
        for flow in {each[0]: None for each in arrivals}:
            self.grant(flow)

    def retry(self) -> None:
        """Room may have come, or a right been granted."""
        for flow in list(self._starved):
            self.grant(flow)

    def grant(self, flow: Inflow) -> None:
        try:
            spare = self._spare(flow)
            flow.refused = False
        except Refused as refusal:
            if not flow.refused and not isinstance(refusal, NoRoom):
                log.warning("the bridge from %s is held up: %s", flow.link.title, refusal)
                flow.refused = True
            spare = 0
        if spare <= 0:
            self._starved[flow] = None
            return
        self._starved.pop(flow, None)
        if 2 * (flow.allowed - flow.received) <= spare:
            flow.allowed = flow.received + spare
            flow.link.send(Credit(flow.request.flow, flow.allowed))

    def _spare(self, flow: Inflow) -> int:
        request, broker = flow.request, self._broker
        flow.link.check_write(request.destination)
        queues = self._queues_for(flow, None)
        for queue in queues:
            if queue.destination not in (None, request.destination):  # Fed by a virtual topic.
                flow.link.check_write(Destination(queue.key))
        if broker.room.lacking(queues, moving=False):
            return 0
        window = WINDOW
        for queue in queues:
            if queue.rules.max_messages:
                window = min(window, queue.rules.max_messages - queue.backlog.count)
            if queue.rules.max_size:
                window = min(window, _WINDOW_NEAR_A_SIZE_LIMIT)
        if request.pushed:
            return window
        selector = request.selector, request.numeric_strings
        if request.target == broker.group:
            return min(queues[0].dispatcher.spare_credit(selector), window)
        lane = self._network.forwarding.lanes.get(queues[0], {}).get(LaneKey(selector))
        return min(lane.spare_credit(request.target), window) if lane else 0

    def _queues_for(self, flow: Inflow, message: Message | None) -> list[Queue]:
        """With no message, all that one might go to."""
        if flow.queue is not None and not flow.queue.deleted:
            return [flow.queue]
        broker, name, target = self._broker, flow.request.destination, flow.request.target
        destinations = broker.destinations
        if is_wildcard(name) and destinations.virtual_topic_of(name) is None:
            raise Refused(f"{quoted(name)} is a wildcard; give all groups the same virtual_topics")
        if name.startswith(QUEUE):
            self._unindex(flow)
            flow.queue = destinations.queue(name)
            self.by_queue.setdefault(flow.queue, {})[flow] = None
            return [flow.queue]
        if target != broker.group:
            return self._onward(target, name, message)
        if not is_topic(name):  # A reply is dropped if its requester has left.
            return [destinations.queues[name]] if name in destinations.queues else []
        queues = destinations.subscribers(name)
        if message is None or message.travel is None:
            return queues
        joins, origin = self._network.topology.joins, message.travel.visited[0]
        return [
            queue
            for queue in queues
            if queue.accepts is None or queue.accepts(message, None)
            # A virtual topic's queue that can cross as a queue was fed where the message was sent.
            if queue.destination is None or not joins(origin, broker.group, queue.destination)
        ]

    def _onward(self, target: str, name: Destination, message: Message | None) -> list[Queue]:
        """What may never pass here is dropped, unless its first group has another way round."""
        network, travel = self._network, message and message.travel
        if network.is_barred(target, name) and not (
            travel and network.topology.joins(travel.visited[0], target, name)
        ):
            return []
        return [network.forwarding.outbox(target, name)]

    def _read(self, flow: Inflow, encoded: bytes) -> Message:
        message = read_forwarded(encoded)
        visited = message.travel.visited if message.travel else ()
        if flow.link.group not in visited:
            visited = (*visited[: MAX_VISITED - 1], flow.link.group)
        message.destination, message.advisory = flow.request.destination, None
        message.travel = Travel(visited, flow.request.target)
        return message

    def _unindex(self, flow: Inflow) -> None:
        if flow.queue is not None:
            del self.by_queue[flow.queue][flow]
            if not self.by_queue[flow.queue]:
                del self.by_queue[flow.queue]
            flow.queue = None

    def _last_batch(self, group: str) -> int:
        return int(self._broker.log.notes(_RECEIVED).get(group, 0))


def read_forwarded(encoded: bytes) -> Message:
    try:
        message = _decode(encoded)
    except UNDECODABLE as error:
        raise ProtocolError(f"it sent a malformed message: {quoted(error)}") from None
    for name in (message.reply_to, message.original_destination):
        if name is not None:
            check_name(name, composite=True)
    if not (0 <= message.priority <= MAX_PRIORITY and 0 <= message.expires < 2**62):
        raise ProtocolError("it sent a message with an impossible priority or expiry")
    if message.properties and not is_value(message.properties):
        raise ProtocolError("it sent a message with a property that no protocol can carry")
    return message
