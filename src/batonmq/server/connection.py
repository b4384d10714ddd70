"""One client's socket: finds its protocol, feeds its handler and holds output until commit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, Protocol, cast

from batonmq.config.listeners import Listener
from batonmq.core.access import User
from batonmq.model.errors import BatonError, NotAllowed, ProtocolError, Silent
from batonmq.protocols.base import LOGIN_BYTES, LOGIN_SECONDS, Handler
from batonmq.protocols.registry import HANDLERS, detect
from batonmq.server.engine import MAX_BATCH_BYTES, Engine
from batonmq.server.heartbeat import Heartbeat

log = logging.getLogger(__name__)

CONGESTED_BYTES: Final = 1024 * 1024  # Of output waiting for a commit or for the client to read.
MAX_UNREAD_REPLIES: Final = 8 * 1024 * 1024  # Beyond it, a client must read before it is read.
LINGER_SECONDS: Final = 5.0
_TOO_LARGE_TO_JOIN: Final = 4 * 1024 * 1024  # Copying more would hold up the loop.
_BEAT_COST: Final = 256  # In memory, of a few bytes that wait in the transport.


class Gate(Protocol):
    """The listener that a connection came in by."""

    @property
    def listener(self) -> Listener: ...

    def admit(self, connection: "Connection") -> bool: ...

    def welcome(self, connection: "Connection") -> None:
        """It has logged in."""

    def forget(self, connection: "Connection") -> None: ...

    def check_login(self, name: str | None, password: str | None) -> Awaitable[User]: ...

    def report(self, address: str, reason: str) -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine, self._gate = engine, gate
        self.listener = gate.listener
        self.address = "?"
        self.protocol: str | None = None
        self.handler: Handler | None = None
        self.logged_in = False
        self.reading = True
        self.congested = False
        self._loop = asyncio.get_running_loop()
        self._early = b""  # Received and not yet given to the handler.
        self._before_login = 0
        self._gathered: list[bytes] = []
        self._gathered_size = 0
        self._when_sent: list[Callable[[], None]] = []
        self._sealed: tuple[list[bytes], list[Callable[[], None]]] = ([], [])
        self._sealed_size = 0
        self._sealed_last = False
        self._unsent: list[Callable[[], None]] = []  # Their bytes are in the transport's buffer.
        self._unread_replies = 0
        self._closing = self._stopped = self._paused = self._write_paused = False
        self._has_spoken = self._giving_way = False
        self._heartbeat: Heartbeat | None = None
        self._login: asyncio.Task[None] | None = None
        self._deadline: asyncio.TimerHandle | None = None

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if not self._engine.accepting or not self._gate.admit(self):
            self._closing, self.reading = True, False
            self._transport.abort()
            return
        if peer := transport.get_extra_info("peername"):
            self.address = f"{peer[0]}:{peer[1]}"
        self._transport.set_write_buffer_limits(high=1, low=0)  # To learn when all has been sent.
        self._deadline = self._loop.call_later(LOGIN_SECONDS, self._check_logged_in)

    def data_received(self, data: bytes) -> None:
        if self._heartbeat is not None:
            self._heartbeat.heard = True
        if self._closing or self._stopped:
            return
        if self.reading:
            self._guarded(self._feed, data)
        else:
            self._early += data
        self._regulate()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        self._gathered, self._when_sent, self._sealed, self._unsent = [], [], ([], []), []
        self._end()
        self._gate.forget(self)

    def pause_writing(self) -> None:
        self._write_paused = True

    def resume_writing(self) -> None:
        self._write_paused, self._unread_replies = False, 0
        self._loop.call_soon(self._after_sending)

    # What the handler calls.

    def write(self, data: bytes) -> None:
        if self._closing:
            return
        self._gathered.append(data)
        self._gathered_size += len(data)
        self._engine.outlets[self] = None
        if self._gathered_size > CONGESTED_BYTES:
            self.congested = True

    def when_sent(self, then: Callable[[], None]) -> None:
        self._when_sent.append(then)
        self._engine.outlets[self] = None

    def close(self) -> None:
        if not self._closing:
            self._engine.outlets[self] = None
            self._end()

    def drop(self, reason: str) -> None:
        self._fail(ProtocolError(reason))

    def keep_alive(self, beat: bytes, send_every: float, expect_every: float) -> None:
        if self._heartbeat is not None:
            self._heartbeat.stop()
        if (send_every or expect_every) and not self._closing:
            self._heartbeat = Heartbeat(
                send_every,
                expect_every,
                lambda: self._idle_beat(beat),
                self._is_listening,
                lambda reason: self._fail(Silent(reason)),
            )

    def beat(self, data: bytes) -> None:
        if not self._has_spoken:  # Nothing may overtake the handshake.
            self._engine.wake()
            self.write(data)
        elif not self._closing:
            # Even behind a backlog: an MQTT client hangs up if its ping is never answered.
            self._unread_replies += _BEAT_COST * self._write_paused
            self._transport.write(data)

    def login(
        self, name: str | None, password: str | None, then: Callable[[User | NotAllowed], None]
    ) -> None:
        self.reading = False
        self._login = self._loop.create_task(self._check_login(name, password, then))

    # What the engine calls.

    def seal(self) -> None:
        self._sealed, self._sealed_last = (self._gathered, self._when_sent), self._closing
        self._sealed_size = self._gathered_size
        self._gathered, self._when_sent, self._gathered_size = [], [], 0

    def release(self) -> None:
        (pieces, callbacks), self._sealed = self._sealed, ([], [])
        transport = self._transport
        if transport.is_closing():
            return
        if pieces:
            if self._write_paused and self.congested:  # One huge delivery is not a flood.
                self._unread_replies += min(self._sealed_size, 2 * CONGESTED_BYTES)
            if self.listener.websocket or self._sealed_size > _TOO_LARGE_TO_JOIN:
                transport.writelines(pieces)
            else:
                transport.write(b"".join(pieces))
            self._has_spoken = True
            if self._heartbeat is not None:
                self._heartbeat.spoke = True
        if self._sealed_last:
            self._hang_up()
        elif callbacks or self.congested or self._write_paused or self._paused:
            self._unsent += callbacks
            self._after_sending()

    # What the listener calls.

    def stop_intake(self) -> None:
        self._stopped = self.congested = True
        self.reading = False

    def evict(self, reason: str) -> None:
        """Give up its socket at once, with no last words."""
        self.drop(reason)
        self._transport.abort()

    def fileno(self) -> int:
        found = self._transport.get_extra_info("socket")
        return -1 if found is None else int(found.fileno())

    def abandon(self) -> None:
        """This broker is no longer master, so its core is not told."""
        self.handler = None
        self._end()
        self._hang_up()

    # Inside.

    def _idle_beat(self, data: bytes) -> None:
        if not self._write_paused:
            self.beat(data)

    def _feed(self, data: bytes) -> None:
        handler = self.handler
        if handler is None or handler.session is None:
            self._before_login += len(data)
            if (handler := handler or self._choose_handler(data)) is None:
                return
            data, self._early = self._early + data, b""
            handler.feed(data)
            self._notice_login()
            if self.reading and handler.session is None and self._before_login > LOGIN_BYTES:
                raise ProtocolError(f"it sent over {LOGIN_BYTES} bytes without logging in")
        else:
            handler.feed(data)

    def _choose_handler(self, data: bytes) -> Handler | None:
        wanted = self.listener.protocol
        self.protocol = detect(self._early + data) if wanted == "auto" else wanted
        if self.protocol is None:
            self._early += data
            return None
        if self.protocol == "tls":
            raise ProtocolError("it began TLS on a listener without it; use an ssl:// listener")
        self.handler = HANDLERS[self.protocol](self._engine.broker, self)
        return self.handler

    def _guarded(self, step: Callable[[bytes], None], data: bytes) -> None:
        self._engine.wake()
        try:
            step(data)
        except BatonError as error:
            self._fail(error)
        except Exception:
            log.exception("a fault in batonmq ended the connection from %s", self.address)
            self._fail(ProtocolError("the broker met an internal fault; its log has the details"))

    async def _check_login(
        self, name: str | None, password: str | None, then: Callable[[User | NotAllowed], None]
    ) -> None:
        outcome: User | NotAllowed
        try:
            outcome = await self._gate.check_login(name, password)
        except NotAllowed as refusal:
            outcome = refusal
        except BatonError as error:
            self._fail(error)
            return
        self._login = None

        def resume(early: bytes) -> None:
            then(outcome)
            self._notice_login()
            if self.reading and self.handler is not None:
                self.handler.feed(early)
                self._notice_login()

        self._read_again(resume)

    def _give_way(self) -> None:
        if self.reading:
            self.reading, self._giving_way = False, True
            self._engine.giving_way.append(self._go_on)

    def _go_on(self) -> None:
        self._giving_way = False
        self._read_again(self._feed)

    def _read_again(self, feed: Callable[[bytes], None]) -> None:
        if not self._stopped and not self._closing:
            self.reading, early, self._early = True, self._early, b""
            self._guarded(feed, early)
            self._regulate()

    def _notice_login(self) -> None:
        if not self.logged_in and self.handler is not None and self.handler.session is not None:
            self.logged_in, self.handler.session.give_way = True, self._give_way
            self._gate.welcome(self)

    def _check_logged_in(self) -> None:
        if self.handler is None or self.handler.session is None:
            self.drop(f"it did not log in within {LOGIN_SECONDS:g} s")

    def _regulate(self) -> None:
        """Read the socket only while there is somewhere to put what it brings."""
        session = self.handler.session if self.handler else None
        batch_is_full = self._engine.broker.log.size > MAX_BATCH_BYTES
        pause = not self._closing and (
            batch_is_full
            or self._login is not None
            or self._giving_way
            or self._unread_replies + self._gathered_size > MAX_UNREAD_REPLIES
            or (session is not None and session.saturated)
        )
        if pause and batch_is_full:
            self._engine.after_cut.append(self._regulate)
        elif pause and session is not None and session.saturated:
            self._engine.broker.timers.after(0, self._regulate)
        if pause != self._paused and not self._transport.is_closing():
            self._paused = pause
            (self._transport.pause_reading if pause else self._transport.resume_reading)()

    def _is_listening(self) -> bool:
        """False while it is our own doing that nothing is heard."""
        return not self._stopped and (not self._paused or self._unread_replies > MAX_UNREAD_REPLIES)

    def _after_sending(self) -> None:
        if self._closing:
            return
        self._engine.wake()
        if not self._write_paused:
            unsent, self._unsent = self._unsent, []
            for then in unsent:
                then()
        waiting = self._gathered_size + self._transport.get_write_buffer_size()
        was_congested, self.congested = self.congested, self._stopped or waiting > CONGESTED_BYTES
        if was_congested and not self.congested and self.handler and self.handler.session:
            self.handler.session.wake()
        self._regulate()

    def _fail(self, error: BatonError) -> None:
        if not self._closing:
            self._engine.wake()
            self._gate.report(self.address, str(error))
            if self.handler is not None:
                self.handler.last_words(error)
            self.close()

    def _end(self) -> None:
        if self._closing:
            return
        self._closing, self.reading, self.congested = True, False, True
        if self._heartbeat is not None:
            self._heartbeat.stop()
        if self._login is not None and self._login is not asyncio.current_task():
            self._login.cancel()
        handler, self.handler = self.handler, None
        if handler is not None:
            self._engine.wake()
            handler.closed()

    def _hang_up(self) -> None:
        """Closing with input unread would reset the connection, and lose our last words."""
        transport = self._transport
        if self._deadline is not None:
            self._deadline.cancel()
        if transport.is_closing():
            return
        self._deadline = self._loop.call_later(LINGER_SECONDS, transport.abort)
        self._regulate()
        if transport.can_write_eof():
            with suppress(OSError):
                transport.write_eof()
        else:
            transport.close()
