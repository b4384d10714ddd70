"""Dials the groups that `[[network]]` names, for as long as this broker is master."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from typing import Final, NoReturn

from batonmq.config import keystores
from batonmq.config.listeners import Listener, parse_listener
from batonmq.config.networks import Connector, parse_connector
from batonmq.config.schema import Config, Tls
from batonmq.core.access import User
from batonmq.ha.tasks import first_of
from batonmq.model.errors import BatonError
from batonmq.model.uri import Uri
from batonmq.network.calling import Call
from batonmq.network.multicast import announce, discover
from batonmq.server.connection import Connection
from batonmq.server.engine import Engine

log = logging.getLogger(__name__)

MAX_DISCOVERED: Final = 256
_FIRST_DELAY: Final = 0.05
_MAX_DELAY: Final = 0.5
_REFUSED_DELAY: Final = 2.0  # After an answer that trying again at once would not change.
_OWN_GROUP_DELAY: Final = 60.0
_CONNECT_SECONDS: Final = 5.0
_FORGET_DISCOVERED_SECONDS: Final = 10.0


class Bridges:
    def __init__(self, config: Config, engine: Engine) -> None:
        self._config, self._engine = config, engine
        self._listeners = [parse_listener(text) for text in config.listen]
        sizes = (listener.max_frame_size for listener in self._listeners)
        self._max_frame_size = max(sizes, default=Listener.max_frame_size)
        self.troubles: dict[str, str] = {}  # By address, for peers that cannot be bridged to.
        self._calls: dict[_Outgoing, None] = {}

    async def run(self) -> NoReturn:
        activities = [
            announce(listener.discovery, listener.uri, tls=listener.tls)
            for listener in self._listeners
            if listener.discovery is not None
        ]
        for connector in map(parse_connector, self._config.network):
            activities += (self._keep_bridge(connector, group) for group in connector.peers)
            if connector.multicast is not None:
                activities.append(self._follow_announcements(connector))
        await first_of(*activities, _for_ever())
        raise AssertionError("bridges end only by being cancelled")

    def stop_intake(self) -> None:
        for call in self._calls:
            call.connection.stop_intake()

    async def _keep_bridge(self, connector: Connector, group: tuple[Uri, ...]) -> NoReturn:
        """Members are dialled side by side, since a frozen one accepts and never answers."""
        calls: dict[Uri, _Outgoing] = {}
        await first_of(*(self._keep_dialling(connector, uri, calls) for uri in group))
        raise AssertionError("dialling ends only by being cancelled")

    async def _keep_dialling(
        self, connector: Connector, uri: Uri, calls: dict[Uri, "_Outgoing"]
    ) -> NoReturn:
        delay = _FIRST_DELAY
        try:
            while True:
                while bridged := next((c.bridge for c in calls.values() if c.bridge), None):
                    self.troubles.pop(uri.address, None)
                    await bridged.ended.wait()
                    delay = _FIRST_DELAY
                listener = Listener(uri, "link", max_frame_size=self._max_frame_size)
                call = calls[uri] = _Outgoing(self._engine, connector, listener)
                pause = await self._dial(call)
                del calls[uri]
                delay = _FIRST_DELAY if call.handler and call.handler.link else delay
                await asyncio.sleep(pause or delay)
                delay = min(delay * 2, _MAX_DELAY)
        finally:
            self.troubles.pop(uri.address, None)

    async def _dial(self, call: "_Outgoing") -> float | None:
        """Returns when the connection ends, with how long to stay away if that is not usual."""
        uri = call.listener.uri
        self._calls[call] = None
        try:
            await call.run(self._config.tls, lambda: self.troubles.pop(uri.address, None))
        except (OSError, BatonError) as error:
            self._report(uri, _describe(error))
            return _REFUSED_DELAY if isinstance(error, (ssl.SSLError, BatonError)) else None
        finally:
            del self._calls[call]
        handler = call.handler
        if handler is not None and handler.reached_own_group:
            return _OWN_GROUP_DELAY
        if handler is None or handler.link is None:
            failure = handler and handler.failure
            self._report(uri, failure or "it hung up; check that it is batonmq's tcp:// or ssl://")
            return _REFUSED_DELAY if failure else None
        if handler.failure:
            self._report(uri, handler.failure)
        return _MAX_DELAY if handler.failure else None

    def _report(self, uri: Uri, trouble: str) -> None:
        if self.troubles.get(uri.address) != trouble:
            self.troubles[uri.address] = trouble
            log.info("no bridge to %s for now: %s", uri.address, trouble)

    async def _follow_announcements(self, connector: Connector) -> NoReturn:
        assert connector.multicast is not None
        loop = asyncio.get_running_loop()
        found: dict[Uri, tuple[asyncio.Task[NoReturn], dict[Uri, _Outgoing]]] = {}
        heard_at: dict[Uri, float] = {}

        def heard(uri: Uri) -> None:
            if uri not in found and len(found) < MAX_DISCOVERED:
                calls: dict[Uri, _Outgoing] = {}
                found[uri] = loop.create_task(self._keep_dialling(connector, uri, calls)), calls
            if uri in found:
                heard_at[uri] = loop.time()

        async def forget_silent() -> NoReturn:
            while True:
                await asyncio.sleep(1)
                for uri, (task, calls) in list(found.items()):
                    silent = loop.time() - heard_at[uri] > _FORGET_DISCOVERED_SECONDS
                    if silent and not any(call.bridge for call in calls.values()):
                        task.cancel()
                        del found[uri], heard_at[uri]

        try:
            await first_of(discover(connector.multicast, heard), forget_silent())
            raise AssertionError("discovery ends only by being cancelled")
        finally:
            for task, _ in found.values():
                task.cancel()
            await asyncio.gather(*(task for task, _ in found.values()), return_exceptions=True)


class _Outgoing:
    """One attempt, and the gate that its connection passes."""

    def __init__(self, engine: Engine, connector: Connector, listener: Listener) -> None:
        self.listener = listener
        self._engine, self._connector = engine, connector
        self.connection = Connection(engine, self)
        self.handler: Call | None = None
        self._admitted = False
        self._gone = asyncio.Event()

    @property
    def bridge(self) -> Call | None:
        """The call, while it is a working bridge."""
        call = self.handler
        return call if call and call.link and not call.ended.is_set() else None

    async def run(self, tls: Tls, on_joined: Callable[[], object]) -> None:
        uri, loop, connection = self.listener.uri, asyncio.get_running_loop(), self.connection
        context = _dialling_context(tls) if uri.scheme == "ssl" else None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await loop.create_connection(lambda: connection, uri.host, uri.port, ssl=context)
                if not connection.reading:
                    return
                self._engine.wake()
                call = Call(self._engine.broker, connection, self._connector)
                self.handler = connection.handler = call
                await call.settled.wait()
            if self.bridge:
                on_joined()
            await self._gone.wait()
        except TimeoutError:
            if self._admitted:
                connection.drop("it does not answer")
            raise
        finally:
            if self._admitted:
                connection.abandon()

    def admit(self, connection: Connection) -> bool:
        self._admitted = True
        return True

    def welcome(self, connection: Connection) -> None:
        pass

    def forget(self, connection: Connection) -> None:
        self._gone.set()

    def check_login(self, name: str | None, password: str | None) -> Awaitable[User]:
        raise AssertionError("the end that dials checks no login")

    def report(self, address: str, reason: str) -> None:
        """The handler keeps the reason, and `Bridges` reports it once."""


def _dialling_context(tls: Tls) -> ssl.SSLContext:
    """Trusts `tls.ca`, or else the system's authorities, and shows this broker's certificate."""
    context = keystores.client_context(tls.ca, tls.ca_password)
    if tls.cert is not None and keystores.is_keystore(tls.cert):
        keystores.load_identity(context, tls.cert, tls.key_password)
    elif tls.cert is not None:
        context.load_cert_chain(tls.cert, tls.key, tls.key_password or "")
    return context


def _describe(error: OSError | BatonError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); set tls.ca"
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, ConnectionRefusedError):
        return "it is down or on standby"
    return str(error)


async def _for_ever() -> NoReturn:
    while True:
        await asyncio.sleep(3600)
