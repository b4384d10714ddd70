"""Finds the wildcard patterns that cover a destination, without trying each of them."""

from typing import Generic, TypeVar

from batonmq.model.destination import kind_of, name_of

T = TypeVar("T")


class PatternIndex(Generic[T]):
    """A tree of words. A fleet of devices may have a pattern each."""

    __slots__ = ("_children", "_items")

    def __init__(self) -> None:
        self._children: dict[str, PatternIndex[T]] = {}
        self._items: dict[tuple[str, T], None] = {}  # With its pattern: `a.>.b` ends at `a.>` too.

    def add(self, pattern: str, item: T) -> None:
        node = self
        for word in _path(pattern):
            node = node._children.get(word) or node._children.setdefault(word, PatternIndex())
        node._items[pattern, item] = None

    def remove(self, pattern: str, item: T) -> None:
        words, nodes = _path(pattern), [self]
        for word in words:
            nodes.append(nodes[-1]._children[word])
        del nodes[-1]._items[pattern, item]
        while words and not nodes[-1]._items and not nodes[-1]._children:
            nodes.pop()
            del nodes[-1]._children[words.pop()]

    def covering(self, destination: str) -> list[T]:
        """The item of each pattern that `covers` the destination."""
        nodes: list[PatternIndex[T]] = [self]
        found: list[PatternIndex[T]] = []
        for word in _path(destination):
            keys = () if word == ">" else dict.fromkeys((word, "*"))
            nodes = [node._children[key] for node in nodes for key in keys if key in node._children]
            if not nodes:
                break
            found += (node._children[">"] for node in nodes if ">" in node._children)
        return [item for node in found + nodes for _, item in node._items]


def _path(pattern: str) -> list[str]:
    words = name_of(pattern).split(".")
    return [kind_of(pattern), *(words[: words.index(">") + 1] if ">" in words else words)]
