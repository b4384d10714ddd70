"""A broker.xml's rights, and the logins in the files beside it."""

import os
import re
from collections import defaultdict
from typing import Final

from batonmq.config.activemq.artemis_addresses import Addresses, both_kinds, matching
from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.activemq.jaas import Stock, read_logins
from batonmq.config.activemq.rights import grant_onward_writes
from batonmq.config.activemq.spring import import_file
from batonmq.config.schema import BRIDGES
from batonmq.model.destination import QUEUE
from batonmq.model.errors import quoted

_STOCK: Final = Stock(("activemq",), "artemis-users.properties", "artemis-roles.properties")
_RIGHTS: Final = {"read": "consume", "write": "send", "admin": "deletedurablequeue"}
_CLUSTER_GROUP: Final = "batonmq-cluster"
_PERMISSION = re.compile(
    "(create|delete)((non)?durablequeue|tempqueue|address)|consume|browse|send|manage|view|edit"
)


def read_security(
    core: Node, draft: Draft, addresses: Addresses, cluster_login: tuple[str, str] | None
) -> None:
    switch, settings = core.peek("security-enabled"), core.all("security-setting")
    if not core.flag("security-enabled", True):
        for setting in settings:
            setting.ignore("security-enabled is false")
        return draft.admit_anyone(switch[0])
    origin = (switch or settings or [core])[0]
    logins = read_logins(draft, _domain(draft, origin), _STOCK, origin)
    if logins.absent and not (switch or settings or logins.guest_group):
        return draft.admit_anyone(core)
    if logins.absent:
        origin.warn(
            f"its users cannot log in until {quoted(logins.absent[0], 200)} is there; "
            "provide it, or set security-enabled to false"
        )
    draft.set("allow_anonymous", logins.guest_group is not None, origin)
    rules, managers = _read_rules(settings, addresses, logins.guest_group)
    for user in logins.users:
        if managers.intersection(user["groups"]) and "admins" not in user["groups"]:
            user["groups"].append("admins")
        draft.add("users", user, origin)
    always = []
    if cluster_login and core.peek("cluster-connection"):  # Artemis lets it do anything.
        always = [_CLUSTER_GROUP]
        (name, password), groups = cluster_login, [_CLUSTER_GROUP, BRIDGES]
        if twin := next((user for user in draft.entries("users") if user["name"] == name), None):
            twin["groups"] += groups
        else:
            draft.add("users", {"name": name, "password": password, "groups": groups}, origin)
    if always or not rules:
        rules.setdefault(">", (origin, {right: [] for right in _RIGHTS}))
    named = {both_kinds(pattern): rule for pattern, rule in rules.items()}
    for queue, address in addresses.address_of.items():
        found = matching(list(rules), address)
        rule = rules[found[-1]] if found else (origin, {right: [] for right in _RIGHTS})
        named.setdefault(QUEUE + queue, rule)
    for destination, (node, rights) in named.items():
        granted = {right: [*groups, *always] for right, groups in rights.items()}
        exclusive = destination != both_kinds(">")
        draft.add("acl", {"destination": destination, **granted, "exclusive": exclusive}, node)
    grant_onward_writes(draft, origin)


def _domain(draft: Draft, origin: Node) -> str:
    path = draft.folder / "bootstrap.xml"
    bootstrap = import_file(path, origin) if os.path.exists(path) else None
    if bootstrap is not None and bootstrap.peek("security-manager"):
        origin.error(
            "bootstrap.xml names a security-manager, which is Java code; use jaas-security"
        )
    jaas = bootstrap and bootstrap.one("jaas-security")
    return (jaas and jaas.get("domain")) or _STOCK.domains[0]


def _read_rules(
    settings: list[Node], addresses: Addresses, guest_group: str | None
) -> tuple[dict[str, tuple[Node, dict[str, list[str]]]], set[str]]:
    """By pattern; and the roles that may manage the broker."""
    rules, managers = {}, set()
    for setting in settings:
        roles: dict[str, list[str]] = defaultdict(list)
        for permission in setting.all("permission"):
            kind, named = (permission.require("type") or "send").lower(), permission.words("roles")
            if not _PERMISSION.fullmatch(kind):
                permission.error(f"{quoted(kind)} is no permission; check its spelling")
            roles[kind] += [*named, "anonymous"] if guest_group in named else named
        match = setting.get("match") or ""
        if match in ("#", "activemq.#") or match.startswith("activemq.management"):
            managers.update(roles["manage"])
        if pattern := addresses.pattern(setting):
            if set(roles["browse"]) - set(roles["consume"]):
                setting.warn("browsing needs the right to consume here, so some roles cannot")
            creators = {*roles["createdurablequeue"], *roles["createaddress"]}
            if {*roles["send"], *roles["consume"]} - creators:
                setting.warn("a client that may use an address may create it and subscribe to it")
            rules[pattern] = setting, {right: roles[kind] for right, kind in _RIGHTS.items()}
    return rules, managers
