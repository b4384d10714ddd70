"""The vocabulary in which commands are described, and the plans the codec makes of them."""

from enum import IntEnum
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, get_args, get_type_hints

from msgspec import Struct


class Kind(IntEnum):
    CACHED = 0  # A structure that is sent once and then named by a number.
    LONG = 1
    BOOLEAN = 2
    STRING = 3
    INT = 4
    NESTED = 5
    BYTES = 6
    ARRAY = 7
    BYTE = 8
    THROWABLE = 9
    MAGIC = 10
    ABSENT = 11  # Not in this version, so it keeps its default.


class Since(NamedTuple):
    version: int


class Structure(Struct, frozen=True, gc=False, tag_field="code"):
    """Anything with a type code on the wire. The code is its `tag`; fields go in their order."""


class Throwable(Struct, frozen=True):
    """A Java exception. The class name is only ever text."""

    class_name: str | None
    message: str | None


T = TypeVar("T")
Boolean: TypeAlias = Annotated[bool, Kind.BOOLEAN]
Int8: TypeAlias = Annotated[int, Kind.BYTE]
Int32: TypeAlias = Annotated[int, Kind.INT]
Int64: TypeAlias = Annotated[int, Kind.LONG]
String: TypeAlias = Annotated[str | None, Kind.STRING]
Bytes: TypeAlias = Annotated[bytes | None, Kind.BYTES]
Magic: TypeAlias = Annotated[bytes, Kind.MAGIC]
Failure: TypeAlias = Annotated[Throwable | None, Kind.THROWABLE]
Array: TypeAlias = Annotated[tuple[Structure | None, ...] | None, Kind.ARRAY]
Nested: TypeAlias = Annotated[T, Kind.NESTED]
Cached: TypeAlias = Annotated[T, Kind.CACHED]

# A field's kind, and the classes it may hold (or, if it is absent, its default).
Step: TypeAlias = tuple[int, Any]


@cache
def plan_of(structure: type[Structure], version: int) -> tuple[Step, ...]:
    hints = get_type_hints(structure, include_extras=True)
    names, defaults = structure.__struct_fields__, structure.__struct_defaults__
    default_of = dict(zip(reversed(names), reversed(defaults), strict=False))
    steps: list[Step] = []
    for name in names:
        holds, kind, *since = get_args(hints[name])
        if since and version < since[0].version:
            steps.append((int(Kind.ABSENT), default_of[name]))
        else:
            steps.append((int(kind), get_args(holds) or holds))
    return tuple(steps)
