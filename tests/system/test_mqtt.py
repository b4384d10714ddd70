"""What the compatibility kit leaves out: versions 3.1 and 5, and awkward topics."""

import time
import uuid

import pytest
from stompwire import Client as PlainStomp

from batonmq.protocols.mqtt.inbox import RECEIVE_MAXIMUM
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import V5, V31, V311, Ack, Connect, Kind, Publish, Reason, Signal
from tests.support.brokers import Group
from tests.support.mqtt import RawMqtt, properties

POLICIES = """
[[policy]]
destination = "topic://full.>"
max_messages = 1
[[policy]]
destination = "topic://>"
dead_letter = "dead.{name}"
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("mqtt")) as group:
        broker = group.start(extra=POLICIES)
        yield broker
    assert "Traceback" not in broker.log(), broker.log()


@pytest.fixture
def connect(shared):
    """On tcp://, which has to tell MQTT by its first byte."""
    clients = []

    def open_client(*arguments, **options):
        clients.append(RawMqtt(shared.address(), *arguments, **options))
        return clients[-1]

    yield open_client
    for client in clients:
        client.crash()


@pytest.fixture
def stomp(shared):
    client = PlainStomp(shared.address())
    client.handshake()
    yield client
    client.close()


@pytest.fixture
def name():
    return "t" + uuid.uuid4().hex[:12]


@pytest.mark.parametrize(("version", "flagged"), [(V31, False), (V311, True), (V5, True)])
def test_each_version_resumes_its_session(connect, name, version, flagged):
    options = {"version": version, "clean": False, "session_expiry": 60}
    first = connect(name, **options)
    first.subscribe(name, 2)
    first.disconnect()
    publisher = connect()
    for qos in (0, 1, 2):
        publisher.publish(name, b"%d" % qos, qos, content_type="text/plain")
    second = connect(name, **options)
    assert (first.connack.session_present, second.connack.session_present) == (False, flagged)
    assert [(m.payload, m.qos) for m in (second.take(), second.take())] == [(b"1", 1), (b"2", 2)]
    assert second.is_quiet()


def test_connections_are_refused_in_each_versions_own_way(connect):
    assert connect(version=V311, clean=False).connack.reason == 2
    assert connect("x" * 2000).connack.reason == Reason.INVALID_CLIENT_ID
    assert connect(authentication_method="SCRAM").connack.reason == 0x8C
    assert connect(receive_maximum=0).connack.reason == Reason.PROTOCOL_ERROR
    assert connect(will=Publish("a/#")).connack.reason == Reason.INVALID_TOPIC_NAME
    assert connect().call(Connect(V5)).reason == Reason.PROTOCOL_ERROR
    assert connect().connack.properties[Property.ASSIGNED_CLIENT_ID]


@pytest.mark.parametrize(
    "ending", ["a,b", "a%2Cb", "a%b%25", "*", ">", "v1.2", "end ", "/", "", "queue://x", "é😀"]
)
def test_an_awkward_topic_is_one_topic_and_keeps_its_name(connect, name, ending):
    client, topic = connect(), f"{name}/{ending}"
    client.subscribe(topic)
    for other in (f"{name}/a", f"{name}/end", name, topic):
        assert client.publish(other, response_topic=topic) == 0
    message = client.take()
    assert message.topic == message.properties[Property.RESPONSE_TOPIC] == topic
    assert client.is_quiet()


def test_bad_topics_and_filters_get_reason_codes(connect, name):
    client = connect()
    for text in ("", "a/#/b", "a+", "$share/g", "$share//a", "a\nb", "x" * 2000):
        assert client.subscribe(text) == Reason.INVALID_TOPIC_FILTER, text
    for topic in ("", "a/+", "a\tb"):
        assert client.publish(topic) == Reason.INVALID_TOPIC_NAME
    assert client.publish(name, b"\xff", payload_format=1) == Reason.INVALID_PAYLOAD_FORMAT
    assert client.unsubscribe(name) == [Reason.NO_SUBSCRIPTION]
    assert connect(version=V311).subscribe("a+") == 0x80
    assert connect(version=V311).publish("a/+") is None


def test_a_leading_wildcard_skips_dollar_topics(connect, name):
    wild, exact = connect(), connect()
    wild.subscribe(f"+/{name}")
    exact.subscribe(f"$app/{name}")
    exact.publish(f"$app/{name}", b"x", retain=True)
    wild.subscribe(f"+/{name}/#")
    assert exact.payloads(1) == [b"x"] and wild.is_quiet()


