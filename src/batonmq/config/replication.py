"""The rules of `[replication]` that types cannot express."""

from typing import Final

from batonmq.config.errors import Findings
from batonmq.config.schema import Config, Replication
from batonmq.config.store_urls import is_database_url
from batonmq.model.errors import BatonError
from batonmq.model.uri import Uri, parse_address, shown

MAX_PEERS: Final = 8
_ADVISED_SECRET_LENGTH: Final = 16


def check_replication(config: Config, findings: Findings) -> dict[str, Uri]:
    """Returns the port that it listens on, by its key, if it has one that could be read."""
    settings = config.replication
    if settings is None:
        return {}
    own = None
    if settings.listen is not None:
        own = _address(settings.listen, "replication.listen", findings)
    _check_peers(settings, own, findings)
    _check_arbiter(settings, config.ha.lock, findings)
    _check_security(settings, config, findings)
    if is_database_url(config.store.url):
        findings.error(
            "store.url",
            "is a database, but [replication] copies a directory of this broker's own; "
            "name a directory, or remove [replication]",
        )
    copies = max(2, len(settings.peers) + 1)
    if not 1 <= settings.min_copies <= copies:
        findings.error(
            "replication.min_copies", f"must be from 1 to {copies}, the size of this group"
        )
    if not config.listen and config.ha.preferred:
        findings.error("ha.preferred", "is set on a broker with no listeners; add one, or unset it")
    return {"replication.listen": own} if own else {}


def _address(text: str, key: str, findings: Findings) -> Uri | None:
    try:
        uri = parse_address(text)
    except BatonError:
        uri = None
    if uri is None or uri.scheme or not uri.port:
        findings.error(key, f'{shown(text)} is not a host and port; write it as "127.0.0.1:61618"')
        return None
    return uri


def _check_peers(settings: Replication, own: Uri | None, findings: Findings) -> None:
    if len(settings.peers) > MAX_PEERS:
        findings.error("replication.peers", f"lists more than {MAX_PEERS}; use fewer copies")
    if settings.listen is None and len(settings.peers) != 1:
        findings.error(
            "replication.listen",
            'missing; add listen = "127.0.0.1:61618". Only a broker with exactly one entry in '
            "replication.peers can do without",
        )
    seen = {own.address: "this broker's own address"} if own else {}
    for index, text in enumerate(settings.peers):
        key = f"replication.peers[{index}]"
        if peer := _address(text, key, findings):
            if peer.address in seen:
                findings.error(key, f"{peer.address} is {seen[peer.address]}; remove it")
            seen.setdefault(peer.address, "listed twice")


def _check_arbiter(settings: Replication, lock: str | None, findings: Findings) -> None:
    key = "replication.on_peer_loss"
    if lock is not None:
        if settings.on_peer_loss is not None:
            findings.error(key, "does not apply with ha.lock, which decides who serves; remove it")
    elif len(settings.peers) > 1:
        findings.error(
            "replication.peers",
            "more than two brokers need an arbiter; set ha.lock to an etcd or database URL",
        )
    elif settings.on_peer_loss is None:
        findings.error(
            key,
            'missing, and a pair cannot tell a crash from a cut link; choose "takeover" (survives '
            'losing the master) or "continue" (survives losing the standby), or set ha.lock',
        )


def _check_security(settings: Replication, config: Config, findings: Findings) -> None:
    if not settings.secret:
        findings.error("replication.secret", "is empty; give one, or check its placeholder")
    elif len(settings.secret) < _ADVISED_SECRET_LENGTH:
        findings.warn(
            "replication.secret",
            f"is short enough to guess; use {_ADVISED_SECRET_LENGTH} random characters or more",
        )
    if settings.tls and config.tls.cert is None:
        findings.error("tls.cert", 'missing, and replication uses TLS; add cert = "broker.pem"')
