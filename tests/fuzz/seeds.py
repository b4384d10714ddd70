"""Good input in every wire protocol, made with our own encoders."""

import uuid
import zlib

from batonmq.core.records import encode
from batonmq.model.demand import Interest, Want
from batonmq.model.message import BodyKind, Encoding, Message, Travel
from batonmq.model.values import Byte, Char, Float, Int, Short
from batonmq.protocols.mqtt.messages import to_message
from batonmq.wire.amqp import performatives as p
from batonmq.wire.amqp import sections as s
from batonmq.wire.amqp.composite import encode_composite
from batonmq.wire.amqp.encoder import encode as amqp_value
from batonmq.wire.amqp.inbound import parse_message
from batonmq.wire.amqp.types import Array, Decimal, Described, Symbol, Timestamp, UInt, ULong
from batonmq.wire.link import bridge, spark
from batonmq.wire.mqtt import packets as m
from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.body import encode_body, pack_native
from batonmq.wire.openwire.fields import Throwable
from batonmq.wire.openwire.format import WireFormat
from batonmq.wire.openwire.primitives import encode_map
from tests.support import conversations as talk
from tests.support.mqtt import properties

HERE, THERE = "here", "there"  # The ids of the group under test, and of one bridged to it.
TRANSACTION = b"1-4"  # The id that the first AMQP transaction gets.
VALUES = {
    "text": "é\U0001f600",
    "long": 2**40,
    "double": 0.5,
    "yes": True,
    "none": None,
    "bytes": b"\xff",
    "narrow": [Byte(1), Short(2), Int(3), Float(4.0), Char("c")],
    "map": {"k": "v"},
}
WIRE_FORMATS = [
    WireFormat(),
    WireFormat(tight=True, cache_size=16, stack_traces=True),
    WireFormat(9, tight=True),
    WireFormat(11, cache_size=16, stack_traces=True),
]


def stomp_conversations():
    send = {"destination": "/queue/q", "persistent": "true", "receipt": "r"}
    rich = {"priority": "7", "expires": "1005000", "reply-to": "/temp-queue/t", "a:b": "c\nd"}
    rich |= {"JMSXGroupID": "g", "JMSXGroupSeq": "2", "_AMQ_DUPL_ID": "d", "content-length": "2"}
    later = {"AMQ_SCHEDULED_CRON": "*/5 1-3 L * MON#2", "AMQ_SCHEDULED_DELAY": "10"}
    later |= {"AMQ_SCHEDULED_PERIOD": "10", "AMQ_SCHEDULED_REPEAT": "1"}
    reading = {"id": "s", "destination": "/queue/q", "ack": "client", "selector": "1 < 2"}
    durable = {"id": "d", "destination": "/topic/t.>", "activemq.subscriptionName": "d"}
    first, within = {"subscription": "s", "message-id": "ID:group-1:1:1:2"}, {"transaction": "t"}
    yield talk.stomp(("SEND", send | rich, b"\0\xff"), ("SEND", send | later), ("DISCONNECT", {}))
    yield talk.stomp(
        ("SUBSCRIBE", reading | {"activemq.prefetchSize": "5", "activemq.priority": "1"}),
        ("SEND", send, b"text"),
        ("BEGIN", within),
        ("ACK", first | within),
        ("ABORT", within),
        ("NACK", first),
        ("UNSUBSCRIBE", {"id": "s"}),
    )
    yield talk.stomp(
        ("SUBSCRIBE", durable),
        ("BEGIN", within),
        ("SEND", send | within | {"destination": "/topic/t.a,/queue/q"}),
        ("COMMIT", within),
        ("SUBSCRIBE", reading | {"browser": "true"}),
        **{"client-id": "c", "heart-beat": "100,100", "accept-version": "1.0", "login": "u"},
    )


