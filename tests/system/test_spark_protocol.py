"""The source and the sink against real brokers, stopped at each point where a crash may come."""

import json
import threading

import pytest

from batonmq.client import Client, NoRoom, NotAllowed, NotConnected, Refused
from batonmq.model.errors import InUse, InvalidDestination
from batonmq.spark.source import caller
from batonmq.spark.source.browse import BrowseReader
from batonmq.spark.source.options import WrongOption
from batonmq.wire.link.spark import Claim, Publish, Release, Stage
from tests.support.brokers import Group, batonmq, wait_until
from tests.support.certificates import Authority
from tests.support.queues import depth, drain
from tests.support.spark import Driver, Tasks, numbers_in, rows_of, send_numbers
from tests.support.stompload import stompload

ORDERS, STAGED = "queue://orders", "internal://staged"
USERS = """
[[users]]
name = "app"
password = "right"
groups = ["orders"]
[[users]]
name = "other"
password = "right"
groups = ["orders"]
[[acl]]
destination = "queue://orders"
read = ["orders"]
write = ["orders"]
"""


def cursor_command(broker, *arguments):
    result = batonmq("cursor", *arguments, "--admin", f"127.0.0.1:{broker.admin_port}")
    assert result.returncode == 0, result.stderr
    return result.stdout


def browse(url, destination="orders", **options):
    reader = BrowseReader({"url": url, "destination": destination} | options)
    return rows_of(reader, reader.partitions())


@pytest.fixture
def kill_before_reply(brokers, monkeypatch):
    """The master does what the next request of that kind asks, and dies before it is heard."""

    def arm(kind):
        send, receive, sent = caller.Caller.send, caller._Line.receive, []

        def sending(self, request):
            sent.append(request)
            send(self, request)

        async def receiving(line, wanted):
            reply = await receive(line, wanted)
            if isinstance(sent[-1] if sent else None, kind) and wanted is not caller.Welcome:
                monkeypatch.undo()
                brokers.master().kill()
                raise caller.ConnectionLost("killed")
            return reply

        monkeypatch.setattr(caller.Caller, "send", sending)
        monkeypatch.setattr(caller._Line, "receive", receiving)

    return arm


def test_the_range_from_an_offset_to_itself_is_empty(broker):
    send_numbers(broker.url, "orders", range(10))
    driver = Driver(broker.url, [])
    assert len(driver.batch()) == 10
    assert driver.reader.partitions(*driver.checkpoint * 2) == []


def test_a_claim_that_spark_never_logged_goes_to_the_next_driver(broker):
    send_numbers(broker.url, "orders", range(10))
    checkpoint = []
    Driver(broker.url, checkpoint).claim()
    assert drain(broker.url, "orders") == []
    assert numbers_in(Driver(broker.url, checkpoint, maxOffsetsPerTrigger=4).run()) == [*range(10)]
    assert depth(broker, ORDERS) == 0


def test_a_batch_whose_sink_committed_is_replayed_and_published_once(broker):
    send_numbers(broker.url, "orders", range(10))
    checkpoint = []
    first = Driver(broker.url, checkpoint).batch()
    send_numbers(broker.url, "orders", [10])
    again = Driver(broker.url, checkpoint).read()
    assert again == first
    for splits in ([first], [again[:3], again[3:]]):
        tasks = Tasks(broker.url, txnAppId="query", txnVersion=0)
        tasks.writer.commit([tasks.stage(numbers_in(rows)) for rows in splits])
    assert numbers_in(drain(broker.url, "out")) == [*range(10)]
    assert depth(broker, STAGED) == 0


def test_a_missed_commit_of_the_tail_is_made_up_for(broker):
    send_numbers(broker.url, "orders", range(10))
    driver = Driver(broker.url, checkpoint := [])
    driver.batch()
    assert driver.log()  # The empty batch, whose commit of the one before never comes.
    restarted = Driver(broker.url, checkpoint)
    assert restarted.read() == []
    assert depth(broker, ORDERS) == 10
    assert restarted.run() == []
    assert depth(broker, ORDERS) == 0


