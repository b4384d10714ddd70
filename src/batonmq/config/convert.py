"""Between plain tables and the schema. Unlike `msgspec.convert`, it reports every mistake."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Final, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from batonmq.config.errors import ConfigError, Findings
from batonmq.config.placeholders import fill_placeholders
from batonmq.config.schema import Config, Section
from batonmq.config.units import (
    Duration,
    Size,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)
from batonmq.model.errors import quoted
from batonmq.model.suggest import suggest
from batonmq.model.uri import shown

S = TypeVar("S", bound=Section)

_EXPECTED: Final = {bool: "true or false", int: "a whole number", float: "a number"}


class Converter:
    """Fills placeholders value by value, so what they hold is never read as TOML."""

    def __init__(self, placeholders: Mapping[str, str], findings: Findings) -> None:
        self._placeholders = placeholders
        self._findings = findings

    def section(self, kind: type[S], table: Mapping[str, Any], where: str = "") -> S | None:
        """A wrong value is reported and left at its default. None if a required one is lacking."""
        fields = {field.name: field for field in msgspec.structs.fields(kind)}
        prefix = f"{where}." if where else ""
        values = {}
        for name, value in table.items():
            if name not in fields:
                self._findings.error(where, f"unknown key {quoted(name)}; {_place(name, kind)}")
            elif (converted := self._value(fields[name].type, value, prefix + name)) is not None:
                values[name] = converted
        lacking = [name for name, field in fields.items() if field.required and name not in values]
        for name in lacking:
            if name not in table:
                self._findings.error(prefix + name, f'missing; add {name} = "..."')
        return None if lacking else kind(**values)

    def _value(self, kind: Any, value: Any, key: str) -> Any:
        kind = _present(kind)
        if get_origin(kind) is tuple:
            listed = value if isinstance(value, list) else [value]
            items = [
                self._value(get_args(kind)[0], item, f"{key}[{index}]")
                for index, item in enumerate(listed)
            ]
            return None if None in items else tuple(items)
        try:
            if _is_section(kind):
                if not isinstance(value, dict):
                    example = kind.__struct_fields__[0]
                    raise ConfigError(f'must be a section of keys, such as {example} = "..."')
                return self.section(kind, value, key)
            if isinstance(value, list | dict):
                raise ConfigError("must be one value; remove the brackets")
            if isinstance(value, str):
                value = fill_placeholders(value, self._placeholders)
            return _scalar(kind, value)
        except ConfigError as error:
            self._findings.error(key, error)
            return None


def _scalar(kind: Any, value: Any) -> Any:
    if kind is Size:
        return parse_size(value)
    if kind is Duration:
        return parse_duration(value)
    if kind is str:
        if not isinstance(value, str):
            raise ConfigError("must be text; put it in quotes")
        if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
            raise ConfigError("holds a NUL or bytes that are not UTF-8; remove them")
        return value
    text = str(value).strip().lower()
    if get_origin(kind) is Literal:
        if text not in get_args(kind):
            raise ConfigError(f"unknown choice {shown(text)}; {suggest(text, get_args(kind))}")
        return text
    try:
        return msgspec.convert(text, kind, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"{shown(text)} will not do; write {_EXPECTED[kind]}") from None


def _present(kind: Any) -> Any:
    """`X` for `X | None`."""
    if get_origin(kind) in (Union, UnionType):
        return next(member for member in get_args(kind) if member is not NoneType)
    return kind


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def _place(name: str, within: type[Section]) -> str:
    """A key below a [section] belongs to it, which is an easy way to misplace one."""
    if within.__module__ != Config.__module__:  # Some other file than a broker's.
        return suggest(name, within.__struct_fields__)
    if name in Config.__struct_fields__:
        return "move it to the top of the file, above the first [section]"
    for field in msgspec.structs.fields(Config):
        kind = _present(field.type)
        if _is_section(kind) and name in kind.__struct_fields__:
            return f"move it under [{field.name}]"
    return suggest(name, within.__struct_fields__)


def to_tables(value: Any, kind: Any = None) -> Any:
    """A configuration in the TOML's shape, with its secrets hidden."""
    if isinstance(value, Section):
        return {
            field.name: to_tables(setting, _present(field.type))
            for field in msgspec.structs.fields(value)
            if (setting := value.public(field.name)) is not None
        }
    if isinstance(value, tuple):
        return [to_tables(item) for item in value]
    if kind is Size:
        return format_size(value)
    return format_duration(value) if kind is Duration else value
