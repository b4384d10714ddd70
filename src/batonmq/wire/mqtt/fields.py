"""The numbers, strings and property lists that packets are made of."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Final

from batonmq.wire.mqtt.packets import MAX_REMAINING_LENGTH, MqttError, Properties, Reason

MAX_FIELD_BYTES: Final = 0xFFFF
MAX_PROPERTIES: Final = 1000


class Property(IntEnum):
    PAYLOAD_FORMAT = 0x01
    MESSAGE_EXPIRY = 0x02
    CONTENT_TYPE = 0x03
    RESPONSE_TOPIC = 0x08
    CORRELATION_DATA = 0x09
    SUBSCRIPTION_IDS = 0x0B
    SESSION_EXPIRY = 0x11
    ASSIGNED_CLIENT_ID = 0x12
    SERVER_KEEP_ALIVE = 0x13
    AUTHENTICATION_METHOD = 0x15
    AUTHENTICATION_DATA = 0x16
    REQUEST_PROBLEM_INFORMATION = 0x17
    WILL_DELAY = 0x18
    REQUEST_RESPONSE_INFORMATION = 0x19
    RESPONSE_INFORMATION = 0x1A
    SERVER_REFERENCE = 0x1C
    REASON_STRING = 0x1F
    RECEIVE_MAXIMUM = 0x21
    TOPIC_ALIAS_MAXIMUM = 0x22
    TOPIC_ALIAS = 0x23
    MAXIMUM_QOS = 0x24
    RETAIN_AVAILABLE = 0x25
    USER = 0x26
    MAXIMUM_PACKET_SIZE = 0x27
    WILDCARDS_AVAILABLE = 0x28
    SUBSCRIPTION_IDS_AVAILABLE = 0x29
    SHARING_AVAILABLE = 0x2A


class Fields:
    """Reads the body of one packet, and refuses to read past its end."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self._at

    def take(self, size: int) -> bytes:
        start = self._at
        end = self._at = start + size
        if end > len(self._data):
            raise MqttError("a field runs past the end of its packet; check its length")
        return self._data[start:end]

    def rest(self) -> bytes:
        return self.take(self.remaining)

    def byte(self) -> int:
        return self.take(1)[0]

    def short(self) -> int:
        return int.from_bytes(self.take(2))

    def long(self) -> int:
        return int.from_bytes(self.take(4))

    def varint(self) -> int:
        value = 0
        for shift in (0, 7, 14, 21):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise MqttError("a length takes more than four bytes; send a valid MQTT packet")

    def binary(self) -> bytes:
        return self.take(self.short())

    def string(self) -> str:
        return decode_string(self.binary())

    def pair(self) -> tuple[str, str]:
        return self.string(), self.string()

    def packet_id(self) -> int:
        if packet_id := self.short():
            return packet_id
        raise MqttError("a packet identifier is 0; number packets from 1", Reason.PROTOCOL_ERROR)

    def properties(self, allowed: frozenset[int]) -> Properties:
        fields = Fields(self.take(self.varint()))
        found: Properties = {}
        for _ in range(MAX_PROPERTIES + 1):
            if not fields.remaining:
                return found
            key = fields.varint()
            if key not in allowed:
                raise MqttError(f"property {key:#x} does not belong in this packet; leave it out")
            value = _FORMS[key][0](fields)
            if key in REPEATABLE:
                found.setdefault(key, []).append(value)
            elif key in found:
                raise MqttError(f"property {key:#x} comes twice; send one", Reason.PROTOCOL_ERROR)
            else:
                found[key] = value
        raise MqttError(
            f"a packet has more than {MAX_PROPERTIES} properties; send fewer", Reason.QUOTA_EXCEEDED
        )


def decode_string(raw: bytes) -> str:
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        raise MqttError("a string is not UTF-8; encode it so") from None
    if "\0" in text:
        raise MqttError("a string holds U+0000, which MQTT forbids; leave it out")
    return text


def varint(value: int) -> bytes:
    if value < 0x80:
        return value.to_bytes()
    if value > MAX_REMAINING_LENGTH:
        raise MqttError("an MQTT packet holds at most 256 MB; send less", Reason.PACKET_TOO_LARGE)
    return (value & 0x7F | 0x80).to_bytes() + varint(value >> 7)


