"""batonmq.client against real brokers."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from batonmq.client import (
    AsyncClient,
    BatonError,
    Client,
    NotAllowed,
    NotConnected,
    OutcomeUnknown,
    Refused,
    RolledBack,
)
from tests.support.brokers import HOST, Group, batonmq, free_port, wait_until
from tests.support.certificates import Authority
from tests.support.proxy import Proxy
from tests.support.queues import drain, take, texts

SECURITY = """
[[users]]
name = "app"
password = "p:a\\\\ss"
groups = ["apps"]
[[acl]]
destination = "queue://open.>"
read = ["apps"]
write = ["apps"]
admin = ["apps"]
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One broker for the tests that do it no harm. Each uses its own `queue`."""
    with Group(tmp_path_factory.mktemp("client")) as group:
        yield group.start(listen=["tcp?wireFormat.maxFrameSize=1048576"])


@pytest.fixture
def queue(request):
    return request.node.name


@pytest.fixture
def proxy(shared):
    with Proxy(shared.port) as running:
        running.url = f"failover:(tcp://{HOST}:{running.port})"
        yield running


def test_bodies_and_headers_arrive_as_sent(shared, queue):
    bodies = ["żółć 🚚", "", "nul\0inside", bytes(range(256)) * 1000]
    with Client(shared.url) as client:
        for body in bodies:
            client.send(queue, body, headers={"a:b": "c\nd\\", "n": 7, "ok": True}, priority=6)
    messages = drain(shared.url, queue)
    assert [*texts(messages[:3]), messages[3].body] == bodies
    first = messages[0]
    assert (first.destination, first.redelivered) == (f"queue://{queue}", False)
    sent = {"a:b": "c\nd\\", "n": "7", "ok": "true", "priority": "6", "persistent": "true"}
    assert sent.items() <= first.headers.items()


def test_a_shared_duplicate_id_stores_once_but_forwarded_headers_do_not(shared, queue):
    with Client(shared.url) as client, client.subscribe(queue) as subscription:
        client.send(queue, "first", duplicate_id="order 17")
        client.send(queue, "same id", duplicate_id="order 17")
        (first,) = take(subscription, 1)
        assert first.duplicate_id == "order 17"
        client.send(queue, "forwarded", headers=first.headers)
        client.ack(first)
    assert texts(drain(shared.url, queue)) == ["forwarded"]


def test_selectors_acks_and_rejections(shared, queue):
    with Client(shared.url) as client:
        for size in (1, 20, 30, 40):
            client.send(queue, str(size), headers={"size": size, "test": queue})
        with pytest.raises(Refused):
            client.subscribe(queue, selector="size = = (")
        with client.subscribe(queue, selector="size > 10") as large:
            acked, rejected, _ = take(large, 3)
            assert large.receive(timeout=0.05) is None
            assert client.ack(acked, wait=True) and client.reject(rejected, wait=True)
            assert not client.ack(acked)
        dead = client.subscribe("ActiveMQ.DLQ", selector=f"test = '{queue}'")
        assert texts(take(dead, 1)) == ["30"]
    assert [(m.text, m.redelivered) for m in drain(shared.url, queue)] == [
        ("1", False),
        ("40", True),
    ]


def test_a_durable_subscription_collects_until_it_is_deleted(shared, queue):
    topic = f"topic://{queue}"
    with Client(shared.url, client_id=queue) as client:
        client.subscribe(topic, durable="audit").close()
        client.send(topic, "kept")
        with client.subscribe(topic, durable="audit") as subscription:
            assert texts(take(subscription, 1)) == ["kept"]
        client.delete_durable("audit")
        subscription = client.subscribe(topic, durable="audit")
        client.send(topic, "new")
        assert texts(take(subscription, 1)) == ["new"]


def test_request_and_reply_over_a_temporary_queue(shared, queue):
    with Client(shared.url) as caller, Client(shared.url) as server:
        replies = caller.subscribe("temp-queue://replies")
        caller.send(queue, "ping", headers={"reply-to": "/temp-queue/replies"})
        (request,) = take(server.subscribe(queue), 1)
        server.send(request.headers["reply-to"], "pong")
        assert texts(take(replies, 1)) == ["pong"]


def test_threads_share_a_client_and_closing_it_ends_their_loops(shared, queue):
    with ThreadPoolExecutor(5) as threads:
        with Client(shared.url) as client:
            seen = []
            reader = threads.submit(seen.extend, client.subscribe(queue))
            list(threads.map(lambda n: client.send(queue, str(n)), range(100)))
            wait_until(lambda: len(seen) == 100)
        reader.result(30)
    assert sorted(map(int, texts(seen))) == list(range(100))
    assert "batonmq-client" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(NotConnected, match="closed"):
        client.send(queue, "late")


def test_what_the_broker_would_hang_up_on_is_refused_and_never_resent(shared, queue):
    with Client(f"failover:({shared.url})") as client:
        with pytest.raises(Refused, match="maxFrameSize"):
            client.send(queue, bytes(2**20))
        with pytest.raises(Refused, match="headers"):
            client.send(queue, "", headers={"large": "x" * 200_000})
        client.send(queue, bytes(2**20), wait=False)
        with pytest.raises(Refused, match="a pipelined send failed"):
            client.flush()
        client.send(queue, "fine")
    assert texts(drain(shared.url, queue)) == ["fine"]


def test_a_send_whose_receipt_is_lost_is_stored_once(shared, proxy, queue):
    with Client(proxy.url, client_id=queue) as client:  # The broker still holds the old socket.
        lost = proxy.lose_reply_to(b"SEND")
        client.send(queue, "once")
        assert lost.is_set()
    assert texts(drain(shared.url, queue)) == ["once"]


def test_a_commit_whose_receipt_is_lost_happens_once(shared, proxy, queue):
    with Client(proxy.url, heartbeat=0) as client:
        lost = proxy.lose_reply_to(b"COMMIT")
        with client.transaction() as transaction:
            transaction.send(queue, "in")
        assert lost.is_set()

        (message,) = take(client.subscribe(queue), 1)
        lost = proxy.lose_reply_to(b"COMMIT")
        with client.transaction() as transaction:
            transaction.ack(message)
            transaction.send(f"{queue}.next", "out")
        assert lost.is_set()
    assert texts(drain(shared.url, queue)) == []
    assert texts(drain(shared.url, f"{queue}.next")) == ["out"]


def test_a_commit_in_doubt_is_never_called_a_rollback(shared, proxy, queue):
    with Client(proxy.url) as client, ThreadPoolExecutor(1) as thread:
        client.send(queue, "in")
        subscription = client.subscribe(queue)
        transaction = client.transaction()
        transaction.ack(*take(subscription, 1))
        transaction.send(f"{queue}.next", "out")
        stalled = proxy.stall(b"COMMIT", last=5)
        commit = thread.submit(transaction.commit)
        assert stalled.wait(30)
        proxy.cut()
        with pytest.raises(OutcomeUnknown):
            commit.result(30)
        assert [(m.text, m.redelivered) for m in take(subscription, 1)] == [("in", True)]
    assert texts(drain(shared.url, f"{queue}.next")) == []


def test_acks_die_with_their_connection(shared, proxy, queue):
    with Client(proxy.url) as client:
        client.send(queue, "in")
        subscription = client.subscribe(queue)
        (old,) = take(subscription, 1)
        proxy.cut()
        (new,) = take(subscription, 1)
        assert (new.id, new.redelivered) == (old.id, True)
        assert not client.ack(old)
        with pytest.raises(RolledBack), client.transaction() as transaction:
            transaction.ack(old)
            transaction.send(queue, "never")
        assert client.ack(new, wait=True)
    assert drain(shared.url, queue) == []


def test_a_wrong_login_ends_at_once_and_a_refusal_leaves_nothing(brokers):
    brokers.start(extra=SECURITY)
    login = {"user": "app", "password": "p:a\\ss"}
    with pytest.raises(NotAllowed):
        Client(brokers.url, user="app", password="wrong")
    with Client(brokers.url, **login) as client:
        with pytest.raises(NotAllowed), client.transaction() as transaction:
            transaction.send("open.a", "half")
            transaction.send("closed", "forbidden")
        with pytest.raises(ZeroDivisionError), client.transaction() as transaction:
            transaction.send("open.a", "abandoned")
            raise ZeroDivisionError
        client.send("open.a", "whole")
    assert texts(drain(brokers.url, "open.a", **login)) == ["whole"]


def test_pipelined_sends_keep_their_order_through_a_takeover(brokers):
    master, _ = brokers.pair()
    expected = [str(number) for number in range(5000)]

    async def story():
        async with AsyncClient(brokers.url) as client:
            for number, text in enumerate(expected):
                await client.send("orders", text, wait=False)
                if number == 2500:
                    master.kill()

    asyncio.run(story())
    assert texts(drain(brokers.url, "orders")) == expected


def test_a_frozen_master_is_left_and_subscriptions_follow(brokers):
    master, standby = brokers.pair(ha={"lease": "2s"})
    with Client(brokers.url, client_id="app", heartbeat=0.5) as client:
        news = client.subscribe("topic://news", durable="all")
        master.freeze()
        client.send("topic://news", "after the freeze")
        assert client.broker == f"{HOST}:{standby.port}"
        assert texts(take(news, 1)) == ["after the freeze"]


def test_without_failover_a_lost_connection_is_an_error(broker):
    with Client(broker.url) as client:
        subscription = client.subscribe("orders")
        broker.kill()
        with pytest.raises(NotConnected, match="failover:"):
            subscription.receive(30)
    with pytest.raises(NotConnected, match="connection refused"):
        Client(f"tcp://{HOST}:{free_port()}")


def test_timeout_bounds_a_send_but_the_client_goes_on_trying(brokers, broker):
    with Client(f"{brokers.url}&timeout=1500") as client:
        broker.freeze()
        client.send("orders", "in doubt", wait=False)
        broker.kill()
        with pytest.raises(OutcomeUnknown, match="timeout"):
            client.flush()
        started = time.monotonic()
        with pytest.raises(NotConnected, match="timeout"):
            client.send("orders", "never written")
        assert time.monotonic() - started >= 1.4
        broker.start()
        wait_until(lambda: client.broker)
        client.send("orders", "back")
    assert texts(drain(broker.url, "orders")) == ["back"]


def test_priority_backup_returns_to_the_first_broker(brokers):
    first = brokers.add("first", store={"url": "own"})
    second = brokers.start("second")
    with Client(f"{brokers.url}&priorityBackup=true") as client:
        client.send("orders", "to the second")
        first.start()
        wait_until(lambda: client.broker == f"{HOST}:{first.port}")
        client.send("orders", "to the first")
    assert texts(drain(first.url, "orders")) == ["to the first"]
    assert texts(drain(second.url, "orders")) == ["to the second"]


def test_tls_is_verified_unless_told_otherwise(brokers, tmp_path):
    authority = Authority(tmp_path / "pki", names=["localhost"])
    port = brokers.start(listen=["ssl"], tls=authority.settings).ports["ssl"]
    url = f"failover:(ssl://localhost:{port})"
    with pytest.raises(NotConnected, match="not trusted"):
        Client(url)
    with pytest.raises(NotConnected, match="mismatch"):
        Client(f"ssl://{HOST}:{port}", tls=authority.context())
    with pytest.raises(BatonError, match="plain"):
        Client(brokers.url, tls=authority.context())
    result = batonmq("producer", "--url", url, "--ca", authority.ca, "--message-count", 1)
    assert result.returncode == 0, result.stderr
    assert texts(drain(url, "TEST", tls=authority.context())) == ["test message: 0"]


def test_a_transacted_route_moves_each_message_once_through_kills(brokers):
    brokers.pair()
    expected = [str(number) for number in range(600)]
    moved = []

    def route(client):
        for message in client.subscribe("in", prefetch=10):
            with suppress(RolledBack, OutcomeUnknown), client.transaction() as move:
                move.ack(message)
                move.send("out", message.body)
            moved.append(message.text)

    with ThreadPoolExecutor(1) as thread:
        with Client(brokers.url) as client:
            routing = thread.submit(route, client)
            for start in (0, 200, 400):
                master = brokers.master()
                for text in expected[start : start + 200]:
                    client.send("in", text, wait=False)
                wait_until(lambda start=start: len(moved) > start + 10)
                master.kill()
                brokers.master()
                master.start()
                master.wait_for("standby")
            assert texts(take(client.subscribe("out"), len(expected))) == expected
        routing.result(30)
    assert (drain(brokers.url, "in"), texts(drain(brokers.url, "out"))) == ([], expected)