def test_properties_reach_mqtt_unchanged_and_stomp_as_headers(connect, stomp, name):
    sent = {
        "payload_format": 1,
        "content_type": "text/plain",
        "response_topic": "answers/7",
        "correlation_data": b"c-1",
        "user": [("b", "1"), ("a", "✓"), ("b", "2")],
    }
    client = connect()
    client.subscribe(name)
    stomp.subscribe(f"/topic/{name}", selector="a = '✓'")
    client.publish(name, "😀".encode(), **sent)
    client.publish(name, correlation_data=b"\xff\0")
    assert client.take().properties == properties(**sent)
    assert client.take().properties == properties(correlation_data=b"\xff\0")
    frame = stomp.message()
    assert (frame.text, frame["b"], frame["correlation-id"]) == ("😀", "2", "c-1")
    assert frame["reply-to"] == "/topic/answers.7"


def test_other_protocols_messages_get_their_qos_from_persistence(connect, stomp, name):
    client = connect()
    client.subscribe(f"{name}/#", 2)
    stomp.send(f"/queue/{name},/topic/{name}.a", "kept", persistent="true", region="eu")
    stomp.send(f"/topic/{name}.b", "fleeting")
    kept, fleeting = client.take(), client.take()
    assert (kept.topic, kept.qos, fleeting.qos) == (f"{name}/a", 1, 0)
    assert kept.properties == properties(payload_format=1, user=[("region", "eu")])


def test_overlapping_subscriptions_get_one_copy_with_all_identifiers(connect, name):
    client = connect()
    client.subscribe(f"{name}/+", 0, identifier=7)
    client.subscribe(f"{name}/a", 2, identifier=300)
    client.publish(f"{name}/a", qos=2)
    message = client.take()
    assert (message.qos, sorted(message.properties[Property.SUBSCRIPTION_IDS])) == (2, [7, 300])
    assert client.is_quiet()


def test_subscription_options(connect, name):
    client, other = connect(), connect()
    other.publish(name, b"state", retain=True)
    client.subscribe(name, retain_handling=2)
    client.subscribe(name, retain_handling=1, no_local=True, retain_as_published=True)
    client.publish(name, b"own")
    assert client.is_quiet()
    other.publish(name, b"new", retain=True)
    assert client.take().retain
    client.subscribe(name, 0)
    replayed = client.take()
    other.publish(name, b"newer", retain=True)
    assert (replayed.payload, replayed.retain, replayed.qos) == (b"new", True, 0)
    assert not client.take().retain


def test_many_retained_messages_all_arrive(connect, name):
    client, topics = connect(), [f"{name}/{n}" for n in range(3000)]
    client.write(*(Publish(topic, b"x", 0, True) for topic in topics))
    client.subscribe(f"{name}/#")
    assert sorted(client.take().topic for _ in topics) == sorted(topics)
    client.unsubscribe(f"{name}/#")
    for topic, payload in (("7", b""), ("8/a", b"x"), ("7/a", b"x"), ("7/b/c", b"x")):
        client.publish(f"{name}/{topic}", payload, retain=True)
    for text, endings in (
        ("7/#", ["7/a", "7/b/c"]),
        ("8/#", ["8", "8/a"]),
        ("+/a", ["7/a", "8/a"]),
    ):
        client.subscribe(f"{name}/{text}")
        assert sorted(client.take().topic for _ in endings) == [f"{name}/{e}" for e in endings]
    assert client.is_quiet()


def test_messages_and_sessions_expire(connect, stomp, name):
    for client_id, seconds in ((name, 60), (name + "brief", 1)):
        client = connect(client_id, session_expiry=seconds)
        client.subscribe(name)
        client.disconnect()
    publisher = connect()
    stomp.subscribe(f"/queue/dead.{name}")
    publisher.publish(name, b"brief", retain=True, message_expiry=2)
    publisher.publish(name, b"lasting", message_expiry=600)
    assert stomp.texts(1) == ["brief"]
    message = connect(name, clean=False).take()
    assert message.payload == b"lasting" and 500 < message.properties[Property.MESSAGE_EXPIRY] < 600
    assert not connect(name + "brief", clean=False).connack.session_present
    publisher.subscribe(name)
    assert publisher.is_quiet()


def test_disconnect_may_end_a_session_but_not_begin_one(connect, name):
    connect(name, session_expiry=60).disconnect(session_expiry=0)
    client = connect(name, clean=False)
    assert not client.connack.session_present
    goodbye = Signal(Kind.DISCONNECT, 0, properties(session_expiry=60))
    assert client.call(goodbye).reason == Reason.PROTOCOL_ERROR


