"""No message is passed over for good, and nobody pays for queues that are idle."""

from batonmq.core.broker import TURN_DELIVERIES
from batonmq.model.message import Travel
from tests.support.core import Core, message


def test_a_group_that_a_local_consumer_takes_from_a_bridge_is_not_passed_over():
    core = Core()
    client = core.client()
    bridge = client.subscribe("q", credit=1, forwards=True, priority=-1)
    client.send("q", "0", group="g", properties={"n": 0})
    local = client.subscribe("q", selector="n = 1")
    client.send("q", "1", group="g", properties={"n": 1})
    arrival = message("q", "2", group="g", properties={"n": 1}, travel=Travel(("far",), "group"))
    core.broker.store(arrival, list(local.consumer.queues))
    core.settle()
    assert (bridge.texts, local.texts) == (["0"], ["1", "2"])


def test_closing_a_group_does_not_make_other_selectors_start_again():
    core = Core()
    client = core.client()
    client.send("q", *"x" * 100, properties={"n": 0})
    picky = client.subscribe("q", selector="n = 1")
    client.subscribe("q", selector="n = 2")
    looked_at = []
    (queue,) = picky.consumer.queues
    queue.dispatcher.consumers[picky.consumer].selector = looked_at.append
    client.send("q", "last", group="g", group_sequence=-1, properties={"n": 2})
    assert len(looked_at) <= 1


def test_a_busy_queue_does_not_starve_the_others_of_a_wildcard_consumer():
    core = Core()
    client = core.client()
    client.send("q.busy", *"aaaa")
    client.send("q.quiet", "b")
    inbox = client.subscribe("q.>", credit=1)
    inbox.consumer.acknowledge(inbox.deliveries)
    inbox.consumer.grant(1)
    core.settle()
    assert inbox.texts == ["a", "b"]


def test_a_wildcard_consumers_acknowledgement_wakes_no_idle_queue():
    core = Core()
    client = core.client()
    inbox = client.subscribe("q.>")
    for number in range(50):
        client.send(f"q.{number}", "x")
    inbox.consumer.acknowledge(inbox.deliveries[:1])
    inbox.consumer.grant(1)
    assert len(core.broker.dirty) == 1


def test_a_turn_delivers_only_so_much_and_the_next_serves_who_was_left_out():
    core, burst = Core(), 100
    client = core.client()
    inboxes = [client.subscribe("topic://t") for _ in range(2 * TURN_DELIVERIES // burst)]
    for _ in range(2):
        for _ in range(burst):
            client.session.send(message("topic://t", "x"), lambda *_: None)
        before = sum(map(len, inboxes))
        core.commit()
        assert sum(map(len, inboxes)) - before == TURN_DELIVERIES
    assert [len(inboxes[0]), len(inboxes[len(inboxes) // 2])] == [burst, 2 * burst]
    assert core.broker.fanned_out == 2 * TURN_DELIVERIES
    core.settle()
    assert {len(inbox) for inbox in inboxes} == {2 * burst}
    assert core.broker.fanned_out == 0
