"""Where messages go in a network of real brokers."""

import uuid

import pytest

from batonmq.client import Client
from tests.compat.stompwire import Client as Stomp
from tests.support.brokers import wait_until
from tests.support.networks import Groups, bridges, to, wait_for_bridges
from tests.support.queues import depth, take, texts


@pytest.fixture
def groups(tmp_path):
    with Groups(tmp_path) as groups:
        yield groups


@pytest.fixture(scope="module")
def triangle(tmp_path_factory):
    """Every two are joined both ways, so there are two paths to everywhere."""
    with Groups(tmp_path_factory.mktemp("triangle")) as groups:
        a = groups.single("a")
        b = groups.single("b", to(a, duplex=True))
        c = groups.single("c", to(a, duplex=True), to(b, duplex=True))
        for broker in (a, b, c):
            wait_for_bridges(broker, 2)
        yield a, b, c


@pytest.fixture
def name():
    return uuid.uuid4().hex


def numbers(count):
    return [str(number) for number in range(count)]


def send_all(broker, destination, bodies, **options):
    with Client(broker.url) as client:
        for body in bodies:
            client.send(destination, body, wait=False, **options)


def settle(source, *others):
    """News travels in order, so once a probe's consumer is known, all before it is known too."""
    for other in others:
        probe = f"probe.{uuid.uuid4().hex}"
        with Client(other.url) as client, client.subscribe(probe) as subscription:
            send_all(source, probe, ["x"])
            client.ack(take(subscription, 1)[0], wait=True)


def browse(broker, queue):
    client = Stomp(broker.address())
    client.handshake()
    client.subscribe(f"/queue/{queue}", browser="true")
    found = list(iter(lambda: client.message().headers.get("browser"), "end"))
    client.close()
    return len(found)


@pytest.mark.xdist_group("triangle")
class TestTriangle:
    def test_a_backlog_follows_a_consumer_that_keeps_moving(self, triangle, name):
        """Failure catalogue, row 15."""
        a, b, _ = triangle
        send_all(a, name, numbers(100))
        received = []

        def accounted_for():
            depths = [depth(broker, f"queue://{name}") for broker in (a, b)]
            return sum(depths) == 100 - len(received) and depths == [
                browse(a, name),
                browse(b, name),
            ]

        for broker in [b, a] * 5:
            with Client(broker.url) as client, client.subscribe(name) as subscription:
                for message in take(subscription, 10):
                    received.append(message.text)
                    client.ack(message, wait=True)
            wait_until(accounted_for, "depths that agree with browsing")
        assert sorted(received, key=int) == numbers(100)

    def test_a_message_stays_flagged_as_redelivered_across_a_bridge(self, triangle, name):
        a, b, _ = triangle
        send_all(a, name, ["x"])
        flags = []
        for broker in (b, a):
            with Client(broker.url) as client, client.subscribe(name) as subscription:
                flags.append(take(subscription, 1)[0].redelivered)
        assert flags == [False, True]

    def test_local_consumers_come_first(self, triangle, name):
        a, b, _ = triangle
        with Client(a.url) as near, Client(b.url) as far:
            far.subscribe(name)
            local = near.subscribe(name)
            settle(a, b)
            send_all(a, name, numbers(50))
            assert texts(take(local, 50)) == numbers(50)

    def test_groups_share_by_their_number_of_consumers(self, triangle, name):
        a, b, c = triangle
        with Client(b.url) as at_b, Client(c.url) as at_c:
            for client in (at_b, at_b, at_b, at_c):
                client.subscribe(name)
            settle(a, b, c)
            with Client(a.url) as client:
                client.send(name, "opens the flows")
                wait_until(lambda: depth(a, f"queue://{name}") == 0)
            settle(a, b, c)
            send_all(a, name, numbers(399))
            wait_until(lambda: depth(a, f"queue://{name}") == 0)
            assert abs(depth(b, f"queue://{name}") - 300) <= 2

    def test_selectors_draw_only_what_they_match(self, triangle, name):
        a, b, c = triangle
        for colour in ("red", "green", "blue") * 5:
            send_all(a, name, [colour], headers={"colour": colour})
        with Client(b.url) as at_b, Client(c.url) as at_c:
            reds = at_b.subscribe(name, selector="colour = 'red'")
            blues = at_c.subscribe(name, selector="colour = 'blue'")
            assert (texts(take(reds, 5)), texts(take(blues, 5))) == (["red"] * 5, ["blue"] * 5)
            wait_until(lambda: [depth(each, f"queue://{name}") for each in triangle] == [5, 5, 5])

    def test_a_message_group_stays_with_one_remote_consumer(self, triangle, name):
        a, b, c = triangle
        with Client(b.url) as at_b, Client(c.url) as at_c:
            at_b.subscribe(name), at_c.subscribe(name)
            settle(a, b, c)
            send_all(a, name, numbers(20), headers={"JMSXGroupID": "g"})
            wait_until(lambda: depth(a, f"queue://{name}") == 0)
            assert sorted(depth(each, f"queue://{name}") for each in (b, c)) == [0, 20]

    def test_a_topic_reaches_each_subscriber_once_and_in_order(self, triangle, name):
        a, b, c = triangle
        with Client(a.url) as at_a, Client(b.url) as at_b, Client(c.url) as at_c:
            subscriptions = [
                at_a.subscribe(f"topic://{name}.x"),
                at_b.subscribe(f"topic://{name}.x"),
                at_b.subscribe(f"topic://{name}.*"),
                at_c.subscribe(f"topic://{name}.>"),
            ]
            settle(a, b, c)
            send_all(a, f"topic://{name}.x", numbers(50))
            for subscription in subscriptions:
                assert texts(take(subscription, 50)) == numbers(50)
            settle(a, b, c), settle(b, a, c), settle(c, a, b)
            assert [each.receive(0) for each in subscriptions] == [None] * 4

    def test_a_virtual_topic_feeds_a_remote_queue_once(self, triangle, name):
        a, b, _ = triangle
        queue = f"Consumer.app.VirtualTopic.{name}"
        with Client(b.url) as client:
            work, news = client.subscribe(queue), client.subscribe(f"topic://VirtualTopic.{name}")
            settle(a, b)
            send_all(a, f"topic://VirtualTopic.{name}", numbers(5))
            assert texts(take(work, 5)) == texts(take(news, 5)) == numbers(5)
            assert depth(b, f"queue://{queue}") == 5

    def test_a_reply_finds_its_temporary_queue(self, triangle, name):
        a, b, _ = triangle
        caller, server = Stomp(a.address()), Stomp(b.address())
        caller.handshake(), server.handshake()
        server.subscribe(f"/queue/{name}")
        caller.subscribe("/temp-queue/replies")
        caller.send(f"/queue/{name}", "ping", reply_to="/temp-queue/replies")
        server.send(server.message()["reply-to"], "pong")
        assert caller.message().text == "pong"


