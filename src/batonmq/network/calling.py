"""The dialling end of a bridge: logs in, then runs the same `Link` as the end that answered."""

import asyncio
from typing import Final

from batonmq.config.networks import Connector
from batonmq.core.access import ANONYMOUS
from batonmq.core.broker import Broker
from batonmq.model.errors import BatonError, NotAllowed
from batonmq.network.link import DECODER, Link
from batonmq.network.network import Network
from batonmq.protocols.base import LOGIN_BYTES, Handler, Peer
from batonmq.protocols.link.handler import ENVELOPE
from batonmq.wire.link.bridge import SERVICE, Join, Terms
from batonmq.wire.link.framing import (
    OPENING,
    Failure,
    Hello,
    LinkReader,
    Ping,
    Welcome,
    decoder_for,
    encode_frame,
)

_WELCOME: Final = decoder_for(Welcome)


class Call(Handler):
    def __init__(self, broker: Broker, peer: Peer, connector: Connector) -> None:
        super().__init__(broker, peer)
        self._connector = connector
        self._reader = LinkReader(_WELCOME, LOGIN_BYTES, called=False)
        self.link: Link | None = None
        self.reached_own_group = False
        self.failure: str | None = None
        self.settled, self.ended = asyncio.Event(), asyncio.Event()  # Joined or ended; ended.
        settings = connector.settings
        peer.write(OPENING + encode_frame(Hello(SERVICE, settings.user, settings.password)))

    def feed(self, data: bytes) -> None:
        self._reader.feed(data)
        while self.peer.reading and (frame := self._reader.next_frame()) is not None:
            if isinstance(frame, Failure):
                self.failure = f"it says: {frame.error()}"
                self.peer.close()
            elif isinstance(frame, Welcome):
                self._welcomed(frame)
            elif self.link is not None and not isinstance(frame, Ping):
                self.link.handle(frame)

    def last_words(self, error: BatonError) -> None:
        self.failure = str(error)
        self.peer.write(encode_frame(Failure.of(error)))

    def closed(self) -> None:
        if self.link is not None:
            self.link.closed()
        super().closed()
        self.settled.set()
        self.ended.set()

    def _welcomed(self, welcome: Welcome) -> None:
        broker, connector, settings = self.broker, self._connector, self._connector.settings
        if welcome.group == broker.group:
            self.reached_own_group = True
            self.peer.close()
            return
        if connector.multicast and not welcome.logged_in and not broker.config.allow_anonymous:
            raise NotAllowed(
                "a discovered peer must check the bridge's login, and this one let anyone in; "
                "give it the [[users]] entry that this [[network]] names"
            )
        limit = self.peer.listener.max_frame_size
        self._reader.decoder, self._reader.max_frame_size = DECODER, limit + ENVELOPE
        self.session = broker.connect(self.peer, ANONYMOUS)
        self.session.trusted = True
        terms = Terms(settings.ttl, connector.include, connector.exclude, connector.always)

        def join(group: str, name: str, epoch: int, max_frame_size: int) -> Join:
            return Join(group, name, epoch, connector.name, terms, settings.duplex, max_frame_size)

        self.link = Link(broker.shared(Network), self.session, self.peer, dialled=True)
        self.link.send(join(broker.group, broker.config.name, broker.epoch, limit))
        self.link.join(join(welcome.group, welcome.name, welcome.epoch, welcome.max_frame_size))
        self.settled.set()
