"""ActiveMQ Classic's activemq.xml."""

import re
from typing import Final
from urllib.parse import quote

from batonmq.config.activemq import spring
from batonmq.config.activemq.classic_destinations import patterns_in, read_destinations
from batonmq.config.activemq.classic_security import read_security, read_ssl_context
from batonmq.config.activemq.classic_settings import VERDICTS, WRAPPERS
from batonmq.config.activemq.classic_store import read_store
from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.networks import MAX_TTL
from batonmq.config.schema import BRIDGES, Network
from batonmq.model.errors import BatonError
from batonmq.model.uri import parse_uri

_FOR_A_SLAVE = re.compile("replica|slave|backup", re.IGNORECASE)
_UNSERVED: Final = ("http", "https", "udp", "multicast", "xmpp", "peer")


def read_classic(root: Node, draft: Draft) -> None:
    home = draft.folder.parent if draft.folder.name == "conf" else draft.folder
    base = draft.properties.get("activemq.base")
    draft.properties.defaults |= {
        "activemq.home": str(home),
        "activemq.base": "${activemq.home}",
        "activemq.conf": "${activemq.base}/conf" if base else str(draft.folder),
        "activemq.data": "${activemq.base}/data",
    }
    spring.load_property_files(root, draft)
    console = spring.follow_imports(root, draft)
    root.unwrap(WRAPPERS)
    broker = root if root.key == "broker" else root.one("broker", "brokerService")
    if broker is None:
        root.error("holds no <broker>; name the file that does")
        return
    name = broker.get("brokerName") or "localhost"
    draft.set("name", name, next(iter(broker.peek("brokerName")), broker))
    read_store(broker, root, draft, name)
    read_destinations(broker, draft)
    read_security(broker, draft)
    connectors = broker.all("transportConnector")
    _read_replication(broker, connectors, draft)
    for connector in connectors:
        _read_listener(connector, draft)
    for connector in broker.all("networkConnector"):
        _read_network(connector, draft)
    read_ssl_context(broker, draft)
    if console is not None:
        _read_console(console, draft)
    reachable = any(draft.tables.get(key) for key in ("listen", "network", "replication"))
    if not reachable and all(
        node.text.startswith("vm:") for c in connectors for node in c.peek("uri")
    ):
        broker.error("has no transportConnector that another process can reach; add a tcp:// one")
    spring.ignore_boilerplate(root)
    VERDICTS.pass_on(root)


def _read_listener(connector: Node, draft: Draft) -> None:
    if (uri := connector.require("uri")) is None:
        return
    scheme = uri.partition(":")[0].lower()
    if scheme == "vm":
        connector.warn("vm:// serves code inside ActiveMQ's JVM; such clients must use tcp://")
        return connector.settle()
    if scheme in _UNSERVED:
        return connector.refuse(f"batonmq has no {scheme}:// transport; use tcp://, or ws://")
    address, _, query = re.sub(r"\s+", "", uri).partition("?")
    options = []
    for option in filter(None, query.split("&")):
        name, _, value = option.partition("=")
        if VERDICTS.knows(f"uri/{name.removeprefix('transport.')}"):
            connector.peek("uri")[0].add(name.removeprefix("transport."), value)
        else:
            options.append(option)
    if discovery := connector.get("discoveryUri"):
        options.append(f"discoveryUri={quote(discovery, safe=':/?=')}")
    draft.add("listen", f"{address}?{'&'.join(options)}".removesuffix("?"), connector)


def _read_network(connector: Node, draft: Draft) -> None:
    hops = connector.number("networkTTL") or 1
    limits = (connector.number(name) or hops for name in ("consumerTTL", "messageTTL"))
    include, exclude, always = (
        [pattern for node in connector.all(name) for pattern in patterns_in(node)]
        for name in (
            "dynamicallyIncludedDestinations",
            "excludedDestinations",
            "staticallyIncludedDestinations",
        )
    )
    if connector.flag("staticBridge"):
        include, exclude = always, exclude if always else ["queue://>", "topic://>"]
    elif include:
        include = list(dict.fromkeys(include + always))
    network = {
        "uri": connector.require("uri"),
        "name": connector.get("name"),
        "duplex": connector.flag("duplex"),
        "ttl": min(Network(uri="").ttl if n < 0 else min(n, MAX_TTL) for n in limits),
        "user": connector.credential("userName") or None,
        "password": connector.credential("password") or None,
        "include": include or None,
        "exclude": exclude or None,
        "always": always or None,
    }
    if network["uri"]:
        draft.add("network", network, connector)
    for user in draft.entries("users"):  # The brokers of a network mostly share one such login.
        if user.get("name") == network["user"] and BRIDGES not in user["groups"]:
            user["groups"].append(BRIDGES)


def _read_replication(broker: Node, connectors: list[Node], draft: Draft) -> None:
    """The pure master/slave pair of ActiveMQ 5.7 and before. Only the slave dials."""
    waits, stops = broker.flag("waitForSlave"), broker.flag("shutdownOnSlaveFailure")
    if slave := broker.one("masterConnector", "masterConnectorURI"):
        master = slave.value() if slave.is_attribute else slave.require("remoteURI")
        if found := _replication_address(master, slave):
            draft.replicate(slave, None, peers=[found[0]], tls=found[1] or None)
    elif waits or stops:
        origin = broker.peek("waitForSlave" if waits else "shutdownOnSlaveFailure")[0]
        own = next((c for c in connectors if _FOR_A_SLAVE.search(c.get("name") or "")), None)
        if own is None:
            origin.error(
                "replication needs a port of its own; add a transportConnector named "
                '"replication", and point the slave\'s remoteURI at it'
            )
        elif found := _replication_address(own.require("uri"), own):
            connectors.remove(own)
            settings = {"listen": found[0], "tls": found[1] or None, "wait_for_standby": waits}
            draft.replicate(own, None, **settings)
            draft.set("ha.preferred", bool(connectors), origin)


def _replication_address(text: str | None, origin: Node) -> tuple[str, bool] | None:
    try:
        uri = parse_uri(text) if text else None
    except BatonError as error:
        origin.error(error)
        return None
    return (uri.address, uri.scheme.endswith("ssl")) if uri else None


def _read_console(console: Node, draft: Draft) -> None:
    host, port = spring.console_address(console)
    if port is None:
        return
    if host not in (None, "127.0.0.1", "localhost") and not draft.entries("users"):
        console.warn("with no logins, the console is served only on 127.0.0.1; add users")
        host = None
    host = f"[{host}]" if host and ":" in host else host
    draft.set("admin", f"{host or '127.0.0.1'}:{port}", console)
