"""Java's property files, and the placeholders that they fill."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from batonmq.config.errors import ConfigError
from batonmq.config.toml_reader import read_text
from batonmq.model.errors import quoted

MAX_DEPTH: Final = 16
MAX_LOOKUPS: Final = 1000  # For one value.
MAX_LENGTH: Final = 64 * 1024

_ENTRY = re.compile(r"((?:\\.|[^\\=:\s])*)\s*[=:]?\s*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.?)")
_OPENING = re.compile(r"[$#]\{")
_SYSTEM_VALUE = re.compile(r"""system(?:Properties|Environment)\[\s*['"]([^'"]+)['"]\s*\]""")


class Unfilled(ConfigError):
    pass


def read_properties(path: Path) -> dict[str, str]:
    entries, held = {}, ""
    for line in [*read_text(path, "latin-1").split("\n"), ""]:
        line = line.lstrip()
        if not held and line[:1] in ("", "#", "!"):
            continue
        held += line
        if (len(line) - len(line.rstrip("\\"))) % 2:
            held = held[:-1]
        elif found := _ENTRY.fullmatch(held):
            entries[_unescaped(found[1])], held = _unescaped(found[2]), ""
    return entries


def _unescaped(text: str) -> str:
    def meaning(found: re.Match[str]) -> str:
        if len(found[1]) == 5:
            return chr(int(found[1][1:], 16))
        return {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}.get(found[1], found[1])

    halves = _ESCAPE.sub(meaning, text).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "replace")


class Properties:
    """`-D` and the environment come first, then property files, then the usual defaults."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = given
        self.from_files: dict[str, str] = {}
        self.defaults: dict[str, str] = {}
        self.absent_files: list[str] = []
        self._lookups = 0

    def get(self, name: str) -> str | None:
        self._lookups = 0
        return self._lookup(name, 0)

    def fill(self, text: str) -> str:
        self._lookups = 0
        return self._fill(text, 0)

    def _lookup(self, name: str, depth: int) -> str | None:
        bare = re.sub(r"^(env|sys)[.:]", "", name, flags=re.IGNORECASE)
        for spelling in (name, bare, re.sub("[.-]", "_", bare).upper()):
            if spelling in self.given:
                return self.given[spelling]
        written = self.from_files.get(name, self.defaults.get(name))
        return None if written is None else self._fill(written, depth + 1)

    def _fill(self, text: str, depth: int) -> str:
        filled = ""
        while opening := _OPENING.search(text):
            self._lookups += 1
            if depth > MAX_DEPTH or self._lookups > MAX_LOOKUPS or len(filled) > MAX_LENGTH:
                raise ConfigError("its placeholders refer to each other without end; simplify them")
            end = _closing(text, opening.end())
            if end is None:
                break
            inner = text[opening.end() : end].strip()
            read = self._placeholder if opening[0] == "${" else self._expression
            filled, text = filled + text[: opening.start()] + read(inner, depth), text[end + 1 :]
        return filled + text

    def _placeholder(self, inner: str, depth: int) -> str:
        name, has_default, default = re.sub("^(env|sys):", r"\1.", inner).partition(":")
        if (value := self._lookup(self._fill(name, depth + 1), depth)) is not None:
            return value
        if has_default:
            return self._fill(default, depth + 1)
        files = "".join(f"provide {quoted(file, 200)}, " for file in self.absent_files[:3])
        raise Unfilled(
            f"the placeholder {quoted(name)} has no value; {files}"
            "set it in the environment, or pass -D NAME=VALUE"
        )

    def _expression(self, inner: str, depth: int) -> str:
        system = _SYSTEM_VALUE.fullmatch(inner)
        if (value := self._lookup(system[1] if system else inner, depth)) is None:
            raise ConfigError(
                f"the Spring expression {quoted(inner)} is code, which batonmq never runs; "
                "write its value here, or pass -D EXPRESSION=VALUE"
            )
        return value


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for place in range(start, len(text)):
        depth += (text[place] == "{") - (text[place] == "}")
        if depth == 0:
            return place
    return None
