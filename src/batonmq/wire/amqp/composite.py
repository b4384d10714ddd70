"""Composite types: described lists whose fields are declared as a class's annotations.

The annotations give both the checks on what is read and the AMQP type of what is written.
"""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Final, TypeAlias, TypeVar, get_args, get_type_hints

from msgspec import Meta, Struct, ValidationError, convert
from msgspec.structs import astuple

from batonmq.wire.amqp.encoder import NULL, encode, encode_list
from batonmq.wire.amqp.types import Array, Described, Symbol, Timestamp, UByte, UInt, UShort


def _symbol_array(names: str | list[str]) -> Array:
    return Array(map(Symbol, [names] if isinstance(names, str) else names))


ubyte: TypeAlias = Annotated[int, Meta(ge=0, le=0xFF), UByte]
ushort: TypeAlias = Annotated[int, Meta(ge=0, le=0xFFFF), UShort]
uint: TypeAlias = Annotated[int, Meta(ge=0, le=0xFFFFFFFF), UInt]
timestamp: TypeAlias = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1), Timestamp]
symbol: TypeAlias = Annotated[str, Symbol]
symbols: TypeAlias = Annotated[str | list[str], _symbol_array]  # One may stand alone.
mapping: TypeAlias = dict[Any, Any]


class Composite(Struct, array_like=True, gc=False):
    CODE: ClassVar[int]
    NESTS: ClassVar[bool]  # Whether a field can hold another composite.
    WRAPPERS: ClassVar[list[Callable[[Any], Any] | None]]


_C = TypeVar("_C", bound=Composite)

BY_DESCRIPTOR: Final[dict[int | str, type[Composite]]] = {}


def described(code: int, name: str, nests: bool = False) -> Callable[[type[_C]], type[_C]]:
    def register(kind: type[_C]) -> type[_C]:
        hints = get_type_hints(kind, include_extras=True)
        kind.CODE, kind.NESTS = code, nests
        kind.WRAPPERS = [_wrapper(hints[field]) for field in kind.__struct_fields__]
        BY_DESCRIPTOR[code] = BY_DESCRIPTOR[f"amqp:{name}:list"] = kind
        return kind

    return register


def _wrapper(hint: Any) -> Callable[[Any], Any] | None:
    for part in (hint, *get_args(hint)):
        for note in getattr(part, "__metadata__", ()):
            if not isinstance(note, Meta):
                return note  # type: ignore[no-any-return]
    return None


def build(kind: type[_C], fields: list[Any]) -> _C:
    """Check `fields` against `kind`. Raises ValueError if they do not fit."""
    if kind.NESTS and Described in map(type, fields):
        fields = [_nested(field) if type(field) is Described else field for field in fields]
    try:
        return convert(fields, kind, builtin_types=(bytes,))
    except ValidationError as error:
        raise ValueError(f"a field of {kind.__name__} is wrong ({error})") from None


def _nested(value: Described) -> Any:
    kind = BY_DESCRIPTOR.get(value.descriptor)
    if kind is None or not isinstance(value.value, list):
        return value
    return build(kind, value.value) if kind.WRAPPERS else kind()


def encode_composite(composite: Composite) -> bytes:
    fields = []
    for wrap, value in zip(composite.WRAPPERS, astuple(composite), strict=True):
        if value is None:
            fields.append(NULL)
        elif isinstance(value, Composite):
            fields.append(encode_composite(value))
        else:
            fields.append(encode(wrap(value) if wrap else value))
    while fields and fields[-1] is NULL:
        fields.pop()
    return b"\0\x53%c%b" % (composite.CODE, encode_list(fields))


def symbol_set(names: str | list[str] | None) -> set[str]:
    return {names} if isinstance(names, str) else set(names or ())
