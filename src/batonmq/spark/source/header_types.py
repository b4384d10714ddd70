"""Headers are text in Spark. Their types travel beside them, so selectors still match later."""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Final

from batonmq.model.errors import Refused, quoted
from batonmq.model.values import Byte, Char, Float, Int, Short, Value

_NAMES: Final = {
    bool: "boolean",
    Byte: "byte",
    Short: "short",
    Int: "int",
    int: "long",
    Float: "float",
    float: "double",
    Char: "char",
    bytes: "bytes",
    list: "json",
    dict: "json",
}


def _whole(kind: type[int], bits: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not -(2 ** (bits - 1)) <= int(text) < 2 ** (bits - 1):
            raise ValueError
        return kind(text)

    return parse


_PARSERS: Final[dict[str, Callable[[str], Value]]] = {
    "boolean": {"true": True, "false": False}.__getitem__,
    "byte": _whole(Byte, 8),
    "short": _whole(Short, 16),
    "int": _whole(Int, 32),
    "long": _whole(int, 64),
    "float": Float,
    "double": float,
    "char": lambda text: Char(chr(ord(text))),
    "bytes": b64decode,
    "json": json.loads,
    "string": str,
}


def name_of_type(value: Value) -> str | None:
    """None for text."""
    return _NAMES.get(type(value))


def typed(name: str, text: str, kind: str) -> Value:
    try:
        return _PARSERS[kind](text)
    except (KeyError, ValueError, TypeError, RecursionError):
        raise Refused(
            f"header {quoted(name)} is {quoted(text)}, which is no {quoted(kind)}; "
            f"in headerTypes, give it one of {', '.join(_PARSERS)}"
        ) from None
