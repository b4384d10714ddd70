"""Packets to bytes. What a version cannot say is left out."""

from batonmq.wire.mqtt.fields import binary, property_list, string, varint
from batonmq.wire.mqtt.packets import (
    PROTOCOL_NAMES,
    V5,
    Ack,
    Connack,
    Connect,
    Filter,
    Kind,
    Packet,
    Properties,
    Publish,
    Results,
    Signal,
    Subscribe,
    Unsubscribe,
)


def encode(packet: Packet, version: int) -> bytes:
    if isinstance(packet, Publish):
        return encode_publish(packet, version)
    kind, body = _body(packet, version)
    return kind.first_byte.to_bytes() + varint(len(body)) + body


def encode_publish(packet: Publish, version: int) -> bytes:
    topic = packet.topic.encode()
    head = len(topic).to_bytes(2) + topic
    if packet.qos:
        head += packet.packet_id.to_bytes(2)
    if version == V5:
        head += property_list(packet.properties)
    first = 0x30 | packet.dup << 3 | packet.qos << 1 | packet.retain
    return b"%c%b%b%b" % (first, varint(len(head) + len(packet.payload)), head, packet.payload)


def encode_puback(packet_id: int) -> bytes:
    """A successful PUBACK, which is the same in every version."""
    return (0x4002_0000 | packet_id).to_bytes(4)


def _body(packet: Packet, version: int) -> tuple[Kind, bytes]:
    properties = _properties(packet.properties, version)
    match packet:
        case Connect():
            return Kind.CONNECT, _connect(packet)
        case Connack():
            return Kind.CONNACK, bytes([packet.session_present, packet.reason]) + properties
        case Ack():
            return packet.kind, packet.packet_id.to_bytes(2) + _outcome(packet, version)
        case Subscribe():
            filters = b"".join(string(each.text) + _options(each) for each in packet.filters)
            return Kind.SUBSCRIBE, packet.packet_id.to_bytes(2) + properties + filters
        case Unsubscribe():
            filters = b"".join(map(string, packet.filters))
            return Kind.UNSUBSCRIBE, packet.packet_id.to_bytes(2) + properties + filters
        case Results():
            reasons = packet.reasons if version == V5 or packet.kind is Kind.SUBACK else []
            return packet.kind, packet.packet_id.to_bytes(2) + properties + bytes(reasons)
    assert isinstance(packet, Signal)
    return packet.kind, _outcome(packet, version)


def _properties(properties: Properties, version: int) -> bytes:
    return property_list(properties) if version == V5 else b""


def _outcome(packet: Ack | Signal, version: int) -> bytes:
    if version != V5 or not (packet.reason or packet.properties):
        return b""
    return packet.reason.to_bytes() + property_list(packet.properties)


def _options(each: Filter) -> bytes:
    bits = each.qos | each.no_local << 2 | each.retain_as_published << 3
    return (bits | each.retain_handling << 4).to_bytes()


def _connect(packet: Connect) -> bytes:
    version, will = packet.version, packet.will
    flags, tail = packet.clean << 1, string(packet.client_id)
    if will:
        flags |= 0x04 | will.qos << 3 | will.retain << 5
        tail += _properties(will.properties, version) + string(will.topic) + binary(will.payload)
    if packet.user is not None:
        flags |= 0x80
        tail += string(packet.user)
    if packet.password is not None:
        flags |= 0x40
        tail += binary(packet.password)
    head = string(PROTOCOL_NAMES[version]) + bytes([version, flags]) + packet.keep_alive.to_bytes(2)
    return head + _properties(packet.properties, version) + tail
