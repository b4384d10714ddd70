"""The AMQP type system, frames and message format."""

import struct
import tracemalloc
from uuid import UUID

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from msgspec.structs import replace

from batonmq.model.errors import InvalidDestination, ProtocolError
from batonmq.model.message import BodyKind, Message
from batonmq.model.values import Byte, Char, Float, Int, Short
from batonmq.wire.amqp import jms, sections
from batonmq.wire.amqp import performatives as p
from batonmq.wire.amqp.body import decode_body
from batonmq.wire.amqp.composite import encode_composite
from batonmq.wire.amqp.decoder import Decoder, decode
from batonmq.wire.amqp.encoder import encode
from batonmq.wire.amqp.frames import (
    AMQP_HEADER,
    HEARTBEAT,
    FrameReader,
    acceptance,
    encode_frame,
    transfer_head,
)
from batonmq.wire.amqp.inbound import parse_message
from batonmq.wire.amqp.outbound import encode_message
from batonmq.wire.amqp.sections import DATA, SEQUENCE, VALUE, Header, Properties
from batonmq.wire.amqp.types import (
    Array,
    Decimal,
    Described,
    Symbol,
    Timestamp,
    UByte,
    UInt,
    ULong,
    UShort,
)
from tests.support.amqp import sections_of

NOW = 1_800_000_000_000
ORDERS = "queue://orders"

unhurried = settings(deadline=None, suppress_health_check=list(HealthCheck), max_examples=60)


def signed(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def unsigned(bits):
    return st.integers(0, 2**bits - 1)


texts = st.text(max_size=8) | st.just("long é" * 50)
SCALAR_KINDS = [
    st.none(),
    st.booleans(),
    signed(64),
    st.floats(),
    texts,
    texts.map(Symbol),
    st.binary(max_size=300),
    signed(8).map(Byte),
    signed(16).map(Short),
    signed(32).map(Int),
    signed(64).map(Timestamp),
    unsigned(8).map(UByte),
    unsigned(16).map(UShort),
    unsigned(32).map(UInt),
    unsigned(64).map(ULong),
    st.floats(width=32).map(Float),
    st.characters(codec="utf-8").map(Char),
    st.uuids(),
    *(st.binary(min_size=size, max_size=size).map(Decimal) for size in (4, 8, 16)),
]
scalars = st.one_of(SCALAR_KINDS)
arrays = st.one_of([st.lists(kind, max_size=4).map(Array) for kind in SCALAR_KINDS])
values = st.recursive(
    scalars | arrays,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.dictionaries(texts, inner, max_size=4),
        st.builds(Described, unsigned(64).map(ULong), inner),
        st.lists(st.lists(inner, max_size=2), max_size=2).map(Array),
        st.lists(st.builds(Described, st.just(Symbol("x")), texts), max_size=2).map(Array),
    ),
    max_leaves=8,
)
uints = unsigned(32)
errors = st.none() | st.builds(p.Error, texts, st.none() | texts)
outcomes = st.one_of(
    st.just(p.Accepted()), st.builds(p.Rejected, errors), st.builds(p.Modified, st.booleans())
)
states = st.none() | outcomes | st.builds(p.TransactionalState, st.binary(), outcomes)
sources = st.builds(p.Source, texts, uints, capabilities=st.lists(texts, max_size=2))
performatives = st.one_of(
    st.builds(p.Open, texts, max_frame_size=uints, channel_max=unsigned(16)),
    st.builds(p.Begin, st.none(), uints, uints, uints),
    st.builds(
        p.Attach, texts, uints, st.booleans(), source=sources, target=st.builds(p.Target, texts)
    ),
    st.builds(p.Flow, uints, uints, uints, uints, uints, drain=st.booleans()),
    st.builds(p.Transfer, uints, uints, st.binary(max_size=32), state=states),
    st.builds(p.Disposition, st.booleans(), uints, state=states),
    st.builds(p.Detach, uints, st.booleans(), errors),
    st.builds(p.Close, errors),
    st.builds(p.SaslInit, texts, st.binary()),
)
frames = st.tuples(unsigned(16), performatives, st.binary(max_size=40))


