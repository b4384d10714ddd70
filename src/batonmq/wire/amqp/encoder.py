"""AMQP values to bytes, each in its shortest form."""

from collections.abc import Callable
from struct import Struct
from typing import Any, Final
from uuid import UUID

from batonmq.model.values import Char, Int
from batonmq.wire.amqp.types import (
    DECIMAL_SIZES,
    NUMBERS,
    Array,
    Decimal,
    Described,
    Symbol,
    UInt,
    ULong,
)

NULL: Final = b"\x40"

_WIDE: Final = Struct(">BI").pack
_WIDE_COMPOUND: Final = Struct(">BII").pack
_FULL_CODES: Final = {kind: code for code, (kind, _) in reversed(NUMBERS.items())}
_DECIMAL_CODES: Final = {size: code for code, size in DECIMAL_SIZES.items()}
_SIZED_CODES: Final[dict[type, int]] = {bytes: 0xA0, str: 0xA1, Symbol: 0xA3}
_SMALL: Final[dict[type, tuple[int, range]]] = {
    int: (0x55, range(-128, 128)),
    Int: (0x54, range(-128, 128)),
    UInt: (0x52, range(256)),
    ULong: (0x53, range(256)),
}


def encode(value: Any) -> bytes:
    return _ENCODERS[type(value)](value)


def _size_prefix(code: int, size: int) -> bytes:
    """What precedes a binary, string or symbol, given the code of its short form."""
    return b"%c%c" % (code, size) if size < 256 else _WIDE(code | 0x10, size)


def encode_list(encoded: list[bytes]) -> bytes:
    return _compound(0xC0, len(encoded), b"".join(encoded)) if encoded else b"\x45"


def _compound(code: int, count: int, content: bytes) -> bytes:
    if len(content) < 255 and count < 256:
        return b"%c%c%c%b" % (code, len(content) + 1, count, content)
    return _WIDE_COMPOUND(code | 0x10, len(content) + 4, count) + content


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _string(text: str) -> bytes:
    raw = text.encode(errors="replace")
    size = len(raw)
    return b"\xa1%c%b" % (size, raw) if size < 256 else _WIDE(0xB1, size) + raw


def _symbol(text: str) -> bytes:
    raw = _utf8(text)
    return _size_prefix(0xA3, len(raw)) + raw


def _number(value: Any) -> bytes:
    small = _SMALL.get(type(value))
    if small and small[1].start <= value < small[1].stop:
        return b"%c%c" % (small[0], value & 0xFF)
    code = _FULL_CODES[type(value)]
    return b"%c%b" % (code, NUMBERS[code][1].pack(value))


def _map_content(value: dict[Any, Any]) -> bytes:
    by_type = _ENCODERS
    return b"".join([by_type[type(k)](k) + by_type[type(v)](v) for k, v in value.items()])


def _array_content(items: list[Any]) -> bytes:
    if not items:
        return b"\xb3"
    constructor = b""
    if type(items[0]) is Described:
        constructor = b"\0" + encode(items[0].descriptor)
        items = [item.value for item in items]
    elements = [_full_width(item) for item in items]
    return constructor + elements[0][:1] + b"".join([element[1:] for element in elements])


def _full_width(value: Any) -> bytes:
    """The form that suits every value of a type, as an array needs."""
    kind = type(value)
    if kind in _FULL_CODES:
        code = _FULL_CODES[kind]
        return b"%c%b" % (code, NUMBERS[code][1].pack(value))
    if kind in _SIZED_CODES:
        raw = value if kind is bytes else _utf8(value)
        return _WIDE(_SIZED_CODES[kind] | 0x10, len(raw)) + raw
    if kind is list:
        code, count, content = 0xD0, len(value), b"".join(map(encode, value))
    elif kind is dict:
        code, count, content = 0xD1, 2 * len(value), _map_content(value)
    elif kind is Array:
        code, count, content = 0xF0, len(value), _array_content(value)
    else:
        return encode(value)
    return _WIDE_COMPOUND(code, len(content) + 4, count) + content


_ENCODERS: Final[dict[type, Callable[[Any], bytes]]] = {
    **dict.fromkeys(_FULL_CODES, _number),
    type(None): lambda _: NULL,
    bool: lambda value: b"\x41" if value else b"\x42",
    str: _string,
    Symbol: _symbol,
    bytes: lambda value: _size_prefix(0xA0, len(value)) + value,
    Char: lambda value: _WIDE(0x73, ord(value)),
    UUID: lambda value: b"\x98" + value.bytes,
    Decimal: lambda value: b"%c%b" % (_DECIMAL_CODES[len(value)], value),
    list: lambda value: encode_list([encode(item) for item in value]),
    dict: lambda value: _compound(0xC1, 2 * len(value), _map_content(value)),
    Array: lambda value: _compound(0xE0, len(value), _array_content(value)),
    Described: lambda value: b"\0" + encode(value.descriptor) + encode(value.value),
}
