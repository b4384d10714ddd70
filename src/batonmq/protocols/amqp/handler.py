"""An AMQP connection: opening, closing, and passing frames to its sessions."""

import re
from typing import Any, Final

from batonmq import __version__
from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.model.destination import QUEUE, TOPIC
from batonmq.model.errors import BatonError
from batonmq.protocols.amqp.channel import Channel
from batonmq.protocols.amqp.connection import Connection
from batonmq.protocols.amqp.containers import Containers
from batonmq.protocols.amqp.errors import IllegalState, describe
from batonmq.protocols.amqp.sasl import Handshake
from batonmq.protocols.base import Handler, Peer
from batonmq.wire.amqp import performatives as amqp
from batonmq.wire.amqp.composite import Composite, symbol_set
from batonmq.wire.amqp.frames import (
    HEARTBEAT,
    MIN_MAX_FRAME_SIZE,
    FrameReader,
    FramingError,
    encode_frame,
)
from batonmq.wire.amqp.types import Symbol

MAX_FRAME_SIZE: Final = 128 * 1024  # Larger messages come in several frames.
MAX_SESSIONS: Final = 4096

_SHORTEST_BEAT: Final = 0.05
_SOLE_CONNECTION: Final = "sole-connection-for-container"
_CAPABILITIES: Final = ["ANONYMOUS-RELAY", "DELAYED_DELIVERY", _SOLE_CONNECTION]
_PROPERTIES: Final[dict[Symbol, Any]] = {
    Symbol("product"): "batonmq",
    Symbol("version"): __version__,
    Symbol("queue-prefix"): QUEUE,
    Symbol("topic-prefix"): TOPIC,
}


class AmqpHandler(Handler):
    def __init__(self, broker: Broker, peer: Peer) -> None:
        super().__init__(broker, peer)
        size = min(max(peer.listener.max_frame_size, MIN_MAX_FRAME_SIZE), MAX_FRAME_SIZE)
        self._reader = FrameReader(size)
        self._handshake = Handshake(peer, self._reader)
        self._user: User | None = None
        self._connection: Connection | None = None
        self._channels: dict[int, Channel] = {}
        self._closing = False

    def feed(self, data: bytes) -> None:
        if self._closing:
            return
        reader, peer = self._reader, self.peer
        reader.feed(data)
        if self._user is None:
            self._user = self._handshake.advance()
            if self._user is None:
                return
        if self._connection is not None:
            self._connection.batch()
        while peer.reading and not self._closing and (frame := reader.next_frame()):
            number, performative, payload = frame
            channel = self._channels.get(number)
            if channel is None or not channel.on_frame(performative, payload):
                self._on_frame(number, performative, self._user)
        if self._connection is not None:
            self._connection.flush()

    def _on_frame(self, number: int, frame: Composite | None, user: User) -> None:
        if frame is None:
            return
        connection = self._connection
        if connection is None:
            if not isinstance(frame, amqp.Open):
                raise IllegalState("a frame came before open; open the connection first")
            self._open(frame, user)
        elif isinstance(frame, amqp.Begin) and number not in self._channels:
            if number >= MAX_SESSIONS:
                raise FramingError(f"a connection has at most {MAX_SESSIONS} sessions; end some")
            self._channels[number] = Channel(connection, number, frame)
        elif isinstance(frame, amqp.End) and number in self._channels:
            self._channels.pop(number).end()
        elif isinstance(frame, amqp.Close):
            self._closing = True
            connection.settles_what_it_saw = False  # It also closes when it is giving up on us.
            for channel in self._channels.values():
                channel.stop()
            connection.session.held.when_empty(lambda: self._close(connection))
        else:
            name = type(frame).__name__.lower()
            raise IllegalState(f"{name} came out of turn on channel {number}; check the client")

    def _open(self, theirs: amqp.Open, user: User) -> None:
        frame_size = min(theirs.max_frame_size or MAX_FRAME_SIZE, MAX_FRAME_SIZE)
        if frame_size < MIN_MAX_FRAME_SIZE:
            raise IllegalState(
                f"max-frame-size is {frame_size}; allow {MIN_MAX_FRAME_SIZE} or more"
            )
        sole = _SOLE_CONNECTION in symbol_set(theirs.desired_capabilities)
        containers = self.broker.shared(Containers)
        self.session = containers.connect(self.peer, user, str(theirs.container_id), sole=sole)
        self._connection = Connection(self.session, self.peer, frame_size)
        self._connection.settles_what_it_saw = _settles_what_it_saw(theirs.properties or {})
        self._write_open(_PROPERTIES)
        send_every = max(theirs.idle_time_out / 2000, _SHORTEST_BEAT) if theirs.idle_time_out else 0
        patience = self.peer.listener.max_inactivity_ms / 1000
        # Beats pass what waits for a commit, and none may come before the open frame.
        self.peer.when_sent(lambda: self.peer.keep_alive(HEARTBEAT, send_every, patience))

    def _write_open(self, properties: dict[Symbol, Any]) -> None:
        ours = amqp.Open(
            self.broker.config.name,
            max_frame_size=self._reader.max_frame_size,
            channel_max=MAX_SESSIONS - 1,
            # Half of the real limit, as the specification advises.
            idle_time_out=min(self.peer.listener.max_inactivity_ms // 2, 2**32 - 1) or None,
            offered_capabilities=_CAPABILITIES,
            properties=properties,
        )
        self.peer.write(encode_frame(0, ours))

    def _close(self, connection: Connection) -> None:
        connection.write(0, amqp.Close())
        self.peer.close()

    def last_words(self, error: BatonError) -> None:
        if self._connection is not None:
            self._connection.write(0, amqp.Close(describe(error)))
        elif self._handshake.in_amqp:
            self._write_open({Symbol("amqp:connection-establishment-failed"): True})
            self.peer.write(encode_frame(0, amqp.Close(describe(error))))

    def closed(self) -> None:
        if self.session is not None:
            self.broker.shared(Containers).disconnected(self.session)
        super().closed()


def _settles_what_it_saw(properties: dict[Any, Any]) -> bool:
    """Qpid JMS does, since 0.50. Without this, closing a consumer flags its whole prefetch."""
    older = re.match(r"0\.[0-4]?\d\.", str(properties.get("version")))
    return properties.get("product") == "QpidJMS" and not older
