"""The admin port shares its loop with traffic, and must never keep it for long."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from batonmq.admin.api import ROUTES
from tests.support.admin import fill, get, post, request, stomp

DESTINATIONS = 10_000
BACKLOG = 30_000
# Of the loop's own CPU time, which a busy machine does not stretch as it does the clock's.
LONGEST_HOLD = 0.05
ATTEMPTS = 3  # The test's own thread may be kept waiting while the broker runs.

QUEUES = "org.apache.activemq:type=Broker,brokerName=a,destinationType=Queue,destinationName="


def cpu_seconds(broker):
    return int(Path(f"/proc/{broker.pid}/schedstat").read_text().split()[0]) / 1e9


def longest_hold(broker, client, work):
    """The most that the broker's loop did within one send's round trip, while `work` ran."""
    longest = 0
    with ThreadPoolExecutor(1) as pool:
        before, working = cpu_seconds(broker), pool.submit(work)
        while not working.done():
            client.send("/topic/probe", "x")
            now = cpu_seconds(broker)
            longest, before = max(longest, now - before), now
    working.result()
    return longest


def test_polling_every_route_with_10000_destinations_does_not_stall_traffic(broker):
    client = stomp(broker)
    for number in range(DESTINATIONS):
        client.write("SEND", body="x", destination=f"/queue/q.{number}", persistent="true")
        if number % 1000 == 0:
            client.send("/topic/probe", "x")
    for _ in range(BACKLOG // 5000):
        fill(broker, "deep", ["x"] * 5000)
    number = get(broker, "messages", destination="deep")["items"][0]["number"]
    replies = {}

    def poll(path, body=None):
        status, replies[path] = request(broker, "POST" if body else "GET", path, body)
        assert status == 200, replies[path]

    def move_and_purge():
        assert post(broker, "messages/move", destination="deep", to="aside")["count"] == BACKLOG
        assert post(broker, "messages/purge", destination="aside")["count"] == BACKLOG

    queries = {
        "/api/v1/destinations": "?sort=messages&limit=1000&offset=9000",
        "/api/v1/destination": "?destination=deep",
        "/api/v1/messages": "?destination=deep&text=nowhere",
        "/api/v1/message": f"?destination=deep&number={number}",
    }
    paths = [route.path + queries.get(route.path, "") for route in ROUTES if route.method == "GET"]
    paths += ["/", "/metrics", "/api/jolokia/list", "/api/jolokia/search/*:*"]
    paths += ["/api/jolokia/read/org.apache.activemq:*"]
    polls = {path: partial(poll, path) for path in paths}
    bulk = [{"type": "read", "mbean": f"{QUEUES}q.{number}"} for number in range(2000)]
    polls["bulk"] = partial(poll, "/api/jolokia", bulk)

    holds = {}
    for name, work in polls.items():
        for _ in range(ATTEMPTS):
            holds[name] = longest_hold(broker, client, work)
            if holds[name] < LONGEST_HOLD:
                break
    for _ in range(ATTEMPTS):
        holds["move and purge"] = longest_hold(broker, client, move_and_purge)
        if holds["move and purge"] < LONGEST_HOLD:
            break
        for _ in range(BACKLOG // 5000):
            fill(broker, "deep", ["x"] * 5000)
    print({name: f"{1000 * seconds:.0f} ms" for name, seconds in holds.items()})
    assert {name: seconds for name, seconds in holds.items() if seconds >= LONGEST_HOLD} == {}

    assert (
        replies["/metrics"].count(b'batonmq_destination_messages{destination="queue://q.')
        == DESTINATIONS
    )
    assert len(json.loads(replies["/api/jolokia/search/*:*"])["value"]) > DESTINATIONS
    assert [each["value"]["QueueSize"] for each in json.loads(replies["/api/jolokia"])] == [
        1
    ] * 2000
