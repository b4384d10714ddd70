"""AMQP values from bytes. No size or count is believed until the bytes for it are seen."""

import struct
from typing import Any, Final
from uuid import UUID

from batonmq.model.errors import ProtocolError
from batonmq.model.values import MAX_VALUE_DEPTH, Char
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

# One byte on the wire can be a whole Python object, so size alone does not bound memory.
MAX_ELEMENTS: Final = 1_000_000

# What reading bytes that are cut short or wrongly typed can raise. Callers turn it to `malformed`.
FAULTS: Final = (IndexError, ValueError, TypeError, OverflowError, struct.error)

_CONSTANTS: Final = {0x40: None, 0x41: True, 0x42: False, 0x43: UInt(0), 0x44: ULong(0)}
_FIXED_WIDTHS: Final = {0x4: 0, 0x5: 1, 0x6: 2, 0x7: 4, 0x8: 8, 0x9: 16}  # By a code's high half.
_SIZE_AND_COUNT: Final = struct.Struct(">II").unpack_from
_UINT: Final = struct.Struct(">I").unpack_from


class Malformed(ProtocolError):
    pass


def malformed(what: str, fault: Exception) -> Malformed:
    if isinstance(fault, IndexError | struct.error):
        cause = "a size or count runs past its end"
    elif isinstance(fault, UnicodeError):
        cause = "a string is not UTF-8"
    else:
        cause = str(fault)
    return Malformed(f"{what} is not valid AMQP 1.0: {cause}; check the client's encoder")


def decode(data: bytes) -> Any:
    """The one value that `data` holds."""
    try:
        value, end = Decoder(data).read(0)
        if end != len(data):
            raise ValueError("bytes follow its end")
    except FAULTS as fault:
        raise malformed("a value", fault) from None
    return value


