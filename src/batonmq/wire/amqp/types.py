"""The AMQP types that neither Python nor `model.values` has, and their format codes."""

from struct import Struct
from typing import Any, Final, NamedTuple

from batonmq.model.values import Byte, Float, Int, Short


class Symbol(str):
    __slots__ = ()


class UByte(int):
    __slots__ = ()


class UShort(int):
    __slots__ = ()


class UInt(int):
    __slots__ = ()


class ULong(int):
    __slots__ = ()


class Timestamp(int):
    """Milliseconds since 1970."""

    __slots__ = ()


class Decimal(bytes):
    """An IEEE 754 decimal of 4, 8 or 16 bytes, carried but never computed with."""

    __slots__ = ()


class Array(list[Any]):
    """A list whose elements are all of one type."""

    __slots__ = ()


class Described(NamedTuple):
    descriptor: Any
    value: Any


# The numbers, by format code. The first code of each type can hold all its values.
NUMBERS: Final[dict[int, tuple[type, Struct]]] = {
    0x50: (UByte, Struct(">B")),
    0x51: (Byte, Struct(">b")),
    0x60: (UShort, Struct(">H")),
    0x61: (Short, Struct(">h")),
    0x70: (UInt, Struct(">I")),
    0x71: (Int, Struct(">i")),
    0x72: (Float, Struct(">f")),
    0x80: (ULong, Struct(">Q")),
    0x81: (int, Struct(">q")),
    0x82: (float, Struct(">d")),
    0x83: (Timestamp, Struct(">q")),
    0x52: (UInt, Struct(">B")),
    0x53: (ULong, Struct(">B")),
    0x54: (Int, Struct(">b")),
    0x55: (int, Struct(">b")),
    0x56: (bool, Struct(">?")),
}

DECIMAL_SIZES: Final = {0x74: 4, 0x84: 8, 0x94: 16}
