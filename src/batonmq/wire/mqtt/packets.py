"""The packets, and the numbers that the specification gives to things."""

from enum import IntEnum
from typing import Any, Final, TypeAlias

from msgspec import Struct

from batonmq.model.errors import ProtocolError

V31: Final = 3
V311: Final = 4
V5: Final = 5
PROTOCOL_NAMES: Final = {V31: "MQIsdp", V311: "MQTT", V5: "MQTT"}

MAX_PACKET_ID: Final = 0xFFFF
MAX_REMAINING_LENGTH: Final = 0x0FFF_FFFF

# By property number. User properties and subscription identifiers, which repeat, are lists.
Properties: TypeAlias = dict[int, Any]


class Kind(IntEnum):
    CONNECT = 1
    CONNACK = 2
    PUBLISH = 3
    PUBACK = 4
    PUBREC = 5
    PUBREL = 6
    PUBCOMP = 7
    SUBSCRIBE = 8
    SUBACK = 9
    UNSUBSCRIBE = 10
    UNSUBACK = 11
    PINGREQ = 12
    PINGRESP = 13
    DISCONNECT = 14
    AUTH = 15

    @property
    def first_byte(self) -> int:
        return self << 4 | (2 if self in (Kind.PUBREL, Kind.SUBSCRIBE, Kind.UNSUBSCRIBE) else 0)


class Reason(IntEnum):
    """The version 5 reason codes that the broker sends or acts on."""

    SUCCESS = 0x00
    DISCONNECT_WITH_WILL = 0x04
    NO_SUBSCRIPTION = 0x11
    UNSPECIFIED_ERROR = 0x80
    MALFORMED_PACKET = 0x81
    PROTOCOL_ERROR = 0x82
    UNSUPPORTED_VERSION = 0x84
    INVALID_CLIENT_ID = 0x85
    BAD_LOGIN = 0x86
    NOT_AUTHORIZED = 0x87
    BAD_AUTHENTICATION_METHOD = 0x8C
    KEEP_ALIVE_TIMEOUT = 0x8D
    SESSION_TAKEN_OVER = 0x8E
    INVALID_TOPIC_FILTER = 0x8F
    INVALID_TOPIC_NAME = 0x90
    PACKET_ID_NOT_FOUND = 0x92
    RECEIVE_MAXIMUM_EXCEEDED = 0x93
    INVALID_TOPIC_ALIAS = 0x94
    PACKET_TOO_LARGE = 0x95
    QUOTA_EXCEEDED = 0x97
    INVALID_PAYLOAD_FORMAT = 0x99


class MqttError(ProtocolError):
    """Ends the connection. A version 5 client is told `reason` first."""

    def __init__(self, text: str, reason: Reason = Reason.MALFORMED_PACKET) -> None:
        super().__init__(text)
        self.reason = reason


class Publish(Struct, gc=False):
    topic: str
    payload: bytes = b""
    qos: int = 0
    retain: bool = False
    packet_id: int = 0
    dup: bool = False
    properties: Properties = {}


class Connect(Struct):
    version: int
    client_id: str = ""
    clean: bool = True
    keep_alive: int = 0
    user: str | None = None
    password: bytes | None = None
    will: Publish | None = None
    properties: Properties = {}

    def __repr__(self) -> str:
        return f"Connect(version={self.version}, client_id={self.client_id!r})"  # No password.


class Connack(Struct):
    session_present: bool = False
    reason: int = 0  # Before version 5, a return code.
    properties: Properties = {}


class Ack(Struct, gc=False):
    """PUBACK, PUBREC, PUBREL or PUBCOMP."""

    kind: Kind
    packet_id: int
    reason: int = 0
    properties: Properties = {}


class Filter(Struct, frozen=True):
    """A topic filter with its subscription options."""

    text: str
    qos: int = 0
    no_local: bool = False
    retain_as_published: bool = False
    retain_handling: int = 0  # Send retained messages: 0 always, 1 if it is new, 2 never.


class Subscribe(Struct):
    packet_id: int
    filters: list[Filter]
    properties: Properties = {}


class Unsubscribe(Struct):
    packet_id: int
    filters: list[str]
    properties: Properties = {}


class Results(Struct):
    """SUBACK or UNSUBACK. Before version 5, an UNSUBACK has no reasons."""

    kind: Kind
    packet_id: int
    reasons: list[int]
    properties: Properties = {}


class Signal(Struct):
    """PINGREQ, PINGRESP, DISCONNECT or AUTH."""

    kind: Kind
    reason: int = 0
    properties: Properties = {}


Packet: TypeAlias = Publish | Connect | Connack | Ack | Subscribe | Unsubscribe | Results | Signal
