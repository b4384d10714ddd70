"""The options that a user gives a reader or a writer."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Final

from batonmq.model.errors import BatonError, quoted
from batonmq.model.suggest import suggest
from batonmq.model.uri import parse_count, parse_flag

_SPARKS_OWN: Final = ("checkpointlocation", "queryname", "paths")
_MAX_COUNT: Final = 2**62


class WrongOption(BatonError):
    pass


class Options:
    """Names are matched whatever their case. One that `use` does not take is refused."""

    def __init__(self, given: Mapping[str, str], use: str, known: Iterable[str]) -> None:
        self._given = {name.lower(): str(given[name]) for name in given}
        self._use = use
        names = {name.lower(): name for name in known}
        for name in self._given:
            if name not in names and name not in _SPARKS_OWN:
                raise WrongOption(
                    f"{use} has no option {quoted(name)}; {suggest(name, names.values())}"
                )

    def get(self, name: str) -> str | None:
        return self._given.get(name.lower()) or None

    def required(self, name: str, example: str) -> str:
        if (value := self.get(name)) is None:
            raise WrongOption(f'{self._use} needs {name}; add .option("{name}", "{example}")')
        return value

    def count(self, name: str, default: int, least: int = 1) -> int:
        text = self.get(name)
        return default if text is None else min(parse_count(name, text, least), _MAX_COUNT)

    def flag(self, name: str, default: bool) -> bool:
        return default if (text := self.get(name)) is None else parse_flag(name, text)

    def time(self, name: str, default: int) -> int:
        return default if (text := self.get(name)) is None else parse_time(name, text)


def parse_time(name: str, text: str) -> int:
    """Milliseconds since 1970, from that or from ISO 8601. Without a zone it is UTC."""
    if text.isascii() and text.isdigit() and 8 < len(text) < 15:
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
        return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
    except ValueError:
        raise WrongOption(f"{name} is {quoted(text)}; write it as 2026-03-01T09:30:00Z") from None