def openwire_scripts():
    queue, connection = c.Queue("q"), c.ConnectionId(talk.CONNECTION)
    consumer, session = c.ConsumerId(talk.CONNECTION, 1, 1), c.SessionId(talk.CONNECTION, 1)
    local, xid = c.LocalTransactionId(1, connection), c.XaTransactionId(1, b"g", b"b")
    text = talk.jms(c.TextMessage, 1, queue, encode_body("hé")[1], group="g", reply_to=queue)

    def step(transaction, name):
        return c.TransactionInfo(1, True, connection, transaction, c.TransactionStep[name])

    def ack(kind, transaction=None, cause=None):
        both = text.message_id, text.message_id
        return c.MessageAck(1, True, queue, transaction, consumer, kind, *both, 1, cause)

    opening = c.SessionInfo(1, True, session), c.ProducerInfo(1, True, text.producer_id, window=99)
    reading = c.ConsumerInfo(1, True, consumer, False, queue, 10, selector="1 < 2")
    yield [
        *opening,
        talk.jms(c.MapMessage, 1, queue, encode_map(VALUES), properties=encode_map(VALUES)),
        talk.jms(c.TextMessage, 2, queue, zlib.compress(text.content), compressed=True),
        talk.jms(c.BlobMessage, 3, queue, url="file:blob", expires=1_005_000),
        c.ShutdownInfo(1, False),
    ]
    yield [
        *(*opening, reading, text, ack(c.AckType.DELIVERED)),
        *(step(local, "BEGIN"), ack(c.AckType.STANDARD, local), step(local, "ROLLBACK")),
        ack(c.AckType.POISON, cause=Throwable("java.lang.Exception", "no")),
        c.RemoveInfo(1, True, consumer),
    ]
    yield [
        *(*opening, step(xid, "BEGIN"), talk.jms(c.BytesMessage, 1, queue, b"x", xid)),
        *(step(xid, name) for name in ("END", "PREPARE", "RECOVER", "COMMIT_TWO_PHASE")),
        c.DestinationInfo(1, True, connection, c.TempQueue(f"{talk.CONNECTION}:1"), 0),
        c.ConsumerInfo(1, True, consumer, False, c.Topic("t"), 0, subscription="d"),
        c.MessagePull(1, False, consumer, c.Topic("t"), 100),
        c.ConsumerControl(1, False, None, False, consumer, 5),
        c.RemoveSubscriptionInfo(1, True, connection, "d", "client"),
        c.RemoveInfo(1, True, connection),
    ]


def openwire_conversations():
    for script in openwire_scripts():
        for wire_format in WIRE_FORMATS[:2]:
            yield talk.openwire(*script, wire_format=wire_format)


def mqtt_publish():
    described = properties(payload_format=1, message_expiry=9, content_type="text/plain")
    described |= properties(response_topic="r", correlation_data=b"\xff", user=[("a", "b")] * 2)
    return m.Publish("a/b", b"text", 2, True, 1, False, described)


def mqtt_conversations():
    for version in (m.V31, m.V311, m.V5):
        will = m.Publish("a/will", b"gone", 1, True, properties=properties(will_delay=5))
        asked = properties(session_expiry=60, receive_maximum=5, maximum_packet_size=9999)
        filters = [m.Filter("a/+", 2), m.Filter("$share/g/a/#", 1)]
        yield talk.mqtt(
            m.Connect(version, "c", False, 10, "u", b"p", will, asked),
            m.Subscribe(1, filters, properties(subscription_ids=[7])),
            mqtt_publish(),
            *(m.Ack(m.Kind[name], 1) for name in ("PUBREL", "PUBREC", "PUBCOMP", "PUBACK")),
            m.Publish("a/c", b"x", 1, False, 2, properties=properties(topic_alias=1)),
            m.Unsubscribe(2, ["a/+"]),
            m.Signal(m.Kind.PINGREQ),
            m.Signal(m.Kind.DISCONNECT, m.Reason.DISCONNECT_WITH_WILL),
        )


def amqp_payloads():
    own = [uuid.UUID(int=1), Timestamp(5), ULong(2**63), Decimal(bytes(4)), Symbol("s")]
    own += [Array([UInt(1), UInt(2)]), Described(Symbol("d"), 1), {1: 2}]
    header = encode_composite(s.Header(True, 12, 5000))
    named = s.Properties(own[0], b"u", "q", "subject", "r", ULong(3), "text/plain", None, 1_005_000)
    notes = {Symbol("x-opt-jms-msg-type"): Byte(5), Symbol("x-opt-delivery-delay"): 5}

    def section(code, value):
        return s.section(code, amqp_value(value))

    yield header + section(s.VALUE, "text")
    yield header + section(s.APPLICATION_PROPERTIES, VALUES) + section(s.VALUE, VALUES)
    yield header + section(s.APPLICATION_PROPERTIES, {"own": own}) + 2 * section(s.SEQUENCE, own)
    yield (
        (header + section(s.MESSAGE_ANNOTATIONS, notes) + encode_composite(named))
        + (section(s.DATA, b"data") + section(s.FOOTER, {}))
    )