def test_ttl_bounds_how_far_demand_is_served(groups):
    c = groups.single("c")
    b = groups.single("b", to(c))
    near, far = groups.single("near", to(b, ttl=2)), groups.single("far", to(b, ttl=1))
    with Client(c.url) as client:
        subscription = client.subscribe("q")
        send_all(far, "q", ["too far"])
        send_all(near, "q", numbers(200))
        assert texts(take(subscription, 200)) == numbers(200)
        settle(far, b)
        assert depth(far, "queue://q") == 1


def test_included_excluded_and_always_forwarded(groups):
    b = groups.single("b")
    terms = {"include": ["in.>", "probe.>"], "exclude": ["in.secret"], "always": ["pushed"]}
    a = groups.single("a", to(b, duplex=True, **terms))
    with Client(b.url) as client:
        subscription = client.subscribe("in.>,other")
        for queue in ("other", "in.secret", "pushed", "in.open"):
            send_all(a, queue, [queue])
        assert texts(take(subscription, 1)) == ["in.open"]
        wait_until(lambda: depth(b, "queue://pushed") == 1, "the message nobody asked for")
        settle(a, b)
        assert [depth(a, f"queue://{name}") for name in ("other", "in.secret")] == [1, 1]


def test_a_one_way_bridge_carries_nothing_back(groups):
    b = groups.single("b")
    a = groups.single("a", to(b))
    with Client(a.url) as client:
        client.subscribe("q")
        send_all(b, "q", ["stays"])
        settle(a, b), settle(a, b)
        assert depth(b, "queue://q") == 1
    assert [bridges(each)[0]["direction"] for each in (a, b)] == ["out", "in"]


def test_a_full_destination_does_not_block_its_bridge(groups):
    b = groups.single("b", policy=[{"destination": "queue://full", "max_messages": 10}])
    a = groups.single("a", to(b, always=["full", "roomy"]))
    send_all(a, "full", numbers(100))
    wait_until(lambda: depth(b, "queue://full") == 10)
    send_all(a, "roomy", numbers(100))
    wait_until(lambda: depth(b, "queue://roomy") == 100)
    assert (depth(a, "queue://full"), depth(b, "queue://full")) == (90, 10)
    with Client(b.url) as client, client.subscribe("full") as subscription:
        for expected in numbers(100):
            (message,) = take(subscription, 1)
            assert message.text == expected
            client.ack(message)


def test_bridges_to_itself_and_from_both_ends_do_no_harm(groups):
    a, b = groups.new().add("a"), groups.new().add("b")
    everyone = {"uri": f"static://({a.url},{b.url})", "duplex": True, "always": ["pushed"]}
    for broker in (a, b):
        broker.configure(network=[everyone])
        broker.start()
    wait_until(lambda: a.is_ready_as("master") and [x["connections"] for x in bridges(a)] == [2])
    with Client(b.url) as client:
        subscription = client.subscribe("topic://t")
        settle(a, b)
        send_all(a, "topic://t", numbers(20))
        send_all(a, "pushed", ["x"])
        assert texts(take(subscription, 20)) == numbers(20)
        wait_until(lambda: depth(b, "queue://pushed") == 1)
        settle(a, b), settle(b, a)
        assert subscription.receive(0) is None
        assert (depth(a, "queue://pushed"), depth(b, "queue://pushed")) == (0, 1)
    assert f"no bridge to 127.0.0.1:{a.port}" not in a.log()
