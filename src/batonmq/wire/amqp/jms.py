"""The AMQP JMS mapping: how AMQP's ids, types and annotations read in the common model."""

import re
from decimal import Decimal as Number
from typing import Any, Final
from uuid import UUID

from batonmq.model.destination import (
    QUEUE,
    TEMP_QUEUE,
    TEMP_TOPIC,
    TOPIC,
    Destination,
    parse_destination,
)
from batonmq.model.message import BodyKind
from batonmq.model.values import Byte, Char, Float, Int, Short, Value
from batonmq.wire.amqp.types import Decimal, Described, Symbol, UByte, ULong, UShort

MESSAGE_TYPE: Final = Symbol("x-opt-jms-msg-type")
DESTINATION_TYPE: Final = Symbol("x-opt-jms-dest")
REPLY_TO_TYPE: Final = Symbol("x-opt-jms-reply-to")
DELIVERY_TIME: Final = "x-opt-delivery-time"
DELIVERY_DELAY: Final = "x-opt-delivery-delay"
JAVA_OBJECT: Final = "application/x-java-serialized-object"

# The annotations' values are indexes into these.
DESTINATION_KINDS: Final = (QUEUE, TOPIC, TEMP_QUEUE, TEMP_TOPIC)
BODY_KINDS: Final = (
    BodyKind.NONE,
    BodyKind.OBJECT,
    BodyKind.MAP,
    BodyKind.BYTES,
    BodyKind.STREAM,
    BodyKind.TEXT,
)

COMMON_TYPES: Final = frozenset(
    {type(None), bool, int, float, str, bytes, Byte, Short, Int, Float, Char}
)

_TYPED_ID: Final = re.compile(r"ID:AMQP_(NO_PREFIX|STRING|UUID|ULONG|BINARY):(.*)", re.DOTALL)
_DECIMAL_FORMATS: Final = {4: (8, 101), 8: (10, 398), 16: (14, 6176)}  # Exponent bits and bias.


def annotated_destination(address: str, annotation: Any) -> Destination:
    """An address without a prefix is of the kind its annotation gives, or else a queue."""
    known = isinstance(annotation, int) and 0 <= annotation < len(DESTINATION_KINDS)
    return parse_destination(address, DESTINATION_KINDS[annotation] if known else QUEUE)


def id_text(value: Any, is_message_id: bool) -> str:
    """An id as text from which `id_value` gets it back, so that replies match their requests."""
    if isinstance(value, str):
        if value.startswith("ID:"):
            return f"ID:AMQP_STRING:{value}" if _TYPED_ID.match(value) else str(value)
        return f"ID:AMQP_NO_PREFIX:{value}" if is_message_id else str(value)
    if isinstance(value, UUID):
        return f"ID:AMQP_UUID:{value}"
    if isinstance(value, bytes):
        return f"ID:AMQP_BINARY:{value.hex().upper()}"
    if isinstance(value, int):
        return f"ID:AMQP_ULONG:{value:d}"
    raise ValueError("an id is not a string, ulong, uuid or binary")


def id_value(text: str) -> Any:
    typed = _TYPED_ID.match(text)
    if typed is None:
        return text
    form, rest = typed.groups()
    try:
        if form == "UUID":
            return UUID(rest)
        if form == "BINARY":
            return bytes.fromhex(rest)
        if form == "ULONG":
            return ULong(rest) if 0 <= int(rest) < 2**64 else text
    except ValueError:
        return text
    return rest


def common_value(value: Any) -> Value:
    """The nearest value that every protocol can carry. No number changes on the way."""
    kind = type(value)
    if kind in COMMON_TYPES:
        return value
    if kind is UByte:
        return Short(value)
    if kind is UShort:
        return Int(value)
    if isinstance(value, int):
        return int(value) if value < 2**63 else str(value)
    if kind is Described:
        return common_value(value.value)
    if isinstance(value, list):
        return [common_value(item) for item in value]
    if kind is dict:
        return {_key(key): common_value(item) for key, item in value.items()}
    return _decimal_text(value) if kind is Decimal else str(value)


def _key(key: Any) -> str:
    return str(key if type(key) is str else common_value(key))


def _decimal_text(raw: bytes) -> str:
    """IEEE 754's binary integer decimal, which is the form AMQP uses."""
    exponent_bits, bias = _DECIMAL_FORMATS[len(raw)]
    width = 8 * len(raw) - 1
    sign, bits = divmod(int.from_bytes(raw), 1 << width)
    if bits >> (width - 4) == 0b1111:
        return "NaN" if bits >> (width - 5) & 1 else "-" * sign + "Infinity"
    implied = 0
    if bits >> (width - 2) == 0b11:
        width -= 2
        bits, implied = bits & ((1 << width) - 1), 0b100
    exponent, digits = divmod(bits, 1 << (width - exponent_bits))
    digits |= implied << (width - exponent_bits)
    return str(Number(f"{'-' * sign}{digits}E{exponent - bias}"))
