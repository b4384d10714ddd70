"""Messages as a program sees them, and as STOMP headers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias, TypedDict

from batonmq.model.destination import KINDS, kind_of, members, name_of, parse_destination
from batonmq.model.errors import Refused, quoted
from batonmq.model.message import DUPLICATE_ID, MAX_PRIORITY
from batonmq.wire.stomp import MAX_HEADERS

if TYPE_CHECKING:
    from batonmq.client.inbox import Inbox

Body: TypeAlias = str | bytes | bytearray | memoryview
Headers: TypeAlias = Mapping[str, str | int | float | bool]

_PATHS: Final = {kind: f"/{kind.removesuffix('://')}/" for kind in KINDS}
_RESERVED: Final = frozenset({"destination", "receipt", "transaction", "content-length"})
_OWN_HEADERS: Final = 16  # More than the client adds to any frame.


@dataclass(eq=False, slots=True)
class Message:
    """A received message. Its `headers` can be passed on to `send` as they are."""

    body: bytes
    destination: str
    headers: dict[str, str]
    id: str
    duplicate_id: str | None
    redelivered: bool  # It may have been delivered before.
    _ack_id: str = field(repr=False)
    _inbox: "Inbox" = field(repr=False)

    @property
    def text(self) -> str:
        return self.body.decode()


def received(message: object) -> Message:
    if not isinstance(message, Message):
        raise TypeError(
            f"only a Message can be settled, not {type(message).__name__}; "
            "receive() returns None when its time runs out"
        )
    return message


def incoming(headers: dict[str, str], body: bytes, inbox: "Inbox") -> Message:
    del headers["subscription"]
    headers.pop("content-length", None)
    return Message(
        body,
        _from_path(headers.pop("destination", "")),
        headers,
        headers.pop("message-id", ""),
        # Left among the headers, it would make a forwarded copy vanish as a resend.
        headers.pop(DUPLICATE_ID, None),
        headers.pop("redelivered", None) == "true",
        headers.pop("ack", ""),
        inbox,
    )


class SendOptions(TypedDict, total=False):
    headers: Headers | None
    persistent: bool  # True unless given.
    priority: int | None  # 0 to 9.
    ttl: float | None  # Seconds.
    duplicate_id: str | None  # Sends that share one are stored once.


class Outgoing(NamedTuple):
    headers: dict[str, str]
    body: bytes


def outgoing(
    destination: str,
    body: Body,
    *,
    headers: Headers | None = None,
    persistent: bool = True,
    priority: int | None = None,
    ttl: float | None = None,
    duplicate_id: str | None = None,
) -> Outgoing:
    frame = user_headers(headers) if headers else {}
    frame["destination"] = to_path(destination)
    frame["persistent"] = "true" if persistent else "false"
    if priority is not None:
        if priority not in range(MAX_PRIORITY + 1):
            raise Refused(f"priority is {quoted(priority)}; use 0 to {MAX_PRIORITY}")
        frame["priority"] = str(int(priority))
    if ttl is not None:
        if not 0 < ttl < 1e12:
            raise Refused(f"ttl is {ttl}; give seconds above 0, or None to keep it for ever")
        frame["expires"] = str(int((time.time() + ttl) * 1000))
    if duplicate_id is not None:
        frame |= user_headers({DUPLICATE_ID: duplicate_id})
    if isinstance(body, str):
        data = _utf8(body, "the body")
        if "\0" not in body:  # JMS readers take a body without content-length for text.
            return Outgoing(frame, data)
        frame["amq-msg-type"] = "text"
    elif isinstance(body, bytes | bytearray | memoryview):
        data = bytes(body)
    else:
        raise TypeError(f"a body is str or bytes, not {type(body).__name__}; serialise it first")
    frame["content-length"] = str(len(data))
    return Outgoing(frame, data)


def user_headers(headers: Headers) -> dict[str, str]:
    if len(headers) > MAX_HEADERS - _OWN_HEADERS:
        raise Refused(f"there are more than {MAX_HEADERS - _OWN_HEADERS} headers; send fewer")
    texts = {}
    for name, value in headers.items():
        if not isinstance(value, str | int | float):
            raise TypeError(f"header {quoted(name)} must be text, a number or a bool")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if name in _RESERVED or not name:
            raise Refused(f"the header name {quoted(name)} is reserved; choose another")
        if b"\0" in _utf8(name + text, "a header"):
            raise Refused(f"header {quoted(name)} holds a NUL; put binary data in the body")
        texts[name] = text
    return texts


def _utf8(text: str, what: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Refused(f"{what} is not valid Unicode; send binary data as a body of bytes") from None


@lru_cache(maxsize=1024)
def to_path(destination: str) -> str:
    """STOMP's spelling. One that has it already, such as a `reply-to` header, is left alone."""
    names = members(parse_destination(destination))
    if destination.startswith("/"):
        return destination
    return ",".join(_PATHS[kind_of(name)] + name_of(name) for name in names)


@lru_cache(maxsize=1024)
def _from_path(path: str) -> str:
    for kind, prefix in _PATHS.items():
        if path.startswith(prefix):
            return kind + path.removeprefix(prefix)
    return path