def typed(value):
    """A form in which equal values of different types differ, and NaN equals itself."""
    if isinstance(value, dict):
        return dict, [(typed(key), typed(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [typed(item) for item in value]
    return type(value), repr(value)


def section(code, value):
    return sections.section(code, encode(value))


def read_all(chunks):
    reader, header, found = FrameReader(1 << 16), None, []
    for chunk in chunks:
        reader.feed(chunk)
        header = header or reader.next_header()
        while header and (frame := reader.next_frame()):
            found.append(frame)
    return found


class TestValues:
    @unhurried
    @given(values)
    def test_round_trip_keeps_every_type(self, value):
        encoded = encode(value)
        assert typed(decode(encoded)) == typed(value)
        assert Decoder(encoded).skip(0) == len(encoded)

    @unhurried
    @given(values, st.data())
    def test_a_value_cut_short_is_refused(self, value, data):
        encoded = encode(value)
        with pytest.raises(ProtocolError):
            decode(encoded[: data.draw(st.integers(0, len(encoded) - 1))])

    @pytest.mark.parametrize(
        "hexadecimal",
        [
            "b0ffffffff00",  # Binary of 4 GB.
            "d000000004ffffffff",  # Four billion elements in no bytes.
            "f000000005ffffffff40",  # Four billion nulls, which need no bytes.
            "c1020140",  # A key with no value.
            "c103024540",  # A list as a key.
            "a102c328",  # Not UTF-8.
            "73ffffffff",  # No such character.
            "57ff",  # No such type.
            "00" * 5000 + "40",  # Descriptors without end.
        ],
        ids=lambda text: text[:20],
    )
    def test_impossible_values_are_refused_without_allocating(self, hexadecimal):
        tracemalloc.start()
        try:
            with pytest.raises(ProtocolError):
                decode(bytes.fromhex(hexadecimal))
            assert tracemalloc.get_traced_memory()[1] < 1_000_000
        finally:
            tracemalloc.stop()

    def test_nesting_is_limited(self):
        value = []
        for _ in range(40):
            value = [value]
        with pytest.raises(ProtocolError, match="nested more than 32"):
            decode(encode(value))

    @pytest.mark.parametrize(
        ("hexadecimal", "text"),
        [
            ("3200000f", "1.5"),
            ("b1800000000004e2", "-12.50"),
            ("6cb8967f", "9999999"),
            ("30400000000000000000000000000007", "7"),
            ("f8000000", "-Infinity"),
            ("7c000000", "NaN"),
        ],
    )
    def test_other_protocols_read_a_decimal_as_text(self, hexadecimal, text):
        assert jms.common_value(Decimal.fromhex(hexadecimal)) == text


class TestFrames:
    @unhurried
    @given(st.lists(frames, max_size=4), st.data())
    def test_a_stream_split_anywhere_gives_the_same_frames(self, sent, data):
        stream = AMQP_HEADER + b"".join(encode_frame(*frame) for frame in sent) + HEARTBEAT
        cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(stream))))), len(stream)]
        expected = [*sent, (0, None, b"")]
        assert read_all(stream[a:b] for a, b in zip(cuts, cuts[1:], strict=False)) == expected
        assert read_all(stream[at : at + 1] for at in range(len(stream))) == expected

    @unhurried
    @given(frames, st.data())
    def test_a_damaged_frame_raises_nothing_but_a_protocol_error(self, frame, data):
        damaged = bytearray(encode_frame(*frame))
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(unsigned(8))
        try:
            assert len(read_all([AMQP_HEADER, bytes(damaged)])) <= len(damaged) // 8
        except ProtocolError as error:
            assert "; " in str(error)

    @pytest.mark.parametrize(("size", "offset"), [(2**32 - 1, 2), (65537, 2), (0, 2), (9, 0)])
    def test_a_bad_size_is_refused_from_the_first_eight_bytes(self, size, offset):
        with pytest.raises(ProtocolError):
            read_all([AMQP_HEADER + struct.pack(">IBBH", size, offset, 0, 0)])

    def test_a_missing_mandatory_field_is_refused(self):
        with pytest.raises(ProtocolError, match="Transfer"):
            read_all([AMQP_HEADER + encode_frame(0, p.Transfer(None, 1))])

    @unhurried
    @given(unsigned(16), uints, uints, st.booleans(), st.booleans())
    def test_the_fast_writers_agree_with_the_reader(self, channel, a, b, settled, more):
        stream = transfer_head(channel, a, b, settled, more, 2) + b"hi" + acceptance(channel, a, b)
        assert read_all([AMQP_HEADER, stream]) == [
            (channel, p.Transfer(a, b, b.to_bytes(4), 0, settled, more), b"hi"),
            (channel, p.Disposition(p.RECEIVER, a, b, True, p.Accepted()), b""),
        ]


