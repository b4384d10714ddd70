"""Where an activemq.xml keeps its messages, how it locks them, and how much room they get."""

import os
import re
from typing import Final
from urllib.parse import quote

from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.activemq.spring import class_of, path_in, referenced
from batonmq.config.store_urls import DEFAULT_PREFIX
from batonmq.config.units import format_duration, format_size
from batonmq.config.validate import MAX_LEASE, MIN_LEASE, MIN_RENEWAL
from batonmq.model.errors import quoted

_ADAPTERS: Final = """kahaDB mKahaDB levelDB amqPersistenceAdapter amqPersistenceAdapterFactory
    kahaPersistenceAdapter jdbcPersistenceAdapter journalPersistenceAdapterFactory
    journaledJDBC""".split()
_ENGINES: Final = {"postgres": "postgresql", "mysql": "mysql", "mariadb": "mariadb"}
_ACTIVEMQ_LEASE: Final = 10.0
_SAFETY_PROPERTY = re.compile("ssl|tls|keystore|truststore|connectionproperties|schema|initsql")


def read_store(broker: Node, root: Node, draft: Draft, name: str) -> None:
    data = path_in(broker, root, "dataDirectory", "dataDirectoryFile") or "activemq-data"
    adapter = broker.one(*_ADAPTERS)
    if adapter is not None and (source := adapter.one("dataSource")):
        draft.set("store.url", _database(source, adapter, root), adapter)
    else:
        names = ("directory", "dataDirectory", "dataDirectoryFile")
        directory = path_in(adapter, root, *names) if adapter else None
        directory = directory or os.path.join(data, re.sub(r"[^\w.:-]", "_", name), "KahaDB")
        origin = adapter or broker
        absolute = os.path.abspath(directory.removeprefix("file:"))
        draft.set("store.url", absolute, origin)
        if not os.path.isabs(directory.removeprefix("file:")):
            origin.warn(
                f"the store is {quoted(absolute, 200)}: as in ActiveMQ, a relative path depends on "
                "the working directory; give an absolute one"
            )
        if origin.key not in ("broker", "kahadb", "mkahadb"):
            origin.warn("batonmq keeps its own journal in this directory instead")
    if adapter is not None:
        _read_locker(adapter, root, draft)
    if usage := broker.one("systemUsage"):
        _read_usage(usage, draft)


def _database(reference: Node, adapter: Node, root: Node) -> str | None:
    prefix = _table_prefix(adapter)
    if (bean := referenced(reference, root)) is None:
        return None
    url = bean.get("url", "jdbcUrl")
    kind = ":".join(url.split(":")[:2]) if url else class_of(bean)
    engine = next((name for word, name in _ENGINES.items() if word in kind.lower()), None)
    if engine is None:
        bean.refuse(
            f"the database {quoted(kind)} is not supported; use PostgreSQL, MySQL or MariaDB, "
            "or a kahaDB directory"
        )
        return None
    if url is None:
        port = bean.get("portNumber", "port")
        host = (bean.get("serverName") or "localhost") + (f":{port}" if port else "")
        url = f"jdbc:{engine}://{host}/{quote(bean.get('databaseName') or '')}"
    options = {
        "user": bean.credential("username", "user"),
        "password": bean.credential("password"),
        "prefix": prefix,
    }
    for setting in (child for child in bean.children if not child.used):
        if _SAFETY_PROPERTY.search(setting.key):
            setting.refuse("is not read from the bean; give it as an option of the URL")
        elif setting.key in ("id", "class", "name"):
            setting.settle()
        else:
            setting.ignore("tunes Java's driver or pool")
    added = "&".join(f"{name}={quote(value, safe='')}" for name, value in options.items() if value)
    return f"{url}{'&' if '?' in url else '?'}{added}".rstrip("?&")


def _table_prefix(adapter: Node) -> str | None:
    """Groups that shared a database under different table names must stay apart."""
    if (statements := adapter.one("statements")) is None:
        return None
    names = statements.get("tablePrefix"), statements.get("messageTableName")
    words = re.findall("[a-z0-9]+", " ".join(filter(None, names)).lower())
    return DEFAULT_PREFIX + "".join(f"{word}_" for word in words) if words else None


def _read_locker(adapter: Node, root: Node, draft: Draft) -> None:
    locker = adapter.one("lease-database-locker", "database-locker", "transact-database-locker")
    if source := adapter.one("lockDataSource") or (locker and locker.one("dataSource")):
        url = _database(source, locker if locker and locker.peek("statements") else adapter, root)
        if url != draft.tables.get("store", {}).get("url"):
            draft.set("ha.lock", url, source)
    if locker is None or locker.key != "lease-database-locker":
        return
    asked = locker.seconds("lockAcquireSleepInterval") or _ACTIVEMQ_LEASE
    lease = min(max(asked, MIN_LEASE), MAX_LEASE)
    if lease != asked:
        locker.warn(f"a lease lasts from 100ms to 1h, so this one is {format_duration(lease)}")
    draft.set("ha.lease", format_duration(lease), locker)
    period = adapter.seconds("lockKeepAlivePeriod")
    if period is not None and MIN_RENEWAL <= period <= lease / 2:
        draft.set("ha.renew_every", format_duration(period), adapter)
    elif period is not None:
        adapter.peek("lockKeepAlivePeriod")[0].warn(
            f"would not renew a lease of {format_duration(lease)} in good time; "
            "batonmq renews it six times in each lease instead"
        )


def _read_usage(usage: Node, draft: Draft) -> None:
    for name, key in (("memoryUsage", "memory_limit"), ("storeUsage", "store.limit")):
        if (node := usage.one(name)) and (limit := node.size("limit") or 0) > 0:
            draft.set(key, format_size(limit), node)
    wait = usage.seconds("sendFailIfNoSpaceAfterTimeout") or 0
    if usage.flag("sendFailIfNoSpace") or wait > 0:
        draft.set("store.full_wait", format_duration(max(wait, 0)), usage)
