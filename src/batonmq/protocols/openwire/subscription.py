"""One OpenWire consumer: its prefetch window, its pulls and its acknowledgements."""

from collections import OrderedDict
from functools import partial
from typing import Final

from batonmq.core.consumer import ConsumerOptions, Delivery
from batonmq.core.session import Session
from batonmq.core.timers import Timer
from batonmq.model.destination import is_topic
from batonmq.model.message import Message
from batonmq.protocols.openwire import names
from batonmq.protocols.openwire.messages import to_wire, with_short_headers
from batonmq.protocols.openwire.replies import Replies
from batonmq.wire.openwire.commands import (
    AckType,
    ConsumerInfo,
    MessageAck,
    MessageDispatch,
    MessageId,
    XaTransactionId,
)
from batonmq.wire.openwire.encoder import Unencodable

_NOTHING_DELIVERED: Final = -1


class Subscription:
    def __init__(self, session: Session, replies: Replies, info: ConsumerInfo) -> None:
        destination = names.destination_of(info.destination)
        options = ConsumerOptions(
            id=names.name_of(info.consumer_id),
            selector=info.selector,
            durable_name=info.subscription if is_topic(destination) else None,
            no_local=info.no_local,
            exclusive=info.exclusive,
            priority=info.priority,
            browse=info.browser,
        )
        self.info = info
        self.consumer = session.subscribe(destination, self._receive, options)
        self.consumer.on_browse_end = self._send_nothing
        self.branch: tuple[XaTransactionId, int] | None = (
            None  # The last it acked in, and how many.
        )
        self._broker = session.broker
        self._replies = replies
        self._prefetch = 0
        self._window: OrderedDict[int, None] = OrderedDict()  # Tags that use up the prefetch.
        self._seen = 0  # The application has had every tag up to this one.
        self._retried: set[int] = set()  # Tags that the client means to try again from its buffer.
        self._pull: object | None = None
        self._pull_timer: Timer | None = None
        self.set_prefetch(info.prefetch)

    def set_prefetch(self, prefetch: int) -> None:
        """After a failover, a client subscribes at 0 and raises it when it is ready."""
        self._prefetch = max(prefetch, 1 if self.info.browser else 0)
        self._end_pull()
        self.consumer.grant(self._prefetch - len(self._window) - self.consumer.credit)

    def pull(self, timeout_ms: int) -> None:
        if self._prefetch:
            return
        self._end_pull()
        self._pull = pull = object()
        self.consumer.grant(1 - self.consumer.credit)
        give_up = partial(self._give_up, pull)
        if timeout_ms < 0:
            self.consumer.when_drained(give_up)
        elif timeout_ms > 0:
            self._pull_timer = self._broker.timers.after(timeout_ms / 1000, give_up)

    def covered_by(self, ack: MessageAck) -> list[Delivery]:
        """Free the prefetch that `ack` frees, and return the unsettled deliveries it names."""
        if ack.last is None:
            return []
        last = self._find(ack.last)
        if last is None:
            if self.info.browser:
                self._free_up_to(ack.last.broker_sequence)
            return []
        if last.tag > self._seen and ack.ack_type != AckType.EXPIRED:
            self._seen = last.tag
        if ack.ack_type == AckType.DELIVERED:
            self._free_up_to(last.tag)
            return []
        if ack.count <= 1 or ack.ack_type == AckType.INDIVIDUAL:
            if self._window.pop(last.tag, True) is None and self._prefetch:
                self.consumer.grant(1)
            return [last]
        self._free_up_to(last.tag)
        return self._range(None if ack.first is None else self._find(ack.first), last, ack.count)

    def settle(self, ack: MessageAck, deliveries: list[Delivery]) -> None:
        consumer = self.consumer
        match ack.ack_type:
            case AckType.STANDARD | AckType.INDIVIDUAL | AckType.UNMATCHED:
                consumer.acknowledge(deliveries)
            case AckType.POISON:
                cause = ack.poison_cause and ack.poison_cause.message
                consumer.reject(deliveries, cause or "its consumer rejected it")
            case AckType.EXPIRED:
                consumer.expire(deliveries)
            case AckType.REDELIVERED:
                self._count_retries(deliveries)

    def close(self, last_delivered: int) -> None:
        """`last_delivered` is the last tag that the application had, if the client knows."""
        self._end_pull()
        if last_delivered > 0 or last_delivered == _NOTHING_DELIVERED:
            seen = max(last_delivered, self._seen)
            self.consumer.close(lambda delivery: delivery.tag <= seen)
        else:
            self.consumer.close()

    def _count_retries(self, deliveries: list[Delivery]) -> None:
        """A retry counts once it too has failed: the client may close instead of making it."""
        self._retried.intersection_update(self.consumer.unacked)
        self.consumer.redelivered([each for each in deliveries if each.tag in self._retried])
        self._retried.update(each.tag for each in deliveries)

    def _receive(self, delivery: Delivery, message: Message) -> None:
        try:
            self._dispatch(delivery, message)
        except Unencodable:
            self._dispatch(delivery, with_short_headers(message))
        if self._prefetch:
            self._window[delivery.tag] = None
        else:
            self._end_pull()

    def _dispatch(self, delivery: Delivery, message: Message) -> None:
        sent = to_wire(delivery, message, self._broker.now)
        consumer_id = self.info.consumer_id
        self._replies.write(
            MessageDispatch(0, False, consumer_id, sent.destination, sent, sent.redeliveries)
        )

    def _send_nothing(self) -> None:
        self._replies.write(MessageDispatch(0, False, self.info.consumer_id, self.info.destination))

    def _give_up(self, pull: object) -> None:
        if pull is self._pull and not self.consumer.closed:
            self._end_pull()
            self.consumer.credit = 0
            self._send_nothing()

    def _end_pull(self) -> None:
        if self._pull_timer is not None:
            self._pull_timer.cancel()
        self._pull = self._pull_timer = None

    def _find(self, message_id: MessageId) -> Delivery | None:
        unacked = self.consumer.unacked
        delivery = unacked.get(message_id.broker_sequence)
        if delivery is not None and names.identifies(message_id, delivery):
            return delivery
        # The tag is from before a failover, but the message may have been delivered again.
        return next((each for each in unacked.values() if names.identifies(message_id, each)), None)

    def _range(self, first: Delivery | None, last: Delivery, count: int) -> list[Delivery]:
        ends = [last] if first is None or first is last else [first, last]
        low, high = sorted((0 if first is None else first.tag, last.tag))
        covered = []
        for tag, delivery in self.consumer.unacked.items():
            if tag > high:
                break
            if tag >= low:
                covered.append(delivery)
        # A client that reorders its buffer spans messages it has not consumed. Keep those.
        return covered if len(covered) <= count else ends

    def _free_up_to(self, tag: int) -> None:
        window, freed = self._window, 0
        while window and next(iter(window)) <= tag:
            window.popitem(last=False)
            freed += 1
        if freed and self._prefetch:
            self.consumer.grant(freed)
