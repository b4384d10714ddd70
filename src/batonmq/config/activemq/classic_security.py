"""An activemq.xml's logins, rights and keystores."""

from pathlib import Path
from typing import Final

from batonmq.config.activemq.classic_destinations import EVERYTHING, patterns_in
from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.activemq.jaas import Stock, read_logins
from batonmq.config.activemq.rights import grant_onward_writes, without_right
from batonmq.config.activemq.spring import read_local
from batonmq.model.destination import is_temporary
from batonmq.model.errors import quoted

_STOCK: Final = Stock(
    ("activemq", "activemq-domain", "PropertiesLogin"), "users.properties", "groups.properties"
)


def read_security(broker: Node, draft: Draft) -> None:
    guest_group = None
    plugin = broker.one("simpleAuthenticationPlugin", "jaasAuthenticationPlugin")
    if plugin is not None:
        read = _read_jaas if plugin.key.startswith("jaas") else _read_simple
        guest_group = read(plugin, draft)
        draft.set("allow_anonymous", guest_group is not None, plugin)
    elif not any("authentication" in child.key for child in broker.children):
        draft.admit_anyone(broker)
    if authorization := broker.one("authorizationPlugin"):
        _read_rights(authorization, draft, guest_group)
        grant_onward_writes(draft, authorization)


def _read_simple(plugin: Node, draft: Draft) -> str | None:
    """Returns the group of anonymous clients, if they are let in."""
    for node in plugin.all("authenticationUser"):
        user = {
            "name": node.credential("username"),
            "password": node.credential("password"),
            "groups": node.words("groups"),
        }
        draft.add("users", user, node)
    group = plugin.get("anonymousGroup") or "anonymous"
    return group if plugin.flag("anonymousAccessAllowed") else None


def _read_jaas(plugin: Node, draft: Draft) -> str | None:
    logins = read_logins(draft, plugin.get("configuration") or "activemq-domain", _STOCK, plugin)
    for path in logins.absent:
        plugin.lack(f"its logins are in {quoted(path, 200)}, which is missing; provide it")
    for user in logins.users:
        draft.add("users", user, plugin)
    return logins.guest_group


def _read_rights(plugin: Node, draft: Draft, guest_group: str | None) -> None:
    def groups(entry: Node, right: str) -> list[str]:
        named = entry.words(right)
        return list(dict.fromkeys([*named, "anonymous"])) if guest_group in named else named

    for entry in plugin.all("authorizationEntry"):
        rights = {right: groups(entry, right) for right in ("read", "write", "admin")}
        if not (patterns := patterns_in(entry)):
            entry.error('batonmq has no default entry; give it a queue or a topic, such as ">"')
        for pattern in patterns:
            if is_temporary(pattern):
                entry.warn("temporary destinations need no right here: only their owner reads them")
            else:
                draft.add("acl", {"destination": pattern, **rights}, entry)
    if not draft.entries("acl"):  # With no rule at all, batonmq would allow everything.
        draft.add("acl", {"destination": ",".join(EVERYTHING)}, plugin)
    for rule in draft.entries("acl"):
        users = [*rule.get("read", ()), *rule.get("write", ())]
        if without_right(draft, "admin", rule["destination"], users):
            plugin.warn("a client that may use a destination may create it, with no admin right")
            break


def read_ssl_context(broker: Node, draft: Draft) -> None:
    context = broker.one("sslContext")
    uris = [*draft.entries("listen"), *(each["uri"] for each in draft.entries("network"))]
    needed = any("ssl://" in uri.lower() or "wss://" in uri.lower() for uri in uris)
    if not (needed or draft.tables.get("replication", {}).get("tls")):
        if context is not None:
            context.ignore("no connector uses TLS")
        return
    for key, name in (("cert", "keyStore"), ("ca", "trustStore")):
        if context is not None and (resource := context.get(name)):
            password = context.credential(f"{name}Password")
            if path := read_local(draft, resource, context):
                draft.use_keystore(key, path, password, context)
        elif resource := draft.properties.get(f"javax.net.ssl.{name}"):
            password = draft.properties.get(f"javax.net.ssl.{name}Password")
            draft.use_keystore(key, draft.locate(resource, Path.cwd()), password, broker)
