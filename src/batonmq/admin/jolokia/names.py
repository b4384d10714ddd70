"""JMX object names. Here they are only ever text to be matched."""

import re
from collections.abc import Callable
from fnmatch import translate
from typing import Final, TypeAlias

from batonmq.admin.jolokia.errors import MalformedName
from batonmq.model.errors import quoted

DOMAIN: Final = "org.apache.activemq"
MAX_PATTERN_LENGTH: Final = 8192

Keys: TypeAlias = dict[str, str]

_ESCAPES: Final = str.maketrans(
    {"?": "&qe;", "=": "&amp;", "*": "&ast;"} | dict.fromkeys(":,'\"", "_")
)


def escaped(part: str) -> str:
    """As ActiveMQ spells a name inside an object name."""
    return part.translate(_ESCAPES)


def properties_of(keys: Keys) -> str:
    return ",".join(f"{key}={keys[key]}" for key in sorted(keys))


def name_of(keys: Keys) -> str:
    return f"{DOMAIN}:{properties_of(keys)}"


class Pattern:
    """`*` and `?` match within a domain or a value. A `*` of its own allows further keys."""

    def __init__(self, text: str) -> None:
        domain, colon, properties = text.partition(":")
        parts = properties.split(",")
        pairs = [part.partition("=") for part in parts if part != "*"]
        if not colon or len(text) > MAX_PATTERN_LENGTH or not all(k and e for k, e, _ in pairs):
            raise MalformedName(
                f"{quoted(text)} is not an object name; write {DOMAIN}:key=value,key=value"
            )
        self.text = text
        self.keys: Keys = {key: value for key, _, value in pairs}
        self.is_exact = "*" not in text and "?" not in text
        self._is_open = "*" in parts
        self._is_our_domain = bool(_matcher(domain)(DOMAIN))
        self._matchers = [(key, _matcher(value)) for key, value in self.keys.items()]

    def matches(self, keys: Keys) -> bool:
        return (
            self._is_our_domain
            and (self._is_open or len(keys) == len(self.keys))
            and all(key in keys and match(keys[key]) for key, match in self._matchers)
        )

    def could_match(self, keys: Keys) -> bool:
        """Whether it could match any name with these keys. A value of "" stands for any."""
        return (self._is_open or len(keys) == len(self.keys)) and all(
            key in keys and (not keys[key] or match(keys[key])) for key, match in self._matchers
        )


def _matcher(value: str) -> Callable[[str], object]:
    if "*" in value or "?" in value:
        return re.compile(translate(value.replace("[", "[[]"))).match
    return value.__eq__
