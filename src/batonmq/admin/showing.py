"""A message as an operator sees it. However large or strange it is, the work is bounded."""

import math
import zlib
from base64 import b64encode
from itertools import islice
from typing import Final

from batonmq.admin.shapes import MessageInfo, Scalar
from batonmq.core.backlog import TAKEN, Entry
from batonmq.model.errors import BatonError
from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.model.values import Value
from batonmq.wire.bodies import flat_body, flat_text
from batonmq.wire.openwire.body import unpack_native

MAX_OPENED: Final = 4 * 1024 * 1024  # Of text or bytes, once inflated.
MAX_OPENED_STRUCTURE: Final = 128 * 1024  # Of a map or a stream, which is far slower to open.
MAX_PROPERTIES: Final = 100
MAX_VALUE_LENGTH: Final = 2048

_HEADERS: Final = (
    "destination",
    "original_destination",
    "correlation_id",
    "reply_to",
    "type",
    "content_type",
    "group",
    "user",
)


def show(message: Message, entry: Entry, max_body: int) -> MessageInfo:
    chunk, index = entry
    opened = _open(message)
    data, is_text = opened or (b"", False)
    text = _as_text(data[:max_body], is_text, is_cut=len(data) > max_body)
    shown = text if text is not None else b64encode(data[:max_body]).decode()
    return MessageInfo(
        number=chunk.numbers[index],
        id=message.id[:MAX_VALUE_LENGTH],
        timestamp=message.timestamp,
        expires=message.expires,
        priority=message.priority,
        persistent=message.persistent,
        deliveries=chunk.counts[index],
        in_flight=chunk.status[index] == TAKEN,
        size=len(message.body or b""),
        headers=_headers(message),
        properties=_properties(message),
        body_kind=message.kind.name.lower(),
        body_encoding="base64" if text is None else "text",
        body=shown if opened else None,
        truncated=opened is None or len(data) > max_body,
    )


def mentions(message: Message, text: str) -> bool:
    """Letter case is ignored; in the body, for ASCII letters only."""
    properties = _properties(message)
    parts = (message.id, *_headers(message).values(), *properties, *map(str, properties.values()))
    lowered = text.lower()
    if any(lowered in part.lower() for part in parts):
        return True
    data, _ = _open(message) or (b"", False)
    return text.encode(errors="replace").lower() in data[:MAX_OPENED].lower()


def _headers(message: Message) -> dict[str, str]:
    values = ((name, getattr(message, name)) for name in _HEADERS)
    return {name: value[:MAX_VALUE_LENGTH] for name, value in values if value is not None}


def _properties(message: Message) -> dict[str, Scalar]:
    shown = islice(message.properties.items(), MAX_PROPERTIES)
    return {name[:MAX_VALUE_LENGTH]: _scalar(value) for name, value in shown}


def _scalar(value: Value) -> Scalar:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, (str, bytes)):
        value = value[:MAX_VALUE_LENGTH]
    return flat_text(value)[:MAX_VALUE_LENGTH]


def _open(message: Message) -> tuple[bytes, bool] | None:
    """The body and whether it is text. None if it is malformed, or too large to convert."""
    try:
        if message.encoding in (Encoding.PLAIN, Encoding.MQTT) or _is_small(message):
            return flat_body(message)
    except (BatonError, UnicodeError, zlib.error):
        pass
    return None


def _is_small(message: Message) -> bool:
    is_flat = message.kind in (BodyKind.TEXT, BodyKind.BYTES)
    limit, body = MAX_OPENED if is_flat else MAX_OPENED_STRUCTURE, message.body or b""
    if len(body) > limit:
        return False
    if message.encoding is Encoding.OPENWIRE and unpack_native(message.native)[0]:
        deflated = body[4:] if message.kind is BodyKind.BYTES else body
        return len(zlib.decompressobj().decompress(deflated, limit + 1)) <= limit
    return True


def _as_text(data: bytes, is_text: bool, *, is_cut: bool) -> str | None:
    """Many clients send text as bytes, so bytes that read as text are shown as text."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        if not (is_cut and error.end == len(data) and len(data) - error.start < 4):
            return None
        text = data[: error.start].decode()
    return text if is_text or "\0" not in text else None
