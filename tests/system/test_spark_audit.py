"""`batonmq-journal`, `batonmq pipeline audit`, and replay from an archive."""

import asyncio
import json
import time
from collections import Counter

import pytest

from batonmq.client import Client
from batonmq.core.log import Log
from batonmq.core.records import Cause, Declared, EpochBegan, Removed, Stored
from batonmq.core.state import State
from batonmq.journal.base import Batch
from batonmq.journal.stores import open_journal
from batonmq.model.message import Message
from batonmq.spark.source.journal import JournalReader
from tests.support.brokers import Group, wait_until
from tests.support.databases import ENGINES, shared_database
from tests.support.queues import depth, drain
from tests.support.spark import (
    ON_SPARK,
    numbers_in,
    pipeline_command,
    rows_of,
    send_numbers,
    shared_session,
)
from tests.support.stompload import stompload

pytestmark = ON_SPARK
ORDERS = "queue://orders"
LONG_AGO = int(time.time() * 1000) - 3_600_000


class Forged:
    """A real store whose records the test chooses, since a broker would not lose any."""

    def __init__(self, path):
        self.path, self.records, self.numbers = path, [], {}
        self.journal = open_journal(str(path))
        asyncio.run(self.journal.open())
        self.id = self.journal.store_id

    def store(self, name, source=None, queue=ORDERS):
        number = self.numbers[name] = len(self.records) + 1
        message = Message(queue, b"", persistent=True, id=name, timestamp=LONG_AGO)
        self.records += Declared(queue, queue), Stored(number, [queue], message, source=source)

    def remove(self, name, to=None):
        cause = Cause.FORWARDED if to else Cause.ACKNOWLEDGED
        self.records.append(Removed(ORDERS, [self.numbers[name]], cause, to))

    def hand(self, name, other, arrivals=1, confirmed=True):
        for _ in range(arrivals):
            other.store(name, self.id)
        if confirmed:
            self.remove(name, other.id)

    async def write(self, announced=True):
        writer = await self.journal.take_over()
        log = Log(State(), writer.sealed_end, 1 << 20)
        for record in (EpochBegan(1, writer.epoch, LONG_AGO, self.path.name, ""), *self.records):
            log.write(record)
        position, previous, payload = log.cut()
        count = log.state.records
        await writer.append(Batch(position, previous, writer.epoch, count, LONG_AGO, payload))
        if announced:
            await writer.announce()
        heads = {head: head.read_bytes() for head in self.path.glob("epochs/*.head")}
        await writer.close()
        for head, before in heads.items():  # A master that crashes does not get to announce.
            head.write_bytes(before)
        await self.journal.close()


def audit(*arguments):
    result = pipeline_command("audit", *arguments, "--json")
    return result.exit_code, json.loads(result.output)


def events(place, **options):
    reader = JournalReader({"path": str(place)} | options)
    return rows_of(reader, reader.partitions())


def test_the_audit_finds_a_planted_loss_and_duplicates_and_nothing_else(tmp_path):
    east, west, far = (Forged(tmp_path / name) for name in ("east", "west", "far"))
    for name in ("sound", "lost", "doubled", "in doubt", "to and fro", "resent", "far"):
        east.store(name)
    east.hand("sound", west), west.remove("sound")
    east.hand("lost", west, arrivals=0)
    east.hand("doubled", west, arrivals=2)
    east.hand("in doubt", west, confirmed=False)
    east.hand("to and fro", west), west.hand("to and fro", east), east.hand("to and fro", west)
    west.store("resent")
    east.hand("far", far)
    west.store("odd", queue="queue://<script>")
    asyncio.run(east.write()), asyncio.run(west.write())

    page = tmp_path / "audit.html"
    code, report = audit(east.path, west.path, "--message", "to and fro", "--html", page)
    assert (code, report["lost"], report["doubled"]) == (1, 1, 2)
    assert [(fault["kind"], fault["message_id"]) for fault in report["faults"]] == [
        ("lost", "lost"),
        ("doubled", "doubled"),
        ("doubled", "resent"),
    ]
    assert Counter(step["event"] for step in report["trace"]) == {
        "enqueued": 4,
        "forwarded": 3,
        "waiting": 1,
    }
    stuck = {(each["store"], each["destination"]): each["messages"] for each in report["stuck"]}
    assert stuck == {(east.id, ORDERS): 2, (west.id, ORDERS): 5, (west.id, "queue://<script>"): 1}
    [limit] = report["limits"]
    assert far.id in limit
    assert "1 lost and 2 doubled" in page.read_text() and "<script>" not in page.read_text()


