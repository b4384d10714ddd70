"""Converts between OpenWire's messages and the broker's."""

from typing import Any, Final

from msgspec.structs import replace

from batonmq.core.consumer import Delivery
from batonmq.core.records import Identity
from batonmq.model.errors import BatonError, ProtocolError
from batonmq.model.message import Advisory, BodyKind, Encoding, Message
from batonmq.protocols.openwire import names
from batonmq.protocols.openwire.moved import settle_in
from batonmq.protocols.openwire.names import address_of, destination_of
from batonmq.protocols.openwire.replies import MalformedMessage
from batonmq.wire.bodies import content_of
from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.body import encode_body, pack_native, unpack_native
from batonmq.wire.openwire.commands import BlobMessage, DestinationChange, JmsMessage
from batonmq.wire.openwire.encoder import MAX_STRING_BYTES
from batonmq.wire.openwire.primitives import decode_map, encode_map
from batonmq.wire.openwire.text import encode_text

_CLASSES: Final[dict[BodyKind, type[JmsMessage]]] = {
    BodyKind.NONE: JmsMessage,
    BodyKind.TEXT: wire.TextMessage,
    BodyKind.BYTES: wire.BytesMessage,
    BodyKind.MAP: wire.MapMessage,
    BodyKind.STREAM: wire.StreamMessage,
    BodyKind.OBJECT: wire.ObjectMessage,
}
_KINDS: Final = {cls: kind for kind, cls in _CLASSES.items()} | {BlobMessage: BodyKind.NONE}
_BLOB_FIELDS: Final = ("url", "mime_type", "deleted_by_broker")
_TEXT_HEADERS: Final = {"correlation_id": "correlation-id", "type": "type", "group": "group"}


def from_wire(sent: JmsMessage) -> tuple[Message, Identity]:
    producer, sequence = names.name_of(sent.message_id.producer), sent.message_id.sequence
    if not 0 <= sequence < 2**62:
        raise MalformedMessage(f"a message has sequence number {sequence}; count up from 1")
    try:
        properties = decode_map(sent.properties) if sent.properties else {}
    except ProtocolError as error:
        # The frame itself was sound. Hanging up would only make a failover client send it again.
        raise MalformedMessage(f"a message's properties cannot be read: {error}") from None
    blob = {key: getattr(sent, key) for key in _BLOB_FIELDS} if type(sent) is BlobMessage else None
    reply_to, original = sent.reply_to, sent.original_destination
    message = Message(
        destination_of(sent.destination),
        sent.content,
        _KINDS[type(sent)],
        sent.persistent,
        properties,
        id=f"{producer}:{sequence}",
        timestamp=sent.timestamp,
        expires=sent.expires,
        priority=sent.priority,
        correlation_id=sent.correlation_id,
        reply_to=None if reply_to is None else destination_of(reply_to),
        type=sent.type,
        group=sent.group,
        group_sequence=sent.group_sequence,
        original_destination=None if original is None else destination_of(original),
        encoding=Encoding.OPENWIRE,
        native=pack_native(sent.compressed, blob) if sent.compressed or blob else b"",
    )
    if sent.target_consumer is not None and sent.target_consumer == wire.MOVED:
        return message, settle_in(message, sent)
    return message, (producer, sequence)


def to_wire(delivery: Delivery, message: Message, now: int) -> JmsMessage:
    properties = message.properties
    if message.encoding == Encoding.OPENWIRE:
        kind, content = message.kind, message.body
        compressed, blob = unpack_native(message.native)
    else:
        kind, content = _converted_body(message)
        compressed, blob = False, None
    if message.content_type is not None:
        properties = {"content-type": message.content_type} | properties
    source = delivery.queue.source_of(message)
    original = message.original_destination
    if original is None and message.destination != source:
        original = message.destination
    message_id = names.message_id_for(delivery, message)
    sent = (BlobMessage if blob else _CLASSES[kind])(
        0,
        False,
        message_id.producer,
        address_of(source),
        None,
        None if original is None else address_of(original),
        message_id,
        group=message.group,
        group_sequence=_within(message.group_sequence, 2**31),
        correlation_id=message.correlation_id,
        persistent=message.persistent,
        expires=message.expires,
        priority=message.priority,
        reply_to=None if message.reply_to is None else address_of(message.reply_to),
        timestamp=_within(message.timestamp, 2**63),
        type=message.type,
        content=content,
        properties=encode_map(properties) if properties else None,
        data=None if message.advisory is None else _announcement(message.advisory),
        compressed=compressed,
        redeliveries=delivery.count - 1,
        arrival=delivery.number,  # Tells `migrate` one stay in this queue from another.
        user=message.user,
        broker_out_time=now,
        first_of_group=delivery.opens_group,
    )
    return replace(sent, **blob) if blob else sent


def with_short_headers(message: Message) -> Message:
    """Headers too long for OpenWire become properties, which have no such limit."""
    properties = dict(message.properties)
    emptied: dict[str, Any] = {}
    for field, name in _TEXT_HEADERS.items():
        text = getattr(message, field)
        if text is not None and len(encode_text(text)) > MAX_STRING_BYTES:
            properties[name], emptied[field] = text, None
    return replace(message, properties=properties, **emptied)


def _converted_body(message: Message) -> tuple[BodyKind, bytes | None]:
    try:
        kind, content = encode_body(content_of(message))
    except BatonError:
        return BodyKind.BYTES, message.body
    keeps_kind = message.kind == BodyKind.OBJECT or content is None
    return message.kind if keeps_kind else kind, content


def _announcement(advisory: Advisory) -> wire.Command:
    address = address_of(advisory.destination)
    if advisory.consumer_id is None:
        change = DestinationChange.ADD if advisory.added else DestinationChange.REMOVE
        return wire.DestinationInfo(0, False, None, address, change)
    consumer = names.consumer_id_of(advisory.consumer_id)
    if not advisory.added:
        return wire.RemoveInfo(0, False, consumer)
    selector = advisory.selector and advisory.selector[: MAX_STRING_BYTES // 6]
    return wire.ConsumerInfo(0, False, consumer, destination=address, selector=selector)


def _within(number: int, limit: int) -> int:
    return number if -limit <= number < limit else max(-limit, min(number, limit - 1))
