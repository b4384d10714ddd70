"""The body of a message that came in by AMQP, as other protocols read it."""

from typing import Any

from batonmq.model.message import BodyKind, Message
from batonmq.model.values import Value
from batonmq.wire.amqp.decoder import FAULTS, Decoder, malformed
from batonmq.wire.amqp.jms import common_value
from batonmq.wire.amqp.sections import DATA, SEQUENCE, section_at, unpack_native


def decode_body(message: Message) -> str | bytes | dict[str, Value] | list[Value] | None:
    """Text, bytes, a map or a list, as `message.kind` says. Raises ProtocolError if malformed."""
    body = message.body
    if body is None:
        return None
    try:
        content = body if unpack_native(message.native).body_prefix else _read_sections(body)
        if message.kind is BodyKind.TEXT and isinstance(content, bytes):
            return content.decode()
    except FAULTS as fault:
        raise malformed("a message's body", fault) from None
    if message.kind is BodyKind.STREAM and not isinstance(content, list):
        return [content]
    return content


def _read_sections(body: bytes) -> Any:
    decoder = Decoder(body)
    code, at, values = 0, 0, []
    while at < len(body):
        code, at = section_at(decoder, body, at)
        value, at = decoder.read(at)
        values.append(value)
    if code == DATA:
        return b"".join(values)
    if code == SEQUENCE:
        return [common_value(item) for sequence in values for item in sequence]
    return common_value(values[0])
