"""A transaction commits all of its sends or none, even those that never got an outcome."""

import pytest

from batonmq.wire.amqp import performatives as p
from tests.support.amqp import RawClient, payload_of
from tests.support.brokers import Group

LIMIT = 2000


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("amqp")) as group:
        yield group.start(listen=[f"amqp?wireFormat.maxFrameSize={LIMIT}"])
        assert "Traceback" not in group.logs()


def unfinished(client, handle, state):
    client.transfer(handle, payload_of("half")[:5], state=state, more=True)


def too_large(client, handle, state):
    client.transfer(handle, bytes(LIMIT // 2), state=state, more=True)
    client.write(p.Transfer(handle, more=True), bytes(LIMIT // 2))
    client.write(p.Transfer(handle), bytes(LIMIT // 2))


def behind_a_failure(client, handle, state):
    too_large(client, handle, None)
    client.transfer(handle, payload_of("unheard"), state=state)


def aborted(client, handle, state):
    unfinished(client, handle, state)
    client.write(p.Transfer(handle, aborted=True))


def finished(client, handle, state):
    unfinished(client, handle, state)
    client.write(p.Transfer(handle), payload_of("half")[5:])
    client.expect(p.Disposition)


def commit_after(broker, second_send):
    """The outcome of the commit, and what it left in the queue."""
    queue = second_send.__name__
    with RawClient(broker.address("amqp")) as client:
        coordinator, handle = client.sender(p.Coordinator()), client.sender(queue)
        state = p.TransactionalState(client.request(coordinator, p.Declare()).txn_id)
        client.send(handle, payload_of("whole"), state=state)
        second_send(client, handle, state)
        return client.request(coordinator, p.Discharge(state.txn_id)), client.browse(queue)


@pytest.mark.parametrize("send", [unfinished, too_large, behind_a_failure])
def test_a_send_that_did_not_arrive_fails_the_commit(broker, send):
    outcome, stored = commit_after(broker, send)
    assert stored == []
    assert outcome.error.condition == "amqp:transaction:rollback"


def test_one_that_was_finished_or_taken_back_does_not(broker):
    assert commit_after(broker, finished) == (p.Accepted(), ["whole", "half"])
    assert commit_after(broker, aborted) == (p.Accepted(), ["whole"])
