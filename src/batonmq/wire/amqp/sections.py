"""The sections of an AMQP message, and the form in which `Message.native` keeps them."""

from typing import Any, Final

from msgspec import Struct, msgpack

from batonmq.model.errors import ProtocolError
from batonmq.model.values import UNDECODABLE
from batonmq.wire.amqp.composite import Composite, described, symbol, timestamp, ubyte, uint
from batonmq.wire.amqp.decoder import Decoder

HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
MESSAGE_ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78

_CODES: Final[dict[int | str, int]] = {
    **{code: code for code in range(HEADER, FOOTER + 1)},
    "amqp:header:list": HEADER,
    "amqp:delivery-annotations:map": DELIVERY_ANNOTATIONS,
    "amqp:message-annotations:map": MESSAGE_ANNOTATIONS,
    "amqp:properties:list": PROPERTIES,
    "amqp:application-properties:map": APPLICATION_PROPERTIES,
    "amqp:data:binary": DATA,
    "amqp:amqp-sequence:list": SEQUENCE,
    "amqp:amqp-value:*": VALUE,
    "amqp:footer:map": FOOTER,
}

NATIVE_VERSION: Final = 1


@described(HEADER, "header")
class Header(Composite):
    durable: bool | None = None
    priority: ubyte | None = None
    ttl: uint | None = None
    first_acquirer: bool | None = None
    delivery_count: uint | None = None


@described(PROPERTIES, "properties")
class Properties(Composite):
    message_id: Any = None
    user_id: bytes | None = None
    to: str | None = None
    subject: str | None = None
    reply_to: str | None = None
    correlation_id: Any = None
    content_type: symbol | None = None
    content_encoding: symbol | None = None
    absolute_expiry_time: timestamp | None = None
    creation_time: timestamp | None = None
    group_id: str | None = None
    group_sequence: uint | None = None
    reply_to_group_id: str | None = None


class Native(Struct, array_like=True, gc=False):
    """Sections exactly as sent. It is stored: add fields only at the end, with a default."""

    version: int = NATIVE_VERSION
    annotations: bytes = b""
    properties: bytes = b""
    # Kept only if `Message.properties` cannot reproduce it, or a footer may have signed it.
    application_properties: bytes = b""
    # What precedes `Message.body` when that is the bare text or bytes of a single section.
    # If empty, `Message.body` holds whole sections.
    body_prefix: bytes = b""
    footer: bytes = b""
    priority: int | None = None  # If higher than `Message.priority` can be.
    has_expiry: bool = False  # Whether `properties` gives an absolute expiry time.


pack_native: Final = msgpack.Encoder().encode
_unpack: Final = msgpack.Decoder(Native).decode


def unpack_native(raw: bytes) -> Native:
    try:
        native = _unpack(raw)
        if native.version <= NATIVE_VERSION:
            return native
    except UNDECODABLE:
        pass
    raise ProtocolError(
        f"a stored AMQP message is damaged, or in a format newer than version {NATIVE_VERSION}; "
        "run the batonmq that wrote it, or a later one"
    )


def section_at(decoder: Decoder, data: bytes, at: int) -> tuple[int, int]:
    """The code of the section that starts at `at`, and the offset of its value."""
    if data[at] == 0:
        descriptor, at = decoder.read(at + 1)
        if descriptor in _CODES:
            return _CODES[descriptor], at
    raise ValueError("it holds something that is not a message section")


def section(code: int, encoded: bytes) -> bytes:
    return b"\0\x53%c%b" % (code, encoded)