class Decoder:
    """Each method takes an offset, and returns what is there and the offset after it."""

    __slots__ = ("_data", "_elements_left")

    def __init__(self, data: bytes, max_elements: int = MAX_ELEMENTS) -> None:
        self._data = data
        self._elements_left = max_elements

    def read(self, at: int, depth: int = 0) -> tuple[Any, int]:
        data = self._data
        code = data[at]
        if code == 0xA1:
            end = at + 2 + data[at + 1]
            if end > len(data):
                raise IndexError
            return data[at + 2 : end].decode(), end
        if code in NUMBERS:
            kind, layout = NUMBERS[code]
            return kind(layout.unpack_from(data, at + 1)[0]), at + 1 + layout.size
        if code:
            return self._read_as(code, at + 1, depth)
        descriptor, at = self.read(at + 1, _deeper(depth))
        value, at = self.read(at, depth + 1)
        return Described(descriptor, value), at

    def read_fields(self, at: int) -> tuple[list[Any], int]:
        """The list of a performative or a header. Unsigned ints come plain, which is faster."""
        data = self._data
        code = data[at]
        if code == 0xC0:
            end, count = at + 2 + data[at + 1], data[at + 2]
            at += 3
        elif code == 0xD0:
            size, count = _SIZE_AND_COUNT(data, at + 1)
            end = at + 5 + size
            at += 9
        elif code == 0x45:
            return [], at + 1
        else:
            raise ValueError("fields are not in a list")
        if end > len(data) or count > end - at:
            raise IndexError
        fields: list[Any] = [None] * count
        for index in range(count):
            code = data[at]
            if code == 0x40:
                at += 1
            elif code == 0x43:
                fields[index] = 0
                at += 1
            elif code == 0x42 or code == 0x41:
                fields[index] = code == 0x41
                at += 1
            elif code == 0x70:
                fields[index] = _UINT(data, at + 1)[0]
                at += 5
            elif code == 0x52:
                fields[index] = data[at + 1]
                at += 2
            elif code == 0xA0:
                start = at + 2
                at = start + data[at + 1]
                fields[index] = data[start:at]
            elif code == 0 and data[at + 1] == 0x53 and data[at + 3] == 0x45:  # As `accepted` is.
                fields[index] = Described(ULong(data[at + 2]), [])
                at += 4
            else:
                fields[index], at = self.read(at, 1)
        if at != end:
            raise IndexError
        return fields, end

    def skip(self, at: int, depth: int = 0) -> int:
        """The end of a value, found without looking inside it."""
        data = self._data
        code = data[at]
        if code == 0:
            return self.skip(self.skip(at + 1, _deeper(depth)), depth + 1)
        if code < 0x40:
            raise _unknown(code)
        if code < 0xA0:
            end = at + 1 + _FIXED_WIDTHS[code >> 4]
        elif code & 0x10:
            end = at + 5 + _UINT(data, at + 1)[0]
        else:
            end = at + 2 + data[at + 1]
        if end > len(data):
            raise IndexError
        return end

    def _read_as(self, code: int, at: int, depth: int) -> tuple[Any, int]:
        data = self._data
        if code in NUMBERS:
            kind, layout = NUMBERS[code]
            return kind(layout.unpack_from(data, at)[0]), at + layout.size
        if code >= 0xC0:
            return self._read_compound(code, at, _deeper(depth))
        if code in _CONSTANTS:
            return _CONSTANTS[code], at
        if code >= 0xB0:
            size, at = _UINT(data, at)[0], at + 4
        elif code >= 0xA0:
            size, at = data[at], at + 1
        else:
            size = _FIXED_WIDTHS.get(code >> 4, 0)
        end = at + size
        if end > len(data):
            raise IndexError
        return _simple(code, data[at:end]), end

    def _read_compound(self, code: int, at: int, depth: int) -> tuple[Any, int]:
        data = self._data
        if code & 0x10:
            size, count = _SIZE_AND_COUNT(data, at)
            end, at = at + 4 + size, at + 8
        else:
            end, count, at = at + 1 + data[at], data[at + 1], at + 2
        # An array's elements can have no width at all, as nulls do.
        if end > len(data) or count > end - at + 255:
            raise IndexError
        self._elements_left -= count
        if self._elements_left < 0:
            raise ValueError("it has too many elements")
        read = self.read
        result: Any
        if code in (0xC1, 0xD1):
            if count % 2:
                raise ValueError("a map has a key with no value")
            result = {}
            for _ in range(count // 2):
                key, at = read(at, depth)
                result[key], at = read(at, depth)
        elif code in (0xC0, 0xD0):
            result = []
            for _ in range(count):
                item, at = read(at, depth)
                result.append(item)
        elif code in (0xE0, 0xF0):
            result, at = self._read_array(count, at, depth)
        else:
            raise _unknown(code)
        if at != end:
            raise IndexError
        return result, end

    def _read_array(self, count: int, at: int, depth: int) -> tuple[Array, int]:
        described = self._data[at] == 0
        descriptor, at = self.read(at + 1, depth) if described else (None, at)
        code, at = self._data[at], at + 1
        items = Array()
        for _ in range(count):
            item, at = self._read_as(code, at, depth)
            items.append(Described(descriptor, item) if described else item)
        return items, at


def _simple(code: int, raw: bytes) -> Any:
    if code in (0xA3, 0xB3):
        return Symbol(raw.decode())
    if code in (0xA0, 0xB0):
        return raw
    if code in (0xA1, 0xB1):
        return raw.decode()
    if code == 0x45:
        return []
    if code == 0x98:
        return UUID(bytes=raw)
    if code == 0x73:
        point = int.from_bytes(raw)
        return Char("\ufffd" if 0xD800 <= point <= 0xDFFF else chr(point))
    if code in DECIMAL_SIZES:
        return Decimal(raw)
    raise _unknown(code)


def _deeper(depth: int) -> int:
    if depth >= MAX_VALUE_DEPTH:
        raise ValueError(f"values are nested more than {MAX_VALUE_DEPTH} deep")
    return depth + 1


def _unknown(code: int) -> ValueError:
    return ValueError(f"there is no format code 0x{code:02x}")