@pytest.mark.parametrize("kind", [Claim, Release, Stage, Publish])
@pytest.mark.parametrize("series", [{}, {"txnAppId": "query", "txnVersion": 0}], ids=["", "txn"])
def test_a_master_killed_before_it_replies_doubles_nothing(
    brokers, kill_before_reply, kind, series
):
    a, b = brokers.pair()
    send_numbers(a.url, "orders", range(30))
    kill_before_reply(kind)
    rows = Driver(brokers.url, [], maxOffsetsPerTrigger=20).run()
    tasks = Tasks(brokers.url, **series)
    tasks.writer.commit([tasks.stage(numbers_in(rows))])
    assert not a.running
    assert numbers_in(drain(b.url, "out")) == [*range(30)]
    assert depth(b, ORDERS) == depth(b, STAGED) == 0


def test_a_second_query_or_a_lost_checkpoint_is_refused_until_it_takes_over(broker):
    send_numbers(broker.url, "orders", range(10))
    first = Driver(broker.url, [], maxOffsetsPerTrigger=4)
    first.batch(), first.batch()
    with pytest.raises(InUse, match="needs its own cursor.*takeOver=true"):
        Driver(broker.url, []).batch()
    assert depth(broker, ORDERS) == 6
    assert numbers_in(Driver(broker.url, [], takeOver="true").run()) == [*range(4, 10)]
    with pytest.raises(InUse, match="another query has taken"):
        first.batch()
    with pytest.raises(InUse, match="another checkpoint has taken"):
        Driver(broker.url, first.checkpoint, takeOver="true").batch()


def test_a_stale_driver_on_the_same_checkpoint_is_fenced(broker):
    send_numbers(broker.url, "orders", range(3))
    stale = Driver(broker.url, [])
    stale.batch()
    Driver(broker.url, list(stale.checkpoint)).read()
    with pytest.raises(InUse, match="another query has taken"):
        stale.batch()


def test_a_batch_that_was_skipped_is_never_released_even_after_a_restart(broker):
    send_numbers(broker.url, "orders", range(10))
    driver = Driver(broker.url, checkpoint := [])
    driver.log(), driver.log()
    with pytest.raises(Refused, match="old output directory"):
        driver.commit_previous()
    with pytest.raises(Refused, match="old output directory"):
        Driver(broker.url, checkpoint).read()
    assert depth(broker, ORDERS) == 10


def test_an_old_copy_of_the_checkpoint_is_refused(broker):
    send_numbers(broker.url, "orders", range(10))
    driver = Driver(broker.url, [], maxOffsetsPerTrigger=2)
    driver.run()
    with pytest.raises(Refused, match="old copy"):
        Driver(broker.url, driver.checkpoint[:1]).read()


def test_claims_outlast_a_takeover_whatever_their_persistence_or_expiry(brokers):
    a, b = brokers.pair()
    send_numbers(a.url, "orders", range(5), persistent=False)
    send_numbers(a.url, "orders", [5], priority=9)
    driver = Driver(brokers.url, [])
    driver.claim()
    send_numbers(a.url, "orders", [6], ttl=3)
    first = driver.batch()
    assert numbers_in(first) == [5, 0, 1, 2, 3, 4, 6]
    a.kill()
    b.wait_for("master")
    send_numbers(b.url, "later", [0], ttl=3)
    wait_until(lambda: depth(b, "queue://later") == 0, "a later message to expire")
    assert drain(b.url, "orders") == []
    assert driver.read() == first


def test_claims_are_read_again_after_compaction_and_a_restart(brokers):
    broker = brokers.start(store={"limit": "4MB"})
    send_numbers(broker.url, "orders", range(50))
    driver = Driver(broker.url, [])
    first = driver.batch()
    oldest = min((brokers.store / "segments").iterdir())
    stompload(broker.ports["stomp"], count=3000, window=50, idle=60)
    wait_until(lambda: not oldest.exists(), "the first segment to be compacted")
    broker.kill(), broker.start(), broker.wait_for("master")
    assert driver.read() == first


def test_an_idle_stream_writes_nothing(broker):
    driver = Driver(broker.url, [])
    driver.run()
    used = broker.admin.call("GET", "/api/v1/status")["store"]["used"]
    assert [driver.batch() for _ in range(5)] == [None] * 5
    assert broker.admin.call("GET", "/api/v1/status")["store"]["used"] == used


def test_available_now_leaves_later_messages(broker):
    send_numbers(broker.url, "orders", range(5))
    driver = Driver(broker.url, [], maxOffsetsPerTrigger=2)
    driver.reader.prepareForTriggerAvailableNow()
    send_numbers(broker.url, "orders", [5])
    assert numbers_in(driver.run()) == [*range(5)]
    assert numbers_in(drain(broker.url, "orders")) == [5]


