"""Bytes to commands and back, by the plans made from their description.

The tight and loose encodings differ mostly in where a flag goes: packed with the others at the
start of the frame, or in place as a byte. So one loop serves both, given a `flag` function.
"""

import struct
from collections.abc import Callable
from functools import cache, lru_cache
from io import BytesIO
from typing import Any, Final, TypeAlias

from msgspec.structs import astuple

from batonmq.model.errors import BatonError, ProtocolError
from batonmq.wire.openwire.commands import MAGIC, STRUCTURES, JmsMessage, WireFormatInfo
from batonmq.wire.openwire.fields import Kind, Step, Structure, Throwable, plan_of
from batonmq.wire.openwire.format import WireFormat
from batonmq.wire.openwire.text import decode_text, encode_text

MAX_DEPTH: Final = 16
MAX_ITEMS: Final = 32_767  # Array elements and stack frames, in one frame.
MAX_STRING_BYTES: Final = 0xFFFF

# Plain numbers, because looking up an enum's member costs more than reading a field.
_CACHED, _LONG, _BOOLEAN, _STRING, _INT, _NESTED = map(int, list(Kind)[:6])
_BYTES, _ARRAY, _BYTE, _THROWABLE, _MAGIC, _ABSENT = map(int, list(Kind)[6:])
_I8, _I16, _I32, _I64 = (struct.Struct(">" + code) for code in "bhiq")
_U16, _U32 = struct.Struct(">H"), struct.Struct(">I")
_read_i16, _read_i32, _read_i64 = _I16.unpack, _I32.unpack, _I64.unpack
_read_u16, _read_u32 = _U16.unpack, _U32.unpack
_i16, _i32, _i64, _u16, _u32 = _I16.pack, _I32.pack, _I64.pack, _U16.pack, _U32.pack

_BITS: Final = [bytes(byte >> bit & 1 for bit in range(8)) for byte in range(256)]
_NOT_CACHED: Final = -1
# When nested in the tight encoding, these take one more flag.
_SELF_CONTAINED: Final = frozenset(
    code for code, cls in STRUCTURES.items() if issubclass(cls, (JmsMessage, WireFormatInfo))
)

_Read: TypeAlias = Callable[[int], bytes]
_NextFlag: TypeAlias = Callable[[], int]
_AddFlag: TypeAlias = Callable[[int], None]


class Unencodable(BatonError):
    """A command does not fit the wire. Nothing was written, and the encoder can go on."""


@cache
def _plans(version: int) -> dict[int, tuple[type[Structure], tuple[Step, ...]]]:
    return {code: (cls, plan_of(cls, version)) for code, cls in STRUCTURES.items()}


