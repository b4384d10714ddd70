"""A broker process: its loop, its signals and its admin port."""

import asyncio
import gc
import logging
import resource
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import uvloop
from msgspec.structs import replace

from batonmq import __version__
from batonmq.admin.app import build_app
from batonmq.admin.guard import Guard
from batonmq.config.schema import Config
from batonmq.core.access import Access
from batonmq.ha.locker import Holder, Locker
from batonmq.ha.lockers import make_locker
from batonmq.ha.replication.wiring import replicate
from batonmq.journal.base import Journal
from batonmq.journal.shortcut import Shortcut
from batonmq.journal.stores import open_journal
from batonmq.model.errors import BatonError
from batonmq.model.uri import hide_secrets
from batonmq.server.admin_port import AdminPort
from batonmq.server.listeners import Listeners
from batonmq.server.logins import Logins
from batonmq.server.managed import ManagedNode
from batonmq.server.memory import return_freed_memory
from batonmq.server.node import Node
from batonmq.server.tls import Certificates

log = logging.getLogger(__name__)


def run_broker(config: Config, reload: Callable[[], Config] | None = None) -> None:
    """Until SIGTERM or SIGINT. SIGHUP takes users, rights and certificates from `reload`."""
    _tune_process()
    uvloop.run(_run(config, reload))


async def _run(config: Config, reload: Callable[[], Config] | None) -> None:
    process, loop = _Process(config), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, process.node.roles.stop)
    loop.add_signal_handler(signal.SIGHUP, process.reload, reload or (lambda: config))
    admin = process.admin_port()
    await admin.open(config.admin)
    log.info(
        "batonmq %s: %s has its store at %s and its admin port at %s",
        __version__,
        config.name,
        hide_secrets(config.store.url),
        config.admin,
    )
    trimming = loop.create_task(return_freed_memory())
    try:
        await process.node.run()
    finally:
        trimming.cancel()
        await admin.close()
    log.info("%s has stopped", config.name)


class _Process:
    def __init__(self, config: Config) -> None:
        me = Holder(
            secrets.token_hex(8), config.name, socket.gethostname(), config.admin, config.listen
        )
        self._logins, self._certificates = Logins(config), Certificates(config)
        self._guard = Guard(config, self._logins.check)
        self._listeners = Listeners(config, me, self._logins, self._certificates)
        journal, locker = _journal_and_locker(config, me, self._certificates, self._listeners)
        self.node = Node(config, journal, locker, me, self._listeners, time.time)
        self._managed = ManagedNode(self.node, self._listeners, locker)

    def admin_port(self) -> AdminPort:
        return AdminPort(build_app(self._managed, self._guard), self._certificates)

    def reload(self, read: Callable[[], Config]) -> None:
        try:
            config = read()
            access = Access(config.acl, has_users=bool(config.users))
            self._certificates.reload(config)
        except BatonError as error:
            log.error("nothing was reloaded: %s", error)
            return
        self._logins.reload(config)
        self._guard.needs_login |= bool(config.users)
        self.node.config = replace(self.node.config, acl=config.acl, users=config.users)
        if (engine := self.node.engine) is not None:
            engine.wake()
            engine.broker.change_rights(access, self._logins.current)
        log.info("reloaded users, ACLs and certificates; other settings need a restart")


def _journal_and_locker(
    config: Config, me: Holder, certificates: Certificates, listeners: Listeners
) -> tuple[Journal, Locker]:
    if config.replication is None:
        shortcut = Shortcut(config.ha.lease, listeners)
        journal = open_journal(config.store.url, config.store.archive, config.ha.lease, shortcut)
        return journal, make_locker(config, me)
    return replicate(config, me, certificates.context)


def _tune_process() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The thread that syncs needs the interpreter for moments, and the default would make it wait
    # 5 ms for each.
    sys.setswitchinterval(0.0002)
    # Messages in flight are short-lived, and start-up's objects never die: scan neither much.
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
