"""Artemis's broker.xml."""

import os
from pathlib import Path
from typing import Final
from urllib.parse import quote

from batonmq.config.activemq.artemis_addresses import Addresses
from batonmq.config.activemq.artemis_cluster import Cluster
from batonmq.config.activemq.artemis_security import read_security
from batonmq.config.activemq.artemis_settings import VERDICTS, WRAPPERS
from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.activemq.spring import import_file, read_local
from batonmq.config.errors import ConfigError
from batonmq.config.store_urls import DEFAULT_PREFIX
from batonmq.config.units import format_duration, format_size
from batonmq.model.errors import BatonError, quoted
from batonmq.model.uri import parse_options, parse_uri

MAX_INCLUDES: Final = 64

_OFFERED: Final = {"amqp", "stomp", "mqtt", "openwire"}
_NATIVE: Final = {"core", "hornetq"}
_OPTIONS: Final = {
    "needClientAuth": "needClientAuth",
    "wantClientAuth": "wantClientAuth",
    "connectionsAllowed": "maximumConnections",
    "amqpIdleTimeout": "amqpIdleTimeout",
}


def read_artemis(root: Node, draft: Draft) -> None:
    beside = draft.folder.parent if draft.folder.name == "etc" else draft.folder
    instance = Path(draft.properties.get("artemis.instance") or beside)
    draft.properties.defaults |= {
        "artemis.instance": str(instance),
        "artemis.instance.etc": str(draft.folder),
    }
    _follow_includes(root, draft)
    root.unwrap(WRAPPERS)
    core = root if root.key == "core" else root.one("core")
    if core is None:
        root.error("holds no <core>; name the broker.xml that does")
        return
    draft.set("name", core.get("name") or "localhost", next(iter(core.peek("name")), core))
    draft.set("virtual_topics", [])
    _read_store(core, draft, instance)
    cluster, addresses = Cluster(core, draft), Addresses(core, draft)
    for acceptor in core.all("acceptor"):
        _read_acceptor(acceptor, draft, cluster, instance)
    if not draft.entries("listen"):
        core.error("has no acceptor that another process can reach; add a tcp:// one")
    elif not any(node.peek("protocols") for node in core.peek("acceptor")):
        _warn_of_core(core)
    for jms in root.all("jms"):  # As Artemis 1 declared them.
        for node in jms.all("queue", "topic"):
            draft.add("destinations", f"{node.key}://{node.require('name') or '?'}", node)
    read_security(core, draft, addresses, cluster.login)
    cluster.read()
    VERDICTS.pass_on(root)


def _follow_includes(root: Node, draft: Draft) -> None:
    for _ in range(MAX_INCLUDES):
        node = next((n for n in root.walk() if n.key == "include" and n.peek("href")), None)
        if node is None or node.parent is None:
            return
        href = node.require("href")
        path = read_local(draft, href, node) if href else None
        included = import_file(path, node) if path else None
        siblings, place = node.parent.children, node.parent.children.index(node)
        siblings[place : place + 1] = [included] if included else []
        if included is not None:
            included.parent, included.used = node.parent, False
    raise ConfigError(f"more than {MAX_INCLUDES} files are included, or one includes itself")


def _read_store(core: Node, draft: Draft, instance: Path) -> None:
    journal = core.get("journal-directory") or "data/journal"
    origin = next(iter(core.peek("journal-directory")), core)
    draft.set("store.url", os.path.abspath(instance / journal), origin)
    if (limit := core.size("global-max-size") or 0) > 0:
        draft.set("memory_limit", format_size(limit), core.peek("global-max-size")[0])
    if database := core.one("database-store"):
        table = database.get("message-table-name") or "MESSAGES"
        options = {
            "user": database.credential("jdbc-user"),
            "password": database.credential("jdbc-password"),
            "prefix": None if table.upper() == "MESSAGES" else f"{DEFAULT_PREFIX}{table}_",
        }
        added = "&".join(f"{key}={quote(text, safe='')}" for key, text in options.items() if text)
        if url := database.require("jdbc-connection-url"):
            draft.set(
                "store.url", f"{url}{'&' if '?' in url else '?'}{added}".rstrip("?&"), database
            )
        if lease := database.seconds("jdbc-lock-expiration"):
            draft.set("ha.lease", format_duration(lease), database)


def _read_acceptor(acceptor: Node, draft: Draft, cluster: Cluster, instance: Path) -> None:
    text = (acceptor.value() or "").strip()
    if not text and acceptor.text:
        return acceptor.settle()  # Its placeholder has been reported.
    if text.lower().startswith("vm:"):
        return acceptor.ignore("vm:// serves code inside Artemis's JVM")
    address, _, query = text.partition("?")
    try:
        uri = parse_uri(address)
    except BatonError as error:
        return acceptor.refuse(str(error))
    for name, value in parse_options(query).items():
        acceptor.add(name, value)
    protocols = {name.lower() for name in acceptor.words("protocols")}
    for name in sorted(protocols - _OFFERED - _NATIVE):
        acceptor.error(f"{quoted(name)} is no protocol; check its spelling")
    if protocols & _NATIVE and not cluster.told_of_core:
        cluster.told_of_core = True
        _warn_of_core(acceptor)
    offered = protocols & _OFFERED
    scheme = next(iter(offered)) if len(offered) == 1 and offered != {"openwire"} else "tcp"
    if protocols and scheme == "tcp" and offered != _OFFERED:
        acceptor.warn(
            "this port serves all of OpenWire, AMQP, STOMP and MQTT, with the same logins"
        )
    given = {ours: acceptor.get(theirs) for theirs, ours in _OPTIONS.items()}
    if acceptor.flag("sslEnabled"):
        scheme = "ssl" if scheme == "tcp" else f"{scheme}+ssl"
        _read_keystores(acceptor, draft, instance)
    else:
        given["needClientAuth"] = given["wantClientAuth"] = None
    if scheme in ("tcp", "ssl") and (group := cluster.announced(uri.port)):
        given["discoveryUri"] = quote(group, safe=":/")
    options = "&".join(f"{key}={text}" for key, text in given.items() if text not in (None, "-1"))
    draft.add("listen", f"{scheme}://{uri.address}?{options}".removesuffix("?"), acceptor)
    _read_virtual_topics(acceptor, draft)


def _warn_of_core(origin: Node) -> None:
    origin.warn(
        "batonmq does not offer Artemis's Core (or HornetQ) protocol; "
        "its clients must use OpenWire, AMQP, STOMP or MQTT"
    )


def _read_keystores(acceptor: Node, draft: Draft, instance: Path) -> None:
    for key, name in (("cert", "keyStore"), ("ca", "trustStore")):
        if resource := acceptor.get(f"{name}Path"):
            password = acceptor.credential(f"{name}Password")
            draft.use_keystore(key, draft.locate(resource, instance), password, acceptor)


def _read_virtual_topics(acceptor: Node, draft: Draft) -> None:
    """`Consumer.*.>;2`: a pattern of queues, and how many of its words name the consumer."""
    for entry in acceptor.words("virtualTopicConsumerWildcards"):
        pattern, _, rest = entry.partition(";")
        words, count = pattern.split("."), rest.partition(";")[0]
        if count not in map(str, range(1, len(words))):
            acceptor.error(f"{quoted(entry)} is no virtual topic; write it as Consumer.*.%3E%3B2")
            continue
        prefix, topic = ".".join(words[: int(count)]), ".".join(words[int(count) :])
        draft.add("virtual_topics", {"topic": topic, "prefix": f"{prefix}."}, acceptor)
