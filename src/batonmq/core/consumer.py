"""A consumer, and the deliveries it has not settled yet."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from batonmq.model.destination import Destination
from batonmq.model.errors import BatonError
from batonmq.model.message import Message
from batonmq.model.selector import compile_selector

if TYPE_CHECKING:
    from batonmq.core.queue import Queue
    from batonmq.core.session import Session

log = logging.getLogger(__name__)

Selector: TypeAlias = Callable[[Message], bool]
SelectorKey: TypeAlias = tuple[str | None, bool]  # Its text, and `numeric_strings`.


@dataclass(frozen=True)
class ConsumerOptions:
    id: str = ""  # The protocol's own name for the consumer, shown in advisories.
    selector: str | None = None
    numeric_strings: bool = False  # The selector compares text with numbers, as STOMP's does.
    durable_name: str | None = None
    no_local: bool = False
    exclusive: bool = False
    priority: int = 0
    browse: bool = False
    forwards: bool = False  # It stands for consumers in other groups, so this is no delivery.


def selector_for(text: str | None, numeric_strings: bool) -> Selector | None:
    if text is None or not text.strip():
        return None
    return compile_selector(text, numeric_strings=numeric_strings)


class Delivery:
    """One handing of one message to a consumer."""

    __slots__ = ("consumer", "count", "message_id", "number", "opens_group", "queue", "tag")

    def __init__(
        self,
        consumer: "Consumer",
        queue: "Queue",
        number: int,
        count: int,
        message_id: str,
        opens_group: bool = False,
    ) -> None:
        self.consumer = consumer
        self.queue = queue
        self.number = number  # Of the message in its queue: the same after a takeover.
        self.count = count  # 1 the first time. Above that, flag it as redelivered.
        self.message_id = message_id
        self.opens_group = opens_group
        self.tag = 0  # Grows with each delivery. Unique on this master only.


Receiver: TypeAlias = Callable[[Delivery, Message], None]


class Consumer:
    """Each delivery spends one credit. When credit returns is the protocol's business."""

    def __init__(
        self,
        session: "Session",
        receive: Receiver,
        options: ConsumerOptions,
        destination: Destination | None,
    ) -> None:
        self.session = session
        self.options = options
        self.destination = destination
        self.selector: Selector | None = None  # Topics have applied theirs already.
        self.credit = 0
        self.unacked: dict[int, Delivery] = {}  # By tag, oldest first. A browser has none.
        self.queues: dict[Queue, None] = {}
        self.closed = False
        self.on_browse_end: Callable[[], None] | None = None
        self.served = session.broker.next_tag()
        self._receive = receive

    @property
    def selector_key(self) -> SelectorKey:
        if self.selector is None:
            return None, False
        return self.options.selector, self.options.numeric_strings

    def accepts(self, message: Message) -> bool:
        return self.selector is None or self.selector(message)

    def can_take(self) -> bool:
        return self.credit > 0 and not self.session.client.congested

    def grant(self, credit: int) -> None:
        had_credit = self.credit > 0
        self.credit += credit
        dirty = self.session.broker.dirty
        if len(self.queues) == 1:
            for queue in self.queues:
                dirty[queue] = None
        elif not had_credit or not credit:  # Otherwise none of its many queues is waiting for it.
            for queue in self.queues:
                if queue.backlog.count or self.options.browse:
                    dirty.pop(queue, None)  # To be served in this order.
                    dirty[queue] = None

    def when_drained(self, then: Callable[[], None]) -> None:
        """Call `then` once the credit is spent, or nothing more could be sent for it now."""
        self.session.broker.draining.append((self, then))

    def is_drained(self) -> bool:
        if self.credit <= 0 or self.closed:
            return True
        dirty = self.session.broker.dirty
        return self.can_take() and not any(
            queue in dirty or queue.dispatcher.is_loading_for(self) for queue in self.queues
        )

    def take(self, delivery: Delivery, message: Message) -> None:
        self.served = delivery.tag = self.session.broker.next_tag()
        self.credit -= 1
        if len(self.queues) > 1:  # To the back, or one busy queue would starve the others.
            self.queues[delivery.queue] = self.queues.pop(delivery.queue)
        if not self.options.browse:
            self.unacked[delivery.tag] = delivery
        try:
            self._receive(delivery, message)
        except Exception as error:
            # Left in place, a message that cannot be converted would block its queue for ever.
            reason = f"it could not be converted for a consumer: {error}"
            log.warning("%s: %s", delivery.queue.key, reason, exc_info=_is_bug(error))
            self.credit += 1
            self.reject([delivery], reason, keep=True)

    def end_browse_if_done(self) -> None:
        if not self.queues and not self.closed and self.on_browse_end is not None:
            then, self.on_browse_end = self.on_browse_end, None
            then()

    def acknowledge(self, deliveries: Iterable[Delivery]) -> None:
        for delivery in deliveries:
            if self.unacked.pop(delivery.tag, None) is not None:
                delivery.queue.acknowledge(delivery.number)

    def reject(self, deliveries: Iterable[Delivery], reason: str, *, keep: bool = False) -> None:
        """Make dead letters of them. With `keep`, even of non-persistent ones."""
        dead_letters = self.session.broker.dead_letters
        for delivery in self.detach(deliveries):
            dead_letters.condemn(delivery.queue, delivery.number, reason, keep=keep)

    def expire(self, deliveries: Iterable[Delivery]) -> None:
        """They expired while the client held them."""
        for delivery in self.detach(deliveries):
            self.session.broker.dead_letters.expire(delivery.queue, [delivery.number])

    def release(self, deliveries: Iterable[Delivery], *, failed: bool) -> None:
        """Give them back to their queue: as a failed attempt, or as if never delivered."""
        redelivery = self.session.broker.redelivery
        if failed:
            for delivery in self.detach(deliveries):
                redelivery.failed(delivery.queue, delivery.number, delivery.count)
        else:
            redelivery.give_back(seen=[], unseen=self.detach(deliveries))

    def redelivered(self, deliveries: Iterable[Delivery]) -> None:
        """The client is trying them again from its own buffer."""
        for delivery in deliveries:
            delivery.count += 1
            delivery.queue.recount({delivery.number: delivery.count})

    def detach(self, deliveries: Iterable[Delivery]) -> list[Delivery]:
        """Those that were unsettled, which the caller must now settle."""
        return [each for each in list(deliveries) if self.unacked.pop(each.tag, None) is not None]

    def reattach(self, deliveries: Iterable[Delivery]) -> None:
        merged = self.unacked | {delivery.tag: delivery for delivery in deliveries}
        self.unacked.clear()
        self.unacked.update(sorted(merged.items()))

    def close(
        self, was_seen: Callable[[Delivery], bool] | None = None, *, blame: bool = True
    ) -> None:
        """Unsettled deliveries go back. All count as seen, unless `was_seen` knows better.

        With `blame`, the oldest that was seen counts as a failed attempt.
        """
        if self.closed:
            return
        self.closed, self.credit = True, 0
        broker = self.session.broker
        self.session.consumers.pop(self, None)
        broker.subscriptions.detach(self)
        seen: list[Delivery] = []
        unseen: list[Delivery] = []
        for delivery in self.detach(self.unacked.values()):
            (seen if was_seen is None or was_seen(delivery) else unseen).append(delivery)
        broker.redelivery.give_back(seen, unseen, blame=blame)


def _is_bug(error: Exception) -> bool:
    return not isinstance(error, BatonError)
