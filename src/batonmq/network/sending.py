"""Hands messages to one neighbour exactly once.

A batch is noted in the journal before it is sent, and its messages stay taken, in doubt, until the
neighbour confirms it. After any break the neighbour says which batch it took last: those up to it
are gone from here, and the rest are free to go anywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from msgspec import msgpack

from batonmq.core.backlog import TAKEN
from batonmq.core.broker import Broker
from batonmq.core.consumer import Delivery
from batonmq.core.queue import Queue
from batonmq.core.records import Cause, encode
from batonmq.model.errors import ProtocolError, Refused
from batonmq.model.message import Message
from batonmq.wire.link.bridge import Batch, Begin, Close, Open

if TYPE_CHECKING:
    from batonmq.network.link import Link

IN_DOUBT: Final = "network.in-doubt"
_BATCH_BYTES: Final = 512 * 1024


@dataclass(eq=False)
class Flow:
    sender: "Sender"
    link: "Link"
    request: Open
    on_credit: Callable[[], None]
    sent: int = 0
    allowed: int = 0

    @property
    def credit(self) -> int:
        return self.allowed - self.sent


class Sender:
    def __init__(self, broker: Broker, peer: str) -> None:
        self._broker = broker
        self.peer = peer
        self.link: Link | None = None
        self.ready = False  # Nothing from before this connection is in doubt any more.
        self.forwarded = 0
        self.in_doubt: dict[int, dict[Queue, list[int]]] = {}  # By batch.
        self.flows: dict[int, Flow] = {}
        self._last_batch = self._last_flow = 0
        self._gathered: list[tuple[int, int, bytes]] = []
        self._gathered_from: dict[Queue, list[int]] = {}
        self._gathered_size = 0

    def resume(self, batch: int, noted: bytes) -> None:
        queues, held = self._broker.destinations.queues, {}
        for key, numbers in msgpack.decode(noted, type=dict[str, list[int]]).items():
            if key in queues:
                held[queues[key]] = numbers
                for chunk, index in filter(None, map(queues[key].backlog.find, numbers)):
                    chunk.status[index] = TAKEN
        self.in_doubt[batch] = held

    def use(self, link: "Link | None") -> None:
        self.flush()
        self.link, self.ready, self.flows = link, False, {}
        if link is not None:
            link.send(Begin())

    def marked(self, last_taken: int) -> None:
        if self.ready or not 0 <= last_taken < 2**62:
            raise ProtocolError("it answered a question that was not asked")
        for batch in sorted(self.in_doubt):
            self.settle(batch, Cause.FORWARDED if batch <= last_taken else None)
        self.ready, self._last_batch = True, last_taken

    def settle(self, batch: int, cause: Cause | None) -> None:
        """With no cause, the messages stay here and are ready again."""
        for queue, numbers in self.in_doubt.pop(batch, {}).items():
            if cause is None:
                for number in numbers:
                    queue.put_back(number)
            else:
                queue.remove(numbers, cause, self.peer)
                self.forwarded += len(numbers)
        self._broker.log.note(IN_DOUBT, f"{self.peer} {batch}", None)

    def open(self, request: Open, on_credit: Callable[[], None]) -> Flow:
        assert self.link is not None
        request.flow = self._last_flow = self._last_flow + 1
        flow = self.flows[request.flow] = Flow(self, self.link, request, on_credit)
        self.link.send(request)
        return flow

    def is_open(self, flow: Flow) -> bool:
        return self.flows.get(flow.request.flow) is flow

    def close(self, flow: Flow) -> None:
        if self.is_open(flow):
            self.flush()
            del self.flows[flow.request.flow]
            flow.link.send(Close(flow.request.flow))

    def credited(self, flow_id: int, total: int) -> None:
        if (flow := self.flows.get(flow_id)) is not None:
            flow.allowed = total
            flow.on_credit()

    def add(self, flow: Flow, delivery: Delivery, message: Message) -> None:
        encoded = encode(message)
        if len(encoded) > flow.link.max_message_size:
            raise Refused(
                f"it exceeds the {flow.link.max_message_size} bytes that the next broker takes; "
                "raise wireFormat.maxFrameSize there"
            )
        if self._gathered_size + len(encoded) > _BATCH_BYTES:
            self.flush()
        flow.sent += 1
        self._gathered.append((flow.request.flow, delivery.count - 1, encoded))
        self._gathered_from.setdefault(delivery.queue, []).append(delivery.number)
        self._gathered_size += len(encoded) + 32

    def flush(self) -> None:
        if not self._gathered or self.link is None:
            return
        batch = self._last_batch = self._last_batch + 1
        held = self.in_doubt[batch] = self._gathered_from
        # Numbers of messages kept only in memory mean nothing to the next master.
        journaled = {
            queue.key: [number for number in numbers if number not in queue.in_memory]
            for queue, numbers in held.items()
            if queue.durable
        }
        # Noted even if empty: only a master that can still commit may send a batch.
        self._broker.log.note(IN_DOUBT, f"{self.peer} {batch}", msgpack.encode(journaled))
        self.link.send(Batch(batch, self._gathered))
        self._gathered, self._gathered_from, self._gathered_size = [], {}, 0

    def messages_in_doubt(self) -> int:
        return sum(len(numbers) for held in self.in_doubt.values() for numbers in held.values())
