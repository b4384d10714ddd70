"""Clients of every kind use a broker, so that it writes all that it can, and then it crashes."""

import zlib

from batonmq.core import records
from batonmq.core.backlog import TAKEN
from batonmq.core.broker import Broker
from batonmq.core.claims import Claims
from batonmq.core.log import Log
from batonmq.core.proof import prove_mastery
from batonmq.core.snapshot import take_snapshot
from batonmq.core.state import State
from batonmq.core.upkeep import Upkeep
from batonmq.journal.base import Batch
from batonmq.model.demand import Interest, Want
from batonmq.model.message import Advisory, BodyKind, Message
from batonmq.model.values import Byte, Char, Float, Int, Short
from batonmq.network.network import Network
from batonmq.protocols.registry import HANDLERS
from batonmq.wire.amqp import performatives as p
from batonmq.wire.amqp import sections as s
from batonmq.wire.amqp.composite import encode_composite
from batonmq.wire.amqp.encoder import encode as amqp_value
from batonmq.wire.amqp.types import Symbol, ULong
from batonmq.wire.link import bridge, spark
from batonmq.wire.link.framing import encode_frame
from batonmq.wire.mqtt import packets as m
from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.body import encode_body
from batonmq.wire.openwire.primitives import encode_map
from tests.support import conversations as talk
from tests.support.core import Core, message
from tests.support.mqtt import properties

IN_2023, IN_2100 = 1_700_000_000_000, 4_102_444_800_000
NEVER = 0xFFFF_FFFF
TYPED = {"b": Byte(1), "s": Short(2), "i": Int(3), "l": 4, "f": Float(0.5), "c": Char("c")}


class Author(Core):
    """Notes in `steps` what a journal's writer must do. None is a takeover."""

    def __init__(self, store_id):
        self.store_id, self.steps = store_id, []
        super().__init__(name="frozen")

    def take_over(self):
        state, self.now = State(), IN_2023
        for position, payload in self.batches.items():
            state.apply_batch(payload, position)
        self._epoch += 1
        log = Log(state, self._end, 1 << 20)
        began = self._epoch, self.now, "frozen", "it was the only one"
        log.write(records.EpochBegan(records.RECORDS_VERSION, *began))
        self.broker = Broker(self.config, log, self.store_id, self._epoch, self.now)
        for handler in HANDLERS.values():
            handler.master_began(self.broker)
        self.broker.shared(Network)
        self.steps.append(None)

    def commit(self):
        previous = self._end
        super().commit()
        if self._end != previous:
            position, payload = next(reversed(self.batches.items()))
            counted = self._epoch, self.broker.state.records, self.now
            self.steps.append(("append", Batch(position, previous, *counted, payload)))

    def checkpoint(self):
        self.broker.log.write(records.Checkpointing())
        self.commit()
        parts = list(take_snapshot(self.broker.state))
        self.steps.append(("save_checkpoint", self._end, iter(parts)))

    def say(self, pieces):
        line = talk.Line(self).say(*pieces)
        assert line.error is None, line.error
        return line


async def write_story(journal):
    await journal.open()
    writer = None
    for step in tell(journal.store_id):
        if step is not None:
            await getattr(writer, step[0])(*step[1:])
            continue
        if writer:
            await writer.close()
        writer = await journal.take_over()
    await writer.close()
    await journal.close()


def tell(store_id):
    author = Author(store_id)
    compact_the_first_segment(author)
    author.checkpoint()
    for chapter in (use_stomp, use_openwire, use_amqp, use_queues, use_a_bridge, use_spark):
        chapter(author)
    use_mqtt(author)
    author.checkpoint()
    author.steps.append(("delete", [1]))
    author.take_over()
    crash_half_way(author)
    return author.steps


def compact_the_first_segment(author):
    author.client().send("forgotten", "compacted")
    author.broker.log.finish_segment()
    upkeep = Upkeep(author.broker, {}, [])
    for group in filter(None, list(upkeep.survivors(1))):
        read = [records.read_message(author._read(*each.span), 0) for each in group]
        upkeep.copy(group, read)