class Decoder:
    """Turns a byte stream into commands, judging each size before its bytes are buffered."""

    def __init__(self, max_frame_size: int) -> None:
        self.max_frame_size = max_frame_size
        self._buffer: bytes | bytearray = b""
        self._start = 0
        self._items = 0
        self.use(WireFormat())

    def use(self, wire_format: WireFormat) -> None:
        self._plans = _plans(wire_format.version)
        self._tight = wire_format.tight
        self._stack_traces = wire_format.stack_traces
        self._cache: list[Structure | None] = [None] * wire_format.cache_size

    def feed(self, data: bytes) -> None:
        buffer = self._buffer
        if self._start == len(buffer):
            self._buffer = data
        elif self._start == 0 and isinstance(buffer, bytearray):
            buffer += data
        else:
            self._buffer = bytearray(buffer[self._start :]) + data
        self._start = 0

    def next_command(self) -> Structure | None:
        """The next whole command, or None until more bytes arrive."""
        buffer, start = self._buffer, self._start + 4
        if start > len(buffer):
            return None
        (size,) = _I32.unpack_from(buffer, start - 4)
        if not 0 < size <= self.max_frame_size:
            raise ProtocolError(
                f"a frame claims {size} bytes, and the limit is {self.max_frame_size}; "
                "send less, or raise the listener's wireFormat.maxFrameSize"
            )
        end = start + size
        if end > len(buffer):
            return None
        frame = buffer[start:end] if type(buffer) is bytes else memoryview(buffer)[start:end]
        read = BytesIO(frame).read
        if end == len(buffer):
            self._buffer, self._start = b"", 0  # An idle connection keeps no large buffer.
        else:
            self._start = end
        try:
            return self._frame(read)
        except (struct.error, IndexError, StopIteration):
            raise _malformed() from None

    def _frame(self, read: _Read) -> Structure:
        self._items = 0
        code = read(1)[0]
        if not self._tight or code not in self._plans:
            return self._fields(code, read, lambda: read(1)[0], 0)
        size = read(1)[0]
        if size >= 0x80:
            size = read(1)[0] if size == 0xC0 else _read_u16(read(2))[0]
        flags = b"".join([_BITS[byte] for byte in read(size)])
        return self._fields(code, read, iter(flags).__next__, 0)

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
            if kind == _CACHED:
                if not cached:
                    value = self._nested(read, flag, depth) if flag() else None
                elif flag():
                    (index,) = _read_i16(read(2))
                    value = self._nested(read, flag, depth) if flag() else None
                    if index != _NOT_CACHED:
                        cached[index] = value
                else:
                    value = cached[_read_u16(read(2))[0]]
                if not isinstance(value, holds):
                    raise _malformed()
            elif kind == _LONG:
                if not tight:
                    (value,) = _read_i64(read(8))
                elif flag():
                    (value,) = _read_i64(read(8)) if flag() else _read_u32(read(4))
                else:
                    value = _read_u16(read(2))[0] if flag() else 0
            elif kind == _BOOLEAN:
                value = flag() != 0
            elif kind == _STRING:
                value = self._string(read, flag) if flag() else None
            elif kind == _INT:
                (value,) = _read_i32(read(4))
            elif kind == _NESTED:
                value = self._nested(read, flag, depth) if flag() else None
                if not isinstance(value, holds):
                    raise _malformed()
            elif kind == _BYTES:
                value = _exactly(read, _read_u32(read(4))[0]) if flag() else None
            elif kind == _ARRAY:
                value = self._array(read, flag, depth) if flag() else None
            elif kind == _BYTE:
                (value,) = _I8.unpack(read(1))
            elif kind == _THROWABLE:
                value = self._throwable(read, flag) if flag() else None
            else:
                value = _exactly(read, len(MAGIC)) if kind == _MAGIC else holds
            values.append(value)
        return cls(*values)

    def _nested(self, read: _Read, flag: _NextFlag, depth: int) -> Structure:
        if depth == MAX_DEPTH:
            raise ProtocolError(f"a command is nested over {MAX_DEPTH} deep; use a stock client")
        code = read(1)[0]
        if self._tight and code in _SELF_CONTAINED and flag():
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


