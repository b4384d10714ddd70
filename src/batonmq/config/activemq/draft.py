"""The tables that an XML file stands for, and the settings that both dialects make alike."""

import os
from pathlib import Path
from typing import Any, Final

from batonmq.config.activemq.document import Node, Source
from batonmq.config.keystores import JAVA_SUFFIXES, conversion_advice
from batonmq.model.errors import quoted

SECRET_VARIABLE: Final = "BATONMQ_SECRET"
_PUBLIC_SECRET: Final = "no secret was given"


class Draft:
    def __init__(self, source: Source) -> None:
        self.tables: dict[str, Any] = {"listen": []}
        self.folder = source.path.absolute().parent
        self.properties = source.properties
        self._origins = source.findings.origins

    def set(self, key: str, value: object, origin: Node | None = None) -> None:
        """`key` is `name` or `section.name`. A value of None leaves the default."""
        if value is not None:
            section, _, name = key.rpartition(".")
            (self.tables.setdefault(section, {}) if section else self.tables)[name] = value
            if origin is not None:
                self._origins[key] = origin.place
                self._origins.setdefault(section or key, origin.place)

    def add(self, key: str, entry: Any, origin: Node) -> None:
        entries = self.tables.setdefault(key, [])
        if isinstance(entry, dict):
            entry = {name: value for name, value in entry.items() if value is not None}
        if entry not in entries:
            self._origins[f"{key}[{len(entries)}]"] = origin.place
            entries.append(entry)

    def entries(self, key: str) -> list[Any]:
        return list(self.tables.get(key, ()))

    def admit_anyone(self, origin: Node) -> None:
        self.set("allow_anonymous", True, origin)
        origin.warn("has no logins, so anyone who can reach it may connect and do anything")

    def locate(self, resource: str, base: Path) -> Path:
        """Java looks in the working directory, and then on the class path, which is this folder."""
        name = resource.removeprefix("file://").removeprefix("file:")
        name = name.partition(":")[2].lstrip("/") if name.startswith("classpath") else name
        near = os.path.exists(base / name) and not resource.startswith("classpath")
        return Path(os.path.abspath((base if near else self.folder) / name))

    def use_keystore(self, key: str, path: Path, password: str | None, origin: Node) -> None:
        """`key` is `cert` or `ca`."""
        if self.tables.get("tls", {}).get(key, str(path)) != str(path):
            origin.error("names a second keystore, and batonmq has one for all listeners; use one")
        elif path.suffix.lower() in JAVA_SUFFIXES and not os.path.exists(path):
            origin.error(
                f"{quoted(path, 200)} is missing; if it is JKS, {conversion_advice(str(path))}"
            )
        self.set(f"tls.{key}", str(path), origin)
        self.set("tls.key_password" if key == "cert" else "tls.ca_password", password, origin)

    def replicate(self, origin: Node, secret: str | None, **settings: object) -> None:
        """ActiveMQ lets either half of a pair go on alone, which can lose confirmed messages."""
        secret = self.properties.get(SECRET_VARIABLE) or secret
        if secret is None:
            remedy = f"give both brokers the same {SECRET_VARIABLE} in the environment"
            if self.tables.get("allow_anonymous") and not self.entries("acl"):
                origin.warn(
                    f"anyone who can reach the replication port may copy the store; {remedy}"
                )
            else:
                origin.lack(f"replication needs a secret; {remedy}")
        for name, value in {"secret": secret or _PUBLIC_SECRET, "peers": [], **settings}.items():
            self.set(f"replication.{name}", value, origin)
        given = self.properties.given
        if "batonmq.ha.lock" not in given:
            self.set("replication.on_peer_loss", "takeover", origin)
        if given.keys().isdisjoint(("batonmq.ha.lock", "batonmq.replication.on_peer_loss")):
            origin.warn(
                "a pair cannot tell a crash from a cut link, so the standby takes over from a lost "
                "master, and a master that loses its standby stops confirming; to survive either, "
                "pass both -D batonmq.ha.lock=URL (etcd or a database)"
            )
