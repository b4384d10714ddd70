import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonmq.model.errors import ProtocolError
from batonmq.wire.stomp import MAX_HEADER_BYTES, FrameReader, encode_frame

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
FRAMES = st.lists(st.tuples(st.dictionaries(TEXT, TEXT, max_size=4), st.binary(max_size=30)))


def read_all(pieces, version="1.2", limit=1 << 20):
    reader, frames = FrameReader(limit), []
    reader.version = version
    for piece in pieces:
        reader.feed(piece)
        frames += iter(reader.next_frame, None)
    return frames


@given(FRAMES, st.data())
def test_frames_survive_being_split_anywhere(contents, data):
    frames = [
        ("SEND", headers | ({"content-length": str(len(body))} if 0 in body else {}), body)
        for headers, body in contents
    ]
    stream = b"\r\n".join(encode_frame(*frame) for frame in frames)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    pieces = [stream[start:end] for start, end in itertools.pairwise([0, *cuts, len(stream)])]
    assert read_all(pieces) == frames
    assert read_all(bytes([byte]) for byte in stream) == frames


@given(st.sampled_from(["1.0", "1.1", "1.2"]), st.text(max_size=12), st.text(max_size=12))
def test_no_text_can_forge_a_header_or_a_frame(version, name, value):
    stream = encode_frame("MESSAGE", {f"x{name}": value}, b"body", version)
    ((_, headers, body),) = read_all([stream], version)
    assert (len(headers), body) == (1, b"body")


@given(st.lists(st.sampled_from([b"SEND", b"\n", b"\r", b"\0", b":", b"\\", b"\xff", b"1", b"-"])))
def test_rubbish_is_refused_or_read_the_same_however_it_is_split(pieces):
    def outcome(pieces):
        with contextlib.suppress(ProtocolError):
            return read_all(pieces)

    assert outcome(pieces) == outcome([b"".join(pieces)])


@pytest.mark.parametrize(
    "stream",
    [
        b"SEND\ncontent-length:2000\n\n",
        b"SEND\ncontent-length:-1\n\n",
        b"SEND\n\n" + b"x" * 2000,
        b"SEND\nk:" + b"x" * 2000,
    ],
)
def test_a_size_is_judged_before_the_frame_ends(stream):
    with pytest.raises(ProtocolError):
        read_all([stream], limit=1000)


def test_headers_have_a_limit_of_their_own():
    with pytest.raises(ProtocolError, match="headers exceed"):
        read_all([b"SEND\nk:" + b"x" * MAX_HEADER_BYTES])


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("step", [65_521, 1 << 20, (3 << 20) + 30])
def test_a_large_body_arrives_whole_and_within_the_limit(counted, step):
    body = bytes(range(1, 256)) * 12_336
    large = ("SEND", {"content-length": str(len(body))} if counted else {}, body)
    frames = [large, ("SEND", {}, b"small"), large]
    stream = b"".join(encode_frame(*frame) for frame in frames)
    pieces = [stream[start : start + step] for start in range(0, len(stream), step)]
    assert read_all(pieces, limit=len(body) + 100) == frames
    with pytest.raises(ProtocolError, match="exceeds"):
        read_all(pieces, limit=len(body))
