"""A bare MQTT client that does nothing by itself, so that a test can stop at any step."""

import itertools
import socket
from collections import deque

from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import (
    V5,
    Ack,
    Connect,
    Filter,
    Kind,
    Publish,
    Signal,
    Subscribe,
    Unsubscribe,
)
from batonmq.wire.mqtt.reader import PacketReader
from batonmq.wire.mqtt.writer import encode
from tests.support.brokers import PATIENCE


def properties(**named):
    """`session_expiry=5` is `{Property.SESSION_EXPIRY: 5}`."""
    return {Property[name.upper()]: value for name, value in named.items()}


class RawMqtt:
    """Other keywords are properties. `connack` is None if the broker just hung up."""

    def __init__(
        self, address, client_id="", *, version=V5, clean=True, keep_alive=0, login=(), will=None,
        tls=None, **named,
    ):  # fmt: skip
        self.version = version
        self.socket = socket.create_connection(address, PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=address[0])
        self._reader = PacketReader(2**28, version)
        self._early = deque()  # Messages that overtook a reply.
        self._ids = itertools.count(1)
        user, password = (login[0], login[1].encode()) if login else (None, None)
        asked = properties(**named)
        self.write(Connect(version, client_id, clean, keep_alive, user, password, will, asked))
        self.connack = self.read()

    def write(self, *packets):
        self.socket.sendall(b"".join(encode(packet, self.version) for packet in packets))

    def read(self):
        """The next packet, or None once the broker has hung up."""
        while (packet := self._reader.next_packet()) is None:
            try:
                data = self.socket.recv(1 << 18)
            except ConnectionResetError:
                data = b""
            if not data:
                return None
            self._reader.feed(data)
        return packet

    def call(self, *packets):
        """Write, and return the next packet that is not a message."""
        self.write(*packets)
        while isinstance(reply := self.read(), Publish):
            self._early.append(reply)
        return reply

    def subscribe(self, text, qos=1, identifier=0, **options):
        """Returns the QoS granted, or the reason code."""
        named = properties(subscription_ids=[identifier]) if identifier else {}
        wanted = [Filter(text, qos, **options)]
        return self.call(Subscribe(next(self._ids), wanted, named)).reasons[0]

    def unsubscribe(self, text):
        return self.call(Unsubscribe(next(self._ids), [text])).reasons

    def publish(self, topic, payload=b"", qos=1, retain=False, **named):
        """Sees it through. Returns the reason code, or None if there is no reply."""
        packet_id = next(self._ids) if qos else 0
        packet = Publish(topic, payload, qos, retain, packet_id, False, properties(**named))
        reply = self.call(packet) if qos else self.write(packet)
        if reply and reply.kind is Kind.PUBREC and not reply.reason:
            reply = self.call(Ack(Kind.PUBREL, packet_id))
        return reply and reply.reason

    def take(self, settle=True):
        message = self._early.popleft() if self._early else self.read()
        assert isinstance(message, Publish), message
        if settle and message.qos == 1:
            self.write(Ack(Kind.PUBACK, message.packet_id))
        elif settle and message.qos == 2:
            assert self.call(Ack(Kind.PUBREC, message.packet_id)).kind is Kind.PUBREL
            self.write(Ack(Kind.PUBCOMP, message.packet_id))
        return message

    def payloads(self, count):
        return [self.take().payload for _ in range(count)]

    def sync(self):
        """Wait until all that was written is durable, and what it set free has arrived."""
        for _ in range(3):  # A body may have to be read back first.
            self.unsubscribe("nothing")

    def is_quiet(self):
        self.sync()
        return not self._early

    def disconnect(self, reason=0, **named):
        assert self.call(Signal(Kind.DISCONNECT, reason, properties(**named))) is None
        self.crash()

    def crash(self):
        self.socket.close()
