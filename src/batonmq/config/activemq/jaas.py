"""Logins from a JAAS `login.config` and its property files."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from batonmq.config.activemq.document import Node, split_words
from batonmq.config.activemq.draft import Draft
from batonmq.config.activemq.properties import read_properties
from batonmq.config.errors import ConfigError
from batonmq.config.password_hashes import ARTEMIS_HASH
from batonmq.config.toml_reader import read_text
from batonmq.model.errors import quoted

_TOKEN = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"([^"]*)"|([{};=]|[^\s{};="]+)', re.DOTALL)
_LOGGING_MODULES: Final = ("AuditLoginModule",)


@dataclass(frozen=True)
class Stock:
    """What the `login.config` that comes with the broker says."""

    domains: tuple[str, ...]
    users: str
    groups: str


@dataclass
class Logins:
    users: list[dict[str, Any]] = field(default_factory=list)
    guest_group: str | None = None  # Of clients that give no name, if they are let in.
    absent: list[Path] = field(default_factory=list)


def read_logins(draft: Draft, domain: str, stock: Stock, origin: Node) -> Logins:
    given = draft.properties.get("java.security.auth.login.config")
    path = draft.locate(given.removeprefix("=") if given else "login.config", draft.folder)
    logins = Logins()
    try:
        if os.path.exists(path):
            modules = _modules(read_text(path, "latin-1"), domain)
        elif domain in stock.domains and not given:
            modules = [("PropertiesLoginModule", {})]
        else:
            raise ConfigError(
                f"it is missing, so what {quoted(domain)} means is unknown; provide it"
            )
        for module, options in modules:
            if module == "PropertiesLoginModule":
                folder = path.parent / options.get("basedir", "")
                names = options.get("user", stock.users), options.get("group", stock.groups)
                users, groups = (folder / draft.properties.fill(name) for name in names)
                _add_users(logins, users, groups)
            elif module == "GuestLoginModule":
                logins.guest_group = options.get("group", "guests")
            elif module not in _LOGGING_MODULES:
                raise ConfigError(
                    f"{quoted(domain)} uses {quoted(module)}, and batonmq has no LDAP, Kerberos or "
                    "certificate logins; list the users in property files"
                )
    except ConfigError as error:
        origin.error(f"{quoted(path, 200)}: {error}")
    return logins


def _modules(text: str, domain: str) -> list[tuple[str, dict[str, str]]]:
    tokens = [found[found.lastindex] for found in _TOKEN.finditer(text) if found.lastindex]
    starts = (n + 2 for n in range(len(tokens)) if tokens[n : n + 2] == [domain, "{"])
    statements: list[list[str]] = [[]]
    for token in tokens[next(starts, len(tokens)) :]:
        if token == "}":
            break
        if token == ";":
            statements.append([])
        else:
            statements[-1].append(token)
    modules = [_module(words) for words in statements if words]
    if not modules:
        raise ConfigError(f"it has no entry {quoted(domain)}; add one, or name another")
    return modules


def _module(words: list[str]) -> tuple[str, dict[str, str]]:
    """A class, a flag, and then `name = value` for each option."""
    names = (name.rpartition(".")[2].lower() for name in words[2::3])
    pairs = zip(names, words[4::3], strict=False)
    options = {"group" if name == "role" else name: value for name, value in pairs}
    return words[0].rpartition(".")[2], options


def _add_users(logins: Logins, users: Path, groups: Path) -> None:
    if absent := [path for path in (users, groups) if not os.path.exists(path)]:
        logins.absent += absent
        return
    members = {group: set(split_words(names)) for group, names in read_properties(groups).items()}
    for name, password in read_properties(users).items():
        is_hash = ARTEMIS_HASH.fullmatch(password.strip())
        if password.startswith("ENC(") and not is_hash:
            raise ConfigError(
                f"the password of {quoted(name)} in {quoted(users.name)} is encrypted for Java; "
                "give it in clear"
            )
        secret = {"password_hash": password.strip()} if is_hash else {"password": password}
        own = [group for group, names in members.items() if name in names]
        logins.users.append({"name": name, **secret, "groups": own})
