"""Bytes to commands, by the plans made from their description.

The tight and loose encodings differ mostly in where a flag goes: packed with the others at the
start of the frame, or in place as a byte. So one loop serves both, given a `flag` function.
"""

import struct
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any, Final, TypeAlias

from batonmq.model.errors import ProtocolError
from batonmq.wire.openwire import kinds
from batonmq.wire.openwire.commands import MAGIC, SELF_CONTAINED, STRUCTURES
from batonmq.wire.openwire.fields import NOT_CACHED, Step, Structure, Throwable, flags_of, plan_of
from batonmq.wire.openwire.format import WireFormat
from batonmq.wire.openwire.shapes import Shape, shape_of
from batonmq.wire.openwire.text import decode_text

MAX_DEPTH: Final = 16
MAX_ITEMS: Final = 32_767  # Array elements and stack frames, in one frame.

_read_i8, _read_i16, _read_i32, _read_i64, _read_u16, _read_u32 = (
    struct.Struct(">" + code).unpack for code in "bhiqHI"
)
_read_size: Final = struct.Struct(">i").unpack_from

_MAX_SHAPE_FLAGS: Final = 16  # Bytes.

_Read: TypeAlias = Callable[[int], bytes]
_NextFlag: TypeAlias = Callable[[], int]


@cache
def _plans(version: int) -> dict[int, tuple[type[Structure], tuple[Step, ...]]]:
    return {code: (cls, plan_of(cls, version)) for code, cls in STRUCTURES.items()}


