"""Builds the journal and the locker that a `[replication]` section asks for."""

import os
import ssl
from collections.abc import Callable
from functools import lru_cache, partial

from batonmq.config import keystores
from batonmq.config.listeners import Listener, parse_listener
from batonmq.config.schema import Config, Tls
from batonmq.ha.locker import Holder
from batonmq.ha.lockers import make_locker
from batonmq.ha.replication.journal import ReplicatedJournal
from batonmq.ha.replication.locker import ReplicaLocker
from batonmq.ha.replication.mesh import Contexts
from batonmq.ha.replication.registers import make_register
from batonmq.ha.replication.replica import Replica
from batonmq.journal.disk import Disk


def replicate(
    config: Config, me: Holder, server_context: Callable[[Listener], ssl.SSLContext]
) -> tuple[ReplicatedJournal, ReplicaLocker]:
    assert config.replication is not None
    tls = None
    if config.replication.tls:
        uri = f"ssl://{config.replication.listen}"
        tls = Contexts(
            lambda: server_context(parse_listener(uri)), partial(_client_context, config.tls)
        )
    register = make_register(config.ha.lock, config.ha.lease) if config.ha.lock else None
    replica = Replica(config, me, register, Disk(), tls)
    lock = replica.pair or make_locker(config, me)
    return ReplicatedJournal(replica), ReplicaLocker(replica, lock)


def _client_context(tls: Tls) -> ssl.SSLContext:
    path, password = (tls.ca, tls.ca_password) if tls.ca else (tls.cert, tls.key_password)
    assert path is not None
    return _trusting(path, password, os.stat(path).st_mtime_ns)


@lru_cache(maxsize=1)
def _trusting(path: str, password: str | None, changed_at: int) -> ssl.SSLContext:
    """A peer that is down is dialled many times a second, and a keystore is slow to open."""
    return keystores.client_context(path, password)
