"""Links on which the client receives."""

from typing import TYPE_CHECKING

from batonmq.core.consumer import Consumer, Delivery
from batonmq.model.errors import InvalidDestination, Refused
from batonmq.model.message import Message
from batonmq.protocols.amqp import sources
from batonmq.protocols.amqp.errors import TooLarge, Unsupported, describe
from batonmq.protocols.amqp.link import Link
from batonmq.wire.amqp import performatives as amqp
from batonmq.wire.amqp.frames import SERIAL_MASK, serial_difference
from batonmq.wire.amqp.outbound import encode_message

if TYPE_CHECKING:
    from batonmq.protocols.amqp.channel import Channel


class Sent:
    """A delivery whose outcome has not taken effect."""

    __slots__ = ("delivery", "enlisted", "id", "link", "settled")

    def __init__(self, link: "OutgoingLink", delivery: Delivery, settled: bool) -> None:
        self.link = link
        self.delivery = delivery
        self.id = 0
        self.settled = settled  # The client has forgotten it, and is told no more.
        self.enlisted = False  # A transaction holds its outcome.


class OutgoingLink(Link):
    def __init__(self, channel: "Channel", handle: int) -> None:
        super().__init__(channel, handle)
        self._consumer: Consumer | None = None
        self.presettled = False
        self._max_size = 0
        self._draining = False
        self._drain_asked = False  # Of the core, which has yet to call back.

    def open(self, theirs: amqp.Attach, ours: amqp.Attach) -> None:
        ours.rcv_settle_mode, ours.initial_delivery_count = theirs.rcv_settle_mode, 0
        ours.target = theirs.target
        self.presettled = theirs.snd_settle_mode == amqp.SEND_SETTLED
        if isinstance(theirs.max_message_size, int):
            self._max_size = theirs.max_message_size
        source = theirs.source
        if source is None or not (source.address or source.dynamic):
            source = sources.of_subscription(self.session, theirs.name)
        if (destination := self.resolve(source)) is None:
            raise InvalidDestination("a receiving link has no address; give one, such as orders")
        options = sources.options_for(self.session, theirs.name, source, destination)
        self._consumer = self.session.subscribe(destination, self._deliver, options)
        ours.source = sources.granted(source, destination, options)

    def on_flow(self, flow: amqp.Flow) -> None:
        if flow.properties and flow.properties.get("txn-id") is not None:
            self.fail(Unsupported("transactional acquisition is not offered; leave out txn-id"))
            return
        if flow.link_credit is not None:
            on_their_way = serial_difference(self.delivery_count, flow.delivery_count or 0)
            self.credit = max(flow.link_credit - max(on_their_way, 0), 0)
        self._draining = bool(flow.drain)
        self.offer_credit()
        super().on_flow(flow)

    def offer_credit(self) -> None:
        """The core gets none while the session's window is shut, so nothing piles up here."""
        consumer = self._consumer
        if consumer is None:
            return
        consumer.grant((self.credit if self.channel.window > 0 else 0) - consumer.credit)
        if self._draining and not self._drain_asked:
            self._drain_asked = True
            consumer.when_drained(self._drained)

    def _drained(self) -> None:
        self._drain_asked = False
        if not (self._draining and self.attached):
            return
        if self.channel.is_sending_on(self) or (self.credit and self.channel.window <= 0):
            return  # The flow that opens the window asks again.
        self.delivery_count = (self.delivery_count + self.credit) & SERIAL_MASK
        self.credit, self._draining = 0, False
        self.offer_credit()
        self.write_flow(drain=True)

    def _deliver(self, delivery: Delivery, message: Message) -> None:
        source, now = delivery.queue.source_of(message), self.session.broker.now
        payload = encode_message(message, source, delivery.count - 1, now)
        if 0 < self._max_size < len(payload):
            raise TooLarge(f"it exceeds the link's max-message-size of {self._max_size:d} bytes")
        self.credit -= 1
        self.delivery_count = (self.delivery_count + 1) & SERIAL_MASK
        self.channel.transfer(Sent(self, delivery, self.presettled), payload)

    def conclude(self, sent: Sent, outcome: object) -> None:
        """Anything that is not an outcome counts as a failed attempt."""
        consumer, deliveries = sent.delivery.consumer, (sent.delivery,)
        if isinstance(outcome, amqp.Accepted):
            consumer.acknowledge(deliveries)
        elif isinstance(outcome, amqp.Rejected):
            error = outcome.error
            why = f": {error.description or error.condition}" if error else ""
            consumer.reject(deliveries, f"its consumer rejected it{why}")
        elif isinstance(outcome, amqp.Released):
            consumer.release(deliveries, failed=False)
        elif not isinstance(outcome, amqp.Modified):
            consumer.release(deliveries, failed=True)
        elif outcome.undeliverable_here:
            consumer.reject(deliveries, "its consumer found it undeliverable")
        else:
            consumer.release(deliveries, failed=bool(outcome.delivery_failed))
        if self.channel.unsettled.pop(sent.id, None) and not sent.settled:
            self.channel.write(amqp.Disposition(amqp.SENDER, sent.id, None, True, outcome))

    def on_detach(self, closed: bool) -> None:
        """Closing a durable subscription's link ends the subscription. Detaching keeps it."""
        name = self._consumer and self._consumer.options.durable_name
        if not (closed and name):
            super().on_detach(closed)
            return
        self.stop()
        error = None
        try:
            self.session.broker.subscriptions.remove_durable(self.session, name)
        except Refused as refusal:
            error = describe(refusal)
        self.channel.write(amqp.Detach(self.handle, True, error))

    def stop(self) -> None:
        if self._consumer is not None:
            self._consumer.close(was_seen=lambda _: not self.connection.settles_what_it_saw)
            self._consumer = None
            self.channel.forget_deliveries(self)
        super().stop()
