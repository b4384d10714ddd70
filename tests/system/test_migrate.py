"""`batonmq migrate`, from real ActiveMQ."""

import json
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager

import pytest

from batonmq.cli.processes import COMMAND
from batonmq.client import Client
from batonmq.client.migration.move import CLIENT_ID
from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.primitives import decode_map, encode_map
from bench.activemq import ActiveMq
from tests.support.brokers import HOST, PATIENCE, Group, batonmq, wait_until
from tests.support.certificates import Authority
from tests.support.jms import Jvm, cases_of
from tests.support.openwire import RawClient

pytestmark = pytest.mark.xdist_group("migrate")

MANY = 4000


class Source(ActiveMq):
    def __init__(self, directory, **settings):
        super().__init__(directory, PEER_PREALLOC="sparse_file", **settings)
        self.url = f"tcp://{HOST}:{self.openwire_port}"

    def address(self):
        return HOST, self.openwire_port


@pytest.fixture(scope="module")
def activemq(tmp_path_factory):
    with Source(tmp_path_factory.mktemp("activemq"), PEER_NAME="old") as source:
        yield source


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("target")) as group:
        yield group.start()


@pytest.fixture
def name():
    return "q" + uuid.uuid4().hex[:10]


class Application(RawClient):
    def __init__(self, broker):
        super().__init__(broker.address(), f"ID:{uuid.uuid4().hex}")
        self._sequence = 0
        assert self.log_in(client_id=self.name) is None
        assert self.call(c.SessionInfo, c.SessionId(self.name, 1)) is None
        assert self.call(c.ProducerInfo, c.ProducerId(self.name, 1, 1)) is None

    def put(self, to, *bodies, **fields):
        """Many are sent in one transaction, without waiting."""
        address = c.Queue(to) if isinstance(to, str) else to
        connection, producer = c.ConnectionId(self.name), c.ProducerId(self.name, 1, 1)
        transaction = c.LocalTransactionId(self._commands + 1, connection)
        assert self.call(c.TransactionInfo, connection, transaction, 0) is None
        for body in bodies:
            self._sequence += 1
            head = producer, address, transaction, None, c.MessageId(None, producer, self._sequence)
            message = c.BytesMessage(0, False, *head, content=body, persistent=True, **fields)
            self.socket.sendall(self._encoder.encode(message))
        commit = c.TransactionStep.COMMIT_ONE_PHASE
        assert self.call(c.TransactionInfo, connection, transaction, commit) is None

    def consume(self, queue, prefetch, **options):
        consumer = c.ConsumerId(self.name, 1, self._commands)
        assert (
            self.call(c.ConsumerInfo, consumer, False, c.Queue(queue), prefetch, **options) is None
        )


def put(broker, to, *bodies, **fields):
    with Application(broker) as application:
        application.put(to, *bodies, **fields)


def messages(broker, queue):
    with Application(broker) as application:
        consumer = c.ConsumerId(application.name, 1, 1)
        assert application.call(c.ConsumerInfo, consumer, True, c.Queue(queue), 10**6) is None
        found = application.dispatched
        while not found or found[-1] is not None:
            if isinstance(command := application.read(), c.MessageDispatch):
                found.append(command.message)
        return found[:-1]


def contents(broker, queue):
    return [message.content for message in messages(broker, queue)]


def numbered(count):
    return [b"%d" % number for number in range(count)]


def migrate(source, target, *options, status=0):
    result = batonmq("migrate", "--from", source.url, "--to", target.url, "--json", *options)
    assert result.returncode == status and "Traceback" not in result.stderr, result
    return json.loads(result.stdout) if result.stdout else result.stderr


