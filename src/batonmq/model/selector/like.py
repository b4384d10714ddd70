"""LIKE patterns, matched without backtracking."""

import re
from collections.abc import Callable

from batonmq.model.errors import InvalidSelector, quoted


def compile_like(pattern: str, escape: str | None) -> Callable[[str], bool]:
    # One regular expression with several `.*` can take years on a short text. The pieces between
    # the % signs have fixed lengths, so taking the leftmost place for each in turn is enough.
    pieces = _split(pattern, escape)
    first, *rest = (re.compile("".join(piece), re.DOTALL) for piece in pieces)
    if not rest:
        return lambda text: first.fullmatch(text) is not None
    *middle, last = rest
    last_length = len(pieces[-1])

    def matches(text: str) -> bool:
        found = first.match(text)
        for piece in middle:
            if found is None:
                return False
            found = piece.search(text, found.end())
        start = len(text) - last_length
        return found is not None and start >= found.end() and last.match(text, start) is not None

    return matches


def _split(pattern: str, escape: str | None) -> list[list[str]]:
    """The pieces between % signs, each as one regular expression per character."""
    if escape is not None and len(escape) != 1:
        raise InvalidSelector(f"ESCAPE {quoted(escape)} is not one character; write ESCAPE '!'")
    pieces: list[list[str]] = [[]]
    at = 0
    while at < len(pattern):
        character, following = pattern[at], pattern[at + 1 : at + 2]
        if character == escape and following in ("%", "_", escape):
            pieces[-1].append(re.escape(following))
            at += 1
        elif character == "%":
            pieces.append([])
        else:
            pieces[-1].append("." if character == "_" else re.escape(character))
        at += 1
    return pieces
