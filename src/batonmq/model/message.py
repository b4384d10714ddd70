"""The one message model that every protocol reads and writes.

Messages are stored field by field, by position: add fields only at the end, with a default.
"""

from enum import IntEnum
from typing import Final

from msgspec import Struct

from batonmq.model.destination import Destination
from batonmq.model.values import Value

DEFAULT_PRIORITY: Final = 4
MAX_PRIORITY: Final = 9
DUPLICATE_ID: Final = "_AMQ_DUPL_ID"
# A STOMP header that does the same and is not kept, so a consumer may send the message on.
SEND_ID: Final = "batonmq-send-id"


class BodyKind(IntEnum):
    NONE = 0
    TEXT = 1
    BYTES = 2
    MAP = 3
    STREAM = 4
    OBJECT = 5  # Serialised by the sender's language, and never opened here.


class Encoding(IntEnum):
    """How `body` and `native` are written. Only another protocol's reader pays to convert."""

    PLAIN = 0  # UTF-8 text or raw bytes.
    OPENWIRE = 1
    AMQP = 2
    MQTT = 3  # The body is plain; `native` holds what only MQTT can say.


class Advisory(Struct, array_like=True, frozen=True):
    """What an advisory message announces: a destination, or else a consumer of it."""

    added: bool
    destination: Destination
    consumer_id: str | None = None
    selector: str | None = None


class Travel(Struct, array_like=True, frozen=True):
    """Where a message that came over a bridge has been. Groups are named by store id."""

    visited: tuple[str, ...]  # The first is where it was sent.
    heading: str  # The group whose demand drew it.


class Message(Struct, array_like=True, gc=False):
    """Never changed once sent, since queues share it: copy with `msgspec.structs.replace`."""

    destination: Destination  # As the sender named it, so perhaps a composite.
    body: bytes | None = None
    kind: BodyKind = BodyKind.BYTES
    persistent: bool = False
    properties: dict[str, Value] = {}
    id: str = ""  # The broker gives one to a message that has none.
    timestamp: int = 0  # Times are milliseconds since 1970.
    expires: int = 0  # 0 is never.
    priority: int = DEFAULT_PRIORITY
    correlation_id: str | None = None
    reply_to: Destination | None = None
    type: str | None = None
    content_type: str | None = None
    group: str | None = None
    group_sequence: int = 0  # Below 0 closes the group.
    user: str | None = None
    original_destination: Destination | None = None
    encoding: Encoding = Encoding.PLAIN
    native: bytes = b""  # Fields that only the protocol of `encoding` has, in its own form.
    advisory: Advisory | None = None
    travel: Travel | None = None
