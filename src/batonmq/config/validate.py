"""The rules that types cannot express. Nothing here connects to anything or changes a file."""

import math
import os
import re
import ssl
from collections.abc import Callable
from typing import Final, TypeVar

from batonmq.config import keystores
from batonmq.config.errors import Findings
from batonmq.config.listeners import Listener, parse_listener
from batonmq.config.networks import MAX_TTL, parse_connector
from batonmq.config.password_hashes import ARGON2_HASH, ARTEMIS_HASH
from batonmq.config.replication import check_replication
from batonmq.config.schema import Config, Ha, Network, Policy, Store
from batonmq.config.store_urls import (
    is_database_url,
    is_etcd_url,
    parse_database_url,
    parse_etcd_url,
)
from batonmq.config.units import KB, format_duration, format_size
from batonmq.model.destination import (
    QUEUE,
    TOPIC,
    is_temporary,
    is_wildcard,
    members,
    name_of,
    parse_destination,
)
from batonmq.model.errors import BatonError, InvalidDestination, quoted
from batonmq.model.uri import Uri, parse_address, shown

T = TypeVar("T")

MAX_NAME_LENGTH: Final = 128
MIN_LEASE: Final = 0.1
MAX_LEASE: Final = 3600
MIN_RENEWAL: Final = 0.01
MIN_STORE_LIMIT: Final = 1 * KB

_ANY_HOST: Final = ("0.0.0.0", "::")
_URL = re.compile(r"jdbc:|.*://", re.IGNORECASE | re.DOTALL)


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def check_ports(config: Config, findings: Findings) -> list[Listener]:
    """Checks `listen` and `admin`, and returns the listeners that could be read."""
    if not config.listen and config.replication is None and not config.network:
        findings.error("listen", 'is empty; add an address such as "tcp://127.0.0.1:61616"')
    listeners: dict[str, Listener] = {}
    for index, text in enumerate(config.listen):
        key = f"listen[{index}]"
        if listener := _parsed(parse_listener, text, key, findings):
            listeners[key] = listener
            for option in listener.ignored:
                findings.ignore(key, f"the option {option} has no effect here")
    ports = {key: listener.uri for key, listener in listeners.items()}
    if admin := _parsed(parse_address, config.admin, "admin", findings):
        ports["admin"] = admin
        _check_admin(config, admin, findings)
    ports |= check_replication(config, findings)
    check_clashes(ports, findings)
    _check_tls(config, listeners, findings)
    return list(listeners.values())


def _parsed(parse: Callable[[str], T], text: str, key: str, findings: Findings) -> T | None:
    try:
        return parse(text)
    except BatonError as error:
        findings.error(key, error)
        return None


def _check_admin(config: Config, admin: Uri, findings: Findings) -> None:
    if not admin.is_loopback and not config.users:
        findings.error(
            "admin",
            f"{admin.address} would let anyone on the network control this broker; "
            f'use 127.0.0.1:{admin.port}, or add [[users]] with groups = ["admins"]',
        )
    if admin.scheme == "https" and not config.tls.admin:
        findings.error("admin", "says https; set admin = true under [tls] as well")


def check_clashes(ports: dict[str, Uri], findings: Findings) -> None:
    earlier: dict[str, Uri] = {}
    for key, uri in ports.items():
        for other_key, other in earlier.items():
            hosts = {host.replace("localhost", "127.0.0.1") for host in (uri.host, other.host)}
            one_family = len({":" in host for host in hosts}) == 1
            overlap = len(hosts) == 1 or (one_family and not hosts.isdisjoint(_ANY_HOST))
            if uri.port and uri.port == other.port and overlap:
                findings.error(key, f"port {uri.port} is also used by {other_key}; change one")
        earlier[key] = uri


def _check_tls(config: Config, listeners: dict[str, Listener], findings: Findings) -> None:
    tls = config.tls
    secured = [key for key, listener in listeners.items() if listener.tls]
    if tls.cert is None and (secured or tls.admin):
        user = secured[0] if secured else "the admin port"
        if user in findings.origins:
            findings.error(user, "uses TLS, and no keystore is named; name a PKCS12 one")
        else:
            findings.error("tls.cert", f'missing, and {user} uses TLS; add cert = "broker.pem"')
    for key, listener in listeners.items():
        if tls.ca is None and (listener.need_client_auth or listener.want_client_auth):
            findings.error(
                "tls.ca", f'missing, and {key} asks for client certificates; add ca = "ca.pem"'
            )
    for key, path in (("cert", tls.cert), ("key", tls.key), ("ca", tls.ca)):
        if path is not None and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            shown_path = "the text given" if "-----BEGIN" in path else quoted(path, 200)
            report = findings.lack if f"tls.{key}" in findings.origins else findings.error
            report(f"tls.{key}", f"cannot read {shown_path}; give a PEM or PKCS12 file's path")
    for key, path, password, load in (
        ("cert", tls.cert, tls.key_password, keystores.load_identity),
        ("ca", tls.ca, tls.ca_password, keystores.load_authorities),
    ):
        try:
            if path is not None and os.path.isfile(path) and keystores.is_keystore(path):
                load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), path, password)
        except (BatonError, OSError) as error:
            findings.error(f"tls.{key}", error)