class Decoder:
    """Turns a byte stream into commands, judging each size before its bytes are buffered."""

    def __init__(self, max_frame_size: int) -> None:
        self.max_frame_size = max_frame_size
        self._buffer = b""
        self._start = 0
        self._unfinished = bytearray()  # The start of a frame that still lacks `_wanted` bytes.
        self._wanted = 0
        self._items = 0
        self.use(WireFormat())

    def use(self, wire_format: WireFormat) -> None:
        self._plans = _plans(wire_format.version)
        self._version = wire_format.version
        self._tight = wire_format.tight
        self._shaped = wire_format.tight and wire_format.cache_size > 0
        self._last_head = b""
        self._last_shape: Shape | None = None
        self._stack_traces = wire_format.stack_traces
        self._cache: list[Structure | None] = [None] * wire_format.cache_size

    def feed(self, data: bytes) -> None:
        if self._wanted:
            self._unfinished += data
            self._wanted = max(self._wanted - len(data), 0)
            if self._wanted:
                return
            data, self._unfinished = bytes(self._unfinished), bytearray()
        self._buffer, self._start = self._buffer[self._start :] + data, 0

    def next_command(self) -> Structure | None:
        """The next whole command, or None until more bytes arrive."""
        buffer, start = self._buffer, self._start + 4
        if start > len(buffer):
            return None
        size: int = _read_size(buffer, start - 4)[0]
        if not 0 < size <= self.max_frame_size:
            raise ProtocolError(
                f"a frame claims {size} bytes, and the limit is {self.max_frame_size}; "
                "send less, or raise the listener's wireFormat.maxFrameSize"
            )
        end = start + size
        if end > len(buffer):
            self._wanted = end - len(buffer)
            self._unfinished, self._buffer, self._start = bytearray(buffer[start - 4 :]), b"", 0
            return None
        if end == len(buffer):
            self._buffer, self._start = b"", 0  # An idle connection keeps no large buffer.
        else:
            self._start = end
        try:
            if self._shaped and size > 1 and (flag_bytes := buffer[start + 1]) < _MAX_SHAPE_FLAGS:
                at = start + 2 + flag_bytes
                if (head := buffer[start:at]) != self._last_head:
                    self._last_head, self._last_shape = head, shape_of(head, self._version)
                if (shape := self._last_shape) is not None:
                    command = shape.read(buffer, at, end, self._cache)
                    if command is not None:
                        return command
            stream = BytesIO(buffer)
            stream.seek(start)
            command = self._frame(stream.read)
        except (struct.error, IndexError, StopIteration):
            raise _malformed() from None
        if stream.tell() > end:
            raise _malformed()
        return command

    def _frame(self, read: _Read) -> Structure:
        self._items = 0
        code = read(1)[0]
        if not self._tight or code not in self._plans:
            return self._fields(code, read, lambda: read(1)[0], 0)
        size = read(1)[0]
        if size >= 0x80:
            size = read(1)[0] if size == 0xC0 else _read_u16(read(2))[0]
        return self._fields(code, read, flags_of(read(size)).__next__, 0)

    def _fields(self, code: int, read: _Read, flag: _NextFlag, depth: int) -> Structure:
        try:
            cls, plan = self._plans[code]
        except KeyError:
            raise ProtocolError(
                f"OpenWire command {code} is not supported; connect as a client, not as a broker"
            ) from None
        tight, cached = self._tight, self._cache
        values: list[Any] = []
        value: Any
        for kind, holds in plan:
            if kind == kinds.CACHED:
                if not cached:
                    value = self._nested(read, flag, depth) if flag() else None
                elif flag():
                    (index,) = _read_i16(read(2))
                    value = self._nested(read, flag, depth) if flag() else None
                    if index != NOT_CACHED:
                        cached[index] = value
                else:
                    value = cached[_read_u16(read(2))[0]]
                if not isinstance(value, holds):
                    raise _malformed()
            elif kind == kinds.LONG:
                if not tight:
                    (value,) = _read_i64(read(8))
                elif flag():
                    (value,) = _read_i64(read(8)) if flag() else _read_u32(read(4))
                else:
                    value = _read_u16(read(2))[0] if flag() else 0
            elif kind == kinds.BOOLEAN:
                value = flag() != 0
            elif kind == kinds.STRING:
                value = self._string(read, flag) if flag() else None
            elif kind == kinds.INT:
                (value,) = _read_i32(read(4))
            elif kind == kinds.NESTED:
                value = self._nested(read, flag, depth) if flag() else None
                if not isinstance(value, holds):
                    raise _malformed()
            elif kind == kinds.BYTES:
                value = _exactly(read, _read_u32(read(4))[0]) if flag() else None
            elif kind == kinds.ARRAY:
                value = self._array(read, flag, depth) if flag() else None
            elif kind == kinds.BYTE:
                (value,) = _read_i8(read(1))
            elif kind == kinds.THROWABLE:
                value = self._throwable(read, flag) if flag() else None
            else:
                value = _exactly(read, len(MAGIC)) if kind == kinds.MAGIC else holds
            values.append(value)
        return cls(*values)

    def _nested(self, read: _Read, flag: _NextFlag, depth: int) -> Structure:
        if depth == MAX_DEPTH:
            raise ProtocolError(f"a command is nested over {MAX_DEPTH} deep; use a stock client")
        code = read(1)[0]
        if self._tight and code in SELF_CONTAINED and flag():
            raise _malformed()  # The flag announces a form that no client writes.
        return self._fields(code, read, flag, depth + 1)

    def _string(self, read: _Read, flag: _NextFlag) -> str:
        if self._tight:
            flag()  # Whether it is all ASCII, which changes nothing here.
        return decode_text(_exactly(read, _read_u16(read(2))[0]))

    def _array(self, read: _Read, flag: _NextFlag, depth: int) -> tuple[Structure | None, ...]:
        return tuple(
            [self._nested(read, flag, depth) if flag() else None for _ in self._counted(read)]
        )

    def _throwable(self, read: _Read, flag: _NextFlag) -> Throwable:
        """Keeps the outermost class and message, and passes over stack frames and causes."""

        def string() -> str | None:
            return self._string(read, flag) if flag() else None

        outermost = Throwable(string(), string())
        while self._stack_traces:
            for _ in self._counted(read):
                string(), string(), string(), _exactly(read, 4)
            if not flag():
                break
            string(), string()
        return outermost

    def _counted(self, read: _Read) -> range:
        (count,) = _read_u16(read(2))
        self._items += count or 1
        if self._items > MAX_ITEMS:
            raise ProtocolError(f"a command lists over {MAX_ITEMS} items; use a stock client")
        return range(count)


def _exactly(read: _Read, size: int) -> bytes:
    data = read(size)  # Allocates no more than has arrived.
    if len(data) != size:
        raise _malformed()
    return data


def _malformed() -> ProtocolError:
    return ProtocolError("an OpenWire frame does not hold what its type needs; use a stock client")
