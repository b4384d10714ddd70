"""Sends a session's messages down one connection, and follows each until it is settled."""

from collections import deque
from functools import partial
from typing import Final

from batonmq.core.consumer import Consumer, ConsumerOptions, Delivery
from batonmq.core.queue import Queue
from batonmq.core.session import Session
from batonmq.core.timers import Timer
from batonmq.model.destination import is_topic, members
from batonmq.model.errors import BatonError, Refused
from batonmq.model.message import Message
from batonmq.protocols.base import Peer
from batonmq.protocols.mqtt.messages import is_utf8, native_of, properties_of
from batonmq.protocols.mqtt.sessions import MqttSession
from batonmq.protocols.mqtt.shares import Shares, source_in
from batonmq.protocols.mqtt.subscriptions import Match
from batonmq.protocols.mqtt.topics import is_shared, pattern_of, topic_of
from batonmq.wire.bodies import flat_body
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import MAX_PACKET_ID, V5, Ack, Connect, Kind, Publish, Reason
from batonmq.wire.mqtt.writer import encode, encode_publish

MAX_IN_FLIGHT: Final = 256
MAX_SHARED_IN_FLIGHT: Final = 32  # Small, so that one member does not hoard a share's work.
MAX_ALIASES: Final = 256

_ORPHAN_CHECK_SECONDS: Final = 1.0


