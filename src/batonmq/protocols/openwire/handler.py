"""One OpenWire socket: agreeing on a format, logging in, and leaving."""

from functools import partial
from typing import Final

from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.model.errors import BatonError, NotAllowed, ProtocolError, Refused
from batonmq.protocols.base import LOGIN_BYTES, Handler, Peer
from batonmq.protocols.openwire.connection import Connection
from batonmq.protocols.openwire.replies import Replies
from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.decoder import Decoder
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.fields import Structure
from batonmq.wire.openwire.format import WireFormat, agree, announce

CACHE_SIZE: Final = 1024

_MIN_INACTIVITY_SECONDS: Final = 0.3
_INACTIVITY_GRACE_SECONDS: Final = 1.0
_REFUSED_SECONDS: Final = 2.0  # Hanging up at once would make a failover client spin.
# A failover client's replay includes Responses, which stand for requests that it is tracking.
_NEEDING_NO_LOGIN: Final = frozenset(
    {wire.KeepAliveInfo, wire.ConnectionControl, wire.FlushCommand, wire.Response}
)


class OpenWireHandler(Handler):
    def __init__(self, broker: Broker, peer: Peer) -> None:
        super().__init__(broker, peer)
        self._decoder = Decoder(min(LOGIN_BYTES, peer.listener.max_frame_size))
        self._replies: Replies | None = None
        self._connection: Connection | None = None
        self._refusal: Refused | None = None

    def feed(self, data: bytes) -> None:
        decoder, peer = self._decoder, self.peer
        if data:
            decoder.feed(data)
        while peer.reading and (command := decoder.next_command()) is not None:
            if self._replies is None:
                self._greet(command)
            elif not isinstance(command, wire.Command):
                raise ProtocolError(f"{type(command).__name__} is no command; use a stock client")
            else:
                try:
                    self._handle(command, self._replies)
                except Refused as refusal:
                    self._replies.answer(command, refusal)

    def last_words(self, error: BatonError) -> None:
        if self._replies is not None:
            self._replies.complain(error)

    def _greet(self, greeting: Structure) -> None:
        if not isinstance(greeting, wire.WireFormatInfo):
            raise ProtocolError("OpenWire starts with WireFormatInfo; check the client's address")
        peer = self.peer
        offer = WireFormat(
            tight=True,
            cache_size=CACHE_SIZE,
            stack_traces=True,
            max_inactivity_ms=peer.listener.max_inactivity_ms,
            max_frame_size=peer.listener.max_frame_size,
        )
        peer.beat(Encoder(WireFormat()).encode(announce(offer)))
        agreed = agree(offer, greeting)
        self._decoder.use(agreed)
        self._replies = Replies(peer, agreed)
        if agreed.max_inactivity_ms:
            seconds = max(agreed.max_inactivity_ms / 1000, _MIN_INACTIVITY_SECONDS)
            beat = Encoder(agreed).encode(wire.KeepAliveInfo(0, False))
            peer.keep_alive(beat, seconds / 3, seconds + _INACTIVITY_GRACE_SECONDS)
        # XA takes two connections with one broker id for one resource, so it must outlive epochs.
        group, uri = wire.BrokerId(f"ID:{self.broker.group}"), peer.listener.uri
        url, name = f"{uri.scheme}://{uri.address}", self.broker.config.name
        self._replies.write(wire.BrokerInfo(0, False, group, url, name=name))

    def _handle(self, command: wire.Command, replies: Replies) -> None:
        connection, kind = self._connection, type(command)
        if kind in _NEEDING_NO_LOGIN:
            if kind is not wire.KeepAliveInfo:
                replies.answer(command)
            elif command.response_required:
                replies.write(wire.KeepAliveInfo(0, False))
        elif kind is wire.ShutdownInfo:
            self.peer.close()
        elif type(command) is wire.ConnectionInfo:
            self._log_in(command, replies)
        elif type(command) is wire.RemoveInfo and type(command.target) is wire.ConnectionId:
            self._log_out(command, replies)
        elif connection is not None:
            connection.handle(command)
        elif self._refusal is None and self.session is None:
            raise ProtocolError(f"{kind.__name__} came before ConnectionInfo; connect as a client")
        elif command.response_required:
            raise self._refusal or Refused("the connection is closed; open another")

    def _log_in(self, info: wire.ConnectionInfo, replies: Replies) -> None:
        if self._refusal is not None:
            raise self._refusal
        if self._connection is None:
            if self.session is not None:
                self.session.close()
            self.peer.login(info.user or None, info.password, partial(self._admit, info, replies))
        elif self._connection.id == info.connection_id:
            replies.answer(info)
        else:
            raise Refused("this socket already has a connection; open another socket")

    def _admit(self, info: wire.ConnectionInfo, replies: Replies, user: User | NotAllowed) -> None:
        try:
            if isinstance(user, NotAllowed):
                raise user
            # A client that comes back has the same connection id, which evicts its old socket.
            self.session = self.broker.connect(
                self.peer, user, info.client_id or None, token=info.connection_id.value
            )
        except Refused as refusal:
            self._refusal = refusal
            self.broker.timers.after(_REFUSED_SECONDS, self.peer.close)
            replies.answer(info, refusal)
            return
        self._decoder.max_frame_size = self.peer.listener.max_frame_size
        self._connection = Connection(self.session, replies, info)
        replies.answer(info)

    def _log_out(self, info: wire.RemoveInfo, replies: Replies) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            replies.answer(info)
            return

        def finish() -> None:
            connection.session.close()
            replies.answer(info)

        connection.close_consumers(info.last_delivered)
        connection.session.held.when_empty(finish)  # Asynchronous sends may be waiting for room.
