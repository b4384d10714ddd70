"""The real core and MQTT handler, with no socket, disk or clock."""

from batonmq.config.listeners import parse_listener
from batonmq.core.access import ANONYMOUS
from batonmq.core.broker import Broker
from batonmq.core.log import Log
from batonmq.core.state import State
from batonmq.model.errors import BatonError, ProtocolError
from batonmq.model.position import BATCH_HEADER_SIZE, ORIGIN
from batonmq.protocols.mqtt.handler import MqttHandler
from batonmq.wire.mqtt.packets import (
    V5,
)
from batonmq.wire.mqtt.reader import PacketReader
from batonmq.wire.mqtt.writer import encode


class World:
    """A master whose uncommitted work, and every connection, a crash throws away."""

    def __init__(self, config):
        self.config = config
        self.batches, self.end, self.epoch, self.now, self.peers = [], ORIGIN, 0, 1000, []
        self.take_over()

    def take_over(self):
        state = State()
        for position, payload in self.batches:
            state.apply_batch(payload, position)
        for peer in self.peers:
            peer.reading = False
        self.epoch, self.peers = self.epoch + 1, []
        log = Log(state, self.end, 1 << 30)
        self.broker = Broker(self.config, log, "group", self.epoch, self.now)
        MqttHandler.master_began(self.broker)

    def commit(self):
        broker = self.broker
        self.now = broker.now = self.now + 250
        broker.timers.uptime += 0.25
        broker.tick()
        broker.reads.finish([self._read(*span) for span in broker.reads.start(self.end)])
        broker.run()
        if broker.log.size:
            position, _, payload = broker.log.cut()
            self.batches.append((position, payload))
            self.end = broker.log.end
        for peer in self.peers:
            peer.released.feed(b"".join(peer.held))
            peer.held = []
        self.peers = [peer for peer in self.peers if peer.reading]

    def _read(self, position, size):
        start, payload = next(each for each in reversed(self.batches) if each[0] < position)
        return payload[position - start - BATCH_HEADER_SIZE :][:size]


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
