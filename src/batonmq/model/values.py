"""Typed property values. A plain `int` is a 64-bit long and a plain `float` a double.

JMS and AMQP tell narrower types apart, so these subclasses carry the width through the broker
while comparing and printing as the numbers they are.
"""

from typing import Any, Final, TypeAlias

# None, bool, int, float, str, bytes, the classes below, and lists and str-keyed dicts of them.
Value: TypeAlias = Any

MAX_VALUE_DEPTH: Final = 32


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