ids = texts | st.uuids() | st.binary() | unsigned(64).map(ULong) | st.just("ID:AMQP_UUID:x")
bodies = st.one_of(
    values.map(lambda value: section(VALUE, value)),
    st.lists(st.binary().map(lambda raw: section(DATA, raw)), max_size=3).map(b"".join),
    st.lists(scalars, max_size=3).map(lambda items: section(SEQUENCE, items) * 2),
)
payloads = st.tuples(
    st.builds(Header, st.booleans(), st.integers(5, 255)).map(encode_composite),
    st.just(b"") | st.just(section(sections.MESSAGE_ANNOTATIONS, {Symbol("x-opt-a"): UInt(1)})),
    st.builds(Properties, ids, reply_to=texts, correlation_id=ids, content_type=texts).map(
        encode_composite
    ),
    st.dictionaries(texts, scalars, min_size=1, max_size=4).map(
        lambda found: section(sections.APPLICATION_PROPERTIES, found)
    ),
    bodies,
    st.just(b"") | st.just(section(sections.FOOTER, {Symbol("x-opt-sum"): b"12"})),
).map(b"".join)


def is_common(value):
    if type(value) is dict:
        return all(type(key) is str and is_common(item) for key, item in value.items())
    if type(value) is list:
        return all(map(is_common, value))
    return type(value) in jms.COMMON_TYPES and (type(value) is not int or -(2**63) <= value < 2**63)


