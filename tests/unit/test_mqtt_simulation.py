"""MQTT clients against the real core, with lost connections and lost commits, from a seed."""

import random
from collections import deque

import pytest

from batonmq.config.schema import Policy
from batonmq.wire.mqtt.packets import (
    V5,
    Ack,
    Connack,
    Connect,
    Filter,
    Kind,
    Publish,
    Signal,
    Subscribe,
    Unsubscribe,
)
from tests.support.mqtt import properties
from tests.support.mqtt_world import Peer, World

POLICY = (Policy(destination="topic://>", max_deliveries=0),)
TOPICS = ["a", "a/b", "$x", "", "a/#"]
FILTERS = ["a", "a/#", "+/b", "$share/g/a/#", "$share/g/a", "a/#/"]


class Device:
    """Does what the specification asks of a QoS 2 client, with few identifiers to reuse."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.to_send, self.got = deque(), []
        self.unfinished, self.received = {}, set()
        self.connect()

    def connect(self):
        asked = properties(session_expiry=10**6, receive_maximum=3)
        self.peer = Peer(self.world, Connect(V5, self.name, False, properties=asked))
        for packet in list(self.unfinished.values()):
            self.peer.send(packet)

    def step(self):
        if not self.peer.reading:
            self.connect()
        elif (packet := self.peer.released.next_packet()) is not None:
            self._answer(packet)
        elif self.to_send and (free := {1, 2, 3} - set(self.unfinished)):
            packet = Publish("ledger", self.to_send.popleft(), 2, packet_id=min(free))
            self.unfinished[packet.packet_id] = packet
            self.peer.send(packet)

    def _answer(self, packet):
        match packet:
            case Publish(packet_id=packet_id):
                if packet_id not in self.received:
                    self.got.append(packet.payload)
                self.received.add(packet_id)
                self.peer.send(Ack(Kind.PUBREC, packet_id))
            case Ack(Kind.PUBREL, packet_id):
                self.received.discard(packet_id)
                self.peer.send(Ack(Kind.PUBCOMP, packet_id))
            case Ack(Kind.PUBREC, packet_id):
                self.unfinished[packet_id] = Ack(Kind.PUBREL, packet_id)
                self.peer.send(self.unfinished[packet_id])
            case Ack(Kind.PUBCOMP, packet_id):
                del self.unfinished[packet_id]
            case Connack():
                assert packet.reason == 0


def any_connect(rng):
    will = Publish(
        "a", b"w", 1, rng.random() < 0.5, properties=properties(will_delay=rng.randrange(3))
    )
    asked = properties(session_expiry=rng.choice([0, 1, 99]), receive_maximum=rng.choice([1, 9]))
    will = rng.choice([will, None])
    return Connect(V5, rng.choice("xyz"), rng.random() < 0.3, will=will, properties=asked)


def any_packet(rng, peer):
    """Out of turn as often as not."""
    packet_id, qos, text = rng.randint(1, 4), rng.randrange(3), rng.choice(FILTERS)
    while (heard := peer.released.next_packet()) and not getattr(heard, "packet_id", 0):
        pass
    expiry = properties(message_expiry=rng.randrange(3))
    body, retain = rng.choice([b"", b"x"]), rng.random() < 0.5
    choices = {
        6: Publish(rng.choice(TOPICS), body, qos, retain, packet_id, properties=expiry),
        4: Subscribe(1, [Filter(text, qos)]),
        2: Unsubscribe(1, [text]),
        12: Ack(
            Kind(rng.randint(4, 7)),
            heard.packet_id if heard else packet_id,
            rng.choice([0, 0, 128]),
        ),
        1: Signal(Kind.DISCONNECT, rng.choice([0, 4])),
    }
    return rng.choices(list(choices.values()), list(choices))[0]


@pytest.mark.parametrize("seed", range(8))
def test_qos_2_is_exactly_once_and_in_order_whatever_is_lost(seed):
    rng, world = random.Random(seed), World(policy=POLICY)
    publisher, subscriber = devices = Device(world, "publisher"), Device(world, "subscriber")
    subscriber.peer.send(Subscribe(1, [Filter("ledger", 2)]))
    world.turn()
    sent = [b"%d" % n for n in range(60)]
    publisher.to_send += sent
    for _ in range(20_000):
        if subscriber.got[-1:] == sent[-1:] and not (publisher.unfinished or subscriber.received):
            break
        chance = rng.random()
        if chance < 0.01:
            world.take_over()
        elif chance < 0.04:
            rng.choice(devices).peer.close()
        elif chance < 0.25:
            world.turn()
        else:
            rng.choice(devices).step()
    assert subscriber.got == sent and not publisher.unfinished


@pytest.mark.parametrize("seed", range(8))
def test_unruly_clients_break_nothing_and_leave_nothing_behind(seed, caplog):
    rng, world = random.Random(seed), World(policy=POLICY)
    for _ in range(2500):
        chance, peers = rng.random(), [peer for peer in world.peers if peer.reading]
        if chance < 0.005:
            world.take_over()
        elif chance < 0.2:
            world.turn()
        elif chance < 0.24 or not peers:
            Peer(world, any_connect(rng))
        else:
            peer = rng.choice(peers)
            peer.send(any_packet(rng, peer))
    for peer in world.peers:
        peer.close()
    for _ in range(4 * 100):  # Every session, will and grace period runs out.
        world.turn()
    tables = {table for table, notes in world.broker.state.notes.items() if notes}
    assert {table for table in tables if table.startswith("mqtt.")} <= {"mqtt.retained"}
    assert set(world.broker.destinations.queues) <= {"mqtt-retained://", "queue://ActiveMQ.DLQ"}
    assert not world.broker.sessions and not caplog.records
