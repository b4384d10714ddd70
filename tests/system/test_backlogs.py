"""What a backlog may cost: neither a longer takeover nor more disk than its own bytes."""

import time

import pytest

from batonmq.client import Client
from tests.support.admin import post
from tests.support.brokers import wait_until
from tests.support.queues import depth, drain, take
from tests.support.stompload import stompload

LIMIT = 1 << 20
SEGMENT = LIMIT // 16


@pytest.mark.timeout(600)
def test_a_takeover_is_as_quick_with_a_million_messages_as_with_a_thousand(brokers):
    def seconds_to_first_confirm(added):
        master = brokers.master()
        (standby,) = (member for member in brokers.members if member is not master)
        load = {"count": added, "size": 48, "window": 2000, "idle": 60, "timeout": 500}
        stompload(master.ports["stomp"], produce_only=True, **load)
        queued = master.status()["messages"]
        wait_until(lambda: standby.status()["messages"] == queued, "the standby to catch up", 300)
        killed = time.monotonic()
        master.kill()
        with Client(f"{brokers.url}&maxReconnectDelay=20") as client:
            client.send("first", "confirm")
            seconds = time.monotonic() - killed
        master.start()
        master.wait_for("standby", 300)
        return seconds

    brokers.pair(ha={"lease": "60s"})
    small, large = seconds_to_first_confirm(1000), seconds_to_first_confirm(999_000)
    assert depth(brokers.master(), "queue://load.0") == 1_000_000
    assert large < small + 2  # Slack for a busy machine; `make bench` has the figures.


def test_forgotten_messages_are_shown_and_pin_no_segments_even_after_a_purge(brokers):
    def segments():
        return sorted((brokers.store / "segments").iterdir())

    broker = brokers.start(store={"limit": LIMIT})
    with Client(broker.url) as client:
        passing = client.subscribe("passing")
        for _ in range(100):
            client.send("forgotten", bytes(2000))
            client.send("passing", bytes(SEGMENT))
            client.ack(*take(passing, 1), wait=True)
    assert int(segments()[-1].name.partition("-")[0]) >= 100
    largest = broker.status()["destinations"][0]
    assert (largest["name"], largest["messages"]) == ("queue://forgotten", 100)
    assert 200_000 <= largest["bytes"] < 250_000
    wait_until(lambda: len(segments()) <= 12, "disk use to follow live bytes")

    post(broker, "messages/purge", destination="forgotten")
    broker.kill()
    broker.start()
    broker.wait_for("master")
    wait_until(lambda: len(segments()) <= 4, "the purged messages' space to be freed")
    assert drain(broker.url, "forgotten") == []