def test_will_delay(connect, name):
    def device(payload, delay):
        will = Publish(name, payload, 1, properties=properties(will_delay=delay, message_expiry=99))
        return connect(name, clean=False, session_expiry=600, will=will)

    watcher = connect()
    watcher.subscribe(name)
    device(b"came back in time", 30).crash()
    device(b"asked for", 0).disconnect(Reason.DISCONNECT_WITH_WILL)
    device(b"session discarded", 600).disconnect(Reason.DISCONNECT_WITH_WILL)
    connect(name).disconnect()
    assert watcher.payloads(2) == [b"asked for", b"session discarded"]
    began = time.monotonic()
    device(b"late", 1).crash()
    late = watcher.take()
    assert late.payload == b"late" and time.monotonic() - began > 0.9
    assert 90 < late.properties[Property.MESSAGE_EXPIRY] <= 99
    assert watcher.is_quiet()


def test_a_displaced_client_is_told_why(connect, name):
    old = connect(name)
    connect(name)
    assert old.read().reason == Reason.SESSION_TAKEN_OVER
    assert old.read() is None


def test_receive_maximum_holds_in_both_directions(connect, name):
    client, publisher = connect(receive_maximum=2), connect()
    client.subscribe(f"{name}/own")
    client.subscribe(f"$share/g/{name}/shared")
    for topic in ["own", "shared"] * 3:
        publisher.publish(f"{name}/{topic}")
    first, _ = client.take(settle=False), client.take(settle=False)
    assert client.is_quiet()
    client.write(Ack(Kind.PUBACK, first.packet_id))
    assert len(client.payloads(4)) == 4 and client.is_quiet()

    publisher.write(*(Publish(name, qos=2, packet_id=n + 1) for n in range(RECEIVE_MAXIMUM + 1)))
    *receipts, last = iter(publisher.read, None)
    assert (len(receipts), last.reason) == (RECEIVE_MAXIMUM, Reason.RECEIVE_MAXIMUM_EXCEEDED)


def test_topic_aliases_in_both_directions(connect, name):
    client = connect(topic_alias_maximum=1)
    client.subscribe(f"{name}/+")
    for topic, alias in ((f"{name}/a", 5), ("", 5), (f"{name}/b", 6)):
        client.publish(topic, topic_alias=alias)
    got = [
        (m.topic, m.properties.get(Property.TOPIC_ALIAS)) for m in (client.take() for _ in "abc")
    ]
    assert got == [(f"{name}/a", 1), ("", 1), (f"{name}/b", None)]
    assert client.publish("", topic_alias=7) == Reason.PROTOCOL_ERROR
    assert connect().publish(name, topic_alias=257) == Reason.INVALID_TOPIC_ALIAS


def test_a_silent_client_is_told_that_its_keep_alive_ran_out(connect):
    assert connect(keep_alive=1).read().reason == Reason.KEEP_ALIVE_TIMEOUT


def test_what_a_client_cannot_or_will_not_take_is_dead_lettered(connect, stomp, name):
    client, publisher = connect(maximum_packet_size=100), connect()
    client.subscribe(name)
    publisher.publish(name, b"x" * 100)
    publisher.publish(name, b"refused")
    client.write(Ack(Kind.PUBACK, client.take(settle=False).packet_id, Reason.UNSPECIFIED_ERROR))
    stomp.subscribe(f"/queue/dead.{name}")
    assert stomp.texts(2) == ["x" * 100, "refused"]


def test_a_shared_subscription_divides_the_work_and_hands_on_a_leavers(connect, name):
    one, two, publisher = connect(), connect(version=V311), connect()
    assert {each.subscribe(f"$share/g/{name}/#", 2) for each in (one, two)} == {1}
    for n in range(6):
        publisher.publish(f"{name}/x", b"%d" % n)
    done, abandoned = two.payloads(3), [one.take(settle=False).payload for _ in range(3)]
    assert sorted(done + abandoned) == [b"%d" % n for n in range(6)]
    one.crash()
    assert two.payloads(3) == abandoned
    two.unsubscribe(f"$share/g/{name}/#")
    publisher.publish(f"{name}/x", b"for nobody")
    two.subscribe(f"$share/g/{name}/#")
    assert two.is_quiet()


def test_a_full_subscription_holds_the_confirmation_back(connect, name):
    subscriber, publisher, topic = connect(), connect(), f"full/{name}"
    subscriber.subscribe(topic)
    publisher.publish(topic, b"first")
    second = Publish(topic, b"second", 2, packet_id=99)
    publisher.write(second, second)
    assert publisher.unsubscribe("nothing") == [Reason.NO_SUBSCRIPTION]  # And no PUBREC before it.
    assert subscriber.payloads(2) == [b"first", b"second"]
    assert publisher.read() == Ack(Kind.PUBREC, 99)
    assert subscriber.is_quiet()
