"""SEND frames to messages, and messages to MESSAGE frames."""

from typing import Final

from batonmq.core.consumer import Delivery
from batonmq.model.errors import Refused, quoted
from batonmq.model.message import BodyKind, Message
from batonmq.protocols.stomp.names import Names
from batonmq.wire.bodies import flat_body, flat_text
from batonmq.wire.stomp import encode_headers, escape

# Headers that STOMP or the broker gives a meaning to. No property may pass for one.
_RESERVED: Final = frozenset(
    """destination receipt transaction content-length content-type persistent priority expires
    correlation-id reply-to type JMSXGroupID JMSXGroupSeq JMSXUserID JMSXDeliveryCount message-id
    subscription ack redelivered timestamp amq-msg-type browser""".split()
)
_STRUCTURED: Final = (BodyKind.MAP, BodyKind.STREAM)


def required(headers: dict[str, str], name: str) -> str:
    if (value := headers.get(name)) is None:
        raise Refused(f"the frame has no {name} header; add one")
    return value


def whole_number(headers: dict[str, str], name: str, default: int) -> int:
    if (text := headers.get(name)) is None:
        return default
    digits = text.strip().removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) < 2**63):
        raise Refused(f"header {name} is {quoted(text)}; give a whole number")
    return int(text)


def is_true(headers: dict[str, str], name: str) -> bool:
    return headers.get(name, "").strip().lower() == "true"


def read_message(headers: dict[str, str], body: bytes, names: Names) -> Message:
    """Takes what it knows out of `headers`. As on ActiveMQ, `content-length` means bytes."""
    destination = names.parse(required(headers, "destination"))
    del headers["destination"]
    kind = BodyKind.TEXT if headers.pop("content-length", None) is None else BodyKind.BYTES
    persistent = headers.pop("persistent", "")
    message = Message(destination, body, kind, persistent.strip().lower() == "true")
    if not headers:
        return message
    message.properties = {name: text for name, text in headers.items() if name not in _RESERVED}
    if len(message.properties) == len(headers):
        return message
    message.priority = whole_number(headers, "priority", message.priority)
    message.expires = whole_number(headers, "expires", 0)
    message.correlation_id = headers.get("correlation-id")
    message.type = headers.get("type")
    message.content_type = headers.get("content-type")
    message.group = headers.get("JMSXGroupID")
    message.group_sequence = max(min(whole_number(headers, "JMSXGroupSeq", 0), 2**31 - 1), -1)
    if reply_to := headers.get("reply-to"):
        message.reply_to = names.parse(reply_to)
    if (forced := headers.get("amq-msg-type")) in ("text", "bytes"):
        message.kind = BodyKind.TEXT if forced == "text" else BodyKind.BYTES
    return message


def message_frame(
    message: Message, delivery: Delivery, routing: str, names: Names, version: str
) -> bytes:
    """`routing` is the subscription's own header lines."""
    body, is_text = flat_body(message)
    head = (
        f"MESSAGE\n{routing}destination:{names.spell(delivery.queue.source_of(message))}\n"
        f"message-id:{escape(message.id, version)}\ntimestamp:{message.timestamp}\n"
        f"expires:{message.expires}\npriority:{message.priority}\n"
    )
    if message.persistent:
        head += "persistent:true\n"
    if not is_text or b"\0" in body:
        head += f"content-length:{len(body)}\n"
    if delivery.count > 1:
        head += f"redelivered:true\nJMSXDeliveryCount:{delivery.count}\n"
    if message.reply_to is not None:
        head += f"reply-to:{names.spell(message.reply_to)}\n"
    if message.original_destination is not None:
        head += f"original-destination:{names.spell(message.original_destination)}\n"
    if others := _other_headers(message, delivery):
        head += encode_headers(others, version)
    return b"%b\n%b\0\n" % (head.encode(), body)


def _other_headers(message: Message, delivery: Delivery) -> dict[str, str]:
    headers: dict[str, str] = {}
    if message.correlation_id is not None:
        headers["correlation-id"] = message.correlation_id
    if message.type is not None:
        headers["type"] = message.type
    if message.content_type is not None:
        headers["content-type"] = message.content_type
    elif message.kind in _STRUCTURED:
        headers["content-type"] = "application/json"
    if message.user is not None:
        headers["JMSXUserID"] = message.user
    if message.group is not None:
        headers["JMSXGroupID"] = message.group
        if message.group_sequence:
            headers["JMSXGroupSeq"] = str(message.group_sequence)
        if delivery.opens_group:
            headers["JMSXGroupFirstForConsumer"] = "true"
    if (advisory := message.advisory) is not None:
        headers["advisoryEvent"] = "added" if advisory.added else "removed"
        headers["advisoryDestination"] = advisory.destination
    for name, value in message.properties.items():
        # Clients trim names, so " content-length" from another protocol would break the framing.
        if value is not None and name and name.replace("\0", " ").strip() not in _RESERVED:
            headers.setdefault(name, flat_text(value))
    return headers
