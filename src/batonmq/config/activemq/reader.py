"""From XML to the tables that `build_config` takes."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from batonmq.config.activemq.artemis import read_artemis
from batonmq.config.activemq.classic import read_classic
from batonmq.config.activemq.document import Source, parse_xml, split_words
from batonmq.config.activemq.draft import Draft
from batonmq.config.activemq.properties import Properties
from batonmq.config.errors import ConfigError, Findings
from batonmq.model.errors import BatonError, quoted
from batonmq.model.uri import parse_uri

OVERRIDE_PREFIX: Final = "batonmq."

_READERS: Final = {
    "beans": read_classic,
    "blueprint": read_classic,
    "broker": read_classic,
    "configuration": read_artemis,
    "core": read_artemis,
}
_USUAL_PORT, _USUAL_ADMIN_PORT, _ADMIN_PORTS = 61616, 8161, 11_000


def read_xml(text: str, path: Path, given: Mapping[str, str], findings: Findings) -> dict[str, Any]:
    source = Source(path, Properties(given), findings)
    root, draft = parse_xml(text, source), Draft(source)
    if root.key not in _READERS:
        raise ConfigError(
            f"line {root.line}: {quoted(root.name)} begins neither an activemq.xml nor a "
            "broker.xml; name one of those"
        )
    _READERS[root.key](root, draft)
    draft.tables.setdefault("admin", f"127.0.0.1:{_admin_port(draft)}")
    tables: dict[str, Any] = _escaped(draft.tables)
    for name, value in given.items():
        if name.startswith(OVERRIDE_PREFIX):
            section, _, key = name.removeprefix(OVERRIDE_PREFIX).rpartition(".")
            table = tables.setdefault(section, {}) if section else tables
            if not isinstance(table, dict):
                raise ConfigError(
                    f"-D {name} cannot set one entry of a list; use `batonmq convert`"
                )
            table[key] = split_words(value) if key in ("peers", "admin_hosts") else value
    return tables


def _admin_port(draft: Draft) -> int:
    """As far above 8161 as the first port is above 61616, so that neighbours get different ones."""
    try:
        port = parse_uri(draft.entries("listen")[0]).port
    except (IndexError, BatonError):
        port = 0
    port = port or zlib.crc32(str(draft.tables.get("store")).encode(errors="replace"))
    return _USUAL_ADMIN_PORT + (port - _USUAL_PORT) % _ADMIN_PORTS


def _escaped(value: Any) -> Any:
    """Placeholders have been filled, so any `${` that is left is text."""
    if isinstance(value, dict):
        return {key: _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_escaped(each) for each in value]
    return value.replace("${", "$${") if isinstance(value, str) else value
