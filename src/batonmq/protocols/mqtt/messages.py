"""PUBLISH packets to messages and back."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from batonmq.model.destination import TOPIC
from batonmq.model.errors import Refused
from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.protocols.mqtt.stored import pack, unpack
from batonmq.protocols.mqtt.topics import destination_of, topic_of
from batonmq.wire.bodies import flat_text
from batonmq.wire.mqtt.fields import MAX_FIELD_BYTES, Property
from batonmq.wire.mqtt.packets import Properties, Publish

_MAX_INTERVAL: Final = 2**32 - 1


class InvalidPayload(Refused):
    pass


class Native(Struct, array_like=True, frozen=True):
    """What only MQTT can say. A message without it is at QoS 1 if persistent, or else 0."""

    qos: int
    retain: bool = False
    replayed: bool = False  # A retained message, sent because of a new subscription.
    correlation: bytes | None = None  # Unless it is text.
    pairs: list[tuple[str, str]] | None = None  # The user properties, if a name repeats.


_PLAIN: Final = (Native(0), Native(1))


def native_of(message: Message) -> Native:
    if message.encoding is Encoding.MQTT:
        return unpack(message.native, Native)
    return _PLAIN[message.persistent]


def to_message(packet: Publish, now: int) -> Message:
    message = Message(destination_of(packet.topic), packet.payload, BodyKind.BYTES, packet.qos > 0)
    if packet.properties or packet.retain or packet.qos == 2:
        native = _take_properties(message, packet, now)
        if native not in _PLAIN:
            message.encoding, message.native = Encoding.MQTT, pack(native)
    return message


def as_replayed(message: Message, qos: int) -> Message:
    """A retained message's copy for a new subscription at `qos`."""
    native = native_of(message)
    native = replace(native, qos=min(qos, native.qos), replayed=True)
    return replace(message, persistent=native.qos > 0, native=pack(native))


def properties_of(message: Message, native: Native, now: int) -> Properties:
    """Text that an MQTT string cannot hold is left out."""
    found: Properties = {}
    if message.expires:
        seconds = (message.expires - now + 999) // 1000
        found[Property.MESSAGE_EXPIRY] = min(max(seconds, 0), _MAX_INTERVAL)
    if message.content_type is not None and _fits(message.content_type):
        found[Property.CONTENT_TYPE] = message.content_type
    elif message.kind in (BodyKind.MAP, BodyKind.STREAM):
        found[Property.CONTENT_TYPE] = "application/json"
    if message.reply_to and message.reply_to.startswith(TOPIC) and "," not in message.reply_to:
        found[Property.RESPONSE_TOPIC] = topic_of(message.reply_to)
    if native.correlation is not None:
        found[Property.CORRELATION_DATA] = native.correlation
    elif message.correlation_id is not None and _fits(message.correlation_id):
        found[Property.CORRELATION_DATA] = message.correlation_id.encode()
    if message.properties:
        pairs = native.pairs or [(k, flat_text(v)) for k, v in message.properties.items()]
        found[Property.USER] = [pair for pair in pairs if _fits(pair[0]) and _fits(pair[1])]
    return found


def _take_properties(message: Message, packet: Publish, now: int) -> Native:
    """Fill in what other protocols can read too, and return the rest."""
    given = packet.properties
    if given.get(Property.PAYLOAD_FORMAT):
        if not is_utf8(packet.payload):
            raise InvalidPayload("the payload is marked as text but is not UTF-8; encode it so")
        message.kind = BodyKind.TEXT
    if seconds := given.get(Property.MESSAGE_EXPIRY):  # Some clients send 0 to mean never.
        message.expires = now + 1000 * seconds
    if (topic := given.get(Property.RESPONSE_TOPIC)) is not None:
        message.reply_to = destination_of(topic)
    message.content_type = given.get(Property.CONTENT_TYPE)
    correlation = given.get(Property.CORRELATION_DATA)
    if correlation is not None and b"\0" not in correlation and is_utf8(correlation):
        message.correlation_id = correlation.decode()
    pairs = given.get(Property.USER, [])
    message.properties = dict(pairs)
    return Native(
        packet.qos,
        packet.retain,
        correlation=correlation if message.correlation_id is None else None,
        pairs=pairs if len(pairs) > len(message.properties) else None,
    )


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _fits(text: str) -> bool:
    return "\0" not in text and len(text.encode()) <= MAX_FIELD_BYTES
