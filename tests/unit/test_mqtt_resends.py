"""What MQTT owes a client for a PUBLISH that has been sent once (sections 4.3.3, 4.4 and 4.6)."""

import pytest

from batonmq.config.schema import Policy
from batonmq.core.records import Cause
from batonmq.model.message import Message
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import V5, Ack, Connect, Filter, Kind, Publish, Subscribe
from batonmq.wire.mqtt.writer import encode
from tests.support.mqtt import properties
from tests.support.mqtt_world import Peer, World

QUEUE = "mqtt-session://device"


def connect(world, **asked):
    asked = properties(session_expiry=10**6, **asked)
    return Peer(world, Connect(V5, "device", False, properties=asked))


def subscribed(world, **asked):
    device = connect(world, **asked)
    device.send(Subscribe(1, [Filter("t", 2)]))
    return device


def publish(world, payload, qos, **named):
    sender = Peer(world, Connect(V5))
    sender.send(Publish("t", payload, qos, packet_id=1, properties=properties(**named)))


def wait(world, seconds):
    for _ in range(4 * seconds):
        world.turn()


def heard(world, peer):
    """The packets about messages that come within two seconds."""
    wait(world, 2)
    packets = iter(peer.released.next_packet, None)
    return [each for each in packets if isinstance(each, Publish | Ack)]


def dead_letters(world):
    queue = world.broker.destinations.queues.get("queue://ActiveMQ.DLQ")
    return queue.backlog.count if queue else 0


@pytest.mark.parametrize("takeover", [False, True])
@pytest.mark.parametrize("qos", [1, 2])
def test_a_message_expires_only_until_it_is_first_sent(qos, takeover):
    world = World()
    device = subscribed(world, receive_maximum=1)
    publish(world, b"sent", qos, message_expiry=5)
    publish(world, b"unsent", qos, message_expiry=5)
    [first] = heard(world, device)
    world.take_over() if takeover else device.close()
    wait(world, 10)
    [again] = heard(world, connect(world))
    assert (again.payload, again.packet_id, again.dup) == (b"sent", first.packet_id, True)
    assert dead_letters(world) == 1


def test_a_resend_that_waits_behind_its_message_group_does_not_expire():
    world = World()
    device, broker = subscribed(world), world.broker
    for body in (b"1", b"2"):
        message = Message("topic://t", body, persistent=True, expires=world.now + 5000, group="g")
        broker.publish(message, broker.destinations.route(message.destination), None)
    assert len(heard(world, device)) == 2
    device.close()
    wait(world, 10)
    device = connect(world, receive_maximum=1)
    for body in (b"1", b"2"):
        [again] = heard(world, device)
        assert again.payload == body
        device.send(Ack(Kind.PUBACK, again.packet_id))


def test_a_message_that_expires_while_it_waits_for_the_window_is_not_sent():
    world = World()
    device = subscribed(world, receive_maximum=1)
    publish(world, b"first", 2)
    publish(world, b"stale", 2, message_expiry=5)
    publish(world, b"last", 2)
    [first] = heard(world, device)
    device.send(Ack(Kind.PUBREC, first.packet_id))
    wait(world, 10)
    device.send(Ack(Kind.PUBCOMP, first.packet_id))
    assert [each.payload for each in heard(world, device)[1:]] == [b"last"]
    assert dead_letters(world) == 1


@pytest.mark.parametrize("fate", ["too large", "purged", "delivery limit"])
def test_an_exchange_is_finished_even_if_its_message_cannot_be_sent_again(fate):
    limit = 1 if fate == "delivery limit" else 0
    world = World(policy=(Policy(destination="topic://>", max_deliveries=limit),))
    device = subscribed(world)
    publish(world, bytes(500), 2)
    [first] = heard(world, device)
    device = connect(world, maximum_packet_size=200 if fate == "too large" else 2000)
    if fate == "purged":
        queue = world.broker.destinations.queues[QUEUE]
        queue.remove([world.broker.state.last_number], Cause.DISCARDED)
    assert heard(world, device) == [Ack(Kind.PUBREL, first.packet_id)]
    device.send(Ack(Kind.PUBCOMP, first.packet_id))
    wait(world, 1)
    assert not world.broker.log.notes("mqtt.sent")


def test_a_redelivery_delay_does_not_reorder_resends():
    world = World(policy=(Policy(destination="topic://>", redelivery_delay=1),))
    device = subscribed(world)
    for payload in (b"1", b"2", b"3"):
        publish(world, payload, 1)
    assert len(heard(world, device)) == 3
    assert [each.payload for each in heard(world, connect(world))] == [b"1", b"2", b"3"]


def test_a_message_that_fits_only_without_an_alias_goes_without_one():
    world, plain = World(), Publish("t", bytes(100), 1, packet_id=1)
    size = len(encode(plain, V5))
    device = subscribed(world, topic_alias_maximum=5, maximum_packet_size=size)
    for payload in (plain.payload, b"", plain.payload, b""):
        publish(world, payload, 1)
    got = [(each.topic, each.properties.get(Property.TOPIC_ALIAS)) for each in heard(world, device)]
    assert got == [("t", None), ("t", 1), ("t", None), ("", 1)]