def test_one_cursor_reads_queues_wildcards_and_topics(broker):
    send_numbers(broker.url, "shop.eu", [1])
    driver = Driver(broker.url, [], destination="orders,shop.>,topic://prices.*")
    rows = driver.run()
    send_numbers(broker.url, "orders", [2])
    send_numbers(broker.url, "topic://other,topic://prices.eu", [3], persistent=False)
    send_numbers(broker.url, "shop.us", [4])
    wait_until(lambda: rows.extend(driver.run()) or len(rows) == 4, "all four")
    assert {int(row["value"]): row["destination"] for row in rows} == {
        1: "queue://shop.eu",
        2: ORDERS,
        3: "topic://prices.eu",
        4: "queue://shop.us",
    }


def test_one_query_reads_several_groups_within_its_limit(broker, tmp_path):
    with Group(tmp_path / "far") as others:
        far = others.start("far")
        send_numbers(broker.url, "orders", range(7))
        send_numbers(far.url, "orders", range(7, 12))
        driver = Driver(f"{broker.url} | {far.url}", [], maxOffsetsPerTrigger=4)
        batches = list(iter(driver.batch, None))
        assert max(map(len, batches)) == 4
        assert sorted(numbers_in(sum(batches, []))) == [*range(12)]
        assert depth(broker, ORDERS) == depth(far, ORDERS) == 0


def test_a_large_claim_is_cut_into_tasks_and_released_whole(broker):
    port = broker.ports["stomp"]
    stompload(port, count=40_000, size=200, window=500, produce_only=True, idle=60)
    driver = Driver(broker.url, [], destination="load.0", maxRecordsPerPartition=15_000)
    rows = driver.run()
    assert [row["offset"] for row in rows] == [*range(40_000)]
    assert len({row["value"] for row in rows}) == 40_000
    assert depth(broker, "queue://load.0") == 0


def test_an_operator_sees_a_cursor_and_drops_it_to_requeue(broker):
    send_numbers(broker.url, "orders", range(10))
    driver = Driver(broker.url, [], maxOffsetsPerTrigger=4)
    driver.batch(), driver.batch()
    [listed] = json.loads(cursor_command(broker, "list", "--json"))
    assert (listed["name"], listed["held"], listed["released"]) == ("lake", 4, 4)
    assert "queue://orders" in cursor_command(broker, "list")
    assert "4 messages" in cursor_command(broker, "drop", "lake", "--yes")
    messages = drain(broker.url, "orders")
    assert numbers_in(messages) == [*range(4, 10)]
    assert [message.redelivered for message in messages] == [True] * 4 + [False] * 2
    with pytest.raises(Refused, match="was dropped"):
        Driver(broker.url, driver.checkpoint).batch()


def test_a_browse_sees_claimed_and_non_persistent_messages_and_takes_none(broker):
    send_numbers(broker.url, "orders", range(3))
    Driver(broker.url, [], maxOffsetsPerTrigger=2).claim()
    send_numbers(broker.url, "orders", [3], persistent=False)
    send_numbers(broker.url, "orders", [4], priority=9, headers={"colour": "red"}, duplicate_id="d")
    rows = browse(broker.url, minPartitions=2)
    assert numbers_in(rows) == [4, 0, 1, 2, 3]
    assert (rows[0]["headers"], rows[0]["duplicateId"]) == ([("colour", "red")], "d")
    assert numbers_in(drain(broker.url, "orders")) == [4, 2, 3]
    assert browse(broker.url, "unknown") == []
    with pytest.raises(InvalidDestination, match="readStream"):
        browse(broker.url, "topic://prices")


def test_only_the_attempts_that_spark_chose_are_published(broker):
    tasks = Tasks(broker.url, txnAppId="query", txnVersion=3)
    tasks.stage(range(100))
    chosen = [tasks.stage(range(2500)), tasks.stage([]), tasks.stage([2500])]
    assert drain(broker.url, "out") == []
    tasks.writer.commit(chosen)
    tasks.writer.abort(chosen)
    assert numbers_in(drain(broker.url, "out")) == [*range(2501)]
    assert depth(broker, STAGED) == 0


def test_a_missing_stage_publishes_nothing(broker):
    tasks = Tasks(broker.url)
    staged = [tasks.stage([1]), tasks.stage([2])]
    tasks.writer.abort([staged[1], None])
    with pytest.raises(Refused, match="nothing was published"):
        tasks.writer.commit(staged)
    assert drain(broker.url, "out") == []


