"""What becomes of each setting that no reader has used. One that no table names is an error."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TypeAlias

from batonmq.config.activemq.document import Node
from batonmq.config.errors import ConfigError
from batonmq.model.errors import quoted

# What to say, and the settings to say it of: `name`, `parent/name`, either with `=value`, or a
# pattern with `*`. The most exact one counts.
Table: TypeAlias = Mapping[str, str]
_Verdict: TypeAlias = tuple[Callable[[Node, str], None], str]


class Verdicts:
    def __init__(self, ignored: Table, replaced: Table, refused: Table) -> None:
        tables = (ignored, Node.ignore), (replaced, Node.warn), (refused, Node.refuse)
        self._exact: dict[str, _Verdict] = {
            name: (report, words)
            for table, report in tables
            for words, names in table.items()
            for name in names.lower().split()
        }
        self._patterns = [name for name in self._exact if "*" in name]

    def knows(self, name: str) -> bool:
        return name.lower() in self._exact

    def pass_on(self, node: Node) -> None:
        for child in node.children:
            if child.used:
                self.pass_on(child)
            elif verdict := self._find(node, child):
                verdict[0](child, verdict[1])
            else:
                child.error(_unknown(node, child))

    def _find(self, parent: Node, node: Node) -> _Verdict | None:
        value = node.text
        with suppress(ConfigError):
            value = node.source.properties.fill(value)
        path, value = f"{parent.key}/{node.key}", value.strip().lower()
        exact = [f"{path}={value}", f"{node.key}={value}", path, node.key]
        matching = (p for p in self._patterns if fnmatchcase(path if "/" in p else node.key, p))
        name = next((name for name in exact if name in self._exact), None) or next(matching, None)
        return self._exact[name] if name else None


def _unknown(parent: Node, node: Node) -> str:
    if classes := node.peek("class"):
        return f"{quoted(classes[0].text, 200)} is Java code, which batonmq never runs; remove it"
    if node.text.startswith("#") and node.text[1:2].isalpha():
        return "refers to a bean, which batonmq does not follow here; write the setting in place"
    return (
        f"is not known inside {quoted(parent.name)}, and may bear on security, durability or "
        "routing; check its spelling, or remove it"
    )
