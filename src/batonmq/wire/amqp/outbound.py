"""Any message, written as a transfer's payload."""

from functools import lru_cache
from typing import Any, Final

from batonmq.model.destination import Destination, kind_of
from batonmq.model.message import DEFAULT_PRIORITY, BodyKind, Encoding, Message
from batonmq.model.values import Byte
from batonmq.wire.amqp import jms
from batonmq.wire.amqp.composite import build, encode_composite
from batonmq.wire.amqp.decoder import FAULTS, Decoder, decode, malformed
from batonmq.wire.amqp.encoder import encode
from batonmq.wire.amqp.sections import (
    APPLICATION_PROPERTIES,
    DATA,
    MESSAGE_ANNOTATIONS,
    SEQUENCE,
    VALUE,
    Header,
    Native,
    Properties,
    section,
    section_at,
    unpack_native,
)
from batonmq.wire.amqp.types import Symbol
from batonmq.wire.bodies import content_of

ORIGINAL_DESTINATION: Final = Symbol("x-opt-original-destination")

_MAX_UINT: Final = 0xFFFFFFFF


def encode_message(
    message: Message, source: Destination, earlier_deliveries: int, now: int
) -> bytes:
    """`source` is where the reader sees it come from, and `now` is in ms since 1970.

    Raises `ProtocolError` if another protocol's body, or what a bridge brought, is malformed.
    """
    try:
        return _encode_message(message, source, earlier_deliveries, now)
    except (*FAULTS, AttributeError) as fault:
        raise malformed("a stored message", fault) from None


def _encode_message(
    message: Message, source: Destination, earlier_deliveries: int, now: int
) -> bytes:
    native = unpack_native(message.native) if message.encoding is Encoding.AMQP else None
    ttl = min(max(message.expires - now, 1), _MAX_UINT) if message.expires else None
    priority = native.priority if native and native.priority else message.priority
    header = _header(message.persistent, priority, ttl, earlier_deliveries)
    if native:
        return _as_sent(message, native, header)
    reply_kind = message.reply_to and kind_of(message.reply_to)
    return b"".join(
        (
            header,
            _annotations(message.kind, kind_of(source), reply_kind, message.original_destination),
            encode_composite(_converted_properties(message, source)),
            _application_properties(message),
            _converted_body(message),
        )
    )


@lru_cache(maxsize=256)
def _header(durable: bool, priority: int, ttl: int | None, earlier_deliveries: int) -> bytes:
    stated_priority = None if priority == DEFAULT_PRIORITY else priority
    count = min(earlier_deliveries, _MAX_UINT) or None
    return encode_composite(Header(durable, stated_priority, ttl, None, count))


def _as_sent(message: Message, native: Native, header: bytes) -> bytes:
    """The sender's own sections, but for what the broker has changed since."""
    annotations, properties = native.annotations, native.properties
    if message.original_destination:
        sent = decode(annotations).value if annotations else None
        origin = {ORIGINAL_DESTINATION: message.original_destination}
        annotations = section(MESSAGE_ANNOTATIONS, encode({**(sent or {}), **origin}))
    if native.has_expiry and not message.expires:
        properties = _without_expiry(properties)  # Or clients would discard the dead letter.
    return b"".join(
        (
            header,
            annotations,
            properties,
            _application_properties(message, native.application_properties),
            native.body_prefix,
            message.body or b"",
            native.footer,
        )
    )


def _without_expiry(raw: bytes) -> bytes:
    decoder = Decoder(raw)
    properties = build(Properties, decoder.read(section_at(decoder, raw, 0)[1])[0])
    properties.absolute_expiry_time = None
    return encode_composite(properties)


def _application_properties(message: Message, as_sent: bytes = b"") -> bytes:
    values = message.properties
    if (advisory := message.advisory) is not None:
        event = "added" if advisory.added else "removed"
        values = values | {"advisoryEvent": event, "advisoryDestination": advisory.destination}
    if as_sent:
        sent = decode(as_sent).value or {}
        common = jms.common_value(sent)
        # NaN differs from itself, so the texts are compared too.
        if common == values or repr(common) == repr(values):
            return as_sent
        values = {
            name: sent[name] if name in sent and common[name] == value else value
            for name, value in values.items()
        }
    return section(APPLICATION_PROPERTIES, encode(values)) if values else b""


def _converted_body(message: Message) -> bytes:
    content: Any = content_of(message)
    if isinstance(content, bytes):
        return section(DATA, encode(content))
    if isinstance(content, list):
        return section(SEQUENCE, encode(content))
    if content is None and message.kind is BodyKind.BYTES:
        return section(DATA, encode(b""))
    return section(VALUE, encode(content))


@lru_cache(maxsize=256)
def _annotations(body: BodyKind, source: str, reply_to: str | None, origin: str | None) -> bytes:
    """`source` and `reply_to` are kinds of destination."""
    annotations: dict[Symbol, Any] = {
        jms.MESSAGE_TYPE: Byte(jms.BODY_KINDS.index(body)),
        jms.DESTINATION_TYPE: Byte(jms.DESTINATION_KINDS.index(source)),
    }
    if reply_to:
        annotations[jms.REPLY_TO_TYPE] = Byte(jms.DESTINATION_KINDS.index(reply_to))
    if origin:
        annotations[ORIGINAL_DESTINATION] = origin
    return section(MESSAGE_ANNOTATIONS, encode(annotations))


def _converted_properties(message: Message, source: Destination) -> Properties:
    content_type = jms.JAVA_OBJECT if message.kind is BodyKind.OBJECT else message.content_type
    correlation_id = message.correlation_id
    return Properties(
        message_id=jms.id_value(message.id) if message.id else None,
        user_id=message.user.encode(errors="replace") if message.user else None,
        to=source,
        subject=message.type,
        reply_to=message.reply_to,
        correlation_id=None if correlation_id is None else jms.id_value(correlation_id),
        # A symbol is ASCII, and some clients fail on the whole message if it is not.
        content_type=content_type if content_type and content_type.isascii() else None,
        absolute_expiry_time=message.expires or None,
        creation_time=message.timestamp or None,
        group_id=message.group,
        group_sequence=message.group_sequence & _MAX_UINT or None,
    )
