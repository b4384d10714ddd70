import contextlib

import mqtt5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batonmq.wire.mqtt import fields as f
from batonmq.wire.mqtt.fields import Property as P
from batonmq.wire.mqtt.packets import (
    V5,
    V31,
    V311,
    Ack,
    Connack,
    Connect,
    Filter,
    Kind,
    MqttError,
    Publish,
    Reason,
    Results,
    Signal,
    Subscribe,
    Unsubscribe,
)
from batonmq.wire.mqtt.reader import PacketReader
from batonmq.wire.mqtt.writer import encode, encode_puback

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
blobs = st.binary(max_size=200)
ids, octets, flags = st.integers(1, 0xFFFF), st.integers(0, 255), st.booleans()
levels = st.integers(0, 2)
VALUES = {
    P.PAYLOAD_FORMAT: st.integers(0, 1),
    P.MESSAGE_EXPIRY: st.integers(0, 2**32 - 1),
    P.SESSION_EXPIRY: st.integers(0, 2**32 - 1),
    P.WILL_DELAY: st.integers(0, 2**32 - 1),
    P.CONTENT_TYPE: texts,
    P.REASON_STRING: texts,
    P.CORRELATION_DATA: blobs,
    P.RECEIVE_MAXIMUM: ids,
    P.TOPIC_ALIAS: ids,
    P.SUBSCRIPTION_IDS: st.lists(st.integers(1, 0x0FFF_FFFF), min_size=1, max_size=3),
    P.USER: st.lists(st.tuples(texts, texts), min_size=1, max_size=3),
}


def packets(version):
    new = version == V5

    def props(allowed):
        return st.fixed_dictionaries(
            {}, optional={k: VALUES[k] for k in VALUES if new and k in allowed}
        )

    def some(items):
        return st.lists(items, min_size=1, max_size=3)

    reasons = octets if new else st.just(0)
    options = (flags, flags, levels) if new else ()
    will = st.builds(Publish, texts, blobs, levels, flags, properties=props(f.IN_WILL))
    acks = st.sampled_from([Kind.PUBACK, Kind.PUBREC, Kind.PUBREL, Kind.PUBCOMP])
    login = (texts, st.none() | blobs, st.none() | will, props(f.IN_CONNECT))
    return st.one_of(
        st.builds(Publish, texts, blobs, st.just(0), flags, properties=props(f.IN_PUBLISH)),
        st.builds(Publish, texts, blobs, st.integers(1, 2), flags, ids, flags, props(f.IN_PUBLISH)),
        st.builds(Connect, st.just(version), texts, flags, ids, *login),
        st.builds(Connack, flags, octets, props(f.IN_CONNACK)),
        st.builds(Ack, acks, ids, reasons, props(f.IN_ACK)),
        st.builds(
            Subscribe, ids, some(st.builds(Filter, texts, levels, *options)), props(f.IN_SUBSCRIBE)
        ),
        st.builds(Unsubscribe, ids, some(texts), props(f.IN_UNSUBSCRIBE)),
        st.builds(Results, st.just(Kind.SUBACK), ids, some(octets), props(f.IN_ACK)),
        st.builds(Signal, st.just(Kind.DISCONNECT), reasons, props(f.IN_DISCONNECT)),
        st.builds(Signal, st.sampled_from([Kind.PINGREQ, Kind.PINGRESP])),
    )


def read(chunks, version, limit=1 << 20):
    reader, found = PacketReader(limit, version), []
    for chunk in chunks:
        reader.feed(chunk)
        found += iter(reader.next_packet, None)
    return found


PACKETS = {version: packets(version) for version in (V31, V311, V5)}
each_version = pytest.mark.parametrize("version", PACKETS)


@each_version
@settings(deadline=None, max_examples=60)
@given(data=st.data())
def test_packets_round_trip_however_the_stream_is_split(version, data):
    sent = data.draw(st.lists(PACKETS[version], max_size=4))
    stream = b"".join(encode(packet, version) for packet in sent)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(stream))))), len(stream)]
    assert read([stream], version) == sent
    assert read([stream[a:b] for a, b in zip(cuts, cuts[1:], strict=False)], version) == sent
    assert read([bytes([byte]) for byte in stream], version) == sent


@each_version
@settings(deadline=None, max_examples=60)
@given(data=st.data())
def test_a_damaged_packet_raises_nothing_but_an_mqtt_error(version, data):
    whole, value = encode(data.draw(PACKETS[version]), version), data.draw(octets)
    for index in range(min(len(whole), 60)):
        with contextlib.suppress(MqttError):
            read([whole[:index] + bytes([value]) + whole[index + 1 :]], version)


def test_another_implementation_agrees_on_version_5():
    theirs = mqtt5.PublishPacket(
        "a/b",
        payload=b"hi",
        qos=mqtt5.QoS.AT_LEAST_ONCE,
        packet_id=7,
        message_expiry_interval=9,
        correlation_data=b"\0\1",
        user_properties=[("k", "✓")],
    )
    properties = {P.MESSAGE_EXPIRY: 9, P.CORRELATION_DATA: b"\0\1", P.USER: [("k", "✓")]}
    ours = Publish("a/b", b"hi", 1, packet_id=7, properties=properties)
    assert read([theirs.write()], V5) == [ours]
    assert mqtt5.read(memoryview(bytearray(encode(ours, V5))))[0] == theirs


def test_the_short_way_to_write_a_puback_agrees_with_the_long_one():
    assert encode_puback(0x1234) == encode(Ack(Kind.PUBACK, 0x1234), V5) == b"\x40\x02\x12\x34"


def test_a_size_is_judged_before_the_body_arrives():
    with pytest.raises(MqttError, match="maxFrameSize") as refusal:
        read([b"\x30\xff\xff\xff\x7f"], V311)
    assert refusal.value.reason is Reason.PACKET_TOO_LARGE


@pytest.mark.parametrize(
    ("stream", "complaint"),
    [
        (b"\x30\xff\xff\xff\xff", "four bytes"),
        (b"\x00\x00", "no MQTT packet"),
        (b"\x80\x00", "no MQTT packet"),
        (b"\x36\x03\x00\x01a", "QoS 3"),
        (b"\x30\x03\xff\xffa", "past the end"),
        (b"\x32\x06\x00\x01a\x00\x00\x00", "identifier 0"),
        (b"\x40\x02\x00\x00", "identifier is 0"),
        (b"\x30\x04\x00\x01\xff\x00", "not UTF-8"),
        (b"\x30\x04\x00\x01\x00\x00", "U.0000"),
        (b"\x30\x04\x00\x01a\x7f", "past the end"),
        (b"\x30\x08\x00\x01a\x04\x01\x01\x01\x01", "twice"),
        (b"\x30\x06\x00\x01a\x02\x24\x01", "does not belong"),
        (b"\x82\x03\x00\x01\x00", "between 1 and"),
        (b"\x82\x07\x00\x01\x00\x00\x01a\x03", "options"),
        (b"\xc0\x01x", "longer than"),
        (b"\x10\x07\x00\x04MQTT\x06", "level 6"),
        (b"\x10\x0c\x00\x04MQTT\x04\x03\x00\x00\x00\x00", "flags"),
    ],
)
def test_malformed_packets_are_named(stream, complaint):
    with pytest.raises(MqttError, match=complaint):
        read([stream], V5)


def test_a_connect_does_not_show_its_password():
    assert "hunter2" not in repr(Connect(V5, user="ann", password=b"hunter2"))
