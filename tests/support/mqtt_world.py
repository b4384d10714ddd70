"""The real core and MQTT handler, with no socket, disk or clock."""

from batonmq.config.listeners import parse_listener
from batonmq.core.access import ANONYMOUS
from batonmq.model.errors import BatonError, ProtocolError
from batonmq.protocols.mqtt.handler import MqttHandler
from batonmq.wire.mqtt.packets import V5
from batonmq.wire.mqtt.reader import PacketReader
from batonmq.wire.mqtt.writer import encode
from tests.support.core import Core


class World(Core):
    """A master whose uncommitted work, and every connection, a crash throws away."""

    def __init__(self, **settings):
        self.peers = []
        super().__init__(**settings)

    def take_over(self):
        for peer in self.peers:
            peer.reading = False
        self.peers = []
        super().take_over()
        MqttHandler.master_began(self.broker)

    def turn(self):
        """A quarter of a second and one commit, so that a crash can come between any two."""
        self.tick(0.25)
        self.finish_reads()
        self.commit()
        for peer in self.peers:
            peer.released.feed(b"".join(peer.held))
            peer.held = []
        self.peers = [peer for peer in self.peers if peer.reading]


class Peer:
    listener, address, congested = parse_listener("mqtt://127.0.0.1:1"), "test", False

    def __init__(self, world, connect):
        self.reading, self.held, self.released = True, [], PacketReader(1 << 20, V5)
        self.handler = MqttHandler(world.broker, self)
        world.peers.append(self)
        self.send(connect)

    def send(self, packet):
        try:
            if self.reading:
                self.handler.feed(encode(packet, V5))
        except BatonError as error:
            self.drop(str(error))

    def write(self, data):
        self.held.append(data)

    def login(self, name, password, then):
        then(ANONYMOUS)

    def keep_alive(self, *_):
        pass

    def beat(self, data):
        self.write(data)

    def drop(self, reason):
        if self.reading:
            self.handler.last_words(ProtocolError(reason))
            self.close()

    def close(self):
        if self.reading:
            self.reading = False
            self.handler.closed()
