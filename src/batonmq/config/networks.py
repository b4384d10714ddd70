"""What a `[[network]]` asks for."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final
from urllib.parse import urlsplit

from batonmq.config.schema import Network
from batonmq.model.destination import Destination, members, parse_destination
from batonmq.model.errors import quoted
from batonmq.model.suggest import suggest
from batonmq.model.uri import InvalidUri, Uri, parse_count, parse_options, parse_uri, shown

MAX_TTL: Final = 64
MULTICAST_OPTIONS: Final = (
    "group",
    "timeToLive",
    "networkInterface",
    "joinNetworkInterface",
    "interface",
    "loopBackMode",
    "keepAliveInterval",
    "initialReconnectDelay",
    "maxReconnectDelay",
)

_DEFAULT_MULTICAST: Final = ("239.255.2.3", 6155)
_SCHEMES: Final = ("tcp", "nio", "auto", "ssl", "nio+ssl", "auto+nio", "auto+ssl", "auto+nio+ssl")
_LIST = re.compile(r"(static|masterslave|failover):(?://)?(.*)", re.IGNORECASE | re.DOTALL)
_MAX_DEPTH: Final = 3


@dataclass(frozen=True)
class Multicast:
    address: str
    port: int
    group: str
    time_to_live: int
    interface: str | None

    def __str__(self) -> str:
        return f"multicast://{self.address}:{self.port}"


@dataclass(frozen=True)
class Connector:
    settings: Network
    peers: tuple[tuple[Uri, ...], ...]  # For each bridge, the members of the group it goes to.
    multicast: Multicast | None
    include: tuple[Destination, ...]
    exclude: tuple[Destination, ...]
    always: tuple[Destination, ...]

    @property
    def name(self) -> str:
        return self.settings.name or self.settings.uri.strip()[:1024]


def parse_connector(settings: Network) -> Connector:
    text = settings.uri.strip()
    discovers = text.lower().startswith("multicast:")
    include, exclude, always = (
        tuple(one for pattern in patterns for one in members(parse_destination(pattern)))
        for patterns in (settings.include, settings.exclude, settings.always)
    )
    return Connector(
        settings,
        () if discovers else tuple(_bridges(text, 0)),
        parse_multicast(text) if discovers else None,
        include,
        exclude,
        always,
    )


def parse_multicast(text: str, more_options: Mapping[str, str] | None = None) -> Multicast:
    try:
        parts = urlsplit(text.strip())
        host, port = parts.hostname or "", parts.port or _DEFAULT_MULTICAST[1]
        host = _DEFAULT_MULTICAST[0] if host == "default" else host
        usable = parts.scheme == "multicast" and ipaddress.IPv4Address(host).is_multicast
    except ValueError:
        usable = False
    if not usable:
        raise InvalidUri(
            f"{shown(text)} is no multicast address; write it as "
            "multicast://239.255.2.3:6155?group=orders, or multicast://default"
        )
    options = {**parse_options(parts.query), **(more_options or {})}
    for name in options.keys() - {option.lower() for option in MULTICAST_OPTIONS}:
        raise InvalidUri(f"unknown option {quoted(name)}; {suggest(name, MULTICAST_OPTIONS)}")
    interfaces = (options.get(n) for n in ("joinnetworkinterface", "networkinterface", "interface"))
    hops = min(parse_count("timeToLive", options.get("timetolive", "1")), 255)
    return Multicast(
        host, port, options.get("group", "default"), hops, next(filter(None, interfaces), None)
    )


def _bridges(text: str, depth: int) -> list[tuple[Uri, ...]]:
    """`static:` makes a bridge of each entry. `masterslave:` and `failover:` make one of all."""
    found = _LIST.fullmatch(text)
    if found is None:
        uri = parse_uri(text)
        if uri.scheme not in _SCHEMES:
            raise InvalidUri(
                f"a bridge cannot use {uri.scheme}://; name a tcp:// or ssl:// listener"
            )
        return [(Uri("ssl" if uri.scheme.endswith("ssl") else "tcp", uri.host, uri.port),)]
    entries = _entries(found[2].strip()) if depth < _MAX_DEPTH else []
    bridges = [bridge for entry in entries for bridge in _bridges(entry, depth + 1)]
    if not bridges:
        raise InvalidUri(
            f"{shown(text)} is not a list of brokers; write it as "
            f"{found[1].lower()}:(tcp://127.0.0.1:61616,tcp://127.0.0.1:61617)"
        )
    if found[1].lower() == "static":
        return list(dict.fromkeys(bridges))
    return [tuple(dict.fromkeys(uri for bridge in bridges for uri in bridge))]


def _entries(text: str) -> list[str]:
    """Options after the list only tune reconnection, which needs no tuning here."""
    enclosed = text.startswith("(")
    if not enclosed and _LIST.fullmatch(text):
        return [text]
    entries, depth = [""], 0
    for place, character in enumerate(text[enclosed:], enclosed):
        depth += (character == "(") - (character == ")")
        if depth < 0:
            rest = text[place + 1 :].strip()
            return _filled(entries) if enclosed and rest[:1] in ("", "?") else []
        if character == "," and depth == 0:
            entries.append("")
        else:
            entries[-1] += character
    return [] if enclosed or depth else _filled(entries)


def _filled(entries: list[str]) -> list[str]:
    return [entry.strip() for entry in entries if entry.strip()]
