"""One STOMP 1.2 connection: its handshake, receipts and heart-beats."""

import asyncio
import itertools
import logging
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Final, cast

from batonmq.client.errors import ConnectionLost, NotConnected
from batonmq.model import errors
from batonmq.model.errors import InvalidClientId, NotAllowed, ProtocolError, Refused, quoted
from batonmq.model.uri import InvalidUri, Uri, parse_count
from batonmq.wire.stomp import MAX_HEADER_BYTES, FrameReader, encode_frame

log = logging.getLogger(__name__)

MAX_FRAME_SIZE: Final = 2**31
MISSED_BEATS: Final = 3
# We beat as often as the broker, but promise this many times less: a busy program is not dead.
PROMISE_FACTOR: Final = 10

_SCHEME = re.compile(r"(tcp|nio|auto|stomp)(\+nio)?(\+ssl)?|ssl")
_REFUSALS: Final = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, Refused)
}

Deliver = Callable[[dict[str, str], bytes], None]


@dataclass(frozen=True)
class Greeting:
    """What a client says, and trusts, each time it connects."""

    headers: Mapping[str, str] = field(repr=False)
    heartbeat: float
    tls: ssl.SSLContext | None


def uses_tls(uri: Uri) -> bool:
    return uri.scheme.endswith("ssl")


def connect_timeout(uri: Uri) -> float:
    return parse_count("connectionTimeout", uri.options.get("connectiontimeout", "30000"), 1) / 1000


def check_uri(uri: Uri) -> None:
    if not _SCHEME.fullmatch(uri.scheme):
        raise InvalidUri(
            f"this client cannot use {quoted(uri.scheme + '://')}; use tcp://, stomp:// or ssl://"
        )
    connect_timeout(uri)


async def dial(uri: Uri, greeting: Greeting) -> "Connection":
    """Connect and log in. Raises `ConnectionLost` if it is worth trying again."""
    connection = Connection(uri)
    async with opening(connection, uri, greeting.tls, connection.abort):
        await connection.greet(greeting)
    return connection


@asynccontextmanager
async def opening(
    protocol: asyncio.Protocol, uri: Uri, tls: ssl.SSLContext | None, abort: Callable[[], None]
) -> AsyncIterator[None]:
    """Connect `protocol`. The block is its handshake, which shares the time-out."""
    tls = tls if uses_tls(uri) else None
    try:
        async with asyncio.timeout(connect_timeout(uri)):
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: protocol, uri.host, uri.port, ssl=tls)
            yield
    except BaseException as error:
        abort()
        if isinstance(error, ssl.SSLCertVerificationError):
            raise NotConnected(
                f"the certificate of {uri.address} is not trusted ({error.verify_message}); "
                "give the client its authority, and use the host name that it bears"
            ) from None
        if isinstance(error, OSError):
            raise ConnectionLost(describe_loss(error)) from None
        raise


def describe_loss(error: BaseException | None) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error or "") or "the broker closed the connection"