def amqp_conversations():
    plain = next(amqp_payloads())
    sender = p.Attach("out", 0, p.SENDER, target=p.Target("q"), initial_delivery_count=0)
    credit = p.Flow(0, 99, 0, 99, 1, 0, 10)
    selector = {Symbol("jms-selector"): Described(ULong(0x468C00000004), "1 < 2")}
    for outcome in (p.Accepted(), p.Rejected(p.Error("e", "why")), p.Modified(True, True)):
        yield talk.amqp(
            *(sender, p.Attach("in", 1, p.RECEIVER, source=p.Source("q", filter=selector)), credit),
            (p.Transfer(0, 0, b"t", more=True), plain[:5]),
            (p.Transfer(0), plain[5:]),
            p.Disposition(p.RECEIVER, 0, 0, True, outcome),
            *(p.Detach(1, True), p.End(), p.Close()),
        )
    declare, discharge = (
        s.section(s.VALUE, encode_composite(each))
        for each in (p.Declare(), p.Discharge(TRANSACTION))
    )
    yield talk.amqp(
        sender,
        p.Attach("tx", 2, p.SENDER, target=p.Coordinator(), initial_delivery_count=0),
        (p.Transfer(2, 0, b"t"), declare),
        (p.Transfer(0, 1, b"t", state=p.TransactionalState(TRANSACTION)), plain),
        (p.Transfer(2, 2, b"t"), discharge),
        p.Attach("d", 1, p.RECEIVER, source=p.Source("topic://t", 2)),
        p.Attach("temporary", 3, p.RECEIVER, source=p.Source(dynamic=True)),
        p.Flow(0, 99, 0, 99, 1, 0, 10, drain=True, echo=True),
    )


def messages():
    """One in each encoding."""
    plain = Message("queue://q", b"text", BodyKind.TEXT, True, VALUES, "id", 1, 1_005_000)
    plain.reply_to, plain.travel = "topic://r", Travel((THERE,), HERE)
    yield plain
    for content in (VALUES, [1, "two"]):
        kind, body = encode_body(content)
        native = pack_native(True, {"url": "file:blob"} if kind is BodyKind.MAP else None)
        packed = zlib.compress(body)
        yield Message("queue://q", packed, kind, True, encoding=Encoding.OPENWIRE, native=native)
    yield from (parse_message(payload, "queue://q", 1) for payload in amqp_payloads())
    yield to_message(mqtt_publish(), 1)


def spark_requests():
    write, grip = spark.Write("series", 1), spark.Grip("c", "1.4", 1)
    row = spark.Row("q", b'{"a":[1]}', "map", VALUES, "g", "c", "r", 4, 0, "t", "text/plain")
    return [
        spark.Attach("c", "q,topic://t", "owner", None, False),
        *(spark.Stage("s", 0, write, [row]), spark.Publish(write, [("s", 1)])),
        *(spark.Survey("q"), spark.Browse("queue://q", 4, 0, 9), spark.Newest()),
        *(spark.Claim(grip, 5, None), spark.Plan(grip, 0, 1), spark.Fetch("c", "1.4", 0, 1, False)),
        *(spark.Release(grip, 1), spark.Discard(["s"])),
    ]


def bridge_frames():
    terms = bridge.Terms(3, ("queue://>", "topic://>"), ("queue://x",), ("queue://y",))
    wants = [(Want(Interest.CONSUMER, "queue://w", "1 < 2"), 1)]
    wants += [(Want(Interest.DURABLE_SUBSCRIBER, "topic://t.>"), 1)]
    return [
        bridge.Join(THERE, THERE, 1, "x", terms, True, 1 << 20),
        bridge.Advert(THERE, (1, 1), THERE, True, [bridge.Edge(HERE, terms, True)], wants),
        *(bridge.Begin(), bridge.Mark(0), bridge.Open(1, "queue://q", HERE, True)),
        bridge.Batch(1, [(1, 1, encode(next(messages())))]),
        *(bridge.Credit(1, 10), bridge.Confirm(1), bridge.Close(1)),
    ]
