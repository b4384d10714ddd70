"""The remedy for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Ends an error message: the nearest known name, or else all of them."""
    names = {_letters(name): name for name in known}
    nearest = get_close_matches(_letters(wrong[:100]), names, n=1, cutoff=0.7)
    if nearest:
        return f"did you mean {names[nearest[0]]}?"
    return f"use one of {', '.join(names.values())}"


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
