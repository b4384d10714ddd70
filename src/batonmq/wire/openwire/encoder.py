"""Commands to bytes, by the plans made from their description.

`flags` takes one byte for each flag. In the loose encoding it is the output itself.
"""

import struct
from functools import cache, lru_cache
from typing import Final, TypeAlias

from msgspec.structs import astuple

from batonmq.model.errors import BatonError
from batonmq.wire.openwire import kinds
from batonmq.wire.openwire.commands import SELF_CONTAINED, STRUCTURES
from batonmq.wire.openwire.fields import NOT_CACHED, Structure, Throwable, plan_of
from batonmq.wire.openwire.format import WireFormat
from batonmq.wire.openwire.text import encode_text

MAX_STRING_BYTES: Final = 0xFFFF

_i8, _i16, _i32, _i64, _u16, _u32 = (struct.Struct(">" + code).pack for code in "bhiqHI")

# Most fields of a message are blank, and a blank is written as zeros. So each step gives a
# field's kind, its blank value, and those zeros.
_Step: TypeAlias = tuple[int, object, bytes]
_NEVER_BLANK: Final = object()


class Unencodable(BatonError):
    """A command does not fit the wire. Nothing was written, and the encoder can go on."""


def _step(kind: int, default: object, tight: bool) -> _Step:
    match kind:
        case kinds.ABSENT:
            return kind, default, b""
        case kinds.BOOLEAN:
            return kind, False, bytes(1)
        case kinds.LONG:
            return kind, 0, bytes(2 if tight else 8)
        case kinds.CACHED | kinds.INT | kinds.BYTE | kinds.MAGIC:
            return kind, _NEVER_BLANK, b""
    return kind, None, bytes(1)


@cache
def _plans(version: int, tight: bool) -> dict[type[Structure], tuple[int, tuple[_Step, ...]]]:
    return {
        cls: (code, tuple(_step(*step, tight) for step in plan_of(cls, version)))
        for code, cls in STRUCTURES.items()
    }


class Encoder:
    """Turns commands into frames, which must all be sent, and in order: they share a cache."""

    def __init__(self, wire_format: WireFormat) -> None:
        self._plans = _plans(wire_format.version, wire_format.tight)
        self._format = wire_format
        self._tight = wire_format.tight
        self._cache_size = wire_format.cache_size
        self._cache: dict[Structure | None, bytes] = {}

    def encode(self, command: Structure) -> bytes:
        if len(self._cache) >= self._cache_size:
            self._cache.clear()  # The peer's slots are simply overwritten.
        code, plan = self._plans[type(command)]
        out = bytearray()
        flags = bytearray() if self._tight else out
        try:
            self._fields(command, plan, out, flags)
            head = _tight_head(code, bytes(flags)) if self._tight else bytes([code])
            size = len(head) + len(out)
            if size > self._format.max_frame_size:
                raise Unencodable(
                    f"a frame of {size} bytes is over the limit of {self._format.max_frame_size}; "
                    "raise wireFormat.maxFrameSize on the client and the listener"
                )
        except Exception:
            self._cache.clear()  # The peer will never see what this frame added.
            raise
        return _i32(size) + head + out

    def _fields(
        self, structure: Structure, plan: tuple[_Step, ...], out: bytearray, flags: bytearray
    ) -> None:
        for (kind, blank, zeros), value in zip(plan, astuple(structure)):  # noqa: B905
            if value is blank:
                flags += zeros
            elif kind == kinds.CACHED:
                if index := self._cache.get(value):
                    flags.append(0)
                    out += index
                else:
                    self._remember(value, out, flags)
            elif kind == kinds.INT:
                out += _i32(value)
            elif kind == kinds.LONG:
                if not self._tight:
                    out += _i64(value)
                elif 0 <= value <= 0xFFFF:
                    flags += b"\0\1"
                    out += _u16(value)
                elif 0 <= value <= 0xFFFFFFFF:
                    flags += b"\1\0"
                    out += _u32(value)
                else:
                    flags += b"\1\1"
                    out += _i64(value)
            elif kind == kinds.NESTED:
                self._nested(value, out, flags)
            elif kind == kinds.BOOLEAN:
                flags.append(value)
            elif kind == kinds.BYTES:
                flags.append(1)
                out += _i32(len(value))
                out += value
            elif kind == kinds.BYTE:
                out += _i8(value)
            elif kind == kinds.STRING:
                self._string(value, out, flags)
            elif kind == kinds.ARRAY:
                flags.append(1)
                out += _i16(len(value))
                for item in value:
                    self._nested(item, out, flags)
            elif kind == kinds.THROWABLE:
                self._throwable(value, out, flags)
            elif kind == kinds.MAGIC:
                out += value

    def _remember(self, value: Structure | None, out: bytearray, flags: bytearray) -> None:
        if self._cache_size:
            index = _i16(NOT_CACHED)
            if len(self._cache) < self._cache_size:
                index = self._cache[value] = _i16(len(self._cache))
            flags.append(1)
            out += index
        self._nested(value, out, flags)

    def _nested(self, value: Structure | None, out: bytearray, flags: bytearray) -> None:
        flags.append(value is not None)
        if value is not None:
            code, plan = self._plans[type(value)]
            out.append(code)
            if self._tight and code in SELF_CONTAINED:
                flags.append(0)
            self._fields(value, plan, out, flags)

    def _string(self, value: str | None, out: bytearray, flags: bytearray) -> None:
        flags.append(value is not None)
        if value is None:
            return
        data = encode_text(value)
        if len(data) > MAX_STRING_BYTES:
            raise Unencodable(f"a header is over {MAX_STRING_BYTES} bytes; shorten it")
        if self._tight:
            flags.append(data.isascii() and len(data) <= 0x7FFF)  # Java reads that as signed.
        out += _u16(len(data))
        out += data

    def _throwable(self, value: Throwable, out: bytearray, flags: bytearray) -> None:
        flags.append(1)
        self._string(value.class_name, out, flags)
        self._string(value.message, out, flags)
        if self._format.stack_traces:
            out += _i16(0)
            flags.append(0)


@lru_cache(maxsize=256)
def _tight_head(code: int, flags: bytes) -> bytes:
    size = (len(flags) + 7) // 8
    packed = sum(bit << at for at, bit in enumerate(flags)).to_bytes(size, "little")
    if size < 64:
        return bytes([code, size]) + packed
    return bytes([code, 0x80]) + _u16(size) + packed
