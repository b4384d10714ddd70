"""Full queues and full stores hold producers back, and nothing else."""

import pytest
from stompwire import Client as PlainStomp

from batonmq.client import Client, NoRoom
from tests.support.queues import drain, take, texts


def fill(client, queue, size):
    """Send until refused. Returns how many went in."""
    with pytest.raises(NoRoom, match="limit|max_"):
        for count in range(10_000):  # noqa: B007
            client.send(queue, bytes(size))
    return count


def test_a_full_store_refuses_producers_serves_consumers_and_clears_by_itself(brokers):
    broker = brokers.start(store={"limit": "4MB", "full_wait": "300ms"})
    with Client(broker.url) as client:
        count = fill(client, "orders", 50_000)
        assert 2_000_000 < count * 50_000 < 5_000_000
    broker.kill()
    broker.configure(store={"full_wait": "60s"})
    broker.start()  # A full store must start, too.
    with Client(brokers.url) as producer, Client(brokers.url) as consumer:
        producer.send("orders", "held back", wait=False)
        subscription = consumer.subscribe("orders", prefetch=10)
        for _ in range(count):
            consumer.ack(*take(subscription, 1))
        producer.flush()
        assert texts(take(subscription, 1)) == ["held back"]


def test_a_transacted_route_moves_a_backlog_that_fills_the_store(brokers):
    broker = brokers.start(memory_limit="64KB", store={"limit": "1MB", "full_wait": "300ms"})
    with Client(broker.url) as client:
        count = fill(client, "a", 10_000)
        source, unrelated = client.subscribe("a", prefetch=5), client.subscribe("unrelated")
        for _ in range(count):
            (message,) = take(source, 1)
            with client.transaction() as move:
                move.send("b", message.body)
                move.ack(message)
            client.send("unrelated", "flows")
            client.ack(*take(unrelated, 1))
        moved = take(client.subscribe("b"), count)
        assert len({message.id for message in moved}) == count
        assert source.receive(timeout=0.1) is None


def test_a_connection_that_is_held_back_still_acknowledges_and_others_flow(brokers):
    broker = brokers.start(extra='[[policy]]\ndestination = "small"\nmax_messages = 2')
    client = PlainStomp(broker.address("stomp"))
    client.handshake(heart_beat="0,200")
    client.subscribe("/queue/small", ack="client-individual")
    client.send_all("/queue/small", "ab", persistent="true")
    first, _ = client.messages(2)
    client.write("SEND", body="c", destination="/queue/small", persistent="true", receipt="held")
    client.assert_quiet(1.5)
    assert client.beats > 1

    with Client(broker.url) as other:
        other.send("unrelated", "flows")
    assert texts(drain(broker.url, "unrelated")) == ["flows"]

    client.write("ACK", id=first["ack"])
    assert client.expect("RECEIPT")["receipt-id"] == "held"
    assert client.message().text == "c"
