"""OpenWire frames that are hostile, or replayed in ways that the Java client's are not."""

import select
import socket
from pathlib import Path

import pytest

from batonmq.model.selector import MAX_DEPTH
from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.commands import TransactionStep as Step
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.fields import Throwable
from batonmq.wire.openwire.format import WireFormat, announce
from tests.support.brokers import PATIENCE, wait_until
from tests.support.openwire import QUEUE, RawClient
from tests.support.stompload import stompload

CONSUMER = c.ConsumerId("ID:raw", 1, 1)
TRANSACTION = c.LocalTransactionId(1, c.ConnectionId("ID:raw"))

IMPOSSIBLE_FRAMES = [
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff",
    bytes(4),
    b"\0\0\0\x01\x63",  # An unknown command.
    b"\0\0\0\x12\x01ActiveMQ\0\0\0\x0c\x01\x7f\xff\xff\xff",  # 2 GB inside 18 bytes.
    b"\0\0\0\x08\x17" + bytes(7),
    (55_000).to_bytes(4) + (b"\x20" + bytes(9) + b"\x01") * 5000,
]


def connected(broker, **fields):
    client = RawClient(broker.address())
    assert client.log_in(**fields) is None
    return client


def step(client, which):
    return client.call(c.TransactionInfo, None, TRANSACTION, which)


def resident_mb(broker):
    return int(Path(f"/proc/{broker.pid}/statm").read_text().split()[1]) // 256


def test_impossible_frames_end_only_their_own_connection(broker):
    with connected(broker) as bystander:
        before = resident_mb(broker)
        for frame in IMPOSSIBLE_FRAMES * 5:
            for logged_in in (False, True):
                with connected(broker) if logged_in else RawClient(broker.address()) as client:
                    client.socket.sendall(frame)
                    assert client.read().failure.class_name == "java.io.IOException"
                    assert client.read() is None
        unfinished = [connected(broker) for _ in range(20)]
        for client in unfinished:
            client.socket.sendall((90_000_000).to_bytes(4) + b"\x18")
        assert bystander.send(1) is None
        assert bystander.browse() == [b"x"]
        assert resident_mb(broker) < before + 30
        for client in unfinished:
            client.socket.close()


def test_little_is_accepted_before_login(broker):
    with RawClient(broker.address()) as client:
        client.socket.sendall((1_000_000).to_bytes(4))
        assert "limit" in client.read().failure.message
    with RawClient(broker.address()) as client:
        assert "before ConnectionInfo" in client.send(1).message
    with RawClient(broker.address()) as bridge:
        assert "BrokerInfo" in bridge.call(c.BrokerInfo, network=True).message
        assert bridge.read() is None
    with socket.create_connection(broker.address(), PATIENCE) as old:
        old.sendall(Encoder(WireFormat()).encode(announce(WireFormat(version=8))))
        while old.recv(4096):
            pass
    broker.wait_for_log("version 8 is too old")
    with connected(broker) as client:
        assert client.browse() == []


def test_bad_requests_are_refused_and_never_reach_the_journal(brokers, broker):
    deep = "(" * (MAX_DEPTH + 1) + "MARKER" + ")" * (MAX_DEPTH + 1)
    nested = b"\0\0\0\x01\0\x01a" + b"\x0c\0\0\0\x01" * 100 + b"\0"
    with connected(broker, client_id="app") as client:

        def subscribe(**fields):
            topic = c.Topic("prices")
            return client.call(c.ConsumerInfo, CONSUMER, False, topic, subscription="d", **fields)

        refusals = [
            (subscribe(selector="MARKER = = 1"), "InvalidSelectorException"),
            (subscribe(selector=deep), "InvalidSelectorException"),
            (client.send(1, to=c.Queue("MARKER\0")), "InvalidDestinationException"),
            (client.send(2, b"MARKER", to=c.Queue(None)), "InvalidDestinationException"),
            (client.send(3, b"MARKER", properties=nested), "MessageFormatException"),
            (client.send(4, b"MARKER", properties=b"\x7f\xff\xff\xff"), "MessageFormatException"),
            (client.send(-1, b"MARKER"), "MessageFormatException"),
            (client.send(5, b"MARKER", transaction=TRANSACTION), "JMSException"),
            (client.call(c.ConsumerInfo, CONSUMER), "InvalidDestinationException"),
        ]
        for failure, expected in refusals:
            assert failure.class_name == f"javax.jms.{expected}"
        assert client.send(6, b"ACCEPTED") is None
    stored = b"".join(path.read_bytes() for path in brokers.store.rglob("*") if path.is_file())
    assert b"ACCEPTED" in stored
    assert b"MARKER" not in stored


