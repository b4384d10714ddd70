"""Blocking calls to whichever broker of a group is serving. A takeover only delays them."""

import asyncio
import ssl
import time
from dataclasses import dataclass, field
from typing import Final, Self, TypeVar

from batonmq.client.connection import MAX_FRAME_SIZE, check_uri, connect_timeout, uses_tls
from batonmq.client.errors import ConnectionLost, NotConnected
from batonmq.client.reconnect import ReconnectPolicy, Search
from batonmq.model.errors import ProtocolError, quoted
from batonmq.model.uri import Uri, parse_composite
from batonmq.spark.source.options import Options, WrongOption
from batonmq.wire.link.framing import (
    OPENING,
    Failure,
    Frame,
    Hello,
    LinkReader,
    Ping,
    Welcome,
    decoder_for,
    encode_frame,
)
from batonmq.wire.link.spark import REPLIES, SERVICE, Newest

CONNECTION_OPTIONS: Final = ("url", "user", "password", "ca")
DEFAULT_PATIENCE: Final = 120.0  # Without a master, unless the URL has a `timeout`.
MAX_SILENCE: Final = 10.0  # A broker pings every second, even while a call waits for room.

_DECODER: Final = decoder_for(REPLIES | Welcome)
_READ_SIZE: Final = 8 * 1024 * 1024

F = TypeVar("F", bound=Frame)


@dataclass(frozen=True)
class Address:
    """One group, and how to log in to it."""

    url: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    ca: str | None = None

    def policy(self) -> ReconnectPolicy:
        policy = ReconnectPolicy.of(parse_composite(self.url))
        for uri in policy.brokers:
            check_uri(uri)
            if self.ca is not None and not uses_tls(uri):
                raise WrongOption(f"ca is given, but {uri.scheme}:// is plain; use ssl://")
        return policy

    def check(self) -> None:
        """Log in once, to learn of a wrong address or password before Spark is started."""
        with Caller(self) as caller:
            caller.call(Newest(), Newest)


def addresses_of(options: Options) -> list[Address]:
    """`url` names one group, or several with `|` between them."""
    login = options.get("user"), options.get("password"), options.get("ca")
    urls = options.required("url", "tcp://127.0.0.1:61616").split("|")
    addresses = [Address(url.strip(), *login) for url in urls]
    for address in addresses:
        address.policy()
    return addresses


class _Line:
    def __init__(
        self, uri: Uri, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.uri, self.writer = uri, writer
        self._reader = reader
        self._frames = LinkReader(_DECODER, MAX_FRAME_SIZE, called=False)

    async def receive(self, kind: type[F]) -> F:
        while (frame := self._frames.next_frame()) is None or isinstance(frame, Ping):
            if frame is None:
                self._frames.feed(await self._read())
        if isinstance(frame, Failure):
            raise frame.error()
        if not isinstance(frame, kind):
            raise ProtocolError(f"{self.uri.address} answered out of turn; upgrade the older end")
        return frame

    async def _read(self) -> bytes:
        try:
            async with asyncio.timeout(MAX_SILENCE):
                data = await self._reader.read(_READ_SIZE)
        except OSError as error:
            raise ConnectionLost(str(error) or "no answer in time") from None
        if not data:
            raise ConnectionLost("it closed the connection; use a tcp:// or ssl:// listener")
        return data

    def abort(self) -> None:
        self.writer.transport.abort()


class Caller:
    """Every request may be repeated, so a lost connection means only that it is sent again."""

    def __init__(self, address: Address, group: str | None = None) -> None:
        self._address, self._policy = address, address.policy()
        self._group = group
        self._loop = asyncio.new_event_loop()
        self._line: _Line | None = None
        self._lost: Uri | None = None
        self._request = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._hang_up()
        self._loop.run_until_complete(asyncio.sleep(0))  # Lets the sockets close.
        self._loop.close()

    @property
    def group(self) -> str:
        """The store id."""
        if self._group is None:
            self._line = self._loop.run_until_complete(self._connect(self._patience))
        assert self._group is not None
        return self._group

    def call(self, request: Frame, kind: type[F]) -> F:
        self.send(request)
        return self.receive(kind)

    def send(self, request: Frame) -> None:
        """Let the broker begin while the caller does something else. Then `receive`."""
        self._request = encode_frame(request)
        if self._line is not None and self._line.writer.is_closing():
            self._hang_up()
        if self._line is not None:
            self._line.writer.write(self._request)

    def receive(self, kind: type[F]) -> F:
        try:
            return self._loop.run_until_complete(self._receive(kind))
        except BaseException:
            self._hang_up()
            raise

    @property
    def _patience(self) -> float:
        return self._policy.timeout or DEFAULT_PATIENCE

    async def _receive(self, kind: type[F]) -> F:
        deadline = None
        while True:
            if self._line is None:
                deadline = deadline or time.monotonic() + self._patience
                self._line = await self._connect(deadline - time.monotonic())
                self._line.writer.write(self._request)
            try:
                return await self._line.receive(kind)
            except ConnectionLost:
                self._lost = self._line.uri if self._policy.attempts else None
                self._hang_up()

    async def _connect(self, patience: float) -> _Line:
        search = Search(self._policy, self._dial)
        try:
            async with asyncio.timeout(patience):
                return await search.find(self._lost)
        except TimeoutError:
            raise NotConnected(
                f"no broker answered within {self._patience:g}s ({search.progress}); "
                "check that one runs, or raise the URL's timeout"
            ) from None

    async def _dial(self, uri: Uri) -> _Line:
        address, tls = self._address, self._tls() if uses_tls(uri) else None
        try:
            async with asyncio.timeout(connect_timeout(uri)):
                streams = await asyncio.open_connection(
                    uri.host, uri.port, ssl=tls, limit=_READ_SIZE
                )
        except ssl.SSLCertVerificationError as error:
            raise NotConnected(
                f"the certificate of {uri.address} is not trusted ({error.verify_message}); "
                "name its authority in the option ca, and use the host name that it bears"
            ) from None
        except OSError as error:
            raise ConnectionLost(error.strerror or "no answer in time") from None
        line = _Line(uri, *streams)
        try:
            hello = Hello(SERVICE, address.user, address.password)
            line.writer.write(OPENING + encode_frame(hello))
            self._check_group(uri, (await line.receive(Welcome)).group)
        except BaseException:
            line.abort()
            raise
        return line

    def _tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._address.ca)
        except OSError:
            raise WrongOption(
                f"ca {quoted(self._address.ca)} is no PEM file; put it on every machine"
            ) from None

    def _check_group(self, uri: Uri, group: str) -> None:
        self._group = self._group or group
        if group != self._group:
            raise WrongOption(
                f"{uri.address} serves another store than this query began with; list only one "
                "group's brokers in a failover: URL, and put | between the URLs of groups"
            )

    def _hang_up(self) -> None:
        if self._line is not None:
            self._line.abort()
            self._line = None