def test_the_audit_of_a_real_network_with_a_killed_master_is_clean(brokers, tmp_path):
    a, b = brokers.pair(store={"archive": str(tmp_path / "archive")})
    with Group(tmp_path / "far") as others:
        bridge = f'[[network]]\nuri = "masterslave:({a.url},{b.url})"\nduplex = true'
        far = others.start("far", extra=bridge)
        send_numbers(a.url, "orders", range(600))
        with Client(far.url) as client:
            subscription = client.subscribe("orders", prefetch=20)
            for count in range(600):
                if count == 200:
                    a.kill()
                client.ack(subscription.receive(60), wait=count == 599)
        send_numbers(b.url, "parked", range(3))
        wait_until(lambda: depth(b, ORDERS) == 0, "the last hand-over to be confirmed")
        for broker in (b, far):  # A reader of a live store may be a moment behind its master.
            assert broker.stop() == 0
        page = tmp_path / "audit.html"
        code, report = audit(b.config_path, others.store, "--html", page, "--stuck-after", "0s")
    assert (code, report["faults"], report["limits"]) == (0, [], [])
    assert page.read_text().count("<svg") == len(report["flows"]) == 3
    assert report["messages"] == 603 and report["hand_overs"] >= 600
    assert [(each["destination"], each["messages"]) for each in report["stuck"]] == [
        ("queue://parked", 3)
    ]
    [taken] = [flow for flow in report["flows"] if flow["acknowledged"]]
    assert taken["acknowledged"] == 600 and taken["latency"]["p50"] <= taken["latency"]["p99"]
    assert max(flow["depth"]["peak"] for flow in report["flows"]) > 100


def test_an_archive_completes_the_history_and_can_be_replayed(brokers, tmp_path):
    archive = tmp_path / "archive"
    broker = brokers.start(store={"limit": "4MB", "archive": str(archive)})
    send_numbers(broker.url, "orders", range(5))
    drain(broker.url, "orders")
    oldest = min((brokers.store / "segments").iterdir())
    stompload(broker.ports["stomp"], count=1500, window=50, idle=60)
    wait_until(lambda: not oldest.exists(), "the first segment to be archived")

    assert "missing" in {event["event"] for event in events(brokers.store)}
    assert "missing" not in {event["event"] for event in events(broker.directory)}
    result = pipeline_command("audit", brokers.store)
    assert result.exit_code == 0 and "Set store.archive" in result.output
    assert "in the history that could be seen" in result.output

    journal = shared_session().read.format("batonmq-journal").load(str(archive))
    counts = journal.where(journal.destination == ORDERS).groupBy("event").count().collect()
    assert dict(counts) == {"enqueued": 6, "delivered": 6, "acknowledged": 6}

    choice = "--destination", "orders", "--where", "priority > 0", "--since", "2020-01-01"
    result = pipeline_command("replay", archive, *choice, "--url", broker.url, "--to", "again")
    assert "5 messages were published" in result.output
    assert numbers_in(drain(broker.url, "again")) == [*range(5)]


def test_a_batch_that_is_not_known_to_be_confirmed_is_not_read(tmp_path):
    for announced in (False, True):
        store = Forged(tmp_path / str(announced))
        store.store("last")
        asyncio.run(store.write(announced))
        assert len(events(store.path)) == announced


def test_expiry_and_dead_letters_are_events_in_a_database_store_too(brokers):
    policy = '[[policy]]\ndestination = "queue://orders"\nmax_deliveries = 1'
    url = shared_database("postgresql").new_url()
    broker = brokers.start(store={"url": url}, extra=policy)
    with Client(broker.url) as client:
        client.send("orders", "refused")
        with client.subscribe("orders") as subscription:
            client.reject(subscription.receive(60), wait=True)
        client.send("orders", "late", ttl=0.01)

    def history():
        return [event["event"] for event in events(url, destination="orders")]

    wait_until(lambda: "expired" in history(), "the message to expire")
    assert history() == ["enqueued", "delivered", "dead-lettered", "enqueued", "expired"]


@pytest.mark.parametrize("engine", ENGINES)
def test_spark_reads_a_database_store_with_its_archive(brokers, tmp_path, engine):
    url, archive = shared_database(engine).new_url(), tmp_path / "archive"
    broker = brokers.start(store={"url": url, "limit": "4MB", "archive": str(archive)})
    send_numbers(broker.url, "orders", range(3))
    drain(broker.url, "orders")
    stompload(broker.ports["stomp"], count=1500, window=50, idle=60)
    wait_until(lambda: events(url)[0]["event"] == "missing", "the first segment to be archived")
    send_numbers(broker.url, "orders", range(3, 5))

    source = shared_session().read.format("batonmq-journal")
    journal = source.load(url=url, archive=str(archive), destination="orders", bodies=True)
    rows = journal.select("position", "event", "value").collect()
    bodies = [row.value for row in sorted(rows, key=lambda row: row.position) if row.value]
    assert bodies[:3] + bodies[4:] == [b"0", b"1", b"2", b"3", b"4"]  # All but the drain's marker.
    assert Counter(row.event for row in rows) == {"enqueued": 6, "delivered": 4, "acknowledged": 4}