def check_settings(config: Config, findings: Findings) -> None:
    if not _is_name(config.name):
        findings.error("name", f"must be 1 to {MAX_NAME_LENGTH} printable characters")
    _check_store(config.store, findings)
    _check_ha(config.ha, findings)
    _check_users(config, findings)
    for index, rule in enumerate(config.acl):
        _parsed(_parse_pattern, rule.destination, f"acl[{index}].destination", findings)
    for index, policy in enumerate(config.policy):
        _check_policy(policy, f"policy[{index}]", findings)
    for index, network in enumerate(config.network):
        _check_network(network, f"network[{index}]", findings)
    for index, name in enumerate(config.destinations):
        _parsed(_parse_lasting, name, f"destinations[{index}]", findings)
    for index, forward in enumerate(config.forward):
        _parsed(_parse_pattern, forward.destination, f"forward[{index}].destination", findings)
        if not (forward.to or forward.keep):
            findings.error(f"forward[{index}].to", "would drop every message; name a queue")
        for name in forward.to:
            _parsed(_parse_target, name, f"forward[{index}].to", findings)
    for index, virtual in enumerate(config.virtual_topics):
        key = f"virtual_topics[{index}]"
        _parsed(
            lambda text: parse_destination(text, TOPIC), virtual.topic, f"{key}.topic", findings
        )
        _parsed(parse_destination, virtual.prefix, f"{key}.prefix", findings)


def _is_name(text: str) -> bool:
    return bool(text.strip()) and len(text) <= MAX_NAME_LENGTH and text.isprintable()


def _check_store(store: Store, findings: Findings) -> None:
    if not store.url:
        findings.error("store.url", 'is empty; name a directory, such as "data"')
    elif is_database_url(store.url):
        _check_database(store.url, "store.url", findings)
    elif is_url(store.url):
        findings.error(
            "store.url",
            f"{shown(store.url)} is no kind of store; "
            "give a directory, or a postgresql://, mysql:// or mariadb:// URL",
        )
    if store.archive is not None and (is_url(store.archive) or store.archive in ("", store.url)):
        findings.error("store.archive", 'must be a directory of its own, such as "archive"')
    if store.limit < MIN_STORE_LIMIT:
        findings.error(
            "store.limit",
            f'{format_size(store.limit)} has no room for a message; give a unit, as in "100GB"',
        )
    if store.duplicate_window < 1:
        findings.error("store.duplicate_window", "must be 1 or more, or resends would be doubled")


def _check_database(text: str, key: str, findings: Findings) -> None:
    if url := _parsed(parse_database_url, text, key, findings):
        for option in url.ignored:
            findings.ignore(key, f"the option {option} has no effect here")


def _check_lock(lock: str, findings: Findings) -> None:
    if is_database_url(lock):
        _check_database(lock, "ha.lock", findings)
    elif is_etcd_url(lock):
        _parsed(parse_etcd_url, lock, "ha.lock", findings)
    else:
        findings.error(
            "ha.lock",
            f"{shown(lock)} is no kind of lock; give an etcd://, postgresql://, mysql:// or "
            "mariadb:// URL, or leave it out to use the store's own",
        )


def _check_ha(ha: Ha, findings: Findings) -> None:
    if ha.lock is not None:
        _check_lock(ha.lock, findings)
    lease, renewal = format_duration(ha.lease), format_duration(ha.renewal_period)
    if not MIN_LEASE <= ha.lease <= MAX_LEASE:
        findings.error(
            "ha.lease",
            f'{lease} is outside 100ms to 1h (a bare number is milliseconds); write it as "3s"',
        )
    elif ha.renew_every is not None and ha.renew_every < MIN_RENEWAL:
        findings.error(
            "ha.renew_every", 'is under 10ms (a bare number is milliseconds); write it as "500ms"'
        )
    elif 2 * ha.renewal_period > ha.lease:
        findings.error(
            "ha.renew_every",
            f"{renewal} does not fit twice inside ha.lease ({lease}), so one late renewal would "
            f"cause a failover; set ha.lease to {format_duration(2 * ha.renewal_period)} or more, "
            "or leave renew_every out",
        )