@contextmanager
def migrating(source_url, target_url, *options):
    command = [*COMMAND, "migrate", "--from", source_url, "--to", target_url, "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def report_of(process):
    output, _ = process.communicate(timeout=2 * PATIENCE)
    assert process.returncode == 0, output
    return json.loads(output)


def has_dropped_migrate(source):
    with RawClient(source.address(), f"ID:{uuid.uuid4().hex}") as probe:
        if probe.log_in(client_id=CLIENT_ID) is not None:
            return False
        return probe.call(c.RemoveInfo, c.ConnectionId(probe.name)) is None


def stored(broker):
    return broker.admin.call("GET", "/api/v1/status")["messages"]


@pytest.fixture(scope="module")
def jvm(tmp_path_factory):
    jvm = Jvm(tmp_path_factory.mktemp("classes"), "")
    yield jvm
    jvm.close()


@pytest.mark.parametrize("case", cases_of("Migration"))
def test_with_the_java_client(jvm, activemq, target, case):
    def move():
        migrate(activemq, target, "--destination", "kit.>")

    jvm.run("Migration", case, f"{activemq.url}#{target.url}", migrate=move)


def test_killed_half_way_it_resumes_without_doubling_even_after_a_takeover(activemq, brokers, name):
    a, b = brokers.pair()
    put(activemq, name, *numbered(MANY))

    def kill_leaves_messages_in_both_brokers():
        before = stored(a)
        with migrating(activemq.url, a.url, "--destination", name):
            wait_until(lambda: stored(a) > before + MANY // 8)
        wait_until(lambda: has_dropped_migrate(activemq))
        return int(contents(activemq, name)[0]) < stored(a)

    wait_until(kill_leaves_messages_in_both_brokers)
    a.kill()
    b.wait_for("master")
    before = stored(b)

    report = migrate(activemq, b, "--destination", name)

    assert before < MANY < before + report["moved"]
    assert contents(b, name) == numbered(MANY)
    assert contents(activemq, name) == []


def test_it_carries_on_when_the_targets_master_is_killed(activemq, brokers, name):
    a, b = brokers.pair()
    put(activemq, name, *numbered(MANY))
    with migrating(activemq.url, brokers.url, "--destination", name) as process:
        wait_until(lambda: stored(a) > MANY // 4)
        a.kill()
        assert report_of(process)["complete"]
    assert contents(b, name) == numbered(MANY)
    assert contents(activemq, name) == []


def test_one_id_in_several_queues_reaches_each_of_them_once(activemq, target, name):
    queues = [f"Consumer.{who}.VirtualTopic.{name}" for who in ("a", "b")]
    idle, topic = f"Consumer.idle.VirtualTopic.{name}", f"VirtualTopic.{name}"
    for queue in queues:
        contents(activemq, queue)  # Creates it.
    put(activemq, c.Topic(topic), b"old")
    put(activemq, f"{name}.x,{name}.y", b"both")
    contents(activemq, idle)

    patterns = "--destination", f"Consumer.*.{topic}", "--destination", f"{name}.*"
    report = migrate(activemq, target, *patterns)

    moved = {queue: tally["moved"] for queue, tally in report["queues"].items()}
    assert moved == dict.fromkeys([*queues, f"{name}.x", f"{name}.y"], 1) | {idle: 0}
    put(target, c.Topic(topic), b"new")
    assert [contents(target, queue) for queue in queues] == [[b"old", b"new"]] * 2
    assert contents(target, idle) == [b"new"]
    assert contents(target, f"{name}.x") == contents(target, f"{name}.y") == [b"both"]


def test_it_owns_up_to_a_queue_with_a_wildcard_in_its_name(activemq, target, name):
    wildcard = f"{name}.>"
    put(activemq, wildcard, b"stuck")
    queues = migrate(activemq, target, "--destination", wildcard, status=1)["queues"]
    assert queues[wildcard]["remaining"] == 1 and "wildcard" in queues[wildcard]["problem"]


def test_properties_that_activemq_ignored_neither_drop_nor_delay_a_message(activemq, target, name):
    ignored = {"_AMQ_DUPL_ID": "same", "AMQ_SCHEDULED_DELAY": 3_600_000}
    put(activemq, name, b"1", b"2", properties=encode_map(ignored))
    migrate(activemq, target, "--destination", name)
    arrived = [(each.content, decode_map(each.properties)) for each in messages(target, name)]
    assert arrived == [(body, {"_AMQ_DUPL_ID": "same"}) for body in (b"1", b"2")]


def test_expired_messages_arrive_as_dead_letters(activemq, target, name):
    expires = int(time.time() * 1000) + 1500
    put(activemq, name, name.encode(), expires=expires)
    put(activemq, name, b"fresh")
    wait_until(lambda: time.time() * 1000 > expires)
    migrate(activemq, target, "--destination", name, "--destination", "ActiveMQ.*")
    assert contents(target, name) == [b"fresh"]
    [letter] = messages(target, "ActiveMQ.DLQ")
    assert (letter.content, letter.original_destination) == (name.encode(), c.Queue(name))


def test_it_fails_while_other_consumers_keep_messages_from_it(activemq, target, name):
    prefetched, exclusive, grouped = (f"{name}.{way}" for way in ("prefetched", "excl", "group"))
    with Application(activemq) as other:
        other.put(prefetched, *numbered(5))
        other.put(exclusive, *numbered(5))
        other.put(grouped, *numbered(5), group="g")
        other.consume(prefetched, 2)
        other.consume(exclusive, 1, exclusive=True)
        other.consume(grouped, 1)
        while len(other.dispatched) < 4:
            other.dispatched.append(other.read().message)

        options = "--destination", f"{name}.>", "--patience", "0.5"
        report = migrate(activemq, target, *options, status=1)

    remaining = {queue: tally["remaining"] for queue, tally in report["queues"].items()}
    assert remaining == {prefetched: 2, exclusive: 5, grouped: 5} and not report["complete"]
    assert migrate(activemq, target, "--destination", f"{name}.>")["moved"] == 12
    assert contents(target, exclusive) == contents(target, grouped) == numbered(5)


def test_follow_picks_up_new_queues_and_finishes_on_a_signal(activemq, target, name):
    put(activemq, f"{name}.old", b"1")
    with migrating(activemq.url, target.url, "--destination", f"{name}.>", "--follow") as process:
        wait_until(lambda: contents(target, f"{name}.old"))
        put(activemq, f"{name}.new", b"2")
        wait_until(lambda: contents(target, f"{name}.new"))
        put(activemq, f"{name}.last", b"3")
        process.terminate()
        assert report_of(process)["moved"] == 3
    assert contents(target, f"{name}.last") == [b"3"]


def test_what_the_target_refuses_stays_at_the_source(activemq, brokers, tmp_path, name):
    authority = Authority(tmp_path / "ca")
    allowed, forbidden, large, full = (
        f"{name}.{end}" for end in ("in.a", "out", "in.large", "in.full")
    )
    target = brokers.start(
        listen=["ssl?wireFormat.maxFrameSize=200000"],
        tls=authority.settings,
        store={"full_wait": "1s"},
        policy=[{"destination": f"queue://{full}", "max_messages": 3}],
        users=[{"name": "mover", "password": "s3cret", "groups": ["movers"]}],
        acl=[{"destination": f"queue://{name}.in.>", "read": ["movers"], "write": ["movers"]}],
    )
    plain_url, target.url = target.url, f"ssl://{HOST}:{target.ports['ssl']}"
    put(activemq, allowed, b"yes")
    put(activemq, forbidden, b"no")
    put(activemq, full, *numbered(10))
    put(activemq, large, b"first", bytes(300_000), b"third")
    options = "--destination", f"{name}.>", "--to-ca", authority.ca, "--to-user", "mover"

    refusal = migrate(activemq, target, *options, "--to-password", "wr0ng", status=1)
    report = migrate(activemq, target, *options, "--to-password", "s3cret", status=1)

    assert "--to" in refusal and "login" in refusal and "wr0ng" not in refusal
    assert "refused" in report["queues"][forbidden]["problem"]
    assert "maxFrameSize" in report["queues"][large]["problem"]
    assert contents(activemq, full) == numbered(10)[3:]
    assert contents(activemq, forbidden) == [b"no"]
    assert contents(activemq, large) == [bytes(300_000), b"third"]
    with Client(plain_url, user="mover", password="s3cret") as client:
        assert client.subscribe(allowed).receive(PATIENCE).body == b"yes"


def test_mistakes_are_refused_before_anything_moves(activemq, target, name):
    put(activemq, name, b"stays")
    assert "same broker" in migrate(target, target, status=1)
    assert "same broker" in migrate(activemq, activemq, status=1)
    assert "swapped" in migrate(target, activemq, status=1)
    assert "no queue 'typo'" in migrate(activemq, target, "--destination", "typo", status=1)
    assert "only queues" in migrate(activemq, target, "--destination", "topic://t", status=1)
    assert contents(activemq, name) == [b"stays"]


def test_a_message_moved_away_and_back_is_not_taken_for_a_repeat(target, broker, name):
    put(target, name, b"traveller")
    for source, destination in (target, broker), (broker, target), (target, broker):
        migrate(source, destination, "--destination", name)
    assert (contents(target, name), contents(broker, name)) == ([], [b"traveller"])


def test_without_advisories_it_finds_queues_and_outlasts_a_crash_of_the_source(tmp_path, broker):
    source, virtual = Source(tmp_path), "Consumer.a.VirtualTopic.t"
    with migrating(f"failover:({source.url})", broker.url, "--follow") as process:
        process.send_signal(signal.SIGSTOP)
        with source:
            put(source, "many", *numbered(MANY))
            put(source, "few", *numbered(3))
            process.send_signal(signal.SIGCONT)
            wait_until(lambda: stored(broker) > MANY // 4)
        with source:
            contents(source, virtual)  # Made now, as ActiveMQ may forget an empty queue in a crash.
            put(source, c.Topic("VirtualTopic.t"), b"once")
            wait_until(lambda: stored(broker) > MANY)
            process.terminate()
            assert set(report_of(process)["queues"]) == {"many", "few", "probe", virtual}
            assert contents(source, ">") == []
            assert "in full" in migrate(source, broker, "--destination", "Consumer.>", status=1)
    assert contents(broker, "many") == numbered(MANY)
    assert (contents(broker, "few"), contents(broker, virtual)) == (numbered(3), [b"once"])
