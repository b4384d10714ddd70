"""The vocabulary in which commands are described, and the plans the codec makes of them."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Final, NamedTuple, TypeAlias, TypeVar, get_args, get_type_hints

from msgspec import Struct

from batonmq.wire.openwire import kinds

NOT_CACHED: Final = -1  # In place of a slot in the cache.


class Since(NamedTuple):
    version: int


class Structure(Struct, frozen=True, gc=False, tag_field="code"):
    """Anything with a type code on the wire. The code is its `tag`; fields go in their order."""


class Throwable(Struct, frozen=True):
    """A Java exception. The class name is only ever text."""

    class_name: str | None
    message: str | None


T = TypeVar("T")
Boolean: TypeAlias = Annotated[bool, kinds.BOOLEAN]
Int8: TypeAlias = Annotated[int, kinds.BYTE]
Int32: TypeAlias = Annotated[int, kinds.INT]
Int64: TypeAlias = Annotated[int, kinds.LONG]
String: TypeAlias = Annotated[str | None, kinds.STRING]
Bytes: TypeAlias = Annotated[bytes | None, kinds.BYTES]
Magic: TypeAlias = Annotated[bytes, kinds.MAGIC]
Failure: TypeAlias = Annotated[Throwable | None, kinds.THROWABLE]
Array: TypeAlias = Annotated[tuple[Structure | None, ...] | None, kinds.ARRAY]
Nested: TypeAlias = Annotated[T, kinds.NESTED]
Cached: TypeAlias = Annotated[T, kinds.CACHED]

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
            steps.append((kinds.ABSENT, default_of[name]))
        else:
            steps.append((kind, get_args(holds) or holds))
    return tuple(steps)


_BITS: Final = [bytes(byte >> bit & 1 for bit in range(8)) for byte in range(256)]


def flags_of(packed: bytes) -> Iterator[int]:
    """The flags that lead a tight frame, lowest bit first."""
    return iter(b"".join([_BITS[byte] for byte in packed]))