class Encoder:
    """Turns commands into frames, which must all be sent, and in order: they share a cache."""

    def __init__(self, wire_format: WireFormat) -> None:
        self._plans = {cls: (code, p) for code, (cls, p) in _plans(wire_format.version).items()}
        self._format = wire_format
        self._tight = wire_format.tight
        self._cache_size = wire_format.cache_size
        self._cache: dict[Structure | None, bytes] = {}

    def encode(self, command: Structure) -> bytes:
        if len(self._cache) >= self._cache_size:
            self._cache.clear()  # The peer's slots are simply overwritten.
        code, plan = self._plans[type(command)]
        out, flags = bytearray(), bytearray()
        try:
            self._fields(command, plan, out, flags.append if self._tight else out.append)
            head = _tight_head(code, bytes(flags)) if self._tight else bytes([code])
            size = len(head) + len(out)
            if size > self._format.max_frame_size:
                raise Unencodable(
                    f"a frame of {size} bytes is over the limit of {self._format.max_frame_size}; "
                    "raise wireFormat.maxFrameSize on the client and the listener"
                )
        except Unencodable:
            self._cache.clear()  # The peer will never see what this frame added.
            raise
        return b"".join((_i32(size), head, out))

    def _fields(
        self, structure: Structure, plan: tuple[Step, ...], out: bytearray, flag: _AddFlag
    ) -> None:
        tight, cached = self._tight, self._cache
        for (kind, _), value in zip(plan, astuple(structure), strict=False):
            if kind == _CACHED:
                if index := cached.get(value):
                    flag(0)
                    out += index
                else:
                    self._remember(value, out, flag)
            elif kind == _LONG:
                if not tight:
                    out += _i64(value)
                elif not value:
                    flag(0)
                    flag(0)
                elif 0 < value <= 0xFFFF:
                    flag(0)
                    flag(1)
                    out += _u16(value)
                else:
                    wide = not 0 < value <= 0xFFFFFFFF
                    flag(1)
                    flag(wide)
                    out += _i64(value) if wide else _u32(value)
            elif kind == _BOOLEAN:
                flag(value)
            elif kind == _INT:
                out += _i32(value)
            elif kind == _ABSENT:
                pass
            elif value is None:
                flag(0)
            elif kind == _STRING:
                self._string(value, out, flag)
            elif kind == _NESTED:
                self._nested(value, out, flag)
            elif kind == _BYTES:
                flag(1)
                out += _i32(len(value))
                out += value
            elif kind == _BYTE:
                out += _I8.pack(value)
            elif kind == _ARRAY:
                flag(1)
                out += _i16(len(value))
                for item in value:
                    self._nested(item, out, flag)
            elif kind == _THROWABLE:
                self._throwable(value, out, flag)
            else:
                out += value

    def _remember(self, value: Structure | None, out: bytearray, flag: _AddFlag) -> None:
        if self._cache_size:
            index = _i16(_NOT_CACHED)
            if len(self._cache) < self._cache_size:
                index = self._cache[value] = _i16(len(self._cache))
            flag(1)
            out += index
        self._nested(value, out, flag)

    def _nested(self, value: Structure | None, out: bytearray, flag: _AddFlag) -> None:
        flag(value is not None)
        if value is not None:
            code, plan = self._plans[type(value)]
            out.append(code)
            if self._tight and code in _SELF_CONTAINED:
                flag(0)
            self._fields(value, plan, out, flag)

    def _string(self, value: str | None, out: bytearray, flag: _AddFlag) -> None:
        flag(value is not None)
        if value is None:
            return
        data = encode_text(value)
        if len(data) > MAX_STRING_BYTES:
            raise Unencodable(f"a header is over {MAX_STRING_BYTES} bytes; shorten it")
        if self._tight:
            flag(data.isascii() and len(data) <= 0x7FFF)  # Java reads this length as signed.
        out += _u16(len(data))
        out += data

    def _throwable(self, value: Throwable, out: bytearray, flag: _AddFlag) -> None:
        flag(1)
        self._string(value.class_name, out, flag)
        self._string(value.message, out, flag)
        if self._format.stack_traces:
            out += _i16(0)
            flag(0)


@lru_cache(maxsize=256)
def _tight_head(code: int, flags: bytes) -> bytes:
    size = (len(flags) + 7) // 8
    packed = sum(bit << at for at, bit in enumerate(flags)).to_bytes(size, "little")
    if size < 64:
        return bytes([code, size]) + packed
    return bytes([code, 0x80]) + _u16(size) + packed


def _exactly(read: _Read, size: int) -> bytes:
    data = read(size)  # Allocates no more than the frame holds.
    if len(data) != size:
        raise _malformed()
    return data


def _malformed() -> ProtocolError:
    return ProtocolError("an OpenWire frame does not hold what its type needs; use a stock client")
