"""Commands to bytes, by the plans made from their description."""

import struct
from functools import cache
from typing import Final

from msgspec.structs import astuple

from batonmq.model.errors import BatonError
from batonmq.wire.openwire import kinds
from batonmq.wire.openwire.commands import SELF_CONTAINED, STRUCTURES
from batonmq.wire.openwire.fields import NOT_CACHED, Structure, Throwable, plan_of
from batonmq.wire.openwire.format import WireFormat
from batonmq.wire.openwire.text import encode_text

MAX_STRING_BYTES: Final = 0xFFFF

_i8: Final = struct.Struct(">b").pack
_i16: Final = struct.Struct(">h").pack
_i32: Final = struct.Struct(">i").pack
_i64: Final = struct.Struct(">q").pack
_u16: Final = struct.Struct(">H").pack
_u32: Final = struct.Struct(">I").pack

_NEVER_BLANK: Final = object()
_CODES: Final = [bytes([code]) for code in range(256)]
_GROUP: Final = 56  # Flags that are gathered in one machine word.


class Unencodable(BatonError):
    """A command does not fit the wire. Nothing was written, and the encoder can go on."""


class _Step:
    """Most fields of a message are blank, and a blank is written as so many zeros."""

    def __init__(self, kind: int, default: object, tight: bool) -> None:
        self.kind = kind
        self.blank: object = None
        self.zeros = 1
        if kind == kinds.ABSENT:
            self.blank, self.zeros = default, 0
        elif kind == kinds.BOOLEAN:
            self.blank = False
        elif kind == kinds.LONG:
            self.blank, self.zeros = 0, 2 if tight else 8
        elif kind in (kinds.CACHED, kinds.INT, kinds.BYTE, kinds.MAGIC):
            self.blank = _NEVER_BLANK


class _Plan:
    def __init__(self, code: int, version: int, tight: bool) -> None:
        self.code = _CODES[code]
        self.self_contained = tight and code in SELF_CONTAINED
        self.steps = [_Step(kind, held, tight) for kind, held in plan_of(STRUCTURES[code], version)]


@cache
def _plans(version: int, tight: bool) -> dict[type[Structure], _Plan]:
    return {cls: _Plan(code, version, tight) for code, cls in STRUCTURES.items()}


class _Frame:
    """A frame being written. Loose flags are bytes among the fields, and tight ones are bits."""

    def __init__(self, tight: bool) -> None:
        self.tight = tight
        self.pieces = [b""]  # The first becomes the head.
        self.size = 0
        self._groups = b""
        self._bits = self._count = 0

    def put(self, data: bytes) -> None:
        self.pieces.append(data)
        self.size += len(data)

    def flag(self, is_set: bool) -> None:
        if not self.tight:
            self.put(_CODES[is_set])
            return
        if is_set:
            self._bits |= 1 << self._count
        self.zeros(1)

    def zeros(self, count: int) -> None:
        if not self.tight:
            self.put(bytes(count))
            return
        self._count += count
        if self._count >= _GROUP:
            self._groups += self._bits.to_bytes(_GROUP // 8, "little")
            self._bits, self._count = 0, self._count - _GROUP

    def head(self, code: bytes) -> bytes:
        if not self.tight:
            return code
        flags = self._groups + self._bits.to_bytes((self._count + 7) // 8, "little")
        return (
            code + (_CODES[len(flags)] if len(flags) < 64 else b"\x80" + _u16(len(flags))) + flags
        )


class Encoder:
    """Turns commands into frames, which must all be sent, and in order: they share a cache."""

    def __init__(self, wire_format: WireFormat) -> None:
        self._plans = _plans(wire_format.version, wire_format.tight)
        self._tight = wire_format.tight
        self._stack_traces = wire_format.stack_traces
        self._max_frame_size = wire_format.max_frame_size
        self._cache_size = wire_format.cache_size
        self._cache: dict[Structure | None, bytes] = {}

    def encode(self, command: Structure) -> bytes:
        if len(self._cache) >= self._cache_size:
            self._cache.clear()  # The peer's slots are simply overwritten.
        plan, frame = self._plans[type(command)], _Frame(self._tight)
        try:
            self._fields(command, plan, frame)
            head = frame.head(plan.code)
            size = len(head) + frame.size
            if size > self._max_frame_size:
                raise Unencodable(
                    f"a frame of {size} bytes is over the limit of {self._max_frame_size}; "
                    "raise wireFormat.maxFrameSize on the client and the listener"
                )
        except Exception:
            self._cache.clear()  # The peer will never see what this frame added.
            raise
        frame.pieces[0] = _i32(size) + head
        return b"".join(frame.pieces)

    def _fields(self, structure: Structure, plan: _Plan, frame: _Frame) -> None:
        values = astuple(structure)
        for place, step in enumerate(plan.steps):
            value, kind = values[place], step.kind
            if value is step.blank:
                frame.zeros(step.zeros)
            elif kind == kinds.CACHED:
                if (index := self._cache.get(value)) is not None:
                    frame.zeros(1)
                    frame.put(index)
                else:
                    self._remember(value, frame)
            elif kind == kinds.INT:
                frame.put(_i32(value) if value else b"\0\0\0\0")
            elif kind == kinds.LONG:
                _long(value, frame)
            elif kind == kinds.NESTED:
                self._nested(value, frame)
            elif kind == kinds.BOOLEAN:
                frame.flag(bool(value))
            elif kind == kinds.BYTES:
                frame.flag(True)
                frame.put(_i32(len(value)))
                frame.put(value)
            elif kind == kinds.BYTE:
                frame.put(_i8(value))
            elif kind == kinds.STRING:
                _string(value, frame)
            elif kind == kinds.ARRAY:
                frame.flag(True)
                frame.put(_i16(len(value)))
                for item in value:
                    self._nested(item, frame)
            elif kind == kinds.THROWABLE:
                self._throwable(value, frame)
            elif kind == kinds.MAGIC:
                frame.put(value)

    def _remember(self, value: Structure | None, frame: _Frame) -> None:
        if self._cache_size:
            index = _i16(NOT_CACHED)
            if len(self._cache) < self._cache_size:
                index = self._cache[value] = _i16(len(self._cache))
            frame.flag(True)
            frame.put(index)
        self._nested(value, frame)

    def _nested(self, value: Structure | None, frame: _Frame) -> None:
        frame.flag(value is not None)
        if value is not None:
            plan = self._plans[type(value)]
            frame.put(plan.code)
            if plan.self_contained:
                frame.zeros(1)
            self._fields(value, plan, frame)

    def _throwable(self, value: Throwable, frame: _Frame) -> None:
        frame.flag(True)
        _string(value.class_name, frame)
        _string(value.message, frame)
        if self._stack_traces:
            frame.put(_i16(0))
            frame.zeros(1)


def _long(value: int, frame: _Frame) -> None:
    short, medium = 0 <= value <= 0xFFFF, 0xFFFF < value <= 0xFFFFFFFF
    if frame.tight:
        frame.flag(not short)
        frame.flag(not medium)
    if frame.tight and (short or medium):
        frame.put(_u16(value) if short else _u32(value))
    else:
        frame.put(_i64(value))


def _string(value: str | None, frame: _Frame) -> None:
    frame.flag(value is not None)
    if value is None:
        return
    data = encode_text(value)
    if len(data) > MAX_STRING_BYTES:
        raise Unencodable(f"a header is over {MAX_STRING_BYTES} bytes; shorten it")
    if frame.tight:
        frame.flag(data.isascii() and len(data) <= 0x7FFF)  # Java reads that as signed.
    frame.put(_u16(len(data)))
    frame.put(data)
