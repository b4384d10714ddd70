"""Listener and broker URIs, with ActiveMQ's spellings."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import unquote, urlsplit

from batonmq.model.errors import BatonError, quoted

HIDDEN: Final = "***"

_COMPOSITE = re.compile(r"(failover|static|masterslave):(?://)?(.*)", re.IGNORECASE | re.DOTALL)
_LIST_AND_OPTIONS = re.compile(r"\(([^()]*)\)\s*(?:\?(.*))?", re.DOTALL)
_NEXT_MEMBER = re.compile(r",(?=\s*(?:[\w+]+://|$))")  # An option's value may hold commas too.
_LOGIN = re.compile(r"(//[^/:]*:).*@", re.DOTALL)
_SECRET_OPTION = re.compile(r"((?:password|passwd|pwd|passcode|secret|token)\w*=)[^&]*", re.I)


class InvalidUri(BatonError):
    pass


@dataclass(frozen=True)
class Uri:
    scheme: str
    host: str
    port: int
    options: Mapping[str, str] = field(default_factory=dict, hash=False)  # Keys in lower case.

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@dataclass(frozen=True)
class CompositeUri:
    scheme: str  # "failover", "static" or "masterslave"; empty for one plain URI.
    members: tuple[Uri, ...]
    options: Mapping[str, str] = field(default_factory=dict)


def parse_uri(text: str) -> Uri:
    uri = _split(text.strip())
    if uri is None or not uri.scheme:
        raise InvalidUri(f"{shown(text)} is not an address; write it as tcp://127.0.0.1:61616")
    return uri


def parse_address(text: str) -> Uri:
    """`host:port`, as the admin port is written. Its scheme is empty, `http` or `https`."""
    bare = text.strip()
    uri = _split(bare if "://" in bare else f"//{bare}")
    if uri is None or uri.scheme not in ("", "http", "https"):
        raise InvalidUri(f"{shown(text)} is not a host and port; write it as 127.0.0.1:8161")
    return uri


def _split(text: str) -> Uri | None:
    try:
        parts = urlsplit(text)
        host, port = parts.hostname, parts.port
        (host or "").encode("idna")  # The resolver would raise this later, and not as an OSError.
    except ValueError:
        return None
    if not host or port is None or " " in host or not host.isprintable():
        return None
    if "@" in parts.netloc:
        raise InvalidUri(f"{shown(text)} holds a login; give the user and password separately")
    return Uri(parts.scheme, host, port, parse_options(parts.query))


def parse_composite(text: str) -> CompositeUri:
    """`failover:(tcp://a:1,tcp://b:2)?randomize=false` and its kin, or one plain URI."""
    found = _COMPOSITE.fullmatch(text.strip())
    if found is None:
        return CompositeUri("", (parse_uri(text),))
    scheme, listed, query = found[1].lower(), found[2].strip(), ""
    if enclosed := _LIST_AND_OPTIONS.fullmatch(listed):
        listed, query = enclosed[1], enclosed[2] or ""
    elif "(" not in listed and ")" not in listed:
        listed, _, query = listed.partition("?")
    else:
        listed = ""
    members = tuple(parse_uri(part) for part in _NEXT_MEMBER.split(listed) if part.strip())
    if not members:
        raise InvalidUri(
            f"{shown(text)} is not a list of brokers; write it as "
            f"{scheme}:(tcp://127.0.0.1:61616,tcp://127.0.0.1:61617)"
        )
    return CompositeUri(scheme, members, parse_options(query))


def parse_options(query: str) -> dict[str, str]:
    """Options are joined by `&`, by `&amp;` when pasted from XML, or by `;` as in Artemis."""
    pairs = (part.partition("=") for part in re.split("&amp;|[&;]", query) if part.strip())
    return {unquote(key).strip().lower(): unquote(value).strip() for key, _, value in pairs}


def parse_flag(name: str, value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise InvalidUri(f"{name} is {quoted(value)}; write true or false")
    return value.lower() == "true"


def parse_count(name: str, value: str, least: int = 0) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", value) or int(value) < least:
        raise InvalidUri(f"{name} is {quoted(value)}; write a whole number, {least} or more")
    return int(value)


def hide_secrets(url: str) -> str:
    """Any URL, well formed or not, without the passwords in its login or its options."""
    return _LOGIN.sub(rf"\1{HIDDEN}@", _SECRET_OPTION.sub(rf"\1{HIDDEN}", url))


def shown(url: str) -> str:
    """A URL as an error message may quote it."""
    return quoted(hide_secrets(url), 160)
