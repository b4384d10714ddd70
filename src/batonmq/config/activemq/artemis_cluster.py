"""A broker.xml's `ha-policy`, cluster connections and discovery."""

import re
from typing import Final

from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.networks import MAX_TTL
from batonmq.model.errors import BatonError, quoted
from batonmq.model.uri import Uri, parse_uri

# Artemis replicates through its client port, which a standby keeps closed here.
REPLICATION_PORT_OFFSET: Final = 2000

_PRIMARY: Final = ("master", "primary")
_BACKUP: Final = ("slave", "backup")
_NAMED_AS_PRIMARY = re.compile("master|primary|live", re.IGNORECASE)
_PEERS: Final = "batonmq.replication.peers"


class Cluster:
    def __init__(self, core: Node, draft: Draft) -> None:
        self._core, self._draft = core, draft
        self.told_of_core = False
        self._connectors = {node.get("name"): node for node in core.all("connector")}
        for node in self._connectors.values():
            node.settle()
        self._connections = core.all("cluster-connection")
        self._groups = {node.get("name"): node for node in core.all("discovery-group")}
        user, password = core.credential("cluster-user"), core.credential("cluster-password")
        self._secret = password or None
        self.login = (user or "ACTIVEMQ.CLUSTER.ADMIN.USER", password) if password else None
        self._announced: dict[int, str] = {}
        for group in core.all("broadcast-group"):
            address = _multicast(group)
            for uri in self._referenced(group).values():
                if address:
                    self._announced[uri.port] = address

    def announced(self, port: int) -> str | None:
        return self._announced.get(port)

    def read(self) -> None:
        others: dict[str, Uri] = {}
        for connection in self._connections:
            others |= self._read_connection(connection)
        for group in self._groups.values():
            group.settle()
        if policy := self._core.one("ha-policy"):
            if kind := policy.one("shared-store", "replication"):
                self._read_policy(kind, others)
            policy.all("live-only", "primary-only")

    def _referenced(self, parent: Node) -> dict[str, Uri]:
        found = {}
        for reference in parent.all("connector-ref"):
            name = (reference.value() or "").strip()
            if name not in self._connectors:
                reference.error(f"no connector is named {quoted(name)}; add it to <connectors>")
                continue
            text = "".join((self._connectors[name].value() or "").split())
            try:
                if not text.lower().startswith("vm:"):
                    uri = parse_uri(text)
                    tls = uri.options.get("sslenabled", "").lower() == "true"
                    found[name] = Uri("ssl" if tls else "tcp", uri.host, uri.port)
            except BatonError as error:
                self._connectors[name].error(error)
        return found

    def _read_connection(self, connection: Node) -> dict[str, Uri]:
        """Returns the other brokers that it names."""
        own = self._referenced(connection).values()
        static = connection.one("static-connectors")
        listed = self._referenced(static) if static else {}
        others = {name: uri for name, uri in listed.items() if uri not in own}
        members = ",".join(f"{uri.scheme}://{uri.address}" for uri in others.values())
        address = f"static:({members})" if others else None
        if reference := connection.one("discovery-group-ref"):
            name = reference.get("discovery-group-name")
            if name not in self._groups:
                reference.error(f"no discovery-group is named {quoted(name)}; add it")
            else:
                address = _multicast(self._groups[name])
        balancing = (connection.get("message-load-balancing") or "ON_DEMAND").upper()
        hops = connection.number("max-hops")
        if balancing == "STRICT":
            connection.warn("messages go only to brokers with consumers, as with ON_DEMAND")
        if balancing == "OFF" or hops == 0 or address is None:
            connection.ignore("it moves no messages, so no bridge is made")
            return others
        prefixes = connection.words("address")
        if any(prefix not in ("jms", "#") for prefix in prefixes):
            connection.error(
                "bridges cannot select addresses by their first letters; remove <address>"
            )
        user, password = self.login or (None, None)
        network = {
            "uri": address,
            "name": connection.get("name"),
            "ttl": min(max(hops or 1, 1), MAX_TTL),
            "user": user,
            "password": password,
        }
        self._draft.add("network", network, connection)
        return others

    def _read_policy(self, kind: Node, others: dict[str, Uri]) -> None:
        draft, replicated = self._draft, kind.key == "replication"
        if colocated := kind.one("colocated"):
            colocated.warn(
                "only the live broker runs, and no backup is started on request; give each backup "
                "a file, and colocate them with `batonmq run live.xml backup.xml`"
            )
            for backup in colocated.peek(*_BACKUP):
                backup.settle()
            if replicated:
                return colocated.settle()
        role = colocated.one(*_PRIMARY) if colocated else kind.one(*_PRIMARY, *_BACKUP)
        if role is None:
            return
        is_primary = role.key in _PRIMARY
        draft.set("ha.preferred", is_primary, role)
        draft.set("ha.allow_failback", role.flag("allow-failback", True), role)
        if not replicated:
            draft.set("ha.failover_on_shutdown", role.flag("failover-on-shutdown"), role)
        elif is_primary:
            self._replicate_as_primary(role)
        else:
            self._replicate_as_backup(role, others)

    def _replicate_as_primary(self, role: Node) -> None:
        own = [uri for each in self._connections for uri in self._referenced(each).values()]
        listeners = [parse_uri(text) for text in self._draft.entries("listen")]
        if listeners:
            port = own[0].port if own else listeners[0].port
            uri = next((uri for uri in listeners if uri.port == port), listeners[0])
            address, tls = _replication_address(Uri("", uri.host, port)), uri.scheme == "ssl"
            role.warn(
                f"its backup connects to {address}, and it first starts only with that backup"
            )
            self._draft.replicate(role, self._secret, listen=address, tls=tls or None)

    def _replicate_as_backup(self, role: Node, others: dict[str, Uri]) -> None:
        named = [uri for name, uri in others.items() if _NAMED_AS_PRIMARY.search(name)]
        candidates = named or list(others.values())
        if len(candidates) != 1 and _PEERS not in self._draft.properties.given:
            role.lack(
                f"the file does not say which broker is its primary; pass -D {_PEERS}=HOST:PORT, "
                f"with the primary's port plus {REPLICATION_PORT_OFFSET}"
            )
        primary = candidates[0] if candidates else Uri("tcp", "primary.invalid", 61616)
        peers, tls = [_replication_address(primary)], primary.scheme == "ssl"
        self._draft.replicate(role, self._secret, peers=peers, tls=tls or None)


def _replication_address(uri: Uri) -> str:
    above = uri.port + REPLICATION_PORT_OFFSET
    port = above if above < 65536 else uri.port - REPLICATION_PORT_OFFSET
    return Uri("", uri.host, port).address


def _multicast(group: Node) -> str | None:
    if group.peek("jgroups-file", "jgroups-channel"):
        if not group.peek("jgroups-file", "jgroups-channel")[0].used:
            group.refuse("batonmq has no JGroups; use a UDP group-address, or static-connectors")
        return None
    address, port = group.require("group-address"), group.require("group-port")
    interface = group.get("local-bind-address")
    options = f"?interface={interface}" if interface not in (None, "0.0.0.0") else ""
    return f"multicast://{address}:{port}{options}" if address and port else None
