"""Bytes to packets."""

from typing import Final

from batonmq.model.errors import quoted
from batonmq.wire.mqtt import fields as f
from batonmq.wire.mqtt.fields import Fields
from batonmq.wire.mqtt.packets import (
    PROTOCOL_NAMES,
    V5,
    V31,
    V311,
    Ack,
    Connack,
    Connect,
    Filter,
    Kind,
    MqttError,
    Packet,
    Properties,
    Publish,
    Reason,
    Results,
    Signal,
    Subscribe,
    Unsubscribe,
)

MAX_FILTERS_PER_PACKET: Final = 1000

_KINDS: Final = {kind.first_byte: kind for kind in Kind}
_ACKS: Final = {byte: kind for byte, kind in _KINDS.items() if Kind.PUBACK <= kind <= Kind.PUBCOMP}
_DUP: Final = 0x08


class PacketReader:
    """Turns a byte stream into packets, judging each size before its bytes are buffered."""

    def __init__(self, max_frame_size: int, version: int = V311) -> None:
        self.max_frame_size = max_frame_size
        self.version = version  # A CONNECT sets it.
        self._buffer: bytes | bytearray = b""
        self._start = 0

    def feed(self, data: bytes) -> None:
        buffer = self._buffer
        if self._start == len(buffer):
            self._buffer = data
        elif self._start == 0 and isinstance(buffer, bytearray):
            buffer += data
        else:
            self._buffer = bytearray(buffer[self._start :]) + data
        self._start = 0

    def next_packet(self) -> Packet | None:
        """The next whole packet, or None until more bytes arrive."""
        buffer, start = self._buffer, self._start
        size, at = len(buffer), start + 1
        length = shift = 0
        while True:
            if at >= size:
                return None
            byte = buffer[at]
            at += 1
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
            shift += 7
            if shift > 21:
                raise MqttError("a length takes more than four bytes; send a valid MQTT packet")
        end = at + length
        if end - start > self.max_frame_size:
            raise MqttError(
                f"a packet exceeds {self.max_frame_size} bytes; "
                "send less, or raise wireFormat.maxFrameSize on the listener",
                Reason.PACKET_TOO_LARGE,
            )
        if end > size:
            return None
        if end == size:
            self._buffer, self._start = b"", 0  # An idle connection keeps no large buffer.
        else:
            self._start = end
        first = buffer[start]
        body = buffer[at:end] if type(buffer) is bytes else bytes(memoryview(buffer)[at:end])
        if first >> 4 == 3:
            return self._publish(first, body)
        if length == 2 and first in _ACKS and body != b"\0\0":
            return Ack(_ACKS[first], body[0] << 8 | body[1])
        return self._other(first, Fields(body))

    def _publish(self, first: int, body: bytes) -> Publish:
        """Written out in full, since every message comes this way."""
        qos = first >> 1 & 3
        if qos == 3:
            raise MqttError("a PUBLISH has QoS 3; use 0, 1 or 2")
        topic_end = 2 + int.from_bytes(body[:2])
        at = topic_end + 2 if qos else topic_end
        if at > len(body):
            raise MqttError("a topic runs past the end of its packet; check its length")
        packet_id = body[topic_end] << 8 | body[topic_end + 1] if qos else 0
        if qos and not packet_id:
            raise MqttError("a PUBLISH has identifier 0; number them from 1", Reason.PROTOCOL_ERROR)
        topic = f.decode_string(body[2:topic_end])
        retain, dup = first & 1 == 1, first & _DUP != 0
        if self.version == V5:
            if body[at : at + 1] != b"\0":
                fields = Fields(body[at:])
                properties = fields.properties(f.IN_PUBLISH)
                return Publish(topic, fields.rest(), qos, retain, packet_id, dup, properties)
            at += 1
        return Publish(topic, body[at:], qos, retain, packet_id, dup)

    def _other(self, first: int, fields: Fields) -> Packet:
        # Version 3.1 lets a client flag any packet it sends again.
        kind = _KINDS.get(first & ~_DUP if self.version == V31 else first)
        if kind is None or (kind is Kind.AUTH and self.version != V5):
            raise MqttError(f"no MQTT packet begins with {first:#04x}; check the protocol and port")
        packet = self._decode(kind, fields)
        if fields.remaining:
            raise MqttError(f"a {kind.name} is longer than its fields; check its length")
        return packet

    def _decode(self, kind: Kind, fields: Fields) -> Packet:
        match kind:
            case Kind.CONNECT:
                return self._connect(fields)
            case Kind.CONNACK:
                present, reason = bool(fields.byte() & 1), fields.byte()
                return Connack(present, reason, self._properties(fields, f.IN_CONNACK))
            case Kind.PUBACK | Kind.PUBREC | Kind.PUBREL | Kind.PUBCOMP:
                return Ack(kind, fields.packet_id(), *self._outcome(fields, f.IN_ACK))
            case Kind.SUBSCRIBE:
                packet_id, properties = fields.packet_id(), self._properties(fields, f.IN_SUBSCRIBE)
                return Subscribe(packet_id, self._filters(fields, options=True), properties)
            case Kind.UNSUBSCRIBE:
                packet_id = fields.packet_id()
                properties = self._properties(fields, f.IN_UNSUBSCRIBE)
                texts = [each.text for each in self._filters(fields, options=False)]
                return Unsubscribe(packet_id, texts, properties)
            case Kind.SUBACK | Kind.UNSUBACK:
                packet_id, properties = fields.packet_id(), self._properties(fields, f.IN_ACK)
                reasons = fields.take(min(fields.remaining, MAX_FILTERS_PER_PACKET))
                return Results(kind, packet_id, list(reasons), properties)
            case Kind.DISCONNECT:
                return Signal(kind, *self._outcome(fields, f.IN_DISCONNECT))
            case Kind.AUTH:
                return Signal(kind, *self._outcome(fields, f.IN_AUTH))
        return Signal(kind)

    def _properties(self, fields: Fields, allowed: frozenset[int]) -> Properties:
        return fields.properties(allowed) if self.version == V5 else {}

    def _outcome(self, fields: Fields, allowed: frozenset[int]) -> tuple[int, Properties]:
        """A reason code and properties, either of which may be left off the end."""
        reason = fields.byte() if fields.remaining and self.version == V5 else 0
        return reason, self._properties(fields, allowed) if fields.remaining else {}

    def _connect(self, fields: Fields) -> Connect:
        name, version = fields.string(), fields.byte() & 0x7F  # Bridges set the top bit.
        if name not in PROTOCOL_NAMES.values():
            raise MqttError(f"the protocol is named {quoted(name)}; use MQTT")
        if PROTOCOL_NAMES.get(version) != name:
            raise MqttError(
                f"MQTT level {version} is unknown; use version 3.1, 3.1.1 or 5",
                Reason.UNSUPPORTED_VERSION,
            )
        self.version = version
        flags, keep_alive = fields.byte(), fields.short()
        has_will, will_qos = flags & 0x04, flags >> 3 & 3
        lone_password = flags & 0xC0 == 0x40 and version == V311
        if flags & 1 or will_qos == 3 or (flags & 0x38 and not has_will) or lone_password:
            raise MqttError(f"CONNECT flags {flags:#04x} contradict each other; check the client")
        properties = self._properties(fields, f.IN_CONNECT)
        packet = Connect(version, fields.string(), bool(flags & 2), keep_alive)
        packet.properties = properties
        if has_will:
            properties = self._properties(fields, f.IN_WILL)
            packet.will = Publish(fields.string(), fields.binary(), will_qos, bool(flags & 0x20))
            packet.will.properties = properties
        # Version 3.1 lets a client announce a name or password and then leave it out.
        if flags & 0x80 and (fields.remaining or version != V31):
            packet.user = fields.string()
        if flags & 0x40 and (fields.remaining or version != V31):
            packet.password = fields.binary()
        return packet

    def _filters(self, fields: Fields, options: bool) -> list[Filter]:
        filters: list[Filter] = []
        while fields.remaining and len(filters) < MAX_FILTERS_PER_PACKET:
            text, bits = fields.string(), fields.byte() if options else 0
            if bits & 3 == 3 or bits >= (0x30 if self.version == V5 else 3):
                raise MqttError(f"subscription options {bits:#04x} are invalid; use QoS 0, 1 or 2")
            filters.append(Filter(text, bits & 3, bool(bits & 4), bool(bits & 8), bits >> 4))
        if fields.remaining or not filters:
            raise MqttError(
                f"name between 1 and {MAX_FILTERS_PER_PACKET} topic filters in one packet",
                Reason.PROTOCOL_ERROR,
            )
        return filters
