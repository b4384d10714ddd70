"""An XML file as a tree of settings that know their line, and whether a reader has used them.

Attributes, elements and Spring's `<property>` all become nodes, since each can stand for the
others. Prefixes and letter case count for nothing.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, TypeVar
from xml.parsers import expat

from batonmq.config.activemq.properties import Properties, Unfilled
from batonmq.config.errors import ConfigError, Findings
from batonmq.config.units import parse_duration, parse_size
from batonmq.model.errors import BatonError, quoted
from batonmq.model.uri import parse_count, parse_flag

T = TypeVar("T")

MAX_DEPTH: Final = 64
MAX_NODES: Final = 200_000

_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*>", re.IGNORECASE)
_ATTRIBUTE = re.compile(rb"""[^=]*=\s*(?:"[^"]*"|'[^']*')""")


@dataclass
class Source:
    path: Path
    properties: Properties
    findings: Findings
    imported: bool = False


@dataclass(eq=False)
class Node:
    name: str
    source: Source = field(repr=False)
    line: int
    parent: "Node | None" = field(default=None, repr=False)
    text: str = field(default="", repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)
    is_attribute: bool = False
    used: bool = False

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def place(self) -> str:
        file = f" of {self.source.path.name}" if self.source.imported else ""
        owner = f"{self.parent.name} " if self.parent and self.is_attribute else ""
        return f"line {self.line}{file}: {owner}{self.name}"

    def error(self, problem: object) -> None:
        self.source.findings.error(self.place, problem)

    def warn(self, problem: str) -> None:
        self.source.findings.warn(self.place, problem)

    def lack(self, problem: object) -> None:
        self.source.findings.lack(self.place, problem)

    def ignore(self, reason: str) -> None:
        self.source.findings.ignore(self.place, reason)
        self.settle()

    def refuse(self, problem: str) -> None:
        self.error(problem)
        self.settle()

    def settle(self) -> None:
        """Nothing inside needs a verdict of its own."""
        for node in self.walk():
            node.used = True

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def add(self, name: str, text: str, line: int | None = None) -> None:
        self.children.append(
            Node(name, self.source, line or self.line, self, text, is_attribute=True)
        )

    def unwrap(self, wrappers: Collection[str]) -> None:
        """Lift what is inside mere containers, and inside an element named like its parent."""
        lifted = []
        for child in self.children:
            child.unwrap(wrappers)
            is_wrapper = child.key in wrappers or child.key == self.key
            lifted += child.children if is_wrapper and not child.text else [child]
        self.children = lifted
        for child in lifted:
            child.parent = self

    def peek(self, *names: str) -> list["Node"]:
        keys = [name.lower() for name in names]
        return [child for child in self.children if child.key in keys]

    def all(self, *names: str) -> list["Node"]:
        found = self.peek(*names)
        for child in found:
            child.used = True
        return found

    def one(self, *names: str) -> "Node | None":
        found = self.all(*names)
        for other in found[1:]:
            other.refuse(f"conflicts with {found[0].place}; keep one")
        return found[0] if found else None

    def value(self) -> str | None:
        """Placeholders are filled only now, so one in an ignored setting needs no value."""
        return self._parsed(self.source.properties.fill, self.text)

    def get(self, *names: str) -> str | None:
        child = self.one(*names)
        return (child.value() or "").strip() or None if child else None

    def require(self, name: str) -> str | None:
        if not any(child.text for child in self.peek(name)):
            self.refuse(f"has no {name}; give it one")
            return None
        return self.get(name)

    def credential(self, *names: str) -> str | None:
        """One that an absent property file would hold stops a start, but not a check."""
        if (child := self.one(*names)) is None:
            return None
        properties = self.source.properties
        try:
            value = properties.fill(child.text)
        except ConfigError as error:
            is_elsewhere = isinstance(error, Unfilled) and properties.absent_files
            (child.lack if is_elsewhere else child.error)(error)
            return child.text
        if value.startswith("ENC("):
            child.error("is encrypted for Java; give it in clear, as by a placeholder")
        return value

    def words(self, *names: str) -> list[str]:
        return split_words(self.get(*names) or "")

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._typed(name, lambda text: parse_flag("it", text))
        return default if value is None else value

    def number(self, name: str) -> int | None:
        return self._typed(name, lambda text: parse_count("it", text, -1))

    def factor(self, name: str) -> float | None:
        return self._typed(name, _parse_factor)

    def size(self, name: str) -> int | None:
        """Bytes, or -1."""
        return self._typed(name, lambda text: -1 if text == "-1" else parse_size(text))

    def seconds(self, name: str) -> float | None:
        """Or -1."""
        return self._typed(name, lambda text: -1 if text == "-1" else parse_duration(text))

    def _typed(self, name: str, parse: Callable[[str], T]) -> T | None:
        child = self.one(name)
        text = child and child.value()
        return child._parsed(parse, text.strip()) if child and text else None

    def _parsed(self, parse: Callable[[str], T], text: str) -> T | None:
        try:
            return parse(text)
        except BatonError as error:
            self.error(error)
            return None


