"""Destination names, in the one spelling that the core and the journal use.

A destination is `queue://name`, `topic://name`, `temp-queue://name` or `temp-topic://name`.
A composite is several of them joined by commas.
"""

import re
from functools import lru_cache
from typing import Final, NewType

from batonmq.model.errors import InvalidDestination, quoted

Destination = NewType("Destination", str)

QUEUE: Final = "queue://"
TOPIC: Final = "topic://"
TEMP_QUEUE: Final = "temp-queue://"
TEMP_TOPIC: Final = "temp-topic://"
KINDS: Final = (QUEUE, TOPIC, TEMP_QUEUE, TEMP_TOPIC)

MAX_NAME_LENGTH: Final = 1024
MAX_MEMBERS: Final = 256

_UNUSABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def parse_destination(text: str, kind: str = QUEUE) -> Destination:
    """Check a name from a user. Members without a prefix are of `kind`."""
    parts = text.split(",", MAX_MEMBERS)
    if len(parts) > MAX_MEMBERS:
        raise InvalidDestination(
            f"a composite has more than {MAX_MEMBERS} members; use a wildcard or a topic"
        )
    unique = dict.fromkeys(_parse_member(part.strip(), kind) for part in parts)
    return Destination(",".join(unique))


def _parse_member(text: str, kind: str) -> str:
    member = text if text.startswith(KINDS) else kind + text
    name = name_of(member)
    if not name:
        raise InvalidDestination("a destination has an empty name; give one, such as orders")
    if len(name) > MAX_NAME_LENGTH:
        raise InvalidDestination(
            f"destination {quoted(name)} is too long; use at most {MAX_NAME_LENGTH} characters"
        )
    if _UNUSABLE.search(name):
        raise InvalidDestination(
            f"destination {quoted(name)} holds a control character; use printable text"
        )
    return member


def members(destination: Destination) -> list[Destination]:
    return [Destination(member) for member in destination.split(",")]


def kind_of(destination: str) -> str:
    return destination[: destination.index("://") + 3]


def name_of(destination: str) -> str:
    return destination[destination.index("://") + 3 :]


def is_topic(destination: str) -> bool:
    return destination.startswith((TOPIC, TEMP_TOPIC))


def is_temporary(destination: str) -> bool:
    return destination.startswith((TEMP_QUEUE, TEMP_TOPIC))


def is_wildcard(destination: str) -> bool:
    if is_temporary(destination):
        return False
    return any(word in ("*", ">") for word in _words(destination))


def covers(pattern: str, destination: str) -> bool:
    """Whether `pattern` matches `destination` or, if that is a wildcard too, all it matches.

    `*` stands for one word and `>` for all that follow, even none: `a.>` matches `a`.
    """
    if kind_of(pattern) != kind_of(destination):
        return False
    wanted, words = _words(pattern), _words(destination)
    for index, word in enumerate(wanted):
        if word == ">":
            return True
        if index == len(words) or words[index] == ">" or word not in ("*", words[index]):
            return False
    return len(wanted) == len(words)


@lru_cache(maxsize=4096)
def _words(destination: str) -> tuple[str, ...]:
    return tuple(name_of(destination).split("."))
