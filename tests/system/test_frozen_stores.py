"""Stores that version 1 of the formats left behind. Every later batonmq must serve them whole.

tests/frozen/story.py says how they came about.
"""

import base64
import json
import shutil
import socket
from pathlib import Path

import pytest

from batonmq.client import Client
from batonmq.core.records import read_messages
from batonmq.model.values import Byte, Char, Float, Int, Short
from batonmq.network.link import DECODER as BRIDGE_FRAMES
from batonmq.wire.amqp import sections
from batonmq.wire.link import bridge, framing, spark
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import Ack, Kind, Publish
from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.primitives import decode_map
from tests.support import amqp, conversations, openwire
from tests.support.brokers import PATIENCE, wait_until
from tests.support.databases import ENGINES, prefix_of, shared_database
from tests.support.etcd import shared_etcd
from tests.support.mqtt import RawMqtt
from tests.support.queues import drain, take, texts
from tests.support.replicas import add_replicas, store_of, wait_until_in_sync

FROZEN = Path(__file__).parents[1] / "frozen/v1"


def test_a_directory(brokers):
    shutil.copytree(FROZEN / "directory", brokers.store)
    check_whole(brokers.start())


@pytest.mark.parametrize("engine", ENGINES)
def test_a_database(brokers, engine):
    check_whole(brokers.start(store={"url": thawed_database(engine)}))


def test_a_replicated_pair_whose_standby_holds_the_right(brokers):
    check_copies(brokers, "pair", on_peer_loss="takeover")


@pytest.mark.parametrize("arbiter", ["etcd", *ENGINES])
def test_replicas_and_their_arbiter(brokers, arbiter):
    url = thawed_etcd() if arbiter == "etcd" else thawed_database(arbiter)
    check_copies(brokers, "arbitrated", ha={"lock": url})


def check_copies(brokers, name, **settings):
    """The old standby may lead alone only if it understands what was kept about it."""
    a, b = add_replicas(brokers, **settings)
    shutil.copytree(FROZEN / name / "master", store_of(a))
    shutil.copytree(FROZEN / name / "standby", store_of(b))
    b.start()
    b.wait_for("master")
    a.start()
    assert wait_until_in_sync([a, b]) == [b, a]
    check_whole(b)


def thawed_database(engine):
    database = shared_database(engine)
    url = database.new_url()
    script = (FROZEN / f"{engine}.sql").read_text().replace("frozen_", prefix_of(url))
    database.sql(("SET ROLE broker;\n" if engine == "postgresql" else "") + script)
    return url


def thawed_etcd():
    etcd = shared_etcd()
    url = etcd.new_url()
    for name, text in json.loads((FROZEN / "etcd.json").read_text()).items():
        pair = f"/batonmq/{url.rpartition('/')[2]}/{name}", text
        key, value = (base64.b64encode(each.encode()).decode() for each in pair)
        etcd.call("kv/put", key=key, value=value)
    return url


def check_whole(broker):
    for check in (stomp_messages, openwire_messages, amqp_messages, queues, xa, mqtt):
        check(broker)
    spark_cursor_and_writes(broker)
    bridge_batches(broker)


def held(broker, queue):
    return texts(drain(broker.url, queue))


def depth(broker, name):
    listed = broker.status()["destinations"]
    return sum(each["messages"] for each in listed if each["name"] == name)


def stomp_messages(broker):
    with Client(broker.url) as client:
        client.send("stomp", "a resend", headers={"_AMQ_DUPL_ID": "once"})
    text, data = drain(broker.url, "stomp")
    assert (text.text, data.body, text.redelivered) == ("héllo", b"\0\xff", False)
    expected = {"priority": "7", "expires": "4102444800000", "reply-to": "/topic/replies"}
    expected |= {"correlation-id": "c", "type": "t", "content-type": "text/plain", "colour": "red"}
    expected |= {"JMSXGroupID": "g", "JMSXGroupSeq": "2", "JMSXUserID": "alice"}
    assert text.headers.items() >= expected.items()


def openwire_messages(broker):
    with openwire.RawClient(broker.address(), conversations.CONNECTION) as client:
        assert client.log_in() is None
        assert client.send(5, b"a resend", c.Queue("openwire")) is None
        client.browse(c.Queue("openwire"))
        *messages, _ = client.dispatched
    kinds = [type(each).__name__.removesuffix("Message") for each in messages]
    assert kinds == ["Text", "Text", "Map", "Stream", "Bytes", "Object", "Blob"]
    types = [*map(type, decode_map(messages[0].properties).values())]
    assert types == [Byte, Short, Int, int, Float, Char]
    assert messages[1].compressed and messages[-1].url == "file:blob"
    as_json = '{"b":1,"s":2,"i":3,"l":4,"f":0.5,"c":"c"}'
    assert held(broker, "openwire") == ["héllo", "zip", as_json, '[1,"two"]', "bytes", "opaque", ""]


def amqp_messages(broker):
    with amqp.RawClient(broker.address()) as client:
        client.receiver("amqp", 1)
        first = client.receive().sections
    assert first[sections.HEADER][:2] == [True, 12]
    assert first[sections.MESSAGE_ANNOTATIONS] == {"x-opt-note": 1}
    assert first[sections.PROPERTIES] == [5, None, None, "s", *[None] * 4, 4102444800000]
    assert first[sections.APPLICATION_PROPERTIES] == {"unsigned": 6}
    assert first[sections.FOOTER] == {"x-opt-sum": 2}
    with Client(broker.url) as client, client.subscribe("amqp") as subscription:
        assert sorted(texts(take(subscription, 4))) == ['[1,"two"]', "data", "héllo", '{"k":"v"}']