def use_stomp(author):
    def send(queue, body, **headers):
        return "SEND", {"destination": f"/queue/{queue}", "persistent": "true"} | headers, body

    described = {"priority": "7", "expires": str(IN_2100), "reply-to": "/topic/replies"}
    described |= {"correlation-id": "c", "type": "t", "content-type": "text/plain", "colour": "red"}
    described |= {"JMSXGroupID": "g", "JMSXGroupSeq": "2", "_AMQ_DUPL_ID": "once"}
    durable = {"id": "d", "destination": "/topic/news", "activemq.subscriptionName": "kept"}
    within = {"transaction": "t"}
    frames = [
        send("stomp", "héllo".encode(), **described),
        ("BEGIN", within),
        send("stomp", b"\0\xff", **within, **{"content-length": "2"}),
        ("COMMIT", within | {"_AMQ_DUPL_ID": "the commit"}),
        send("scheduled", b"overdue", AMQ_SCHEDULED_DELAY="3600000"),
        send("scheduled", b"in 90 years", AMQ_SCHEDULED_DELAY=str(90 * 365 * 86_400_000)),
        ("SUBSCRIBE", durable | {"selector": "size > 3", "activemq.noLocal": "true"}),
    ]
    author.say(talk.stomp(*frames, login="alice", **{"client-id": "reader"})).close()
    author.client().send("topic://news", "missed", properties={"size": "5"})


def use_openwire(author):
    queue, typed = c.Queue("openwire"), encode_map(TYPED)
    connection, xid = c.ConnectionId(talk.CONNECTION), c.XaTransactionId(7, b"global", b"branch")
    consumer = c.ConsumerId(talk.CONNECTION, 1, 1)
    to_consume = talk.jms(c.BytesMessage, 9, c.Queue("xa.in"), b"consumed by the branch")

    def step(name):
        return c.TransactionInfo(1, True, connection, xid, c.TransactionStep[name])

    script = [
        c.SessionInfo(1, True, c.SessionId(talk.CONNECTION, 1)),
        talk.jms(c.TextMessage, 1, queue, encode_body("héllo")[1], properties=typed),
        talk.jms(c.TextMessage, 2, queue, zlib.compress(encode_body("zip")[1]), compressed=True),
        talk.jms(c.MapMessage, 3, queue, typed),
        talk.jms(c.StreamMessage, 4, queue, encode_body([1, "two"])[1]),
        talk.jms(c.BytesMessage, 5, queue, b"bytes"),
        talk.jms(c.ObjectMessage, 6, queue, b"opaque"),
        talk.jms(c.BlobMessage, 7, queue, url="file:blob"),
        to_consume,
        c.ConsumerInfo(1, True, consumer, False, to_consume.destination, 10),
        step("BEGIN"),
        talk.jms(c.BytesMessage, 10, c.Queue("xa.out"), b"sent by the branch", xid),
        c.MessageAck(1, True, None, xid, consumer, 2, None, to_consume.message_id),
        *(step("END"), step("PREPARE")),
    ]
    author.say(talk.openwire(*script)).close()


def use_amqp(author):
    def section(code, value):
        return s.section(code, amqp_value(value))

    header = encode_composite(s.Header(True))
    payloads = [
        encode_composite(s.Header(True, 12))
        + section(s.MESSAGE_ANNOTATIONS, {Symbol("x-opt-note"): 1})
        + encode_composite(s.Properties(ULong(5), subject="s", absolute_expiry_time=IN_2100))
        + section(s.APPLICATION_PROPERTIES, {"unsigned": ULong(6)})
        + section(s.VALUE, "héllo")
        + section(s.FOOTER, {Symbol("x-opt-sum"): 2}),
        header + section(s.VALUE, {"k": "v"}),
        header + section(s.SEQUENCE, [1, "two"]),
        header + section(s.DATA, b"data"),
    ]
    sender = p.Attach("out", 0, p.SENDER, target=p.Target("amqp"), initial_delivery_count=0)
    transfers = [(p.Transfer(0, n, b"tag"), payload) for n, payload in enumerate(payloads)]
    author.say(talk.amqp(sender, *transfers)).close()


def use_queues(author):
    broker, client = author.broker, author.client()
    client.send("tried", "acknowledged", "rejected", "delivered", "only prefetched")
    inbox = client.subscribe("tried")
    acknowledged, rejected, delivered, _ = inbox.deliveries
    inbox.consumer.acknowledge([acknowledged])
    inbox.consumer.reject([rejected], "it was bad")
    inbox.consumer.close(was_seen=lambda delivery: delivery is delivered)
    client.send("short-lived", "expired", expires=author.now + 1)
    client.send("short-lived", "discarded")
    author.advance(1)
    author.advance(1)
    gone = broker.destinations.queues["queue://short-lived"]
    gone.discard_ready(1)
    author.settle()
    broker.destinations.delete(gone)
    prove_mastery(broker)
    advisory = Advisory(True, "queue://about", "a consumer", "a = 1")
    spilled = Message("topic://ActiveMQ.Advisory.Queue", None, BodyKind.NONE, advisory=advisory)
    broker.store(spilled, [broker.destinations.queue("queue://advisory")], journal=True)