class TestMessages:
    @unhurried
    @given(payloads)
    def test_a_message_leaves_as_it_came_and_others_can_read_it(self, payload):
        message = parse_message(payload, ORDERS, NOW)
        assert encode_message(message, ORDERS, 0, NOW) == payload
        assert is_common(message.properties)
        assert is_common(decode_body(message))
        assert msgpack.encode(replace(message, properties={}))

    @unhurried
    @given(payloads, st.data())
    def test_a_damaged_message_is_refused_or_can_still_be_delivered(self, payload, data):
        damaged = bytearray(payload)
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(unsigned(8))
        try:
            message = parse_message(bytes(damaged), ORDERS, NOW)
        except ProtocolError:
            return
        dead = replace(message, original_destination=ORDERS, expires=0, properties={"why": "x"})
        assert b"x-opt-original-destination" in encode_message(dead, ORDERS, 1, NOW)

    def test_the_common_fields_are_filled_in(self):
        fields = Properties("ID:7", None, "news", "order", "replies", UUID(int=1), "text/plain")
        fields.creation_time, fields.group_id, fields.group_sequence = 5, "g", 2**32 - 1
        kinds = {jms.DESTINATION_TYPE: Byte(1), jms.REPLY_TO_TYPE: Byte(1)}
        payload = (
            encode_composite(Header(True, 200, 1000))
            + section(sections.MESSAGE_ANNOTATIONS, kinds)
            + encode_composite(fields)
            + section(sections.APPLICATION_PROPERTIES, {"a": UByte(200), "b": ULong(2**63)})
            + section(DATA, "hé".encode())
        )
        message = parse_message(payload, None, NOW)
        assert replace(message, encoding=0, native=b"") == Message(
            "topic://news",
            "hé".encode(),
            BodyKind.TEXT,
            persistent=True,
            properties={"a": 200, "b": str(2**63)},
            id="ID:7",
            timestamp=5,
            expires=NOW + 1000,
            priority=9,
            correlation_id=f"ID:AMQP_UUID:{UUID(int=1)}",
            reply_to="topic://replies",
            type="order",
            content_type="text/plain",
            group="g",
            group_sequence=-1,
        )

    @pytest.mark.parametrize(
        ("payload", "kind", "content"),
        [
            (b"", BodyKind.NONE, None),
            (section(VALUE, None), BodyKind.NONE, None),
            (section(VALUE, "🙂"), BodyKind.TEXT, "🙂"),
            (b"\0\x53\x77\xa1\x01\xff", BodyKind.BYTES, b"\xff"),
            (section(VALUE, b"\0"), BodyKind.BYTES, b"\0"),
            (section(DATA, b"a") + section(DATA, b"b"), BodyKind.BYTES, b"ab"),
            (section(VALUE, {Int(1): UInt(2)}), BodyKind.MAP, {"1": 2}),
            (section(SEQUENCE, [1]) + section(SEQUENCE, ["a"]), BodyKind.STREAM, [1, "a"]),
            (section(VALUE, 42), BodyKind.STREAM, [42]),
            (encode(Described(Symbol("amqp:amqp-value:*"), "x")), BodyKind.TEXT, "x"),
        ],
    )
    def test_bodies_follow_the_jms_mapping(self, payload, kind, content):
        message = parse_message(payload, ORDERS, NOW)
        assert (message.kind, decode_body(message)) == (kind, content)

    def test_a_malformed_body_is_found_by_whoever_opens_it(self):
        message = parse_message(b"\0\x53\x77\xc1\x02\x01\x40", ORDERS, NOW)
        with pytest.raises(ProtocolError, match="a key with no value"):
            decode_body(message)

    def test_an_anonymous_message_needs_an_address(self):
        with pytest.raises(InvalidDestination, match="`to`"):
            parse_message(section(VALUE, "x"), None, NOW)

    @unhurried
    @given(ids, st.booleans())
    def test_an_id_survives_being_text(self, value, is_message_id):
        assert typed(jms.id_value(jms.id_text(value, is_message_id))) == typed(value)

    def test_a_dead_letter_shows_the_brokers_changes_and_keeps_the_senders_types(self):
        payload = encode_composite(Properties("m", absolute_expiry_time=NOW - 1)) + section(
            sections.APPLICATION_PROPERTIES, {"n": UInt(3)}
        )
        message = parse_message(payload, ORDERS, NOW)
        dead = replace(
            message, expires=0, original_destination=ORDERS, properties={"n": 3, "cause": "late"}
        )
        found = sections_of(encode_message(dead, ORDERS, 0, NOW))
        assert found[sections.PROPERTIES] == ["m"]
        assert found[sections.MESSAGE_ANNOTATIONS] == {"x-opt-original-destination": ORDERS}
        assert typed(found[sections.APPLICATION_PROPERTIES]) == typed(
            {"n": UInt(3), "cause": "late"}
        )

    def test_a_message_of_another_protocol_keeps_its_fields(self):
        message = Message(
            ORDERS,
            "🙂".encode(),
            BodyKind.TEXT,
            True,
            {"small": Short(3), "ratio": Float(0.5)},
            "ID:a:1",
            NOW,
            NOW + 9,
            7,
            "c",
            "topic://replies",
            "t",
            group="g",
            group_sequence=-1,
        )
        back = parse_message(encode_message(message, ORDERS, 0, NOW), None, NOW)
        assert replace(back, encoding=message.encoding, native=b"") == message
        assert typed(back.properties) == typed(message.properties)

    def test_a_newer_stored_form_is_refused_by_name(self):
        message = parse_message(section(VALUE, "kept"), ORDERS, NOW)
        newer = replace(message, native=sections.pack_native(sections.Native(version=2)))
        with pytest.raises(ProtocolError, match="newer than version 1"):
            encode_message(newer, ORDERS, 0, NOW)
