"""A faster way to read the tight, cached frames that a connection sends again and again.

A tight frame's flags say which fields are present and how wide, and a steady stream of messages
or acknowledgements repeats the same few flags. So the plan is walked once for each such shape,
leaving only a `struct` format for each run of fixed-width fields.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, Final

from batonmq.wire.openwire import kinds
from batonmq.wire.openwire.commands import STRUCTURES, MessageId
from batonmq.wire.openwire.fields import Structure, flags_of, plan_of
from batonmq.wire.openwire.text import decode_text

_CONSTANTS: Final[list[Any]] = [False, True, None, 0]
_NULL, _ZERO = 2, 3  # Their places among the constants.
_LONG_FORMATS: Final = {(0, 1): "H", (1, 0): "I", (1, 1): "q"}
_FIXED_FORMATS: Final = {kinds.INT: "i", kinds.BYTE: "b"}
_MESSAGE_ID: Final = MessageId.__struct_config__.tag


class _Unusual(Exception):
    pass


class Shape:
    """Reading fills a list of values. Each structure is then made from some of its places."""

    def __init__(self, code: int, flags: Iterator[int], version: int) -> None:
        self._flag, self._version = flags.__next__, version
        self._format, self._places = ">", len(_CONSTANTS)
        # Each run, but the last, ends with the length of the text or bytes that follow it.
        self._runs: list[tuple[Callable[[bytes, int], tuple[Any, ...]], int, bool]] = []
        self._cached: list[tuple[int, set[type]]] = []
        self._id_codes: list[int] = []
        self._parts: list[tuple[type[Structure], list[int]]] = []
        self._walk(STRUCTURES[code])
        last_run = struct.Struct(self._format)
        self._unpack_last, self._last_size = last_run.unpack_from, last_run.size
        self._builders = [
            (cls, itemgetter(*(place if place >= 0 else self._places + ~place for place in places)))
            for cls, places in self._parts
        ]

    def read(self, data: bytes, at: int, end: int, cache: Sequence[object]) -> Structure | None:
        """None if the frame does not fit; or it raises `struct.error` or `IndexError`."""
        values: list[Any] = _CONSTANTS.copy()
        for unpack, size, is_text in self._runs:
            values += unpack(data, at)
            length: int = values[-1]
            start = at + size
            at = start + length
            if at > end:
                return None
            values[-1] = decode_text(data[start:at]) if is_text else data[start:at]
        if at + self._last_size > end:
            return None
        values += self._unpack_last(data, at)
        for place in self._id_codes:
            if values[place] != _MESSAGE_ID:
                return None
        for place, holds in self._cached:
            value = values[place] = cache[values[place]]
            if type(value) not in holds:
                return None
        for cls, fields in self._builders:
            values.append(cls(*fields(values)))
        command: Structure = values[-1]
        return command

    def _walk(self, cls: type[Structure]) -> int:
        """The structure's place is not known yet, so it is given as ~(its turn to be made)."""
        places = [self._place_of(kind, holds) for kind, holds in plan_of(cls, self._version)]
        if len(places) < 2:
            raise _Unusual
        self._parts.append((cls, places))
        return ~(len(self._parts) - 1)

    def _place_of(self, kind: int, holds: Any) -> int:
        flag = self._flag
        if kind == kinds.ABSENT:
            return _CONSTANTS.index(holds)
        if kind == kinds.BOOLEAN:
            return flag()
        if kind in _FIXED_FORMATS:
            return self._fixed(_FIXED_FORMATS[kind])
        if kind == kinds.LONG:
            width = _LONG_FORMATS.get((flag(), flag()))
            return self._fixed(width) if width else _ZERO
        if kind == kinds.CACHED:
            if flag():
                raise _Unusual
            # Looking a class up is several times as fast as `isinstance` is with these.
            fitting = {cls for cls in (type(None), *STRUCTURES.values()) if issubclass(cls, holds)}
            self._cached.append((self._places, fitting))
            return self._fixed("H")
        if kind == kinds.MAGIC:
            raise _Unusual
        if not flag():
            if kind == kinds.NESTED and not isinstance(None, holds):
                raise _Unusual
            return _NULL
        if kind == kinds.STRING:
            flag()
            return self._sized("H", is_text=True)
        if kind == kinds.BYTES:
            return self._sized("I", is_text=False)
        if holds in (MessageId, (MessageId, type(None))):
            self._id_codes.append(self._fixed("B"))
            return self._walk(MessageId)
        raise _Unusual

    def _fixed(self, code: str) -> int:
        self._format += code
        self._places += 1
        return self._places - 1

    def _sized(self, code: str, *, is_text: bool) -> int:
        place, run = self._fixed(code), struct.Struct(self._format)
        self._runs.append((run.unpack_from, run.size, is_text))
        self._format = ">"
        return place


@lru_cache(maxsize=1024)
def shape_of(head: bytes, version: int) -> Shape | None:
    """`head` is a frame's type, the length of its flags, and those. None if it has no shape."""
    try:
        return Shape(head[0], flags_of(head[2:]), version)
    except (_Unusual, KeyError, StopIteration):
        return None