def use_a_bridge(author):
    terms = bridge.Terms(3, ("queue://>", "topic://>"), ("queue://x",), ("queue://y",))
    wants = [(Want(Interest.DURABLE_SUBSCRIBER, "topic://abroad"), 1)]
    edges = [bridge.Edge(author.store_id, terms, True)]
    arriving = records.encode(message("inward", "from afar", id="ID:far:1", timestamp=IN_2023))
    opening = [
        bridge.Join("far", "far", 1, "to-frozen", terms, True, 1 << 20),
        bridge.Advert("far", (1, 1), "far", True, edges, wants),
        *(bridge.Begin(), bridge.Mark(0), bridge.Open(1, "queue://inward", author.store_id, True)),
        bridge.Batch(1, [(1, 0, arriving)]),
    ]
    line = author.say(talk.link(bridge.SERVICE, *opening))
    author.advance(1)
    consumer = [(Want(Interest.CONSUMER, "queue://outward"), 1)]
    line.say(encode_frame(bridge.Advert("far", (1, 2), "far", False, None, consumer)))
    author.client().send("outward", "forwarded", "in doubt")
    author.advance(1)
    line.say(*map(encode_frame, (bridge.Credit(1, 1), bridge.Confirm(1), bridge.Credit(1, 2))))
    assert line.error is None, line.error
    line.close()
    author.client().send("topic://abroad", "for a subscriber afar")


def row(text):
    return spark.Row("from-spark", text, "text", {}, None, None, None, None, None, None, None)


def use_spark(author):
    author.client().send("to-spark", "released", "claimed", "not yet claimed")
    line = author.say(talk.link(spark.SERVICE, spark.Attach("lake", "to-spark", "me", None, False)))
    [cursor] = author.broker.shared(Claims)._cursors.values()
    grip, write = cursor.standing().grip, spark.Write("query", 5)
    requests = [spark.Claim(grip, 2, None), spark.Plan(grip, 0, 2), spark.Release(grip, 1)]
    requests += [spark.Stage("done", 0, write, [row(b"published")])]
    line.say(*map(encode_frame, [*requests, spark.Publish(write, [("done", 1)])]))
    author.broker.now = IN_2100  # Or it would soon be swept away as abandoned.
    line.say(encode_frame(spark.Stage("open", 0, None, [row(b"staged")])))
    author.broker.now = author.now
    assert line.error is None, line.error


def use_mqtt(author):
    def connect(name, will=None, keep_alive=0):
        lasting = properties(session_expiry=NEVER)
        return m.Connect(m.V5, name, False, keep_alive, None, None, will, lasting)

    def will(topic, delay):
        return m.Publish(topic, b"gone", 1, properties=properties(will_delay=delay))

    filters = [m.Filter("home/#", 2), m.Filter("$share/workers/jobs", 1)]
    subscribing = m.Subscribe(1, filters, properties(subscription_ids=[7]))
    sleeper = author.say(talk.mqtt(connect("sleeper"), subscribing))
    described = properties(correlation_data=b"\xff", user=[("a", "1"), ("a", "2")])
    unreleased = m.Publish("home/light", b"on", 2, True, 9, False, described)
    author.say(talk.mqtt(connect("sender", will("home/sender", 60)), unreleased)).close()
    sleeper.close()
    author.say(talk.mqtt(connect("still there", will("elsewhere", 0), 60_000)))


def crash_half_way(author):
    """A rejection and a write are confirmed, and their messages have not yet been moved."""
    broker = author.broker
    author.client().send("doomed", "condemned")
    line = author.say(talk.link(spark.SERVICE, spark.Stage("last", 0, None, [row(b"decided")])))
    line.feed(encode_frame(spark.Publish(None, [("last", 1)])))
    queue = broker.destinations.queues["queue://doomed"]
    [(chunk, index)] = queue.backlog.entries()
    chunk.status[index] = TAKEN
    broker.dead_letters.condemn(queue, chunk.numbers[index], "it was worse")
    author.commit()