def _parse_factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,9})?", text):
        raise ConfigError(f"{quoted(text)} is not a number; write it as 2 or 1.5")
    return float(text)


def split_words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def parse_xml(text: str, source: Source) -> Node:
    # The text is already decoded, and people leave blank lines above the declaration.
    data = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), text).encode()
    builder = _Builder(data, source)
    try:
        builder.parser.Parse(data, True)
    except expat.ExpatError as error:
        # The line itself is never shown: it may hold a password.
        line = data.split(b"\n")[error.lineno - 1]
        bare_ampersand = re.search(rb"&(?!(amp|lt|gt|quot|apos|#\w+);)", line)
        remedy = "write & as &amp;" if bare_ampersand else "check its quotes, comments and end tags"
        cause = expat.ErrorString(error.code)
        raise ConfigError(f"line {error.lineno}: not valid XML ({cause}); {remedy}") from None
    root = builder.open[0].children[0]
    root.parent, root.used = None, True
    return root


class _Builder:
    def __init__(self, data: bytes, source: Source) -> None:
        self._data, self._source, self._count = data, source, 0
        self.open = [Node("", source, 0)]
        self.parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._entity
        parser.AttlistDeclHandler = self._entity

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        line, place = self.parser.CurrentLineNumber, self.parser.CurrentByteIndex
        self._count += 1 + len(attributes)
        if len(self.open) > MAX_DEPTH or self._count > MAX_NODES:
            raise ConfigError(
                f"line {line}: over {MAX_DEPTH} elements deep or {MAX_NODES} settings; simplify it"
            )
        node = Node(tag.rpartition(":")[2], self._source, line, self.open[-1])
        for name, value in attributes.items():
            if found := _ATTRIBUTE.match(self._data, place):
                above = self._data.count(b"\n", place, self._data.index(b"=", place))
                if not name.startswith(("xmlns", "xml:")) and "schemalocation" not in name.lower():
                    node.add(name.rpartition(":")[2], value, line + above)
                line, place = line + found[0].count(b"\n"), found.end()
        self.open[-1].children.append(node)
        self.open.append(node)

    def _end(self, tag: str) -> None:
        node = self.open.pop()
        node.text = node.text.strip()
        if node.key in ("property", "prop") and (names := node.peek("name", "key")):
            node.name = names[0].text
            node.children.remove(names[0])
            for inner in node.peek("value", "ref")[:1]:
                target = next((each.text for each in inner.peek("bean", "local")), inner.text)
                node.text = f"#{target}" if inner.key == "ref" else target
                node.children.remove(inner)

    def _text(self, text: str) -> None:
        self.open[-1].text += text

    def _entity(self, *_: object) -> None:
        raise ConfigError(
            f"line {self.parser.CurrentLineNumber}: XML entities and DTDs are never expanded or "
            "fetched; write their text in place, or use a ${placeholder}"
        )
