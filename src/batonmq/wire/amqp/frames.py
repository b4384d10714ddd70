"""AMQP protocol headers and frames."""

from struct import Struct
from typing import Final, TypeAlias

from batonmq.model.errors import ProtocolError, quoted
from batonmq.wire.amqp.composite import BY_DESCRIPTOR, Composite, build, encode_composite
from batonmq.wire.amqp.decoder import FAULTS, Decoder, malformed
from batonmq.wire.amqp.performatives import SaslMechanisms

AMQP_HEADER: Final = b"AMQP\x00\x01\x00\x00"
SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
HEARTBEAT: Final = b"\0\0\0\x08\x02\0\0\0"
MIN_MAX_FRAME_SIZE: Final = 512
SERIAL_MASK: Final = 0xFFFFFFFF  # Ids and counts wrap round.

Frame: TypeAlias = tuple[int, Composite | None, bytes]  # Channel, performative, payload.

_HEADER: Final = Struct(">IBBH")
_MAX_FRAME_ELEMENTS: Final = 10_000

# The two frames on every message's path, with fixed widths so that one call writes each.
_TRANSFER: Final = Struct(">IHH7sIBIHIBBB")
_ACCEPTANCE: Final = Struct(">IHH8sIBI5s")
TRANSFER_OVERHEAD: Final = _TRANSFER.size


class FramingError(ProtocolError):
    pass


class FrameReader:
    """Turns a byte stream into frames, judging each size before its bytes are buffered."""

    def __init__(self, max_frame_size: int) -> None:
        self.max_frame_size = max_frame_size
        self._data = b""
        self._start = 0
        self._parts: list[bytes] = []  # Joined only once they complete a frame.
        self._missing = 0

    def feed(self, data: bytes) -> None:
        if self._start == len(self._data):
            self._data, self._start, self._missing = data, 0, 0
            return
        self._parts.append(data)
        self._missing -= len(data)
        if self._missing <= 0:
            self._data = b"".join([self._data[self._start :], *self._parts])
            self._start, self._parts, self._missing = 0, [], 0

    def next_header(self) -> bytes | None:
        """The protocol header that opens a layer, or None until more bytes arrive."""
        header = self._data[self._start : self._start + 8]
        if len(header) < 8:
            return None
        self._start += 8
        return header

    def next_frame(self) -> Frame | None:
        """The next whole frame, or None until more bytes arrive."""
        data, start = self._data, self._start
        available = len(data) - start
        if available < 8:
            if not available:
                self._data, self._start = b"", 0  # An idle connection keeps no large buffer.
            return None
        size, offset, _, channel = _HEADER.unpack_from(data, start)
        if size > self.max_frame_size:
            raise FramingError(
                f"a frame of {size} bytes exceeds {self.max_frame_size}; "
                "keep to the max-frame-size in the broker's open frame"
            )
        if not 8 <= 4 * offset <= size:
            raise FramingError("a frame's size and data offset disagree; check the client")
        if available < size:
            if not self._parts:
                self._missing = size - available
            return None
        self._start = start + size
        if 4 * offset == size:
            return channel, None, b""
        body = data[start + 4 * offset : start + size]
        try:
            performative, end = read_composite(body, 0)
        except FAULTS as fault:
            raise malformed("a frame", fault) from None
        return channel, performative, body[end:]


def read_composite(data: bytes, at: int) -> tuple[Composite, int]:
    """Raises one of `FAULTS` if there is no known composite at `at`."""
    decoder = Decoder(data, _MAX_FRAME_ELEMENTS)
    if data[at]:
        raise ValueError("a descriptor is missing")
    if data[at + 1] == 0x53:
        descriptor, at = data[at + 2], at + 3
    else:
        descriptor, at = decoder.read(at + 1)
    kind = BY_DESCRIPTOR.get(descriptor)
    if kind is None:
        raise ValueError(f"descriptor {quoted(descriptor)} is unknown")
    fields, at = decoder.read_fields(at)
    return build(kind, fields), at


def encode_frame(channel: int, performative: Composite, payload: bytes = b"") -> bytes:
    body = encode_composite(performative) + payload
    is_sasl = performative.CODE >= SaslMechanisms.CODE
    return _HEADER.pack(8 + len(body), 2, is_sasl, channel) + body


def transfer_head(
    channel: int, handle: int, delivery_id: int, settled: bool, more: bool, payload_size: int
) -> bytes:
    """A transfer frame up to its payload. The delivery's id is also its tag."""
    return _TRANSFER.pack(
        TRANSFER_OVERHEAD + payload_size,
        0x0200,
        channel,
        b"\0\x53\x14\xc0\x14\x06\x70",
        handle,
        0x70,
        delivery_id,
        0xA004,
        delivery_id,
        0x43,
        0x42 - settled,
        0x42 - more,
    )


def acceptance(channel: int, first: int, last: int) -> bytes:
    """The disposition frame that settles a range of received deliveries as accepted."""
    return _ACCEPTANCE.pack(
        _ACCEPTANCE.size,
        0x0200,
        channel,
        b"\0\x53\x15\xc0\x11\x05\x41\x70",
        first,
        0x70,
        last,
        b"\x41\0\x53\x24\x45",
    )


def serial_difference(later: int, earlier: int) -> int:
    return ((later - earlier + 2**31) & SERIAL_MASK) - 2**31
