"""OpenWire's typed values, of which properties, map bodies and stream bodies are made."""

import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Final

from batonmq.model.errors import ProtocolError
from batonmq.model.values import MAX_VALUE_DEPTH, Byte, Char, Float, Int, Short, Value
from batonmq.wire.openwire.text import decode_text, encode_text

MAX_VALUES: Final = 250_000  # In one map or stream, with all that is nested in it.
MAX_SHORT_TEXT: Final = 0xFFFF


class _Tag(IntEnum):
    NULL = 0
    CHAR = 3
    STRING = 9
    BYTES = 10
    MAP = 11
    LIST = 12
    BIG_STRING = 13


_NUMBERS: Final[dict[int, tuple[type, struct.Struct]]] = {
    1: (bool, struct.Struct(">?")),
    2: (Byte, struct.Struct(">b")),
    4: (Short, struct.Struct(">h")),
    5: (Int, struct.Struct(">i")),
    6: (int, struct.Struct(">q")),
    7: (float, struct.Struct(">d")),
    8: (Float, struct.Struct(">f")),
}
_NUMBER_TAGS: Final = {cls: (bytes([tag]), layout) for tag, (cls, layout) in _NUMBERS.items()}
_SHORT_HEAD: Final = struct.Struct(">BH").pack
_LONG_HEAD: Final = struct.Struct(">Bi").pack


def decode_map(data: bytes) -> dict[str, Value]:
    try:
        return _Reader(data).map(0) or {}
    except (struct.error, IndexError):
        raise _cut_short() from None


def decode_stream(data: bytes) -> list[Value]:
    reader, values = _Reader(data), []
    try:
        while reader.at < len(data):
            reader.spend(1)
            values.append(reader.value(0))
    except (struct.error, IndexError):
        raise _cut_short() from None
    return values


def encode_map(values: Mapping[str, Value]) -> bytes:
    out = bytearray()
    _write_map(out, values, 0)
    return bytes(out)


def encode_stream(values: Iterable[Value]) -> bytes:
    out = bytearray()
    for value in values:
        _write(out, value, 1)
    return bytes(out)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.at = 0
        self._data = data
        self._budget = MAX_VALUES

    def spend(self, count: int) -> None:
        self._budget -= max(count, 0)
        if self._budget < 0:
            raise ProtocolError(
                f"an OpenWire map or stream has more than {MAX_VALUES} values; send it as bytes"
            )

    def map(self, depth: int) -> dict[str, Value] | None:
        count = self._count(depth)
        if count < 0:
            return None
        return {self._short_text(): self.value(depth) for _ in range(count)}

    def value(self, depth: int) -> Value:
        at = self.at
        tag = self._data[at]
        if number := _NUMBERS.get(tag):
            cls, layout = number
            self.at = at + 1 + layout.size
            return cls(layout.unpack_from(self._data, at + 1)[0])
        self.at = at + 1
        match tag:
            case _Tag.STRING:
                return self._short_text()
            case _Tag.BIG_STRING:
                return decode_text(self._sized())
            case _Tag.BYTES:
                return self._sized()
            case _Tag.NULL:
                return None
            case _Tag.CHAR:
                return Char(self._take(2).decode("utf-16-be", "replace"))
            case _Tag.MAP:
                return self.map(depth + 1)
            case _Tag.LIST:
                return [self.value(depth + 1) for _ in range(self._count(depth + 1))]
        raise ProtocolError(f"{tag} is not an OpenWire value type; use a stock client")

    def _count(self, depth: int) -> int:
        if depth >= MAX_VALUE_DEPTH:
            raise ProtocolError(f"a value is nested over {MAX_VALUE_DEPTH} deep; flatten it")
        count = int.from_bytes(self._take(4), signed=True)
        self.spend(count)
        return count

    def _short_text(self) -> str:
        data, start = self._data, self.at + 2
        end = self.at = start + (data[start - 2] << 8 | data[start - 1])
        if end > len(data):
            raise _cut_short()
        return decode_text(data[start:end])

    def _sized(self) -> bytes:
        return self._take(int.from_bytes(self._take(4)))

    def _take(self, size: int) -> bytes:
        start = self.at
        self.at += size
        if self.at > len(self._data):
            raise _cut_short()
        return self._data[start : self.at]


def _cut_short() -> ProtocolError:
    return ProtocolError("an OpenWire value is longer than what holds it; check its length")


def _write_map(out: bytearray, values: Mapping[str, Value], depth: int) -> None:
    out += len(values).to_bytes(4)
    for key, value in values.items():
        name = encode_text(str(key))
        if len(name) > MAX_SHORT_TEXT:
            name = encode_text(str(key)[: MAX_SHORT_TEXT // 6])
        out += len(name).to_bytes(2)
        out += name
        _write(out, value, depth)


def _write(out: bytearray, value: Value, depth: int) -> None:
    """Never fails: what Java has no type for is written as text."""
    if number := _NUMBER_TAGS.get(type(value)):
        try:
            out += number[0] + number[1].pack(value)
        except (struct.error, OverflowError):
            _write_text(out, str(value), depth)
    elif value is None:
        out.append(_Tag.NULL)
    elif type(value) is Char and len(value) == 1 and ord(value) <= 0xFFFF:
        out += _SHORT_HEAD(_Tag.CHAR, ord(value))
    elif isinstance(value, bytes):
        out += _LONG_HEAD(_Tag.BYTES, len(value))
        out += value
    elif isinstance(value, dict):
        out.append(_Tag.MAP)
        _write_map(out, value, depth + 1)
    elif isinstance(value, list):
        out += _LONG_HEAD(_Tag.LIST, len(value))
        for item in value:
            _write(out, item, depth + 1)
    else:
        _write_text(out, str(value), depth)


def _write_text(out: bytearray, text: str, depth: int) -> None:
    # The Java client writes modified UTF-8 everywhere, but reads the values of an outermost map
    # as standard UTF-8. Further in, only a big string is read alike by all its releases.
    data = encode_text(text) if depth else text.encode("utf-8", "replace")
    if len(data) > MAX_SHORT_TEXT or (depth and not data.isascii()):
        out += _LONG_HEAD(_Tag.BIG_STRING, len(data))
    else:
        out += _SHORT_HEAD(_Tag.STRING, len(data))
    out += data
