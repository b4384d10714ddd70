"""Where the AMQP specification says how a refusal must be made, it is made so."""

import pytest

from batonmq.wire.amqp import performatives as p
from batonmq.wire.amqp.encoder import encode
from batonmq.wire.amqp.frames import encode_frame
from batonmq.wire.amqp.sections import VALUE, section
from batonmq.wire.amqp.types import Symbol
from tests.support.amqp import RawClient, in_transaction, payload_of, request_payload
from tests.support.brokers import Group

ROLLBACK = "amqp:transaction:rollback"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("amqp")) as group:
        yield group.start()
        assert "Traceback" not in group.logs()


@pytest.fixture
def client(broker):
    with RawClient(broker.address()) as client:
        yield client


def declare(client):
    coordinator = client.sender(p.Coordinator())
    return coordinator, client.request(coordinator, p.Declare()).txn_id


def test_an_acceptance_whose_link_has_gone_fails_the_commit(client):
    client.fill("gone.in", "order")
    receiver = client.receiver("gone.in", 1)
    message, (coordinator, txn) = client.receive(), declare(client)
    client.write(p.Detach(receiver))
    client.send(client.sender("gone.out"), payload_of("payment"), state=in_transaction(txn))
    client.settle(message, in_transaction(txn, p.Accepted()))
    assert client.request(coordinator, p.Discharge(txn)).error.condition == ROLLBACK
    assert (client.browse("gone.in"), client.browse("gone.out")) == (["order"], [])


def test_a_delivery_belongs_to_one_transaction(client):
    client.fill("twice", "order")
    client.receiver("twice", 1)
    message, (coordinator, first), (_, second) = client.receive(), declare(client), declare(client)
    for txn in (first, first, second):
        client.settle(message, in_transaction(txn, p.Accepted()), settled=False)
    assert client.request(coordinator, p.Discharge(second)).error.condition == ROLLBACK
    client.write(p.Disposition(p.RECEIVER, message.id, None, True, in_transaction(first)))
    assert client.request(coordinator, p.Discharge(first)) == p.Accepted()
    assert client.browse("twice") == []


@pytest.mark.parametrize(
    ("target", "payload", "condition"),
    [
        (p.Coordinator(), request_payload(p.Discharge(b"none")), "amqp:transaction:unknown-id"),
        (p.Target(), section(VALUE, encode("to nowhere")), "amqp:not-found"),
    ],
    ids=["coordinator", "producer"],
)
def test_a_sender_that_cannot_be_rejected_is_detached(client, target, payload, condition):
    def refuse_a_sender_of(*outcomes):
        source = p.Source(outcomes=[f"amqp:{name}:list" for name in outcomes])
        client.transfer(client.attach(p.SENDER, source=source, target=target).handle, payload)
        client.expect(p.Flow)

    refuse_a_sender_of("accepted", "rejected")
    assert client.expect(p.Disposition).state.error.condition == condition
    refuse_a_sender_of("accepted")
    assert (client.pending(p.Disposition), client.pending(p.Detach)) == (0, 1)
    assert client.expect(p.Detach).error.condition == condition


def test_a_presettled_declare_is_refused(client):
    client.transfer(client.sender(p.Coordinator()), request_payload(p.Declare()), settled=True)
    assert client.pending(p.Detach) == 1
    assert "unsettled" in client.expect(p.Detach).error.description


def test_transactional_acquisition_is_refused_and_not_ignored(client):
    client.fill("acquired", "order")
    handle, (_, txn) = client.receiver("acquired"), declare(client)
    client.flow(handle, 0, 1, properties={Symbol("txn-id"): txn})
    assert (client.pending(p.Transfer), client.pending(p.Detach)) == (0, 1)
    assert client.expect(p.Detach).error.condition == "amqp:not-implemented"


@pytest.mark.parametrize(
    ("frames", "condition"),
    [
        (b"\x7f\xff\xff\xff\x02\0\0\0", "amqp:connection:framing-error"),
        (bytes(8), "amqp:connection:framing-error"),
        (encode_frame(5000, p.Begin(None, 0, 1, 1)), "amqp:connection:framing-error"),
        (encode_frame(0, p.Flow(0, 1, 0, 1, 9)), "amqp:session:unattached-handle"),
        (2 * encode_frame(0, p.Attach("a", 1, p.SENDER)), "amqp:session:handle-in-use"),
    ],
    ids=["too large", "too small", "channel", "unattached", "attached twice"],
)
def test_a_broken_rule_has_its_own_condition(client, frames, condition):
    client.socket.sendall(frames)
    assert client.expect(p.Close).error.condition == condition
