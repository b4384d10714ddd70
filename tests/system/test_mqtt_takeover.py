"""Sessions, retained messages, wills and QoS 2 state, with the master killed under them."""

import threading
from queue import Queue

import paho.mqtt.client as paho

from batonmq.wire.mqtt.packets import V311, Ack, Kind, Publish
from tests.support.brokers import PATIENCE, wait_until
from tests.support.mqtt import RawMqtt, properties


def device(broker, client_id, **options):
    return RawMqtt(broker.address(), client_id, **{"version": V311, "clean": False} | options)


def take_over(old, new):
    old.kill()
    new.wait_for("master")


def test_sessions_and_retained_messages_fail_over(brokers):
    a, b = brokers.pair()
    sleeper, busy, publisher = device(a, "sleeper"), device(a, "busy"), RawMqtt(a.address())
    for text in ("cmd/#", "gone", "$share/g/jobs"):
        sleeper.subscribe(text)
    sleeper.unsubscribe("gone")
    sleeper.disconnect()
    busy.subscribe("cmd/#")
    RawMqtt(a.address(), "ends with its connection").subscribe("cmd/#")
    worker = RawMqtt(a.address())
    worker.subscribe("$share/workers/jobs")
    for topic, payload, qos in [("s/1", b"old", 1), ("s/1", b"new", 0), ("s/2", b"x", 1)]:
        publisher.publish(topic, payload, qos, retain=True, content_type="text/plain")
    publisher.publish("s/2", b"", retain=True)
    publisher.publish("jobs", b"job")
    publisher.publish("cmd/1", b"one")
    publisher.publish("cmd/2", b"two")
    unsettled = [busy.take(), busy.take(settle=False)][1]
    busy.sync()

    take_over(a, b)
    publisher = RawMqtt(b.address())
    publisher.publish("gone", b"unsubscribed")
    publisher.publish("cmd/3", b"three")
    sleeper, busy = device(b, "sleeper"), device(b, "busy")
    assert sleeper.connack.session_present
    assert sorted(sleeper.payloads(4)) == [b"job", b"one", b"three", b"two"] and sleeper.is_quiet()
    again, new = busy.take(), busy.take()
    assert (again.payload, again.dup, again.packet_id) == (b"two", True, unsettled.packet_id)
    assert (new.payload, new.dup) == (b"three", False)
    assert not RawMqtt(b.address(), "ends with its connection", clean=False).connack.session_present
    publisher.subscribe("s/#")
    assert publisher.take() == Publish(
        "s/1", b"new", 0, True, properties=properties(content_type="text/plain")
    )
    assert publisher.is_quiet()
    publisher.subscribe("$share/workers/jobs")
    assert publisher.payloads(1) == [b"job"]


def test_qos_2_goes_on_from_every_step(brokers):
    a, b = brokers.pair()
    subscriber, publisher = device(a, "subscriber"), device(a, "publisher")
    subscriber.subscribe("t", 2)
    for packet_id in (1, 2, 3):
        assert (
            publisher.call(Publish("t", b"%d" % packet_id, 2, packet_id=packet_id)).kind
            == Kind.PUBREC
        )
    assert publisher.call(Ack(Kind.PUBREL, 3)) == Ack(Kind.PUBCOMP, 3)
    subscriber.take()
    received, only_sent = subscriber.take(settle=False), subscriber.take(settle=False)
    assert subscriber.call(Ack(Kind.PUBREC, received.packet_id)).kind == Kind.PUBREL

    take_over(a, b)
    subscriber, publisher = device(b, "subscriber"), device(b, "publisher")
    assert subscriber.read() == Ack(Kind.PUBREL, received.packet_id)
    assert subscriber.take() == Publish("t", b"3", 2, False, only_sent.packet_id, dup=True)
    assert publisher.call(Publish("t", b"1", 2, packet_id=1, dup=True)) == Ack(Kind.PUBREC, 1)
    assert publisher.call(Ack(Kind.PUBREL, 2)) == Ack(Kind.PUBCOMP, 2)
    for packet_id in (2, 3):  # Both are free again.
        publisher.call(Publish("t", b"reused", 2, packet_id=packet_id))
    assert subscriber.payloads(2) == [b"reused", b"reused"] and subscriber.is_quiet()


def test_only_the_wills_of_clients_that_do_not_return_are_published(brokers):
    a, b = brokers.pair()
    clients = [
        device(a, name, clean=True, keep_alive=6, will=Publish("wills", name.encode(), 1))
        for name in ("returns", "dies with the master")
    ]
    delayed = Publish("wills", b"delayed", 1, properties=properties(will_delay=3))
    watcher = device(a, "watcher")
    watcher.subscribe("wills")
    watcher.disconnect()
    RawMqtt(a.address(), session_expiry=60, will=delayed).disconnect(reason=4)
    take_over(a, b)
    clients.append(device(b, "returns", clean=True))
    watcher = device(b, "watcher")
    assert watcher.payloads(2) == [b"delayed", b"dies with the master"] and watcher.is_quiet()


def test_paho_gets_each_qos_2_message_once_and_in_order_through_takeovers(brokers):
    a = brokers.start("a", listen=["mqtt"])
    b = brokers.add("b")
    b.configure(listen=[f"mqtt://127.0.0.1:{a.ports['mqtt']}"])  # As behind a load balancer.
    b.start()
    b.wait_for("standby")
    got, subscribed, completed = [], threading.Event(), Queue()

    def client(name):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, name, clean_session=False)
        client.reconnect_delay_set(0.1, 0.2)
        client.on_message = lambda _client, _data, message: got.append(int(message.payload))
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_publish = lambda *_: completed.put(None)
        client.connect(*a.address("mqtt"))
        client.loop_start()
        return client

    subscriber, publisher, count = client("subscriber"), client("publisher"), 1500
    try:
        subscriber.subscribe("t", 2)
        assert subscribed.wait(PATIENCE)
        for share, (old, new) in enumerate([(a, b), (b, a)]):
            for number in range(share * count, (share + 1) * count):
                publisher.publish("t", number, 2)
            wait_until(lambda share=share: len(got) > share * count + 100, "traffic")
            take_over(old, new)
            if new is b:
                a.start()
                a.wait_for("standby")
        wait_until(lambda: completed.qsize() == 2 * count and len(set(got)) == 2 * count, "all")
    finally:
        for each in (subscriber, publisher):
            each.disconnect()
            each.loop_stop()
    assert got == list(range(2 * count))
