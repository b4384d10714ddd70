"""Delivery rules that no protocol's own tests reach."""

from batonmq.config.schema import Policy, Store
from batonmq.model.errors import NoRoom
from tests.support.core import Core, message

DLQ = "ActiveMQ.DLQ"


def with_policy(destination="queue://>", store=None, **rules):
    return Core(policy=(Policy(destination=destination, **rules),), store=store or Store())


def test_a_poison_message_does_not_take_its_prefetched_neighbours_with_it():
    core = Core()
    core.client().send("q", "poison", *"abc")
    for _ in range(7):
        client = core.client()
        assert client.subscribe("q").texts[0] == "poison"
        client.session.close()
    core.settle()
    assert (core.holds(DLQ), core.holds("q")) == (["poison"], list("abc"))
    assert all(delivery.count > 1 for delivery in core.client().subscribe("q").deliveries)


def test_takeovers_flag_a_message_and_never_dead_letter_it():
    core = Core()
    core.client().send("q", "seen", "unseen")
    for count in range(1, 10):
        assert core.client().subscribe("q", credit=1).deliveries[0].count == count
        core.take_over()
    assert [each.count for each in core.client().subscribe("q").deliveries] == [10, 1]


def test_a_rejection_confirmed_before_its_body_was_read_survives_a_takeover():
    core = Core()
    core.client().send("q", "x")
    inbox = core.client().subscribe("q")
    inbox.consumer.reject(inbox.deliveries, "no good")
    core.commit()
    core.take_over()
    core.settle()
    ((_, letter),) = core.client().subscribe(DLQ)
    assert (letter.properties["dlqDeliveryFailureCause"], core.holds("q")) == ("no good", [])


def test_a_rejected_dead_letter_is_kept():
    core = Core()
    core.client().send(DLQ, "x")
    inbox = core.client().subscribe(DLQ)
    inbox.consumer.reject(inbox.deliveries, "again")
    core.advance(2)
    assert inbox.texts == ["x", "x"]


def test_a_message_that_cannot_be_converted_is_dead_lettered_and_the_queue_goes_on():
    core = Core()
    client = core.client()
    client.send("q", "bad", "good", persistent=False)
    inbox = client.subscribe("q", credit=0)
    inbox.append = lambda got: list.append(inbox, got) if got[1].body == b"good" else 1 / 0
    inbox.consumer.grant(1)
    core.settle()
    assert (inbox.texts, core.holds(DLQ)) == (["good"], ["bad"])


def test_redelivery_backs_off():
    core = with_policy(redelivery_delay=1, redelivery_multiplier=3)
    core.client().send("q", "x")
    inbox = core.client().subscribe("q")
    for delay in (1, 3):
        before = len(inbox)
        inbox.consumer.release(inbox.deliveries[-1:], failed=True)
        core.advance(delay - 0.1)
        assert len(inbox) == before
        core.advance(0.2)
        assert len(inbox) == before + 1


def test_a_busy_owner_holds_up_only_its_own_group():
    core = Core()
    client = core.client()
    busy = client.subscribe("q", credit=1)
    client.send("q", "a1", "a2", "a3", group="a")
    free = client.subscribe("q")
    client.send("q", "b1", group="b")
    assert (busy.texts, free.texts) == (["a1"], ["b1"])
    busy.consumer.grant(5)
    core.settle()
    assert busy.texts == ["a1", "a2", "a3"]


def test_consumers_with_overlapping_selectors_take_turns():
    core = Core()
    client = core.client()
    one, two = client.subscribe("q", selector="n > 0"), client.subscribe("q", selector="n < 9")
    client.send("q", *"abcdef", properties={"n": 5})
    assert (one.texts, two.texts) == (list("ace"), list("bdf"))


def test_a_returned_message_reaches_a_selector_that_had_passed_it():
    core = Core()
    client = core.client()
    first = client.subscribe("q", credit=1)
    client.send("q", *"ab", properties={"n": 1})
    picky = client.subscribe("q", selector="n = 1")
    first.consumer.close()
    core.settle()
    assert picky.texts == ["b", "a"]


def test_non_persistent_messages_beyond_the_memory_limit_go_to_the_store_in_order():
    core = Core(memory_limit=5000)
    texts = [str(number) for number in range(100)]
    client = core.client()
    subscriber = client.subscribe("topic://t", credit=0)
    client.send("topic://t", *texts, persistent=False)
    assert core.broker.state.usage[0] < 6000
    subscriber.consumer.grant(100)
    core.settle()
    assert subscriber.texts == texts


def test_a_held_send_keeps_its_place_and_is_refused_in_the_end():
    core = with_policy(max_messages=1, store=Store(full_wait=5))
    client = core.client()
    outcomes = client.send("q", *"abc")
    assert (outcomes, client.send("other", "x")) == ([None], [None])
    inbox = client.subscribe("q", credit=1)
    inbox.consumer.acknowledge(inbox.deliveries)
    core.settle()
    assert (outcomes, core.holds("q")) == ([None, None], ["b"])
    core.advance(6)
    assert isinstance(outcomes[2], NoRoom) and "max_messages" in str(outcomes[2])


def test_a_slow_subscriber_loses_its_oldest_or_its_connection():
    dropping = with_policy("topic://>", max_pending=2)
    inbox = dropping.client().subscribe("topic://t", credit=0)
    dropping.client().send("topic://t", *"abcd")
    inbox.consumer.grant(9)
    dropping.settle()
    assert inbox.texts == ["c", "d"]

    closing = with_policy("topic://>", max_pending=2, slow_consumer="disconnect")
    slow = closing.client()
    slow.subscribe("topic://t", credit=0)
    closing.client().send("topic://t", *"abc")
    assert "max_pending" in slow.dropped


def test_a_reused_xa_id_commits_its_new_work():
    core = Core()
    session, branches = core.client().session, core.broker.branches
    for text in "ab":
        branches.begin(session, "xid").send(message("q", text))
        branches.commit(session, "xid", lambda *_: None)
    assert core.holds("q") == ["a", "b"]


def test_a_cron_schedule_fires_each_time_across_a_takeover():
    core = Core()
    core.client().send("q", "tick", properties={"AMQ_SCHEDULED_CRON": "* * * * *"})
    core.advance(60)
    core.take_over()
    core.advance(60)
    assert core.holds("q") == ["tick", "tick"]


def test_a_composite_outlives_its_temporary_member():
    core = Core()
    owner, session = core.client().session, core.client().session
    owner.create("temp-queue://replies")
    both = "q,temp-queue://replies"
    transaction = session.begin()
    transaction.send(message(both, "committed"))
    session.send(message(both, "scheduled", properties={"AMQ_SCHEDULED_DELAY": 5}), lambda *_: None)
    owner.close()
    session.commit(transaction, lambda *_: None)
    core.advance(1)
    assert core.holds("q") == ["committed", "scheduled"]