def binary(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def string(text: str) -> bytes:
    return binary(text.encode())


def property_list(properties: Properties) -> bytes:
    if not properties:
        return b"\0"
    data = b"".join(
        key.to_bytes() + _FORMS[key][1](each)
        for key, value in properties.items()
        for each in (value if key in REPEATABLE else (value,))
    )
    return varint(len(data)) + data


_Form = tuple[Callable[[Fields], Any], Callable[[Any], bytes]]
_BYTE: Final[_Form] = (Fields.byte, lambda value: value.to_bytes(1))
_SHORT: Final[_Form] = (Fields.short, lambda value: value.to_bytes(2))
_LONG: Final[_Form] = (Fields.long, lambda value: value.to_bytes(4))
_STRING: Final[_Form] = (Fields.string, string)
_BINARY: Final[_Form] = (Fields.binary, binary)

REPEATABLE: Final = frozenset({Property.USER, Property.SUBSCRIPTION_IDS})
_FORMS: Final[dict[int, _Form]] = {
    Property.PAYLOAD_FORMAT: _BYTE,
    Property.MESSAGE_EXPIRY: _LONG,
    Property.CONTENT_TYPE: _STRING,
    Property.RESPONSE_TOPIC: _STRING,
    Property.CORRELATION_DATA: _BINARY,
    Property.SUBSCRIPTION_IDS: (Fields.varint, varint),
    Property.SESSION_EXPIRY: _LONG,
    Property.ASSIGNED_CLIENT_ID: _STRING,
    Property.SERVER_KEEP_ALIVE: _SHORT,
    Property.AUTHENTICATION_METHOD: _STRING,
    Property.AUTHENTICATION_DATA: _BINARY,
    Property.REQUEST_PROBLEM_INFORMATION: _BYTE,
    Property.WILL_DELAY: _LONG,
    Property.REQUEST_RESPONSE_INFORMATION: _BYTE,
    Property.RESPONSE_INFORMATION: _STRING,
    Property.SERVER_REFERENCE: _STRING,
    Property.REASON_STRING: _STRING,
    Property.RECEIVE_MAXIMUM: _SHORT,
    Property.TOPIC_ALIAS_MAXIMUM: _SHORT,
    Property.TOPIC_ALIAS: _SHORT,
    Property.MAXIMUM_QOS: _BYTE,
    Property.RETAIN_AVAILABLE: _BYTE,
    Property.USER: (Fields.pair, lambda pair: string(pair[0]) + string(pair[1])),
    Property.MAXIMUM_PACKET_SIZE: _LONG,
    Property.WILDCARDS_AVAILABLE: _BYTE,
    Property.SUBSCRIPTION_IDS_AVAILABLE: _BYTE,
    Property.SHARING_AVAILABLE: _BYTE,
}

# Which properties each packet may carry.
IN_MESSAGE: Final = frozenset(
    {
        Property.PAYLOAD_FORMAT,
        Property.MESSAGE_EXPIRY,
        Property.CONTENT_TYPE,
        Property.RESPONSE_TOPIC,
        Property.CORRELATION_DATA,
        Property.USER,
    }
)
IN_WILL: Final = IN_MESSAGE | {Property.WILL_DELAY}
IN_PUBLISH: Final = IN_MESSAGE | {Property.TOPIC_ALIAS, Property.SUBSCRIPTION_IDS}
IN_ACK: Final = frozenset({Property.REASON_STRING, Property.USER})
IN_SUBSCRIBE: Final = frozenset({Property.SUBSCRIPTION_IDS, Property.USER})
IN_UNSUBSCRIBE: Final = frozenset({Property.USER})
IN_DISCONNECT: Final = IN_ACK | {Property.SESSION_EXPIRY, Property.SERVER_REFERENCE}
IN_AUTH: Final = IN_ACK | {Property.AUTHENTICATION_METHOD, Property.AUTHENTICATION_DATA}
_IN_HANDSHAKE: Final = IN_AUTH | {
    Property.SESSION_EXPIRY,
    Property.RECEIVE_MAXIMUM,
    Property.MAXIMUM_PACKET_SIZE,
    Property.TOPIC_ALIAS_MAXIMUM,
}
IN_CONNECT: Final = _IN_HANDSHAKE - {Property.REASON_STRING} | {
    Property.REQUEST_PROBLEM_INFORMATION,
    Property.REQUEST_RESPONSE_INFORMATION,
}
IN_CONNACK: Final = _IN_HANDSHAKE | {
    Property.ASSIGNED_CLIENT_ID,
    Property.SERVER_KEEP_ALIVE,
    Property.RESPONSE_INFORMATION,
    Property.SERVER_REFERENCE,
    Property.MAXIMUM_QOS,
    Property.RETAIN_AVAILABLE,
    Property.WILDCARDS_AVAILABLE,
    Property.SUBSCRIPTION_IDS_AVAILABLE,
    Property.SHARING_AVAILABLE,
}
