"""A transfer's payload, read into the common message model."""

from functools import lru_cache
from typing import Any, Final

from batonmq.model.destination import Destination
from batonmq.model.errors import InvalidDestination
from batonmq.model.message import MAX_PRIORITY, BodyKind, Encoding, Message
from batonmq.wire.amqp import jms
from batonmq.wire.amqp.composite import build
from batonmq.wire.amqp.decoder import FAULTS, Decoder, malformed
from batonmq.wire.amqp.frames import read_composite
from batonmq.wire.amqp.performatives import Declare, Discharge
from batonmq.wire.amqp.sections import (
    APPLICATION_PROPERTIES,
    DATA,
    FOOTER,
    HEADER,
    MESSAGE_ANNOTATIONS,
    PROPERTIES,
    VALUE,
    Header,
    Native,
    Properties,
    pack_native,
    section_at,
)

MAX_METADATA_BYTES: Final = 1024 * 1024  # For all the sections before the body.
MAX_METADATA_ELEMENTS: Final = 20_000

_SCHEDULED_DELAY: Final = "AMQ_SCHEDULED_DELAY"
_MAX_CACHED_SECTION: Final = 128
_NO_ANNOTATIONS: Final[dict[Any, Any]] = {}
_VALUE_KINDS: Final = {  # By the format code of an amqp-value.
    **dict.fromkeys((0xA1, 0xB1, 0xA3, 0xB3), BodyKind.TEXT),
    **dict.fromkeys((0xA0, 0xB0), BodyKind.BYTES),
    **dict.fromkeys((0xC1, 0xD1), BodyKind.MAP),
}
_TEXT_TYPE_ENDINGS: Final = ("/json", "+json", "/xml", "+xml", "/javascript")


def parse_message(payload: bytes, destination: Destination | None, now: int) -> Message:
    """With no `destination`, the message's own `to` gives it. `now` is in ms since 1970.

    Raises ProtocolError if the payload is malformed.
    """
    try:
        return _parse(payload, destination, now)
    except FAULTS as fault:
        raise malformed("a message", fault) from None


def parse_request(payload: bytes) -> Declare | Discharge:
    """A message to the transaction coordinator. Raises ProtocolError if it is anything else."""
    body = parse_message(payload, Destination("coordinator"), 0).body or b""
    try:
        request = read_composite(body, section_at(Decoder(body), body, 0)[1])[0]
        if not isinstance(request, Declare | Discharge):
            raise ValueError("it is neither a declare nor a discharge")
    except FAULTS as fault:
        raise malformed("a message to the coordinator", fault) from None
    return request


def _parse(data: bytes, destination: Destination | None, now: int) -> Message:
    message = Message(destination or Destination(""), timestamp=now, encoding=Encoding.AMQP)
    native, annotations = Native(), _NO_ANNOTATIONS
    decoder = Decoder(data, MAX_METADATA_ELEMENTS)
    to, application_properties = None, b""
    size, start, at, code, previous = len(data), 0, 0, 0, 0
    while start < size:
        if data[start + 1] == 0x53 and not data[start] and HEADER <= data[start + 2] <= FOOTER:
            code, at = data[start + 2], start + 3
        else:
            code, at = section_at(decoder, data, start)
        if DATA <= code <= VALUE:
            break
        if code <= previous:
            raise ValueError("its sections are out of order")
        end = decoder.skip(at)
        if end > MAX_METADATA_BYTES:
            raise ValueError(f"the sections before its body exceed {MAX_METADATA_BYTES} bytes")
        if code == HEADER:
            _apply_header(message, native, data[at:end], now)
        elif code == PROPERTIES:
            native.properties = data[start:end]
            fields = build(Properties, decoder.read_fields(at)[0])
            _apply_properties(message, native, fields, annotations)
            to = fields.to
        elif code == APPLICATION_PROPERTIES:
            application_properties = data[start:end]
            if not _apply_application_properties(message, _map_at(decoder, at)):
                native.application_properties = application_properties
        elif code == MESSAGE_ANNOTATIONS:
            native.annotations = data[start:end]
            small = end - at <= _MAX_CACHED_SECTION
            annotations = _cached_annotations(data[at:end]) if small else _map_at(decoder, at)
        elif code == FOOTER:  # rhea puts it before the body.
            native.footer = data[start:end]
        previous, start = code, end

    if start < size:
        start = _apply_body(message, native, decoder, data, code, start, at)
    else:
        message.kind = BodyKind.NONE
    if start < size:
        code, at = section_at(decoder, data, start)
        if code != FOOTER or native.footer or decoder.skip(at) != size:
            raise ValueError("its sections are out of order")
        native.footer = data[start:]
    if native.footer:
        native.application_properties = application_properties
    if annotations:
        _apply_annotations(message, annotations, now)
    if message.kind is BodyKind.TEXT and native.body_prefix:
        _demote_invalid_text(message)
    if destination is None:
        if not to:
            raise InvalidDestination("a message on a link with no address has no `to`; set one")
        message.destination = jms.annotated_destination(to, annotations.get(jms.DESTINATION_TYPE))
    message.native = pack_native(native)
    return message


def _map_at(decoder: Decoder, at: int) -> dict[Any, Any]:
    value = decoder.read(at)[0]
    if value is None:
        return {}
    if type(value) is not dict:
        raise ValueError("a section that should be a map is not")
    return value