def _check_users(config: Config, findings: Findings) -> None:
    seen = set()
    for index, user in enumerate(config.users):
        key = f"users[{index}]"
        if not _is_name(user.name):
            findings.error(f"{key}.name", f"must be 1 to {MAX_NAME_LENGTH} printable characters")
        elif user.name in seen:
            findings.error(f"{key}.name", f"{quoted(user.name)} is listed twice; remove one")
        seen.add(user.name)
        if (user.password is None) == (user.password_hash is None):
            findings.error(key, "needs either password or password_hash; give exactly one")
        elif user.password == "":
            findings.error(f"{key}.password", "is empty; give one, or check its placeholder")
        elif user.password_hash is not None and not any(
            form.fullmatch(user.password_hash) for form in (ARGON2_HASH, ARTEMIS_HASH)
        ):
            findings.error(
                f"{key}.password_hash", "is not an Argon2 hash; set it with `batonmq user passwd`"
            )
    if not config.users and not config.allow_anonymous:
        findings.warn(
            "allow_anonymous",
            "is off and there are no users, so no client can log in; "
            "add [[users]], or set allow_anonymous = true",
        )


def _parse_pattern(text: str) -> str:
    """A rule that could never match what its author meant is a mistake, not a rule."""
    pattern = parse_destination(text)
    for name in map(name_of, members(pattern)):
        if "://" in name or name.startswith(("/queue/", "/topic/")):
            raise InvalidDestination(f"{quoted(name)} must begin with queue:// or topic://")
        words = name.split(".")
        if ">" in words[:-1] or any(len(word) > 1 and word[-1] in "*>" for word in words):
            raise InvalidDestination(
                f"{quoted(name)} misplaces a wildcard; * stands for one whole word and > for "
                "all the rest, as in orders.*.eu or orders.>"
            )
    return pattern


def _parse_lasting(text: str) -> str:
    name = parse_destination(text)
    if "," in name or is_temporary(name) or is_wildcard(name):
        raise InvalidDestination(f"{quoted(text)} is not one queue or topic; name one")
    return name


def _parse_target(text: str) -> str:
    if not (queue := _parse_lasting(text)).startswith(QUEUE):
        raise InvalidDestination(f"batonmq forwards only to queues, not {quoted(text)}; name one")
    return queue


def _check_network(network: Network, key: str, findings: Findings) -> None:
    _parsed(lambda uri: parse_connector(Network(uri=uri)), network.uri, f"{key}.uri", findings)
    if not 1 <= network.ttl <= MAX_TTL:
        findings.error(f"{key}.ttl", f"must be 1 to {MAX_TTL} hops")
    if network.name is not None and not _is_name(network.name):
        findings.error(f"{key}.name", f"must be 1 to {MAX_NAME_LENGTH} printable characters")
    if network.password is not None and network.user is None:
        findings.error(f"{key}.user", "missing, and a password is given; name its user")
    for name in ("include", "exclude", "always"):
        for index, pattern in enumerate(getattr(network, name)):
            _parsed(_parse_pattern, pattern, f"{key}.{name}[{index}]", findings)


def _check_policy(policy: Policy, key: str, findings: Findings) -> None:
    _parsed(_parse_pattern, policy.destination, f"{key}.destination", findings)
    for name in ("max_deliveries", "max_messages", "max_pending"):
        if (getattr(policy, name) or 0) < 0:
            findings.error(f"{key}.{name}", "cannot be negative; 0 means no limit")
    multiplier = policy.redelivery_multiplier
    if multiplier is not None and not 1 <= multiplier < math.inf:
        findings.error(f"{key}.redelivery_multiplier", "must be 1 or more")
    for name in ("dead_letter", "expiry_queue"):
        if queue := getattr(policy, name):
            _parsed(_parse_dead_letter, queue, f"{key}.{name}", findings)


def _parse_dead_letter(text: str) -> str:
    queue = parse_destination(text)
    if not queue.startswith(QUEUE) or re.search("[,*>{}]", queue.replace("{name}", "")):
        raise InvalidDestination(f'{quoted(text)} is not one queue; write it as "DLQ.{{name}}"')
    return queue