class Outbox:
    def __init__(self, peer: Peer, session: Session, state: MqttSession, connect: Connect) -> None:
        self._peer = peer
        self._session = session
        self._subscriptions = state.subscriptions
        self._exchanges = state.sent
        self._version = connect.version
        asked = connect.properties
        self._window = min(asked.get(Property.RECEIVE_MAXIMUM, MAX_IN_FLIGHT), MAX_IN_FLIGHT)
        self._max_size = asked.get(Property.MAXIMUM_PACKET_SIZE, 2**32)
        self._max_aliases = min(asked.get(Property.TOPIC_ALIAS_MAXIMUM, 0), MAX_ALIASES)
        self._aliases: dict[str, int] = {}
        self._consumers: dict[str, Consumer] = {}  # By shared filter; "" is the session's own.
        self._in_flight: dict[int, Delivery | None] = {}  # None between PUBREC and PUBCOMP.
        self._waiting: deque[tuple[Delivery, Message, Match]] = deque()  # For room in the window.
        self._unfinished: dict[int, int] = {}  # Message number: the identifier it was sent with.
        self._orphan_check: Timer | None = None

    def resume(self) -> None:
        """Take up the QoS 2 exchanges of earlier connections, and start delivering."""
        queue = self._subscriptions.queue
        if queue is not None:
            queue.write_pending()
        for packet_id, number in self._exchanges.numbers.items():
            self._unfinished[number] = packet_id
        self._release_orphans()
        self.follow_subscriptions()

    def follow_subscriptions(self) -> None:
        queue, wanted = self._subscriptions.queue, self._subscriptions.by_text
        if "" not in self._consumers and queue is not None and not queue.deleted:
            self._consume("", queue, self._window)
        for text in filter(is_shared, wanted):
            if text not in self._consumers:
                share = self._session.broker.shared(Shares).queue(text)
                self._consume(text, share, min(self._window, MAX_SHARED_IN_FLIGHT))
        for text in [text for text in self._consumers if text and text not in wanted]:
            self._stop(self._consumers.pop(text))

    def close(self) -> None:
        if self._orphan_check is not None:
            self._orphan_check.cancel()
        while self._consumers:
            self._stop(self._consumers.popitem()[1])

    def settle(self, ack: Ack) -> None:
        """PUBACK, PUBREC or PUBCOMP has come."""
        packet_id, kind = ack.packet_id, ack.kind
        delivery = self._in_flight.get(packet_id)
        exactly_once = packet_id in self._exchanges.numbers
        if delivery is not None:
            if kind is not (Kind.PUBREC if exactly_once else Kind.PUBACK):
                return
            if ack.reason < Reason.UNSPECIFIED_ERROR:
                delivery.consumer.acknowledge((delivery,))
            else:
                why = f"an MQTT client refused it with reason code {ack.reason:#x}"
                delivery.consumer.reject((delivery,), why)
            delivery.consumer.grant(1)
            if exactly_once and ack.reason < Reason.UNSPECIFIED_ERROR:
                delivery.queue.write_pending()  # PUBREL must not go out before this is durable.
                self._release(packet_id)
                return
        elif kind is Kind.PUBREC:
            self._answer_stray_receipt(packet_id)
            return
        elif kind is Kind.PUBACK or packet_id not in self._in_flight:
            return
        del self._in_flight[packet_id]
        if exactly_once:
            self._exchanges.finish(packet_id)
        while self._waiting and len(self._in_flight) < self._window:
            delivery, message, match = self._waiting.popleft()
            if delivery.count == 1 and 0 < message.expires <= self._session.broker.now:
                delivery.consumer.expire((delivery,))
                delivery.consumer.grant(1)
            else:
                self._send(delivery, message, match)

    def _release_orphans(self) -> None:
        """Finish each exchange whose message has gone: received, purged or made a dead letter."""
        queue = self._subscriptions.queue
        for number in list(self._unfinished):
            if queue is None or queue.deleted or not queue.backlog.find(number):
                self._release(self._unfinished.pop(number))
        if self._unfinished:
            timers = self._session.broker.timers
            self._orphan_check = timers.after(_ORPHAN_CHECK_SECONDS, self._release_orphans)

    def _answer_stray_receipt(self, packet_id: int) -> None:
        """One for a message that is about to be sent again must wait for that."""
        if packet_id in self._in_flight:
            self._release(packet_id)
        elif packet_id not in self._exchanges.numbers:
            unknown = Ack(Kind.PUBREL, packet_id, Reason.PACKET_ID_NOT_FOUND)
            self._peer.write(encode(unknown, self._version))

    def _release(self, packet_id: int) -> None:
        self._in_flight[packet_id] = None
        self._peer.write(encode(Ack(Kind.PUBREL, packet_id), self._version))

    def _consume(self, text: str, queue: Queue, credit: int) -> None:
        receive = partial(self._receive_shared, text) if text else self._receive
        consumer = self._session.consume(queue, receive, ConsumerOptions(id=text))
        self._consumers[text] = consumer
        consumer.grant(credit)

    def _stop(self, consumer: Consumer) -> None:
        unsent = {entry[0] for entry in self._waiting}
        self._waiting = deque(each for each in self._waiting if each[0].consumer is not consumer)
        consumer.close(was_seen=lambda delivery: delivery not in unsent)

    def _receive(self, delivery: Delivery, message: Message) -> None:
        match = self._subscriptions.match(message.destination)
        if match is None and (match := self._after_unsubscribing(delivery, message)) is None:
            delivery.consumer.grant(1)
        elif self._waiting or len(self._in_flight) >= self._window:
            self._waiting.append((delivery, message, match))
        else:
            self._send(delivery, message, match)

    def _after_unsubscribing(self, delivery: Delivery, message: Message) -> Match | None:
        """A message whose delivery has begun is completed. Others are no longer wanted."""
        session, named = self._session, list(filter(is_topic, members(message.destination)))
        readable = [m for m in named if session.broker.access.allows(session.user, "read", m)]
        if not readable:
            delivery.consumer.reject((delivery,), "its MQTT subscriber may no longer read it")
        elif delivery.count > 1:
            return Match(readable[0], 1)
        else:
            delivery.consumer.acknowledge((delivery,))
        return None

    def _receive_shared(self, text: str, delivery: Delivery, message: Message) -> None:
        source = source_in(message, pattern_of(text))
        assert source is not None
        match = Match.of(source, [self._subscriptions.by_text[text]])
        if self._waiting or len(self._in_flight) >= self._window:
            self._waiting.append((delivery, message, match))
        else:
            self._send(delivery, message, match)

    def _send(self, delivery: Delivery, message: Message, match: Match) -> None:
        consumer = delivery.consumer
        try:
            native, (payload, is_text) = native_of(message), flat_body(message)
            retain = native.replayed or (native.retain and match.retain_as_published)
            qos = min(native.qos, match.qos)
            packet = Publish(topic_of(match.source), payload, qos, retain)
            if qos or self._unfinished:
                self._number(packet, delivery)
            if self._version == V5:
                packet.properties = properties_of(message, native, self._session.broker.now)
                data = self._encode_v5(packet, match, is_text)
            else:
                data = encode_publish(packet, self._version)
        except BatonError as error:
            consumer.reject((delivery,), f"it could not be sent to an MQTT client: {error}")
            consumer.grant(1)
            return
        if packet.qos:
            self._in_flight[packet.packet_id] = delivery
            if packet.qos == 2:
                self._unfinished.pop(delivery.number, None)
                self._exchanges.begin(packet.packet_id, delivery.number)
        else:
            consumer.acknowledge((delivery,))
            consumer.grant(1)
        self._peer.write(data)

    def _number(self, packet: Publish, delivery: Delivery) -> None:
        """An identifier follows from the message, so a resend has the same one on any master."""
        if delivery.number in self._unfinished and delivery.queue is self._subscriptions.queue:
            packet.qos, packet.dup = 2, True
            packet.packet_id = self._unfinished[delivery.number]
        elif packet.qos:
            packet_id = (delivery.number - 1) % MAX_PACKET_ID + 1
            while packet_id in self._in_flight or packet_id in self._exchanges.numbers:
                packet_id = packet_id % MAX_PACKET_ID + 1
            packet.packet_id, packet.dup = packet_id, delivery.count > 1

    def _encode_v5(self, packet: Publish, match: Match, is_text: bool) -> bytes:
        topic, aliases = packet.topic, self._aliases
        if is_text and is_utf8(packet.payload):
            packet.properties[Property.PAYLOAD_FORMAT] = 1
        if match.identifiers:
            packet.properties[Property.SUBSCRIPTION_IDS] = match.identifiers
        if topic in aliases:
            packet.topic, packet.properties[Property.TOPIC_ALIAS] = "", aliases[topic]
        elif len(aliases) < self._max_aliases:
            packet.properties[Property.TOPIC_ALIAS] = len(aliases) + 1
        data = encode_publish(packet, V5)
        if len(data) > self._max_size and packet.properties.pop(Property.TOPIC_ALIAS, None):
            packet.topic = topic
            data = encode_publish(packet, V5)
        if len(data) > self._max_size:
            raise Refused(f"it exceeds the client's maximum packet size, {self._max_size} bytes")
        if Property.TOPIC_ALIAS in packet.properties:
            aliases[topic] = packet.properties[Property.TOPIC_ALIAS]
        return data
