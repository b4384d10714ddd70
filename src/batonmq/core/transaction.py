"""Sends and acknowledgements that take effect together.

Nothing is journaled until the commit, whose records all go into one batch, and a batch is kept
whole or not at all.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

from batonmq.core.consumer import Consumer, Delivery
from batonmq.core.destinations import MissingTemporary
from batonmq.core.queue import MESSAGE_OVERHEAD
from batonmq.core.records import Identity, encode
from batonmq.model.errors import NoRoom, Refused
from batonmq.model.message import Message

if TYPE_CHECKING:
    from batonmq.core.session import Session

MAX_UNCOMMITTED_BYTES: Final = 256 * 1024 * 1024  # For all of one connection's transactions.
_MOVE_ALLOWANCE: Final = 4096


class Transaction:
    def __init__(self, session: "Session") -> None:
        self.session = session
        self.sends: list[tuple[Message, Identity | None]] = []
        self.acks: list[Delivery] = []
        self.size = 0
        self.failure: Refused | None = None
        self._rejections: dict[Delivery, str] = {}  # Those of `acks` that become dead letters.

    @contextmanager
    def failing_on_refusal(self) -> Iterator[None]:
        """A client may not be waiting to hear that a step failed, so the commit must fail too."""
        try:
            yield
        except Refused as refusal:
            self.failure = self.failure or refusal
            raise

    def send(self, message: Message, identity: Identity | None = None) -> None:
        """Raises `Refused`, and then the transaction can only roll back."""
        session = self.session
        try:
            identity = session.admit(message, identity)
            session.route_or_wait(message)
            size = len(encode(message)) + MESSAGE_OVERHEAD
            if session.uncommitted + size > MAX_UNCOMMITTED_BYTES:
                raise NoRoom(
                    f"a connection's open transactions exceed {MAX_UNCOMMITTED_BYTES} bytes; "
                    "commit more often"
                )
        except Refused as refusal:
            self.failure = self.failure or refusal
            raise
        self.sends.append((message, identity))
        self.size += size
        session.uncommitted += size

    def acknowledge(self, consumer: Consumer, deliveries: Iterable[Delivery]) -> None:
        self.acks += consumer.detach(deliveries)

    def reject(self, consumer: Consumer, deliveries: list[Delivery], reason: str) -> None:
        self.acknowledge(consumer, deliveries)
        self._rejections |= dict.fromkeys(deliveries, reason)

    def rollback(self) -> None:
        """Acknowledged messages stay with their consumer, unsettled, unless it has gone."""
        by_consumer: dict[Consumer, list[Delivery]] = {}
        for delivery in self.acks:
            by_consumer.setdefault(delivery.consumer, []).append(delivery)
        self.end()
        for consumer, deliveries in by_consumer.items():
            if consumer.closed:
                self.session.broker.redelivery.give_back(seen=deliveries, unseen=[])
            else:
                consumer.reattach(deliveries)

    def lacking(self) -> str | None:
        """Why it cannot commit yet. Raises `Refused` if it never can."""
        if self.failure is not None:
            raise self.failure
        session, moving = self.session, self.is_moving()
        for message in {message.destination: message for message, _ in self.sends}.values():
            try:
                route = session.route_or_wait(message)
            except MissingTemporary:
                continue  # The requester has left. The rest of the work still stands.
            if isinstance(route, str):
                return route
            if reason := session.broker.room.lacking(route.queues, moving=moving):
                return reason
        return None

    def is_moving(self) -> bool:
        entries = (delivery.queue.backlog.find(delivery.number) for delivery in self.acks)
        freed = sum(chunk.sizes[index] + _MOVE_ALLOWANCE for chunk, index in filter(None, entries))
        return bool(self.acks) and self.size <= 2 * freed

    def apply(self) -> None:
        """Only after `lacking` has returned None in the same turn."""
        session = self.session
        for message, identity in self.sends:
            session.broker.publish_if_new(message, session.sender, identity)
        for delivery in self.acks:
            if (reason := self._rejections.get(delivery)) is None:
                delivery.queue.acknowledge(delivery.number)
            else:
                session.broker.dead_letters.condemn(delivery.queue, delivery.number, reason)
        self.end()

    def end(self) -> None:
        self.session.uncommitted -= self.size
        self.session.transactions.pop(self, None)
        self.sends, self.acks, self.size = [], [], 0
