"""Builds the journal and the locker that a `[replication]` section asks for."""

import ssl
from collections.abc import Callable
from functools import partial

from batonmq.config.listeners import Listener, parse_listener
from batonmq.config.schema import Config
from batonmq.config.store_urls import TlsOptions
from batonmq.ha.locker import Holder
from batonmq.ha.lockers import make_locker
from batonmq.ha.replication.journal import ReplicatedJournal
from batonmq.ha.replication.locker import ReplicaLocker
from batonmq.ha.replication.mesh import Contexts
from batonmq.ha.replication.registers import make_register
from batonmq.ha.replication.replica import Replica
from batonmq.journal.disk import Disk
from batonmq.journal.sql.tls import client_context


def replicate(
    config: Config, me: Holder, server_context: Callable[[Listener], ssl.SSLContext]
) -> tuple[ReplicatedJournal, ReplicaLocker]:
    assert config.replication is not None
    tls = None
    if config.replication.tls:
        listen = config.replication.listen
        server = server_context(parse_listener(f"ssl://{listen}")) if listen else None
        trusted = TlsOptions("verify-full", ca=config.tls.ca or config.tls.cert)
        tls = Contexts(server, partial(client_context, trusted))
    register = make_register(config.ha.lock, config.ha.lease) if config.ha.lock else None
    replica = Replica(config, me, register, Disk(), tls)
    lock = replica.pair or make_locker(config, me)
    return ReplicatedJournal(replica), ReplicaLocker(replica, lock)
