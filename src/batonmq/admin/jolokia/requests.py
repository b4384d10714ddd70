"""A Jolokia request, from the path of a GET or the JSON of a POST."""

import re
from typing import Any, Final

import msgspec
from msgspec import Struct

from batonmq.admin.jolokia.errors import JolokiaError

_SEGMENT: Final = re.compile(r"(?:!.|[^/])+", re.DOTALL)
_SPECIAL_ARGUMENTS: Final = {"[null]": None, '""': ""}


class Request(Struct, omit_defaults=True):
    type: str
    mbean: str = ""
    attribute: str | list[str] | None = None
    operation: str = ""
    arguments: list[Any] | None = None
    path: str | list[str] | None = None
    config: dict[str, Any] | None = None
    target: Any = None

    @property
    def steps(self) -> list[str]:
        return self.path if isinstance(self.path, list) else split_path(self.path or "")


def from_json(value: object) -> Request:
    try:
        request = msgspec.convert(value, Request)
    except msgspec.ValidationError as error:
        raise JolokiaError(f"this is not a Jolokia request: {error}") from None
    request.type = request.type.lower()
    return request


def from_path(path: str) -> Request:
    kind, *parts = split_path(path) or ["version"]
    request = Request(kind.lower())
    if request.type != "list" and parts:
        request.mbean = parts.pop(0)
    if request.type == "exec" and parts:
        request.operation = parts.pop(0)
        request.arguments = [_SPECIAL_ARGUMENTS.get(part, part) for part in parts]
        return request
    if request.type in ("read", "write") and parts:
        names = parts.pop(0).split(",")
        request.attribute = names if len(names) > 1 else names[0]
    if parts:
        request.path = "/".join(part.replace("!", "!!").replace("/", "!/") for part in parts)
    return request


def split_path(path: str) -> list[str]:
    """`!` takes the next character as it is, even a slash."""
    return [re.sub(r"!(.)", r"\1", part, flags=re.DOTALL) for part in _SEGMENT.findall(path)]
