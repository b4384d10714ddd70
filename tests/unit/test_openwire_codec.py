import struct
import tracemalloc
import zlib
from functools import cache
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from batonmq.model.errors import ProtocolError
from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.model.values import Byte, Char, Float, Int, Short
from batonmq.wire.openwire import body, decoder, kinds
from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.decoder import Decoder
from batonmq.wire.openwire.encoder import Encoder, Unencodable
from batonmq.wire.openwire.fields import Structure, Throwable, plan_of
from batonmq.wire.openwire.format import WireFormat, agree, announce
from batonmq.wire.openwire.primitives import decode_map, decode_stream, encode_map, encode_stream
from batonmq.wire.openwire.shapes import shape_of
from batonmq.wire.openwire.text import decode_text, encode_text

patiently = settings(deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))


def signed(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


TEXT = st.text(max_size=5) | st.just("🚚\0")
LEAVES = {
    kinds.LONG: signed(64) | st.sampled_from([0, 0xFFFF, 0x10000, 0xFFFFFFFF, 0x100000000]),
    kinds.BOOLEAN: st.booleans(),
    kinds.STRING: st.none() | TEXT,
    kinds.INT: signed(32),
    kinds.BYTES: st.none() | st.binary(max_size=5),
    kinds.BYTE: signed(8),
    kinds.ARRAY: st.none() | st.lists(st.none() | st.builds(c.BrokerId, TEXT)).map(tuple),
    kinds.THROWABLE: st.none() | st.builds(Throwable, TEXT, st.none() | TEXT),
    kinds.MAGIC: st.just(c.MAGIC),
}


@cache
def instances(holds, version):
    if isinstance(holds, tuple):
        return st.one_of([instances(each, version) for each in holds])
    if holds is type(None):
        return st.none()
    base = c.Address if holds is Structure else holds
    return st.one_of([built(x, version) for x in c.STRUCTURES.values() if issubclass(x, base)])


@cache
def built(cls, version):
    def field(kind, holds):
        if kind == kinds.ABSENT:
            return st.just(holds)
        return LEAVES[kind] if kind in LEAVES else instances(holds, version)

    return st.builds(cls, *(field(*step) for step in plan_of(cls, version)))


@st.composite
def conversations(draw):
    wire = WireFormat(
        draw(st.integers(9, 12)),
        draw(st.booleans()),
        draw(st.sampled_from([0, 1, 3, 1024])),
        draw(st.booleans()),
    )
    commands = draw(st.lists(instances(c.Command, wire.version), min_size=1, max_size=4)) * 2
    return wire, commands, b"".join(map(Encoder(wire).encode, commands))


def decode(wire, *chunks):
    reader, commands = Decoder(1 << 20), []
    reader.use(wire)
    for chunk in chunks:
        reader.feed(chunk)
        commands += iter(reader.next_command, None)
    return commands


def frame(payload):
    return len(payload).to_bytes(4) + payload


@patiently
@given(conversations(), st.lists(st.integers(0, 600), max_size=6))
def test_commands_survive_the_wire_split_anywhere(conversation, cuts):
    wire, commands, data = conversation
    edges = [0, *sorted(cuts), len(data) + 600]
    assert decode(wire, *(data[a:b] for a, b in zip(edges, edges[1:], strict=False))) == commands
    assert decode(wire, *(bytes([byte]) for byte in data)) == commands


@patiently
@given(conversations(), st.randoms(use_true_random=True))
def test_damaged_frames_raise_only_protocol_errors(conversation, random):
    wire, _, data = conversation
    for _ in range(40):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[random.randrange(len(data))] = random.randrange(256)
        try:
            commands = decode(wire, bytes(damaged))
        except ProtocolError:
            continue
        assert all(isinstance(command, Structure) for command in commands)


@patiently
@given(st.integers(9, 12), st.data(), st.randoms(use_true_random=True))
def test_shapes_read_what_the_plain_decoder_reads(version, data, random):
    wire = WireFormat(version, True, 1024)
    cls = data.draw(st.sampled_from([c.TextMessage, c.MessageAck, c.TransactionInfo]))
    unusual = {"reply_to", "data", "broker_path", "cluster", "poison_cause"}
    blanks = dict.fromkeys(unusual.intersection(cls.__struct_fields__))
    command = replace(data.draw(built(cls, version)), **blanks)
    first, again = map(Encoder(wire).encode, [command] * 2)
    assert shape_of(again[4 : 6 + again[5]], version) is not None
    assert decode(wire, first, again) == [command] * 2

    def outcome(damaged):
        try:
            return decode(wire, first, damaged)
        except ProtocolError:
            return None

    for _ in range(30):
        damaged = bytearray(again)
        damaged[random.randrange(3, len(again))] = random.randrange(256)
        with patch.object(decoder, "shape_of", return_value=None):
            expected = outcome(bytes(damaged))
        assert outcome(bytes(damaged)) == expected


def test_known_frames():
    tight = Encoder(WireFormat(tight=True, cache_size=8))
    assert tight.encode(c.Response(0, False, 7)).hex() == "0000000b1e01000000000000000007"
    remove = c.RemoveInfo(5, True, c.ConnectionId("a"), 1)
    assert tight.encode(remove).hex() == "0000000f0c015f000000050000780001610001"
    assert tight.encode(remove).hex() == "0000000b0c01090000000500000001"


NESTED_FOR_EVER = (b"\x20" + bytes(9) + b"\x01") * 5000


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"\x7f\xff\xff\xff", "claims"),
        (b"\xff\xff\xff\xff", "claims"),
        (bytes(4), "claims"),
        (frame(b"\x63"), "command 99"),
        (frame(b"\x01ActiveMQ\0\0\0\x0c\x01\x7f\xff\xff\xff"), "does not hold"),
        (frame(b"\x01ActiveMQ\0\0\0\x0c\x01\xff\xff\xff\xff"), "does not hold"),
        (frame(b"\x04" + bytes(6)), "does not hold"),
        (frame(b"\x04" + bytes(5) + b"\x01\x78\0"), "does not hold"),
        (frame(b"\x21" + bytes(9) + b"\x01\xff\xff"), "items"),
        (frame(NESTED_FOR_EVER), "nested"),
    ],
    ids=range(10),
)
def test_impossible_frames_are_refused_without_allocating(data, complaint):
    decode(WireFormat())
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=complaint):
            decode(WireFormat(), data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_frame_that_cannot_be_written_leaves_the_cache_usable():
    wire = WireFormat(tight=True, cache_size=8)
    encoder, session = Encoder(wire), c.ConnectionId("a")
    with pytest.raises(Unencodable):
        encoder.encode(c.ConnectionInfo(0, False, session, "x" * 70_000))
    command = c.ConnectionInfo(0, False, session, "x" * 40_000)
    assert decode(wire, encoder.encode(command)) == [command]


def test_peers_agree_on_the_lesser_of_each_option():
    ours, theirs = WireFormat(12, True, 1024, True, 30_000, 500), WireFormat(10, False, 64, True, 9)
    expected = WireFormat(10, False, 64, True, 9, 500)
    assert agree(ours, announce(theirs)) == agree(theirs, announce(ours)) == expected
    with pytest.raises(ProtocolError, match="version 8 is too old"):
        agree(ours, announce(WireFormat(8)))


@given(st.text())
def test_text_round_trips_without_nul_or_four_byte_sequences(text):
    data = encode_text(text)
    assert decode_text(data) == decode_text(text.encode()) == text
    assert all(0 < byte < 0xF0 for byte in data)


def test_emoji_are_surrogate_pairs_and_half_of_one_is_replaced():
    assert encode_text("🚚\0").hex() == "eda0bdedba9ac080"
    assert decode_text(bytes.fromhex("eda0bd61")) == "\ufffda"
    assert decode_stream(b"\x03\xd8\x3d") == ["\ufffd"]


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | signed(8).map(Byte)
    | signed(16).map(Short)
    | signed(32).map(Int)
    | signed(64)
    | st.floats(allow_nan=False, width=32).map(Float)
    | st.floats(allow_nan=False)
    | st.sampled_from("aß日").map(Char)
    | TEXT
    | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@patiently
@given(st.dictionaries(TEXT, VALUES, max_size=5))
def test_values_keep_their_types(values):
    decoded, listed = decode_map(encode_map(values)), list(values.values())
    assert decoded == values
    assert list(map(type, decoded.values())) == list(map(type, listed))
    assert decode_stream(encode_stream(listed)) == listed


def test_values_that_java_lacks_become_text():
    values = {"big": 2**64 - 1, "emoji": Char("🚚"), "long": "é" * 40_000}
    assert decode_map(encode_map(values)) == {key: str(value) for key, value in values.items()}


@pytest.mark.parametrize(
    "data",
    [
        b"\x0c\0\0\0\x01" * 1000,
        b"\x0c\x7f\xff\xff\xff",
        b"\x0a\xff\xff\xff\xff",
        b"\x63",
        b"\x06\0",
    ],
    ids=range(5),
)
def test_impossible_values_are_refused(data):
    with pytest.raises(ProtocolError):
        decode_stream(data)


def stored(kind, data, compressed=False):
    native = body.pack_native(compressed)
    return Message("queue://q", data, kind, encoding=Encoding.OPENWIRE, native=native)


@pytest.mark.parametrize("content", ["é🚚", "", b"\0\xff", {"a": Int(1)}, [1.5, "🚚"]])
def test_bodies_round_trip_plain_and_compressed(content):
    kind, data = body.encode_body(content)
    length = struct.pack(">i", len(data)) if kind == BodyKind.BYTES else b""
    assert body.decode_body(stored(kind, data)) == content
    assert body.decode_body(stored(kind, length + zlib.compress(data), True)) == content


def test_spare_room_in_a_compressed_buffer_is_left_out():
    data = b"\0\0\0\x03" + zlib.compress(b"abc" + bytes(1025))
    assert body.decode_body(stored(BodyKind.BYTES, data, True)) == b"abc"


def test_bad_bodies_are_named(monkeypatch):
    monkeypatch.setattr(body, "MAX_INFLATED_SIZE", 1000)
    for message, complaint in [
        (stored(BodyKind.OBJECT, zlib.compress(bytes(1001)), True), "inflates"),
        (stored(BodyKind.TEXT, zlib.compress(bytes(100))[:-5], True), "damaged"),
        (stored(BodyKind.TEXT, b"\0\0\0\x09short"), "shorter"),
        (stored(BodyKind.TEXT, b"\0\0\0\x01\xff"), "not UTF-8"),
        (Message("queue://q", b"x", native=b"\x02\0"), "version 2"),
    ]:
        with pytest.raises(ProtocolError, match=complaint):
            body.decode_body(message)
