"""One MQTT connection: reads its packets and sees it through the handshake."""

from functools import partial

from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.model.errors import BatonError, InvalidClientId, NotAllowed
from batonmq.protocols.base import LOGIN_BYTES, Handler, Peer
from batonmq.protocols.mqtt.client import ConnectedClient
from batonmq.protocols.mqtt.replies import Replies
from batonmq.protocols.mqtt.sessions import Sessions
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import V5, V31, Connect, MqttError, Packet, Publish, Reason
from batonmq.wire.mqtt.reader import PacketReader


class MqttHandler(Handler):
    def __init__(self, broker: Broker, peer: Peer) -> None:
        super().__init__(broker, peer)
        self._reader = PacketReader(min(LOGIN_BYTES, peer.listener.max_frame_size))
        self._replies = Replies(peer)
        self._client: ConnectedClient | None = None

    @classmethod
    def master_began(cls, broker: Broker) -> None:
        broker.shared(Sessions)

    def feed(self, data: bytes) -> None:
        reader, peer, client = self._reader, self.peer, self._client
        reader.feed(data)
        while peer.reading and (packet := reader.next_packet()) is not None:
            if client is None:
                self._greet(packet)
            elif type(packet) is Publish:
                client.inbox.publish(packet)
            else:
                client.handle(packet)

    def last_words(self, error: BatonError) -> None:
        if self._client is not None:
            self._client.last_words(error)
        else:
            self._replies.version = self._reader.version
            self._replies.refuse_connection(error)

    def closed(self) -> None:
        if self._client is not None:
            self._client.close()
        super().closed()

    def _greet(self, packet: Packet) -> None:
        if not isinstance(packet, Connect):
            raise MqttError("the first packet must be CONNECT", Reason.PROTOCOL_ERROR)
        self._replies.agree(packet)
        _check(packet)
        # Bytes that are not UTF-8 stay distinct, and match no password.
        password = (packet.password or b"").decode(errors="surrogateescape")
        self.peer.login(packet.user, password, partial(self._accept, packet))

    def _accept(self, connect: Connect, user: User | NotAllowed) -> None:
        if isinstance(user, NotAllowed):
            raise MqttError(str(user), Reason.BAD_LOGIN if connect.user else Reason.NOT_AUTHORIZED)
        self._client = ConnectedClient(self.broker, self.peer, self._replies, connect, user)
        self.session = self._client.session
        self._reader.max_frame_size = self.peer.listener.max_frame_size
        # The connection allows twice what it expects, and MQTT one and a half times.
        self.peer.keep_alive(b"", 0, 0.75 * connect.keep_alive)


def _check(connect: Connect) -> None:
    version, asked = connect.version, connect.properties
    if not connect.client_id and (version == V31 or (version != V5 and not connect.clean)):
        raise InvalidClientId("this session needs a client id; set one")
    if Property.AUTHENTICATION_METHOD in asked:
        raise MqttError(
            "enhanced authentication is not offered; give a user name and a password",
            Reason.BAD_AUTHENTICATION_METHOD,
        )
    if 0 in (asked.get(Property.RECEIVE_MAXIMUM), asked.get(Property.MAXIMUM_PACKET_SIZE)):
        raise MqttError(
            "a receive maximum or maximum packet size is 0; leave it out", Reason.PROTOCOL_ERROR
        )
