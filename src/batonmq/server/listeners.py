"""The client ports, which are open only while this broker is master."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import Awaitable
from contextlib import suppress
from typing import Final

from batonmq.config.listeners import Listener, parse_listener
from batonmq.config.schema import Config
from batonmq.core.access import User
from batonmq.ha.locker import Holder, LockState, Sighting
from batonmq.model.errors import BatonError
from batonmq.model.uri import Uri, parse_uri
from batonmq.server.connection import Connection
from batonmq.server.engine import Engine
from batonmq.server.logins import Logins
from batonmq.server.tls import Certificates, TlsLayer
from batonmq.server.websocket import WebSocket

log = logging.getLogger(__name__)

MAX_STRANGERS: Final = 4096  # Connections to one listener that have yet to log in.
STRANGER_SECONDS: Final = 5.0  # After this long, one gives way to a newcomer on a full listener.

_BACKLOG: Final = 4096  # After a takeover, every client comes at once.
_BIND_SECONDS: Final = 5.0  # A master on this host may be just giving the same port up.
_REPORTS_PER_SECOND: Final = 5


class Port:
    def __init__(self, listener: Listener, logins: Logins) -> None:
        self.listener = listener
        self.connections: dict[Connection, None] = {}
        self._strangers: dict[Connection, float] = {}  # And when each came.
        self._logins = logins
        self._reports = (0, 0)  # A second, and how many were made in it.

    def admit(self, connection: Connection) -> bool:
        now = asyncio.get_running_loop().time()
        if (crowding := self._crowding()) is not None:
            oldest, since = next(iter(self._strangers.items()), (None, now))
            if oldest is None or now - since < STRANGER_SECONDS:
                self.report("a new client", crowding)
                return False
            self.forget(oldest)
            oldest.evict("it had not logged in, and a new client needed its place")
        self.connections[connection] = None
        self._strangers[connection] = now
        return True

    def welcome(self, connection: Connection) -> None:
        self._strangers.pop(connection, None)

    def forget(self, connection: Connection) -> None:
        self.connections.pop(connection, None)
        self._strangers.pop(connection, None)

    def _crowding(self) -> str | None:
        if len(self.connections) >= (limit := self.listener.max_connections):
            return f"{limit} are connected; raise maximumConnections"
        if len(self._strangers) >= MAX_STRANGERS:
            return f"{MAX_STRANGERS} others have yet to log in; it should try again"
        return None

    def check_login(self, name: str | None, password: str | None) -> Awaitable[User]:
        return self._logins.check(name, password)

    def report(self, address: str, reason: str) -> None:
        second = int(asyncio.get_running_loop().time())
        count = self._reports[1] + 1 if self._reports[0] == second else 1
        self._reports = second, count
        if count <= _REPORTS_PER_SECOND:
            log.warning("hung up on %s at %s: %s", address, self.listener.uri.address, reason)


class Listeners:
    def __init__(
        self, config: Config, me: Holder, logins: Logins, certificates: Certificates
    ) -> None:
        self.ports = [Port(parse_listener(text), logins) for text in config.listen]
        self._me, self._certificates = me, certificates
        self._servers: list[asyncio.Server] = []

    def connections(self) -> list[Connection]:
        return [connection for port in self.ports for connection in port.connections]

    def check(self, seen: Sighting) -> None:
        """A standby with a port it cannot have must say so now, not at the takeover."""
        master = seen.holder if seen.state is LockState.HELD else None
        beside = master.listen if master and master.host == self._me.host else ()
        passed_on = {parse_uri(text).port for text in beside}
        for port in self.ports:
            if port.listener.tls:
                self._certificates.context(port.listener)
            if port.listener.uri.port not in passed_on:
                _try_binding(port.listener.uri)

    async def open(self, engine: Engine) -> None:
        loop = asyncio.get_running_loop()
        give_up = loop.time() + _BIND_SECONDS
        for port in self.ports:
            while True:
                try:
                    self._servers.append(await self._listen(port, engine))
                    break
                except OSError as error:
                    if error.errno != errno.EADDRINUSE or loop.time() > give_up:
                        raise cannot_listen(port.listener.uri, error, "listen") from None
                    await asyncio.sleep(0.01)

    def stop_intake(self) -> None:
        self._stop_accepting()
        for connection in self.connections():
            connection.stop_intake()

    def close(self) -> None:
        self._stop_accepting()
        for connection in self.connections():
            connection.abandon()

    def sever(self) -> None:
        """Turn every client away, from another thread, while the loop stands still."""
        log.error("the disk is not answering, so clients are being sent to the next master")
        listening = [each.fileno() for server in self._servers for each in server.sockets]
        for number in listening + [connection.fileno() for connection in self.connections()]:
            with suppress(OSError, ValueError), socket.socket(fileno=os.dup(number)) as twin:
                twin.shutdown(socket.SHUT_RDWR)

    def _stop_accepting(self) -> None:
        for server in self._servers:
            server.close()
        self._servers = []

    async def _listen(self, port: Port, engine: Engine) -> asyncio.Server:
        listener = port.listener

        def accept() -> asyncio.Protocol:
            connection = Connection(engine, port)
            above = WebSocket(connection) if listener.websocket else connection
            if listener.tls:
                return TlsLayer(above, connection.drop, self._certificates.context(listener))
            return above

        uri = listener.uri
        return await asyncio.get_running_loop().create_server(
            accept, uri.host, uri.port, backlog=_BACKLOG, reuse_address=True
        )


def cannot_listen(uri: Uri, error: OSError, key: str) -> BatonError:
    if error.errno == errno.EADDRINUSE:
        return BatonError(f"{uri.address} is already in use; stop what uses it, or change `{key}`")
    cause = errno.errorcode.get(error.errno or 0) and os.strerror(error.errno or 0)
    return BatonError(
        f"cannot listen on {uri.address} ({cause or error.strerror}); "
        f"give `{key}` an address of this host, and a port that this user may open"
    )


def _try_binding(uri: Uri) -> None:
    try:
        family, *_, address = socket.getaddrinfo(uri.host, uri.port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        raise cannot_listen(uri, error, "listen") from None
