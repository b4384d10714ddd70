"""One OpenWire connection, to batonmq or ActiveMQ, for what STOMP cannot say. Not public."""

import asyncio
import itertools
import re
import secrets
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, TypeAlias, cast

from batonmq.client.connection import connect_timeout, describe_loss, opening, uses_tls
from batonmq.client.errors import ConnectionLost
from batonmq.client.reconnect import ReconnectPolicy, Search
from batonmq.model.errors import InvalidClientId, ProtocolError, Refused, quoted
from batonmq.model.uri import InvalidUri, Uri, parse_composite, parse_count
from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.decoder import Decoder
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.fields import Structure, Throwable
from batonmq.wire.openwire.format import WireFormat, agree, announce, is_batonmq

MAX_INACTIVITY_MS: Final = 15_000
GOODBYE_TIMEOUT: Final = 5.0

_SCHEME = re.compile(r"(tcp|nio|auto)(\+nio)?(\+ssl)?|ssl")
_GREETING_BYTES: Final = 64 * 1024
_CACHE_SIZE: Final = 1024
_TICKS: Final = 4  # In one inactivity period.
_SESSION: Final = 1
_MAX_COMMAND_ID: Final = 2**31 - 1
_NOTHING_DELIVERED: Final = -1

Answered: TypeAlias = Callable[[Refused | None], None]
Receiver: TypeAlias = Callable[[wire.MessageDispatch], None]


@dataclass(frozen=True)
class Endpoint:
    """A broker or a `failover:` list, and how to get in."""

    url: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        for uri in self.policy.brokers:
            if not _SCHEME.fullmatch(uri.scheme):
                raise InvalidUri(
                    f"{quoted(uri.scheme + '://')} does not speak OpenWire; "
                    "name the broker's tcp:// or ssl:// listener"
                )
            if self.tls is not None and not uses_tls(uri):
                raise InvalidUri(f"TLS was asked for, but {uri.scheme}:// is plain; use ssl://")
            connect_timeout(uri)
            _inactivity_ms(uri)

    @property
    def policy(self) -> ReconnectPolicy:
        return ReconnectPolicy.of(parse_composite(self.url))

    def search(self, client_id: str | None = None) -> "Search[OpenWire]":
        return Search(self.policy, partial(self._dial, client_id))

    async def _dial(self, client_id: str | None, uri: Uri) -> "OpenWire":
        connection = OpenWire(uri)
        tls = self.tls or (ssl.create_default_context() if uses_tls(uri) else None)
        async with opening(connection, uri, tls, connection.abort):
            await connection.log_in(self, client_id)
        return connection


def _inactivity_ms(uri: Uri) -> int:
    name = "wireFormat.maxInactivityDuration"
    return parse_count(name, uri.options.get(name.lower(), str(MAX_INACTIVITY_MS)))