def test_the_next_master_finishes_a_publish_that_was_cut_short(brokers):
    a, b = brokers.pair()
    tasks = Tasks(brokers.url)
    committing = threading.Thread(target=tasks.writer.commit, args=[[tasks.stage(range(30_000))]])
    with Client(a.url) as watcher:
        first = watcher.subscribe("out", prefetch=1)
        committing.start()
        assert first.receive(60)
        a.kill()
    committing.join()
    assert numbers_in(browse(b.url, "out")) == [*range(30_000)]


def test_a_full_store_or_queue_refuses_a_write_whole(brokers):
    policy = '[[policy]]\ndestination = "queue://full"\nmax_messages = 1'
    broker = brokers.start(store={"limit": "1MB", "full_wait": "200ms"}, extra=policy)
    send_numbers(broker.url, "full", [0])
    tasks = Tasks(broker.url, destination="full")
    with pytest.raises(NoRoom, match="max_messages"):
        tasks.writer.commit([tasks.stage([1])])
    with pytest.raises(NoRoom, match="store.limit"):
        tasks.stage(range(100_000))
    wait_until(lambda: depth(broker, STAGED) == 1, "the failed task's rows to go")


def test_logins_and_rights_are_checked(brokers):
    url, login = brokers.start(extra=USERS).url, {"user": "app", "password": "right"}
    send_numbers(url, "orders", range(3), login)
    with pytest.raises(NotAllowed) as refusal:
        Driver(url, [], user="app", password="s3cret").batch()
    assert "s3cret" not in str(refusal.value)
    for forbidden in (
        lambda: Driver(url, [], destination="orders,payroll", **login).batch(),
        lambda: Driver(url, [], destination="queue://>", **login).batch(),
        lambda: browse(url, "payroll", **login),
        lambda: Tasks(url, **login).stage([1]),
    ):
        with pytest.raises(NotAllowed, match=r"\[\[acl\]\]"):
            forbidden()
    assert len(Driver(url, [], **login).batch()) == 3
    with pytest.raises(NotAllowed, match="another user's"):
        Driver(url, [], user="other", password="right", takeOver="true").batch()


def test_claimed_messages_that_were_deleted_stop_a_read_unless_it_is_told_to_go_on(broker):
    send_numbers(broker.url, "orders", range(3))
    driver = Driver(broker.url, checkpoint := [])
    driver.log()
    broker.admin.call("POST", "/api/v1/destinations/delete", given={"destination": ORDERS})
    with pytest.raises(Refused, match="failOnDataLoss"):
        driver.read()
    send_numbers(broker.url, "orders", [3])
    lenient = Driver(broker.url, checkpoint, failOnDataLoss="false")
    assert numbers_in(lenient.read() + lenient.run()) == [3]


def test_a_frozen_master_only_delays_a_stream(brokers, monkeypatch):
    monkeypatch.setattr(caller, "MAX_SILENCE", 3)
    a, b = brokers.pair()
    send_numbers(a.url, "orders", range(10))
    driver = Driver(brokers.url, [], maxOffsetsPerTrigger=4)
    first = driver.batch()
    a.freeze()
    assert numbers_in(first + driver.run()) == [*range(10)]
    assert depth(b, ORDERS) == 0


def test_tls_needs_the_brokers_authority(brokers, tmp_path):
    authority = Authority(tmp_path / "tls")
    broker = brokers.start(listen=["ssl"], tls={"cert": authority.cert, "key": authority.key})
    send_numbers(broker.url, "orders", [1])
    url = f"ssl://127.0.0.1:{broker.ports['ssl']}"
    assert numbers_in(browse(url, ca=authority.ca)) == [1]
    with pytest.raises(NotConnected, match="option ca"):
        browse(url)


def test_a_stopped_broker_is_named(broker):
    broker.kill()
    for url in (broker.url, f"failover:({broker.url})?timeout=200"):
        with pytest.raises(NotConnected, match=f"127.0.0.1:{broker.port}"):
            Driver(url, []).batch()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"maxOffsetPerTrigger": 5}, "did you mean maxOffsetsPerTrigger"),
        ({"cursor": ""}, "needs cursor"),
        ({"url": "tcp://a:1|tcp://b:1", "destination": "topic://t"}, "read topics from one"),
    ],
)
def test_a_wrong_option_names_the_way_out(options, words):
    with pytest.raises(WrongOption, match=words):
        Driver(options.pop("url", "tcp://127.0.0.1:1"), [], **options)
