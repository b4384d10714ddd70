"""From a file to a checked `Config`. A reader for another format need only produce the tables."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from batonmq.config.convert import Converter
from batonmq.config.errors import ConfigError, Findings
from batonmq.config.schema import Config
from batonmq.config.toml_reader import parse_toml, read_text
from batonmq.config.validate import check_ports, check_settings, is_url
from batonmq.model.destination import parse_destination
from batonmq.model.uri import parse_address

INSTANCE_FILE: Final = "batonmq.toml"


def load_config(
    path: str | Path | None, defines: Mapping[str, str] | None = None, admin: str | None = None
) -> Config:
    """With no path, the defaults. `defines` fill placeholders ahead of the environment."""
    return require(*read_config(path, defines, admin))


def require(config: Config | None, findings: Findings) -> Config:
    if config is None or findings.lacking:
        first, *others = findings.errors + findings.lacking
        more = f" (and {len(others)} more; `batonmq check` lists them)" if others else ""
        raise ConfigError(first + more)
    return config


def read_config(
    path: str | Path | None, defines: Mapping[str, str] | None = None, admin: str | None = None
) -> tuple[Config | None, Findings]:
    """Like `load_config`, but returns every finding. The config is None if one is an error."""
    file = None if path is None else config_file(path)
    findings = Findings(str(file or "the default configuration"))
    placeholders = {**os.environ, **(defines or {})}
    try:
        tables = {} if file is None else _read_tables(file, placeholders, findings)
    except ConfigError as error:
        findings.error("", error)
        return None, findings
    if file is not None and not tables and not findings.errors:
        findings.warn("", "it sets nothing, so every default applies; check that it is whole")
    if admin is not None:
        tables["admin"] = admin
        findings.origins.pop("admin", None)
    base = Path.cwd() if file is None else file.absolute().parent
    return build_config(tables, base, placeholders, findings), findings


def _read_tables(file: Path, placeholders: Mapping[str, str], findings: Findings) -> dict[str, Any]:
    text = read_text(file)
    if not text.lstrip().startswith("<") and file.suffix.lower() != ".xml":
        return parse_toml(text)

    from batonmq.config.activemq.reader import read_xml  # A TOML file need not wait for it.

    return read_xml(text, file, placeholders, findings)


def config_file(path: str | Path) -> Path:
    """An instance's directory stands for the file in it."""
    if not os.path.isdir(path):
        return Path(re.sub("^xbean:(file:)?", "", str(path)))
    files = [Path(path, name) for name in (INSTANCE_FILE, "conf/activemq.xml", "etc/broker.xml")]
    return next(filter(os.path.exists, files), files[0])


def build_config(
    tables: Mapping[str, Any], base: Path, placeholders: Mapping[str, str], findings: Findings
) -> Config | None:
    config = Converter(placeholders, findings).section(Config, tables)
    if config is None or findings.errors:
        return None  # Rules judged on stand-in defaults would report mistakes nobody made.
    config = _resolve_paths(config, base)
    listeners = check_ports(config, findings)
    if config.allow_anonymous is None:
        private = all(listener.uri.is_loopback for listener in listeners)
        config = replace(config, allow_anonymous=private and not config.users)
    check_settings(config, findings)
    return None if findings.errors else _one_spelling(config)


def _resolve_paths(config: Config, base: Path) -> Config:
    def resolve(text: str | None) -> str | None:
        if text is None:
            return None
        text = text.strip()
        if not text or is_url(text):
            return text
        return os.path.abspath(base / os.path.expanduser(text))

    store, tls = config.store, config.tls
    return replace(
        config,
        store=replace(store, url=resolve(store.url), archive=resolve(store.archive)),
        ha=replace(config.ha, lock=config.ha.lock and config.ha.lock.strip()),
        tls=replace(tls, cert=resolve(tls.cert), key=resolve(tls.key), ca=resolve(tls.ca)),
    )


def _one_spelling(config: Config) -> Config:
    def spelt(rules: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(replace(r, destination=parse_destination(r.destination)) for r in rules)

    return replace(
        config,
        admin=parse_address(config.admin).address,
        acl=spelt(config.acl),
        policy=spelt(config.policy),
        forward=spelt(config.forward),
    )