def queues(broker):
    assert held(broker, "forgotten") == ["compacted"]
    tried = [(each.text, each.redelivered) for each in drain(broker.url, "tried")]
    assert tried == [("delivered", True), ("only prefetched", False)]
    assert "queue://short-lived" not in [each["name"] for each in broker.status()["destinations"]]
    assert drain(broker.url, "advisory")[0].headers["advisoryDestination"] == "queue://about"

    wait_until(lambda: depth(broker, "queue://ActiveMQ.DLQ") == 3, "the last dead letter")
    causes = [each.headers["dlqDeliveryFailureCause"] for each in drain(broker.url, "ActiveMQ.DLQ")]
    assert causes == ["it was bad", "it expired", "it was worse"]
    assert held(broker, "doomed") == []

    wait_until(lambda: depth(broker, "queue://scheduled"), "the overdue message")
    assert held(broker, "scheduled") == ["overdue"]
    assert depth(broker, "internal://schedule") == 1

    with Client(broker.url) as client:
        for size in (1, 9):
            client.send("topic://news", f"of size {size}", headers={"size": size})
    with Client(broker.url, client_id="reader") as client:
        same = {"durable": "kept", "selector": "size > 3", "headers": {"activemq.noLocal": True}}
        assert texts(take(client.subscribe("topic://news", **same), 2)) == ["missed", "of size 9"]


def xa(broker):
    assert held(broker, "xa.in") == held(broker, "xa.out") == []
    assert depth(broker, "queue://xa.in") == 1
    with openwire.RawClient(broker.address()) as client:
        assert client.log_in() is None
        xid = c.XaTransactionId(7, b"global", b"branch")
        assert client.call(c.TransactionInfo, None, xid, c.TransactionStep.COMMIT_TWO_PHASE) is None
    assert held(broker, "xa.out") == ["sent by the branch"]
    assert depth(broker, "queue://xa.in") == 0


def mqtt(broker):
    def returning(name):
        client = RawMqtt(broker.address(), name, clean=False, session_expiry=60)
        assert client.connack.session_present
        return client

    sleeper = returning("sleeper")
    again, will = sleeper.take(), sleeper.take()
    assert (again.payload, again.qos, again.dup) == (b"on", 2, True)
    assert again.properties[Property.USER] == [("a", "1"), ("a", "2")]
    assert again.properties[Property.CORRELATION_DATA] == b"\xff"
    assert (will.topic, will.properties[Property.SUBSCRIPTION_IDS]) == ("home/sender", [7])

    sender = returning("sender")
    assert sender.call(Publish("home/light", b"a resend", 2, False, 9, True)).kind is Kind.PUBREC
    assert sender.call(Ack(Kind.PUBREL, 9)).reason == 0
    sender.publish("jobs", b"shared")
    assert sleeper.payloads(1) == [b"shared"]
    sender.subscribe("home/light")
    assert sender.payloads(1) == [b"on"]
    for client in (sleeper, sender):
        client.disconnect()


class RawLink:
    def __init__(self, broker, service, decoder):
        self.socket = socket.create_connection(broker.address(), PATIENCE)
        self._reader = framing.LinkReader(
            framing.decoder_for(framing.Welcome), 1 << 20, called=False
        )
        self.socket.sendall(conversations.link(service)[0])
        self.call(framing.Welcome)
        self._reader.decoder = decoder

    def call(self, kind, *frames):
        """The next frame of that kind."""
        self.socket.sendall(b"".join(map(framing.encode_frame, frames)))
        while not isinstance(frame := self._reader.next_frame(), kind):
            assert not isinstance(frame, framing.Failure), frame
            if frame is None:
                assert (data := self.socket.recv(1 << 16))
                self._reader.feed(data)
        return frame


def spark_cursor_and_writes(broker):
    link = RawLink(broker, spark.SERVICE, framing.decoder_for(spark.REPLIES))
    with link.socket:
        standing = link.call(spark.Standing, spark.Attach("lake", "to-spark", "me", None, False))
        assert (standing.released, standing.head) == (1, 2)
        fetch = spark.Fetch("lake", standing.grip.incarnation, 1, 2, False)
        [piece] = link.call(spark.Records, fetch).pieces
        assert [each.body for each in read_messages(piece)] == [b"claimed"]
        link.call(spark.Done, spark.Publish(spark.Write("query", 5), [("done", 1)]))
        link.call(spark.Done, spark.Publish(None, [("open", 1)]))
    assert held(broker, "to-spark") == ["not yet claimed"]
    assert held(broker, "from-spark") == ["published", "decided", "staged"]


def bridge_batches(broker):
    assert held(broker, "inward") == ["from afar"]
    with Client(broker.url) as client:
        client.send("topic://abroad", "for the same subscriber")
    assert depth(broker, "bridge://far/topic://abroad") == 2
    assert held(broker, "outward") == []

    link = RawLink(broker, bridge.SERVICE, BRIDGE_FRAMES)
    with link.socket:
        join = bridge.Join("far", "far", 2, "to-frozen", bridge.Terms(3), True, 1 << 20)
        link.call(bridge.Begin, join)
        assert link.call(bridge.Mark, bridge.Mark(1), bridge.Begin()).number == 1
    assert held(broker, "outward") == ["in doubt"]
