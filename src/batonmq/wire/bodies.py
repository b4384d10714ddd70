"""A message's body as a plain value, for a protocol other than the one it came by."""

import json
from base64 import b64encode
from typing import TypeAlias

from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.model.values import Value
from batonmq.wire.amqp import body as amqp
from batonmq.wire.openwire import body as openwire

Content: TypeAlias = str | bytes | dict[str, Value] | list[Value] | None


def content_of(message: Message) -> Content:
    """Raises `ProtocolError` if the body is malformed. Text that is not UTF-8 stays bytes."""
    if message.encoding is Encoding.OPENWIRE:
        return openwire.decode_body(message)
    if message.encoding is Encoding.AMQP:
        return amqp.decode_body(message)
    if message.kind is BodyKind.TEXT and message.body is not None:
        try:
            return message.body.decode()
        except UnicodeDecodeError:
            pass
    return message.body


def flat_body(message: Message) -> tuple[bytes, bool]:
    """The body for a protocol that has only bytes, and whether it is text. Maps become JSON."""
    if message.encoding is Encoding.PLAIN or message.encoding is Encoding.MQTT:
        return message.body or b"", message.kind is BodyKind.TEXT
    content = content_of(message)
    if isinstance(content, bytes):
        return content, False
    return flat_text(content).encode(), True


def flat_text(value: Value) -> str:
    """A property or body as text. Bytes inside it become Base64."""
    if isinstance(value, str):
        return str(value)
    if value is None:
        return ""
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=flat_text)