class Connection(asyncio.Protocol):
    def __init__(self, uri: Uri) -> None:
        self.uri = uri
        self.subscriptions: dict[str, Deliver] = {}
        self.max_frame_size = MAX_FRAME_SIZE
        self.closed = asyncio.Event()
        self.reason = ""  # Why it closed.
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._reader = FrameReader(MAX_FRAME_SIZE)
        self._reader.version = "1.2"
        self._greeted: asyncio.Future[dict[str, str]] | None = None
        self._receipts: dict[str, asyncio.Future[None]] = {}
        self._numbers = itertools.count(1)
        self._output: list[bytes] = []
        self._silent_ticks = 0
        self._ticker: asyncio.TimerHandle | None = None

    async def greet(self, greeting: Greeting) -> None:
        wanted = round(greeting.heartbeat * 1000)
        headers = {"accept-version": "1.2", "host": self.uri.host, **greeting.headers}
        self._greeted = self._loop.create_future()
        self.write("CONNECT", headers | {"heart-beat": f"{wanted * PROMISE_FACTOR},{wanted}"})
        if self.closed.is_set():
            raise ConnectionLost(self.reason)
        reply = await self._greeted
        self.max_frame_size = _number(reply.get("batonmq-max-frame-size", "")) or MAX_FRAME_SIZE
        promised = _number(reply.get("heart-beat", "").partition(",")[0])
        if wanted:
            patience = MISSED_BEATS * max(promised, wanted) / wanted if promised else None
            self._tick(greeting.heartbeat, patience)

    def _tick(self, period: float, patience: float | None) -> None:
        # Ticks are counted, not seconds: a pause of our own loop is not the broker's silence.
        if patience is not None and self._silent_ticks >= patience:
            self.abort(f"no heart-beat for {patience * period:g}s")
        if not self.closed.is_set():
            self._silent_ticks += 1
            self._queue(b"\n")
            self._ticker = self._loop.call_later(period, self._tick, period, patience)

    def write(self, command: str, headers: dict[str, str], body: bytes = b"") -> None:
        self._queue(encode_frame(command, headers, body))

    def call(
        self, command: str, headers: dict[str, str], body: bytes = b""
    ) -> asyncio.Future[None]:
        """Write a frame. The future ends with its receipt, `Refused` or `ConnectionLost`."""
        receipt = str(next(self._numbers))
        frame = encode_frame(command, {**headers, "receipt": receipt}, body)
        reply: asyncio.Future[None] = self._loop.create_future()
        # The broker would hang up on such a frame, and we would then resend it for ever.
        if len(frame) > self.max_frame_size:
            problem = f"the broker takes {self.max_frame_size} bytes a frame, not {len(frame)}"
            reply.set_exception(Refused(f"{problem}; send less, or raise wireFormat.maxFrameSize"))
        elif len(frame) - len(body) > MAX_HEADER_BYTES:
            problem = f"the headers exceed {MAX_HEADER_BYTES} bytes"
            reply.set_exception(Refused(f"{problem}; put large data in the body"))
        elif self.closed.is_set():
            reply.set_exception(ConnectionLost(self.reason))
        else:
            self._receipts[receipt] = reply
            self._queue(frame)
        return reply

    def _queue(self, data: bytes) -> None:
        if not self._output:
            self._loop.call_soon(self._flush)
        self._output.append(data)

    def _flush(self) -> None:
        output, self._output = self._output, []
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(b"".join(output))

    async def disconnect(self, timeout: float) -> None:
        """Leave in order: the receipt for DISCONNECT covers every earlier frame."""
        try:
            await asyncio.wait_for(self.call("DISCONNECT", {}), timeout)
        except (errors.BatonError, TimeoutError):
            pass  # All that is at stake is that acknowledged messages are delivered again.
        finally:
            self.abort()

    def abort(self, reason: str = "closed by this client") -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        self.reason = reason
        if self._ticker is not None:
            self._ticker.cancel()
        if self._transport is not None:
            self._transport.abort()
        for reply in (self._greeted, *self._receipts.values()):
            if reply is not None and not reply.done():
                reply.set_exception(ConnectionLost(reason))
        self._receipts.clear()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.closed.is_set():
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(describe_loss(exc))

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        self._reader.feed(data)
        try:
            while not self.closed.is_set() and (frame := self._reader.next_frame()):
                self._handle(*frame)
        except ProtocolError as error:
            self.abort(f"what it sent is not STOMP ({error})")

    def _handle(self, command: str, headers: dict[str, str], body: bytes) -> None:
        if command == "MESSAGE":
            if deliver := self.subscriptions.get(headers.get("subscription", "")):
                deliver(headers, body)
        elif command == "RECEIPT":
            reply = self._receipts.pop(headers.get("receipt-id", ""), None)
            if reply is not None and not reply.done():
                reply.set_result(None)
        elif command == "CONNECTED" and self._greeted is not None and not self._greeted.done():
            self._greeted.set_result(headers)
        elif command == "ERROR":
            self._handle_error(headers)
        else:
            raise ProtocolError(f"unexpected {quoted(command)}")

    def _handle_error(self, headers: dict[str, str]) -> None:
        text = headers.get("message", "the broker gave no reason")
        kind = _REFUSALS.get(headers.get("batonmq-error", ""))
        reply = self._receipts.pop(headers.get("receipt-id", ""), None)
        if reply is not None:
            if not reply.done():
                reply.set_exception((kind or Refused)(text))
        elif kind is not None and self._greeted is not None and self._greeted.done():
            # An ack that asked for no receipt, perhaps of a message that the broker has dropped.
            log.warning("%s refused a frame: %s", self.uri.address, text)
        elif kind in (NotAllowed, InvalidClientId) and self._greeted is not None:
            self._greeted.set_exception(kind(text))
        else:
            self.abort(text)


def _number(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else 0
