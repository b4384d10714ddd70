"""Logs a link in, and passes its frames to the service that it asked for."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final, Protocol

from msgspec import msgpack

from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.core.session import Session
from batonmq.model.errors import BatonError, NotAllowed, ProtocolError, quoted
from batonmq.protocols.base import LOGIN_BYTES, Handler, Peer
from batonmq.protocols.link.spark import SparkService, resume_spark
from batonmq.wire.link.framing import (
    Failure,
    Frame,
    Hello,
    LinkReader,
    Ping,
    Welcome,
    decoder_for,
    encode_frame,
)
from batonmq.wire.link.spark import SERVICE as SPARK

_HELLO: Final = decoder_for(Hello)
ENVELOPE: Final = 1024 * 1024  # Room around a message of the largest size.


class Service(Protocol):
    """One connection's use of a service. A `BatonError` from `handle` ends it."""

    @property
    def decoder(self) -> "msgpack.Decoder[Any]": ...

    def handle(self, frame: Frame) -> None: ...

    def closed(self) -> None:
        """Runs before the session closes."""


class Services(dict[str, Callable[[Session, Peer], Service]]):
    """What this master offers, by name: `broker.shared(Services)`."""

    def __init__(self, broker: Broker) -> None:
        super().__init__()


class LinkHandler(Handler):
    def __init__(self, broker: Broker, peer: Peer) -> None:
        super().__init__(broker, peer)
        self._reader = LinkReader(_HELLO, LOGIN_BYTES, called=True)
        self._service: Service | None = None

    @classmethod
    def master_began(cls, broker: Broker) -> None:
        resume_spark(broker)
        broker.shared(Services)[SPARK] = SparkService

    def feed(self, data: bytes) -> None:
        self._reader.feed(data)
        while self.peer.reading and (frame := self._reader.next_frame()) is not None:
            if isinstance(frame, Failure):
                self.peer.close()
            elif isinstance(frame, Ping):
                continue
            elif self._service is not None:
                self._service.handle(frame)
            elif isinstance(frame, Hello):
                self.peer.login(frame.user, frame.password, partial(self._logged_in, frame))

    def last_words(self, error: BatonError) -> None:
        self.peer.write(encode_frame(Failure.of(error)))

    def closed(self) -> None:
        if self._service is not None:
            self._service.closed()
        super().closed()

    def _logged_in(self, hello: Hello, user: User | NotAllowed) -> None:
        broker, peer = self.broker, self.peer
        if isinstance(user, NotAllowed):
            raise user
        if (serve := broker.shared(Services).get(hello.service)) is None:
            raise ProtocolError(
                f"this port has no service {quoted(hello.service)}; check the address and version"
            )
        self.session = broker.connect(peer, user)
        self._service = serve(self.session, peer)  # It may refuse this user.
        limit = peer.listener.max_frame_size
        named = user.name is not None
        welcome = Welcome(broker.config.name, broker.group, broker.epoch, limit, named)
        peer.write(encode_frame(welcome))
        self._reader.decoder, self._reader.max_frame_size = self._service.decoder, limit + ENVELOPE
