"""Listener and broker URIs, with ActiveMQ's spellings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from batonmq.model.errors import BatonError, quoted


class InvalidUri(BatonError):
    pass


@dataclass(frozen=True)
class Uri:
    scheme: str
    host: str
    port: int
    options: Mapping[str, str] = field(default_factory=dict)  # Keys are in lower case.

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_uri(text: str) -> Uri:
    try:
        parts = urlsplit(text.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or port is None:
        raise InvalidUri(f"{quoted(text)} is not an address; write it as tcp://127.0.0.1:61616")
    return Uri(parts.scheme, host, port, parse_options(parts.query))


def parse_options(query: str) -> dict[str, str]:
    pairs = parse_qsl(query, keep_blank_values=True)
    return {key.strip().lower(): value.strip() for key, value in pairs}
