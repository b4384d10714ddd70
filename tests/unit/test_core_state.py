"""The backlog, the duplicate window and checkpoints, each against a plain model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from batonmq.core import backlog as backlog_module
from batonmq.core import records
from batonmq.core.backlog import Backlog
from batonmq.core.identities import MAX_RUNS, Identities
from batonmq.core.snapshot import restore_part, take_snapshot
from batonmq.core.state import State
from batonmq.model.errors import Refused
from batonmq.model.position import segment_of
from batonmq.model.values import Byte, Char, Float, Int, Short
from tests.support.core import Core, message

STEPS = st.lists(
    st.tuples(st.sampled_from(["add", "add", "remove", "move"]), st.integers(0, 99)), max_size=150
)


def contents(backlog):
    return [
        (-chunk.priority, chunk.numbers[at], chunk.positions[at], chunk.counts[at])
        for chunk, at in backlog.entries()
    ]


@given(STEPS)
def test_a_backlog_agrees_with_a_dictionary(steps):
    usage, model = {}, {}
    backlog = Backlog(usage)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog_module, "CHUNK_SIZE", 20)
        for number, (step, pick) in enumerate(steps, 1):
            position = (1 + pick % 3) << 32 | number
            if step == "add":
                backlog.add(number, pick % 2, position, 10, 10, 0)
                model[number] = pick % 2, position
            elif model:
                chosen = list(model)[pick % len(model)]
                if step == "remove":
                    backlog.remove(chosen)
                    del model[chosen]
                else:
                    backlog.relocate(chosen, position, 10, 10)
                    model[chosen] = model[chosen][0], position
    assert contents(backlog) == sorted((-p, n, at, 0) for n, (p, at) in model.items())
    assert (backlog.count, backlog.size) == (len(model), 10 * len(model))
    for segment in (1, 2, 3):
        held = sum(segment_of(at) == segment for _, at in model.values())
        assert usage.get(segment, 0) == 10 * held


@given(st.lists(st.integers(0, 60)))
def test_sequences_are_known_exactly_in_any_order(sequences):
    identities = Identities(10)
    for sequence in sequences:
        identities.add(("producer", sequence))
    assert {n for n in range(-1, 62) if ("producer", n) in identities} == set(sequences)


def test_what_falls_out_of_the_window_counts_as_new():
    identities = Identities(2)
    for digest in (b"a", b"b", b"c"):
        identities.add(digest)
    for sequence in range(0, 2 * MAX_RUNS + 2, 2):
        identities.add(("producer", sequence))
    assert [each in identities for each in (b"a", b"b", b"c")] == [False, True, True]
    assert [("producer", n) in identities for n in (0, 1, 2)] == [False, False, True]


def test_a_checkpoint_is_of_its_own_moment_and_leaves_out_what_is_only_in_memory():
    core = Core()
    client = core.client()
    client.send("q", *"abc", properties={"_AMQ_DUPL_ID": "x"})
    client.send("q", "fleeting", persistent=False)
    client.send("q", *"de", priority=9, expires=core.now + 5000)
    inbox = client.subscribe("q", credit=1)
    state = core.broker.state
    backlog = state.backlogs["queue://q"]
    expected = [entry for entry in contents(backlog) if entry[2]]
    parts = take_snapshot(state)

    inbox.consumer.acknowledge(inbox.deliveries)
    backlog.relocate(expected[-1][1], 9 << 32, 5, 5)
    client.send("q", "later")
    restored = State()
    for part in parts:
        restore_part(restored, part)

    assert contents(restored.backlogs["queue://q"]) == expected
    assert [entry[3] for entry in expected] == [1, 0, 0]
    assert restored.backlogs["queue://q"].soonest == core.now + 5000
    assert list(restored.identities.digests) == list(state.identities.digests)


def test_newer_formats_are_refused_by_name():
    with pytest.raises(records.NewerFormat, match="checkpoint format 99"):
        restore_part(State(), msgpack.encode([0, 99]))
    with pytest.raises(records.NewerFormat, match="record format 99"):
        State().apply(records.EpochBegan(99, 1, 0, "a", ""), 0, 0)


def test_narrow_property_types_survive_the_journal():
    properties = {"b": Byte(-1), "s": Short(2), "i": Int(3), "f": Float(0.5), "c": [Char("x")]}
    core = Core()
    core.client().send("q", "x", properties=properties)
    core.take_over()
    ((_, read),) = core.client().subscribe("q")
    assert read.properties == properties
    assert [type(value) for value in read.properties.values()] == [Byte, Short, Int, Float, list]
    assert type(read.properties["c"][0]) is Char


@pytest.mark.parametrize("value", [2**70, "\ud800"])
def test_a_value_that_cannot_be_stored_is_refused_and_changes_nothing(value):
    core = Core()
    client = core.client()
    assert isinstance(client.send("q", "x", properties={"k": value})[0], Refused)
    transaction = client.session.begin()
    transaction.send(message("q", "fine"))
    with pytest.raises(Refused):
        transaction.send(message("q", "x", properties={"k": value}))
    outcomes = []
    client.session.commit(transaction, lambda _, refusal: outcomes.append(refusal))
    assert isinstance(outcomes[0], Refused)
    assert core.holds("q") == []