class OpenWire(asyncio.Protocol):
    def __init__(self, uri: Uri) -> None:
        self.uri = uri
        self.id = wire.ConnectionId(f"ID:batonmq-{secrets.token_hex(10)}")
        self.is_batonmq = False
        self.broker_id: wire.BrokerId | None = None
        self.broker_name: str | None = None
        self.closed = asyncio.Event()
        self.reason = ""  # Why it closed.
        self.fed_by: OpenWire | None = None  # That one is not read while this one is behind.
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._offer = WireFormat(
            tight=True, cache_size=_CACHE_SIZE, max_inactivity_ms=_inactivity_ms(uri)
        )
        self._encoder = Encoder(WireFormat())
        self._decoder = Decoder(_GREETING_BYTES)
        self._greeted: asyncio.Future[None] = self._loop.create_future()
        self._command_id = 0
        self._consumer_ids = itertools.count(1)
        self._awaited: dict[int, Answered] = {}
        self._receivers: dict[wire.ConsumerId, Receiver] = {}
        self._output: list[bytes] = []
        self._silent_ticks = 0

    async def log_in(self, endpoint: Endpoint, client_id: str | None) -> None:
        self._write(announce(self._offer))
        await self.until(self._greeted)
        login = client_id or self.id.value, endpoint.password, endpoint.user
        try:
            await self.call(wire.ConnectionInfo, self.id, *login)
        except Refused as refusal:
            problem = f"{self.uri.address} refused the login: {refusal}"
            raise type(refusal)(f"{problem}; check the user and password") from None
        await self.call(wire.SessionInfo, wire.SessionId(self.id.value, _SESSION))

    async def until(self, future: "asyncio.Future[Any]") -> None:
        """Wait for `future`, or raise `ConnectionLost`."""
        ended = asyncio.ensure_future(self.closed.wait())
        try:
            await asyncio.wait([future, ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            ended.cancel()
        if not future.done():
            raise ConnectionLost(self.reason)

    def request(self, make: Callable[[int], wire.Command], answered: Answered) -> None:
        """`make` takes the command's id. `answered` is never called if the connection ends."""
        self._command_id = command_id = self._command_id % _MAX_COMMAND_ID + 1
        self._write(make(command_id))
        self._awaited[command_id] = answered

    async def call(self, kind: type[wire.Command], *fields: Any, **named: Any) -> None:
        """Raises `Refused` or `ConnectionLost`."""
        reply: asyncio.Future[Refused | None] = self._loop.create_future()
        self.request(lambda number: kind(number, True, *fields, **named), reply.set_result)
        await self.until(reply)
        if refusal := reply.result():
            raise refusal

    async def change_queue(self, name: str, change: wire.DestinationChange) -> None:
        await self.call(wire.DestinationInfo, self.id, wire.Queue(name), change)

    async def subscribe(
        self, address: wire.Address, receive: Receiver, prefetch: int, **options: bool
    ) -> wire.ConsumerId:
        consumer = wire.ConsumerId(self.id.value, _SESSION, next(self._consumer_ids))
        self._receivers[consumer] = receive
        try:
            await self.call(
                wire.ConsumerInfo, consumer, destination=address, prefetch=prefetch, **options
            )
        except Refused:
            del self._receivers[consumer]
            raise
        return consumer

    def unsubscribe(self, consumer: wire.ConsumerId) -> None:
        """What it holds goes back, and is not counted as delivered."""
        del self._receivers[consumer]
        self._write(wire.RemoveInfo(0, False, consumer, _NOTHING_DELIVERED))

    def acknowledge(
        self, consumer: wire.ConsumerId, address: wire.Address | None, message: wire.MessageId
    ) -> None:
        kind = wire.AckType.INDIVIDUAL  # A range could cover one that was never confirmed.
        self._write(wire.MessageAck(0, False, address, None, consumer, kind, message, message))

    async def close(self) -> None:
        """Leave in order, so that the broker has seen every acknowledgement."""
        try:
            for consumer in list(self._receivers):
                self.unsubscribe(consumer)
            self._read(True)
            with suppress(ConnectionLost, Refused, TimeoutError):
                async with asyncio.timeout(GOODBYE_TIMEOUT):
                    await self.call(wire.RemoveInfo, self.id, _NOTHING_DELIVERED)
            self._write(wire.ShutdownInfo(0, False))
            self._flush()
        finally:
            self.abort()

    def abort(self, reason: str = "closed by this client") -> None:
        if not self.closed.is_set():
            self.closed.set()
            self.reason = reason
            if self._transport is not None:
                self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(describe_loss(exc))

    def pause_writing(self) -> None:
        if self.fed_by is not None:
            self.fed_by._read(False)

    def resume_writing(self) -> None:
        if self.fed_by is not None:
            self.fed_by._read(True)

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        self._decoder.feed(data)
        try:
            while not self.closed.is_set() and (command := self._decoder.next_command()):
                self._handle(command)
        except ProtocolError as error:
            self.abort(f"what it sent is not OpenWire that batonmq can read ({error})")

    def _handle(self, command: Structure) -> None:
        if type(command) is wire.MessageDispatch:
            if receive := self._receivers.get(command.consumer_id):
                receive(command)
        elif isinstance(command, wire.Response):
            if answered := self._awaited.pop(command.correlation_id, None):
                failed = isinstance(command, wire.ExceptionResponse)
                answered(_refusal(cast(Any, command).failure) if failed else None)
        elif isinstance(command, wire.WireFormatInfo) and not self._greeted.done():
            self._agree(command)
        elif isinstance(command, wire.BrokerInfo):
            self.broker_id, self.broker_name = command.broker_id, command.name
        elif isinstance(command, wire.ConnectionFault):
            self.abort(str(_refusal(command.failure)))
        elif isinstance(command, wire.ConsumerControl) and command.close:
            self.abort("the broker closed a consumer")

    def _agree(self, greeting: wire.WireFormatInfo) -> None:
        agreed = agree(self._offer, greeting)
        self.is_batonmq = is_batonmq(greeting)
        self._encoder = Encoder(agreed)
        self._decoder.use(agreed)
        self._decoder.max_frame_size = self._offer.max_frame_size
        self._greeted.set_result(None)
        if agreed.max_inactivity_ms:
            period = agreed.max_inactivity_ms / 1000 / _TICKS
            self._loop.call_later(period, self._tick, period)

    def _tick(self, period: float) -> None:
        if self._silent_ticks > _TICKS:
            self.abort(f"no sign of life for {period * _TICKS:g}s")
        if self._transport is not None and not self.closed.is_set():
            self._silent_ticks += self._transport.is_reading()
            self._write(wire.KeepAliveInfo(0, False))
            self._loop.call_later(period, self._tick, period)

    def _read(self, wanted: bool) -> None:
        if self._transport is not None and not self.closed.is_set():
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _write(self, command: Structure) -> None:
        frame = self._encoder.encode(command)
        if not self._output:
            self._loop.call_soon(self._flush)
        self._output.append(frame)

    def _flush(self) -> None:
        output, self._output = self._output, []
        if output and self._transport is not None and not self._transport.is_closing():
            self._transport.write(b"".join(output))


def _refusal(failure: Throwable | None) -> Refused:
    name, text = (failure.class_name, failure.message) if failure else (None, None)
    kind = InvalidClientId if (name or "").endswith(".InvalidClientIDException") else Refused
    return kind(quoted(text or name or "no reason was given", 300))
