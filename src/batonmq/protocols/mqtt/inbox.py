"""Takes a client's PUBLISH packets into the broker, and confirms them."""

from collections.abc import Callable
from typing import Final

from batonmq.core.session import Session
from batonmq.model.destination import MAX_NAME_LENGTH
from batonmq.model.errors import Refused
from batonmq.model.message import Message
from batonmq.protocols.base import Peer
from batonmq.protocols.mqtt.messages import to_message
from batonmq.protocols.mqtt.replies import Replies, reason_for
from batonmq.protocols.mqtt.retained import Retained
from batonmq.protocols.mqtt.sessions import MqttSession
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import V5, Ack, Kind, MqttError, Publish, Reason
from batonmq.wire.mqtt.writer import encode_puback

RECEIVE_MAXIMUM: Final = 1024
MAX_ALIASES: Final = 256


class Inbox:
    def __init__(
        self,
        peer: Peer,
        session: Session,
        state: MqttSession,
        replies: Replies,
        hang_up: Callable[[Refused], None],
    ) -> None:
        self._write = peer.write
        self._session = session
        self._broker = session.broker
        self._retained = session.broker.shared(Retained)
        self._exchanges = state.received
        self._replies = replies
        self._hang_up = hang_up
        self._aliases: dict[int, str] = {}
        self._held: set[int] = set()  # QoS 2 packets that are waiting for room.

    def publish(self, packet: Publish) -> None:
        if packet.properties:
            self._resolve(packet)
        if packet.qos == 2 and not self._is_new(packet.packet_id):
            return
        try:
            message = to_message(packet, self._broker.now)
            if packet.retain:
                self._retained.check_room(message)
        except Refused as refusal:
            self._done(packet, refusal)
            return
        if packet.retain:
            self._session.send(message, self._done_retaining, (packet, message))
        else:
            self._session.send(message, self._done, packet)

    def release(self, packet_id: int) -> None:
        """PUBREL has come, so the identifier will stand for a new message next time."""
        known = self._exchanges.finish(packet_id)
        reason = Reason.SUCCESS if known else Reason.PACKET_ID_NOT_FOUND
        self._replies.send(Ack(Kind.PUBCOMP, packet_id, reason))

    def _is_new(self, packet_id: int) -> bool:
        if packet_id in self._exchanges.numbers:
            self._replies.send(Ack(Kind.PUBREC, packet_id))
            return False
        if packet_id in self._held:
            return False
        unfinished = len(self._exchanges.numbers) + len(self._held)
        if self._replies.version == V5 and unfinished >= RECEIVE_MAXIMUM:
            raise MqttError(
                f"{RECEIVE_MAXIMUM} QoS 2 messages are unfinished; send PUBREL for each",
                Reason.RECEIVE_MAXIMUM_EXCEEDED,
            )
        self._held.add(packet_id)
        return True

    def _done_retaining(self, sent: tuple[Publish, Message], refusal: Refused | None) -> None:
        if refusal is None:
            self._retained.keep(sent[1])
        self._done(sent[0], refusal)

    def _done(self, packet: Publish, refusal: Refused | None) -> None:
        if refusal is not None:
            self._refuse(packet, refusal)
        elif packet.qos == 1:
            self._write(encode_puback(packet.packet_id))
        elif packet.qos == 2:
            self._held.remove(packet.packet_id)
            self._exchanges.begin(packet.packet_id)  # In the same commit as the message.
            self._replies.send(Ack(Kind.PUBREC, packet.packet_id))

    def _refuse(self, packet: Publish, refusal: Refused) -> None:
        """Where no reply can say so, hanging up is the only honest answer."""
        if self._replies.version != V5 or not packet.qos:
            self._hang_up(refusal)
            return
        self._held.discard(packet.packet_id)
        kind = Kind.PUBACK if packet.qos == 1 else Kind.PUBREC
        self._replies.send(Ack(kind, packet.packet_id, reason_for(refusal)), refusal)

    def _resolve(self, packet: Publish) -> None:
        if Property.SUBSCRIPTION_IDS in packet.properties:
            raise MqttError(
                "a PUBLISH has a subscription identifier; leave it out", Reason.PROTOCOL_ERROR
            )
        if (alias := packet.properties.pop(Property.TOPIC_ALIAS, None)) is None:
            return
        allowed = 0 < alias <= MAX_ALIASES
        if not allowed or not (packet.topic or alias in self._aliases):
            raise MqttError(
                f"topic alias {alias} is unknown; set one from 1 to {MAX_ALIASES} with its topic",
                Reason.PROTOCOL_ERROR if allowed else Reason.INVALID_TOPIC_ALIAS,
            )
        if packet.topic:
            # Cut just beyond what a destination may be, so that aliases cannot pin much memory.
            self._aliases[alias] = packet.topic[: MAX_NAME_LENGTH + 1]
        packet.topic = self._aliases[alias]
