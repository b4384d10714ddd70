"""The kinds of field. Not an enum: looking up a member would cost more than reading a field."""

from typing import Final

CACHED: Final = 0  # A structure that is sent once and then named by a number.
LONG: Final = 1
BOOLEAN: Final = 2
STRING: Final = 3
INT: Final = 4
NESTED: Final = 5
BYTES: Final = 6
ARRAY: Final = 7
BYTE: Final = 8
THROWABLE: Final = 9
MAGIC: Final = 10
ABSENT: Final = 11  # Not in this version, so it keeps its default.