# A sender repeats its header and annotations from message to message.
@lru_cache(maxsize=256)
def _cached_annotations(raw: bytes) -> dict[Any, Any]:
    return _map_at(Decoder(raw, _MAX_CACHED_SECTION), 0)


@lru_cache(maxsize=256)
def _cached_header(raw: bytes) -> Header:
    if len(raw) > _MAX_CACHED_SECTION:
        raise ValueError("its header is longer than its fields can be")
    return build(Header, Decoder(raw, _MAX_CACHED_SECTION).read_fields(0)[0])


def _apply_header(message: Message, native: Native, raw: bytes, now: int) -> None:
    header = _cached_header(raw)
    message.persistent = header.durable is True
    if header.priority is not None:
        message.priority = int(header.priority)
        if header.priority > MAX_PRIORITY:
            message.priority, native.priority = MAX_PRIORITY, message.priority
    if header.ttl:
        message.expires = now + header.ttl


def _apply_properties(
    message: Message, native: Native, fields: Properties, annotations: dict[Any, Any]
) -> None:
    # str() and int() shed the AMQP subclasses, which the journal cannot store.
    if fields.message_id is not None:
        message.id = jms.id_text(fields.message_id, True)
    if fields.correlation_id is not None:
        message.correlation_id = jms.id_text(fields.correlation_id, False)
    if fields.subject is not None:
        message.type = str(fields.subject)
    if fields.content_type:
        message.content_type = str(fields.content_type)
    if fields.creation_time and fields.creation_time > 0:
        message.timestamp = int(fields.creation_time)
    if fields.absolute_expiry_time:
        message.expires, native.has_expiry = max(int(fields.absolute_expiry_time), 1), True
    if fields.group_id:
        message.group = str(fields.group_id)
    if fields.group_sequence:
        message.group_sequence = (fields.group_sequence ^ 2**31) - 2**31  # JMS reads it as signed.
    if fields.reply_to:
        try:
            kind = annotations.get(jms.REPLY_TO_TYPE)
            message.reply_to = jms.annotated_destination(fields.reply_to, kind)
        except InvalidDestination:
            message.reply_to = None  # Any text is an AMQP address; AMQP readers still get it.


def _apply_application_properties(message: Message, values: dict[Any, Any]) -> bool:
    """Returns whether the common model holds them exactly."""
    for name, value in values.items():
        if type(name) is not str or type(value) not in jms.COMMON_TYPES:
            message.properties = jms.common_value(values)
            return False
    message.properties = values
    return True


def _apply_body(
    message: Message, native: Native, decoder: Decoder, data: bytes, code: int, start: int, at: int
) -> int:
    """Returns where the body's sections end."""
    form = data[at]
    first_end = end = decoder.skip(at)
    if code == VALUE:
        message.kind = _VALUE_KINDS.get(form, BodyKind.STREAM)
    else:
        message.kind = _data_kind(message.content_type) if code == DATA else BodyKind.STREAM
        if code == DATA and form not in (0xA0, 0xB0, 0x40):
            raise ValueError("a data section is not binary")
        sections = 1
        while end < len(data) and (following := section_at(decoder, data, end))[0] == code:
            end = decoder.skip(following[1])
            sections += 1
            if sections > MAX_METADATA_ELEMENTS:
                raise ValueError(f"its body has more than {MAX_METADATA_ELEMENTS} sections")
    if end != first_end or not (form == 0x40 or 0xA0 <= form < 0xC0):
        message.body = data[start:end]
    elif form == 0x40:
        message.kind, native.body_prefix = BodyKind.NONE, data[start:end]
    else:
        bare = at + (5 if form & 0x10 else 2)
        message.body, native.body_prefix = data[bare:end], data[start:bare]
    return end


def _data_kind(content_type: str | None) -> BodyKind:
    if content_type is None:
        return BodyKind.BYTES
    if content_type == jms.JAVA_OBJECT:
        return BodyKind.OBJECT
    media_type, _, parameters = content_type.lower().replace(" ", "").partition(";")
    textual = media_type.startswith("text/") or media_type.endswith(_TEXT_TYPE_ENDINGS)
    readable = "charset" not in parameters or "utf-8" in parameters or "ascii" in parameters
    return BodyKind.TEXT if textual and readable else BodyKind.BYTES


def _demote_invalid_text(message: Message) -> None:
    if message.body is not None and not message.body.isascii():
        try:
            message.body.decode()
        except UnicodeDecodeError:
            message.kind = BodyKind.BYTES


def _apply_annotations(message: Message, annotations: dict[Any, Any], now: int) -> None:
    stated = annotations.get(jms.MESSAGE_TYPE)
    if isinstance(stated, int) and 0 <= stated < len(jms.BODY_KINDS):
        kind = jms.BODY_KINDS[stated]
        raw_kinds = (BodyKind.BYTES, BodyKind.OBJECT)
        if message.body is None or (message.kind in raw_kinds and kind is BodyKind.TEXT):
            message.kind = kind
    due, delay = annotations.get(jms.DELIVERY_TIME), annotations.get(jms.DELIVERY_DELAY)
    if isinstance(due, int):
        delay = due - now
    if isinstance(delay, int) and delay > 0:
        message.properties[_SCHEDULED_DELAY] = min(int(delay), 2**63 - 1)