def test_class_names_are_only_text(broker):
    with connected(broker) as client:
        client.send(1)
        client.call(c.ConsumerInfo, CONSUMER, False, QUEUE, 1)
        sent = client.dispatched[0] if client.dispatched else client.read().message
        cause = Throwable("subprocess.Popen", "the cause")
        ack = QUEUE, None, CONSUMER, c.AckType.POISON, None, sent.message_id, 1, cause
        assert client.call(c.MessageAck, *ack) is None
        # The verdict is confirmed at once, and the move waits for the body to be read back.
        assert wait_until(lambda: client.browse(c.Queue("ActiveMQ.DLQ")), "the letter") == [b"x"]
        assert b"the cause" in client.dispatched[0].properties
        assert "not a client's command" in client.call(c.ExceptionResponse, 1, cause).message


def test_a_commit_replayed_to_the_next_master_takes_effect_once(brokers):
    master, standby = brokers.pair()

    def transact(client):
        assert step(client, Step.BEGIN) is None
        assert client.send(1, b"a", transaction=TRANSACTION) is None
        assert client.send(2, b"b", transaction=TRANSACTION) is None
        assert step(client, Step.COMMIT_ONE_PHASE) is None

    with connected(master) as client:
        transact(client)
    master.kill()
    standby.wait_for("master")
    with connected(standby, reconnecting=True) as client:
        assert step(client, Step.COMMIT_ONE_PHASE) is None
        transact(client)
        assert client.browse() == [b"a", b"b"]


def test_an_unknown_outcome_is_not_called_a_rollback(broker):
    with connected(broker, reconnecting=True) as client:
        failure = step(client, Step.COMMIT_ONE_PHASE)
    assert failure.class_name == "javax.jms.JMSException"
    assert "unknown" in failure.message


def test_a_silent_client_is_dropped_after_keep_alives(broker):
    with RawClient(broker.address(), offer=WireFormat(max_inactivity_ms=600)) as client:
        heard = [type(command) for command in iter(client.read, None)]
    assert set(heard[:-1]) == {c.KeepAliveInfo}
    assert heard[-1] is c.ConnectionFault


@pytest.fixture
def guarded(brokers):
    return brokers.start(
        users=[{"name": "app", "password": "s3cret-word", "groups": ["orders"]}],
        acl=[{"destination": "queue://orders", "read": ["orders"], "write": ["orders"]}],
    )


def test_logins_and_rights_fail_as_security_exceptions(guarded):
    with RawClient(guarded.address()) as client:
        refusal = client.log_in(user="app", password="wrong")
        assert refusal.class_name == "java.lang.SecurityException"
        assert client.send(1) is not None
        while client.read():
            pass
    with connected(guarded, user="app", password="s3cret-word") as client:
        for refusal in (
            client.send(1, to=c.Queue("orders,secrets")),
            client.call(c.ProducerInfo, c.ProducerId("ID:raw", 1, 1), c.Queue("secrets")),
            client.call(c.ConsumerInfo, CONSUMER, False, c.Queue(">")),
            client.call(c.DestinationInfo, None, QUEUE, c.DestinationChange.REMOVE),
        ):
            assert refusal.class_name == "java.lang.SecurityException"
        assert client.send(2, b"allowed", user="someone else") is None
        assert client.browse() == [b"allowed"]
        assert client.dispatched[0].user == "app"


@pytest.mark.timeout(600)
def test_a_selector_reaches_past_a_million_messages_while_others_are_served(broker):
    haystack = c.Queue("haystack0")
    stompload(
        broker.ports["stomp"],
        destination="/queue/haystack",
        produce_only=True,
        count=1_000_000,
        size=48,
        window=2000,
        idle=60,
        timeout=500,
    )
    with connected(broker) as seeker, RawClient(broker.address(), "ID:other") as other:
        other.log_in()
        assert seeker.send(1, b"needle", haystack, correlation_id="needle") is None
        selector = "JMSCorrelationID = 'needle'"
        seeker.call(c.ConsumerInfo, CONSUMER, False, haystack, 1, selector=selector)
        served = 0
        while not select.select([seeker.socket], [], [], 0.01)[0]:
            served += 1
            assert other.send(served) is None
        assert seeker.read().message.content == b"needle"
    assert served > 20
