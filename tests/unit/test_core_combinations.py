"""Schedules and dead letters, together with other features."""

import pytest

from batonmq.config.schema import Policy
from batonmq.model.destination import parse_destination
from tests.support.core import Core

DLQ = "ActiveMQ.DLQ"


def schedule(**settings):
    return {f"AMQ_SCHEDULED_{name.upper()}": value for name, value in settings.items()}


def pass_time(core, seconds):
    for _ in range(seconds):
        core.advance(1)


def test_cron_starts_its_repeats_afresh_each_time():
    core = Core()
    core.advance(20)  # To a whole minute.
    core.client().send("q", "x", properties=schedule(cron="* * * * *", period=1000, repeat=2))
    pass_time(core, 61)
    core.take_over()
    pass_time(core, 70)
    inbox = core.client().subscribe("q")
    assert [sent.timestamp // 1000 - 1020 for _, sent in inbox] == [60, 61, 62, 120, 121, 122]
    assert all(list(sent.properties) == ["scheduledJobId"] for _, sent in inbox)


def test_a_repeating_schedule_waits_for_room():
    core = Core(policy=(Policy("queue://q", max_messages=3),))
    core.client().send("q", "x", properties=schedule(period=1000, repeat=5))
    pass_time(core, 20)
    assert len(core.holds("q")) == 3
    inbox = core.client().subscribe("q")
    inbox.consumer.acknowledge(inbox.deliveries)
    pass_time(core, 20)
    assert len(inbox) == 6


@pytest.mark.parametrize("timestamp", [2**63 - 1, 2**64 - 1])
def test_a_schedule_stamped_after_its_expiry_only_expires(timestamp):
    core = Core()
    core.client().send("q", "x", properties=schedule(delay=1), timestamp=timestamp, expires=5)
    pass_time(core, 2)
    ((_, letter),) = core.client().subscribe(DLQ)
    assert letter.properties["originalExpiration"] > 0


def test_a_dead_letter_can_be_sent_back_with_all_its_headers():
    core = Core()
    client = core.client()
    client.send("q", "x", properties={"_AMQ_DUPL_ID": "order 17"})
    inbox = client.subscribe("q")
    inbox.consumer.reject(inbox.deliveries, "not now")
    ((_, letter),) = client.subscribe(DLQ)
    client.send("q", "x", properties=letter.properties)
    assert (inbox.texts, letter.properties["originalDuplicateId"]) == (["x", "x"], "order 17")


def test_a_verdict_goes_with_its_queue():
    core = Core()
    client = core.client()
    client.send("q", "x")
    inbox = client.subscribe("q")
    inbox.consumer.reject(inbox.deliveries, "no good")
    inbox.consumer.close()
    client.session.destroy(parse_destination("q"))
    core.settle()
    assert not any(core.broker.state.notes.values())
