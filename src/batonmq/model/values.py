"""Typed property values. A plain `int` is a 64-bit long and a plain `float` a double.

JMS and AMQP tell narrower types apart, so these subclasses carry the width through the broker
while comparing and printing as the numbers they are.
"""

from typing import Any, Final, TypeAlias

import msgspec
from msgspec import msgpack

# None, bool, int, float, str, bytes, the classes below, and lists and str-keyed dicts of them.
Value: TypeAlias = Any

MAX_VALUE_DEPTH: Final = 32

# All that msgspec raises when bytes are not what it was asked to decode.
UNDECODABLE: Final = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Byte(int):
    __slots__ = ()


class Short(int):
    __slots__ = ()


class Int(int):
    __slots__ = ()


class Float(float):
    __slots__ = ()


class Char(str):
    __slots__ = ()


_NARROW_TYPES: Final = (Byte, Short, Int, Float, Char)  # The index is the MessagePack type code.
_PLAIN_TYPES: Final = (int, int, int, float, str)


def is_value(value: object, depth: int = 0) -> bool:
    """MessagePack can also hold times, keys of any type, and nesting that would never be read."""
    if value is None or isinstance(value, (str, int, float, bytes)):
        return True
    if depth > 2 * MAX_VALUE_DEPTH:  # Each protocol counts its levels in its own way.
        return False
    if isinstance(value, dict):
        return all(type(key) is str and is_value(item, depth + 1) for key, item in value.items())
    return isinstance(value, list) and all(is_value(item, depth + 1) for item in value)


def encode_narrow(value: Value) -> msgpack.Ext:
    code = _NARROW_TYPES.index(type(value))
    return msgpack.Ext(code, msgpack.encode(_PLAIN_TYPES[code](value)))


def decode_narrow(code: int, data: memoryview) -> object:
    try:
        return _NARROW_TYPES[code](msgpack.decode(data))
    except (IndexError, TypeError, ValueError, OverflowError):
        raise msgspec.DecodeError(f"a value of unknown type {code}") from None
