"""STOMP's spelling of destinations, for one connection."""

from typing import Final

from batonmq.core.session import Session
from batonmq.model.destination import (
    MAX_MEMBERS,
    QUEUE,
    TEMP_QUEUE,
    TEMP_TOPIC,
    TOPIC,
    Destination,
    kind_of,
    members,
    name_of,
    parse_destination,
)
from batonmq.wire.stomp import escape

_SHARED: Final = {
    "/queue/": QUEUE,
    "/topic/": TOPIC,
    "/remote-temp-queue/": TEMP_QUEUE,
    "/remote-temp-topic/": TEMP_TOPIC,
}
_PRIVATE: Final = {"/temp-queue/": TEMP_QUEUE, "/temp-topic/": TEMP_TOPIC}
_PREFIXES: Final = {kind: prefix for prefix, kind in _SHARED.items()}
_MAX_CACHED: Final = 256
_MAX_CACHED_LENGTH: Final = 256


class Names:
    def __init__(self, session: Session, version: str) -> None:
        self._session = session
        self._version = version
        self._parsed: dict[str, Destination] = {}
        self._spelled: dict[Destination, str] = {}
        self._private: dict[str, Destination] = {}
        self._private_spelling: dict[Destination, str] = {}

    def parse(self, text: str) -> Destination:
        """The first mention of `/temp-queue/x` creates it, for this connection alone."""
        destination = self._parsed.get(text)
        if destination is None:
            parts: list[str] = []
            for part in text.split(",", MAX_MEMBERS):
                parts.append(self._member(part.strip(), kind_of(parts[0]) if parts else QUEUE))
            destination = parse_destination(",".join(parts))
            if len(self._parsed) < _MAX_CACHED and len(text) < _MAX_CACHED_LENGTH:
                self._parsed[text] = destination
        return destination

    def spell(self, destination: Destination) -> str:
        """Escaped, ready for a header."""
        text = self._spelled.get(destination)
        if text is None:
            parts = (
                self._private_spelling.get(member) or _PREFIXES[kind_of(member)] + name_of(member)
                for member in members(destination)
            )
            text = escape(",".join(parts), self._version)
            if len(self._spelled) < _MAX_CACHED and len(text) < _MAX_CACHED_LENGTH:
                self._spelled[destination] = text
        return text

    def _member(self, text: str, default_kind: str) -> str:
        prefix = text[: text.find("/", 1) + 1]
        if prefix in _SHARED:
            return _SHARED[prefix] + text.removeprefix(prefix)
        if prefix not in _PRIVATE:
            return parse_destination(text, default_kind)
        if text not in self._private:
            parse_destination(text.removeprefix(prefix))
            name = f"{_PRIVATE[prefix]}{self._session.id}:{len(self._private) + 1}"
            destination = Destination(name)
            self._session.create(destination)
            self._private[text], self._private_spelling[destination] = destination, text
        return self._private[text]
