"""AMQP frame by frame: what real clients cannot be made to send, or do not show."""

import socket
import uuid

import pytest

from batonmq.wire.amqp import performatives as p
from batonmq.wire.amqp import sections
from batonmq.wire.amqp.frames import SASL_HEADER, encode_frame
from batonmq.wire.amqp.types import Described, Symbol, ULong
from tests.support.amqp import RawClient, in_transaction, payload_of
from tests.support.brokers import PATIENCE, Group, wait_until

POLICIES = """
[[policy]]
destination = "queue://>"
dead_letter = "dead.{name}"

[[policy]]
destination = "queue://small.>"
max_messages = 2

[[policy]]
destination = "queue://strict.>"
max_messages = 1
when_full = "refuse"
"""
IMPATIENT = "auto?wireFormat.maxInactivityDuration=1000"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("amqp")) as group:
        yield group.start(listen=[IMPATIENT], extra=POLICIES)
        assert "Traceback" not in group.logs()


@pytest.fixture
def client(broker):
    with RawClient(broker.address()) as client:
        yield client


@pytest.fixture
def queue():
    return f"q{uuid.uuid4().hex}"


class TestFlow:
    def test_credit_counts_from_what_the_client_has_seen(self, client, queue):
        client.fill(queue, *range(10))
        handle = client.receiver(queue, credit=3)
        assert [client.receive().value for _ in range(3)] == [0, 1, 2]
        client.flow(handle, 1, 4)  # Sent, as it were, while two were still on their way.
        assert [client.receive().value for _ in range(2)] == [3, 4]
        assert client.pending(p.Transfer) == 0

    def test_drain_sends_what_there_is_and_spends_the_rest(self, client, queue):
        client.fill(queue, "a", "b")
        handle = client.receiver(queue)
        client.flow(handle, 0, 5, drain=True)
        flow = client.expect(p.Flow)
        assert (flow.delivery_count, flow.link_credit, flow.drain) == (5, 0, True)
        assert client.frames_in == 2
        client.fill(queue, "c")
        assert client.pending(p.Transfer) == 2

    def test_frames_keep_to_the_clients_size_and_window(self, broker, client, queue):
        client.fill(queue, "x" * 3000, "next")
        with RawClient(broker.address(), window=4, max_frame_size=512) as narrow:
            narrow.receiver(queue, credit=2)
            narrow.await_transfers(4)
            narrow.window = 0
            assert narrow.pending(p.Transfer) == 4
            narrow.window = 100
            narrow.flow()
            assert [narrow.receive().value for _ in range(2)] == ["x" * 3000, "next"]

    def test_a_message_cut_short_by_a_detach_is_not_lost(self, broker, client, queue):
        client.fill(queue, "x" * 3000)
        with RawClient(broker.address(), window=1, max_frame_size=512) as narrow:
            handle = narrow.receiver(queue, credit=1, snd_settle_mode=p.SEND_SETTLED)
            assert narrow.expect(p.Transfer).more
            narrow.write(p.Detach(handle, True))
            narrow.expect(p.Detach)
        assert client.browse(queue) == ["x" * 3000]

    def test_interleaved_deliveries_are_joined_and_an_aborted_one_dropped(self, client, queue):
        one, two, whole = client.sender(queue), client.sender(queue), payload_of("whole")
        client.transfer(one, whole[:5], more=True)
        client.transfer(two, payload_of("aborted"), more=True)
        client.write(p.Transfer(two, aborted=True))
        client.write(p.Transfer(one), whole[5:])
        assert client.expect(p.Disposition).state == p.Accepted()
        assert client.browse(queue) == ["whole"]

    def test_a_full_queue_holds_its_sender_and_not_the_connection(self, client, queue):
        queue = f"small.{queue}"
        client.fill(queue, 1, 2)
        client.transfer(client.sender(queue), payload_of(3))
        assert client.pending(p.Disposition) == 0
        client.receiver(queue, credit=1)
        client.settle(client.receive(), p.Accepted())
        assert client.expect(p.Disposition).state == p.Accepted()
        assert client.browse(queue) == [2, 3]

    def test_a_sender_that_ignores_credit_is_detached(self, client, queue):
        handle = client.sender(f"small.{queue}")
        for number in range(1100):
            client.transfer(handle, payload_of(number))
        assert client.expect(p.Detach).error.condition == "amqp:link:transfer-limit-exceeded"

    def test_a_refusal_is_a_rejection_or_else_a_detach(self, client, queue):
        client.fill(f"strict.{queue}", 1)
        handle = client.sender(f"strict.{queue}")
        assert client.send(handle, payload_of(2)).error.condition == "amqp:resource-limit-exceeded"
        client.transfer(handle, payload_of(2), settled=True)
        assert "max_messages" in client.expect(p.Detach).error.description

    def test_a_message_too_large_for_its_receiver_is_a_dead_letter(self, client, queue):
        client.fill(queue, "x" * 1000, "small")
        client.receiver(queue, credit=1, max_message_size=ULong(500))
        assert client.receive().value == "small"
        assert wait_until(lambda: client.browse(f"dead.{queue}")) == ["x" * 1000]


class TestOutcomes:
    @pytest.mark.parametrize(
        ("state", "counted"),
        [(p.Released(), 0), (p.Modified(), 0), (p.Modified(True), 1), (None, 1)],
    )
    def test_it_comes_back(self, client, queue, state, counted):
        client.fill(queue, "again")
        client.receiver(queue, credit=2)
        client.settle(client.receive(), state)
        again = client.receive()
        assert (again.value, again.earlier_deliveries) == ("again", counted)

    @pytest.mark.parametrize(
        ("state", "cause"),
        [(p.Rejected(p.Error("app:bad", "no sku")), "no sku"), (p.Modified(True, True), "undeliv")],
    )
    def test_it_becomes_a_dead_letter(self, client, queue, state, cause):
        client.fill(queue, "poison")
        client.receiver(queue, credit=1)
        client.settle(client.receive(), state)
        client.receiver(f"dead.{queue}", credit=1)
        properties = client.receive().sections[sections.APPLICATION_PROPERTIES]
        assert cause in properties["dlqDeliveryFailureCause"]
        assert client.browse(queue) == []

    @pytest.mark.parametrize(("first", "last", "left"), [(1, 2, [0, 3]), (2, 2**32 - 1, [0, 1])])
    def test_a_range_settles_only_what_is_in_it(self, client, queue, first, last, left):
        client.fill(queue, 0, 1, 2, 3)
        client.receiver(queue, credit=4)
        assert [client.receive().id for _ in range(4)] == [0, 1, 2, 3]
        client.write(p.Disposition(p.RECEIVER, first, last, True, p.Accepted()))
        client.pending(p.Transfer)
        assert client.browse(queue) == left

    def test_an_unsettled_outcome_is_answered(self, client, queue):
        client.fill(queue, "x")
        client.receiver(queue, credit=1, rcv_settle_mode=1)
        client.settle(client.receive(), p.Accepted(), settled=False)
        assert client.expect(p.Disposition) == p.Disposition(p.SENDER, 0, None, True, p.Accepted())

    @pytest.mark.parametrize(
        ("product", "version", "leaving", "counted"),
        [
            ("rhea", "3.0.5", p.End(), 1),
            ("QpidJMS", "1.5.0", p.End(), 0),
            ("QpidJMS", "1.5.0", p.Close(), 1),
            ("QpidJMS", "0.40.0", p.End(), 1),
        ],
    )
    def test_what_is_left_unsettled_is_flagged_if_it_may_have_been_seen(
        self, broker, client, queue, product, version, leaving, counted
    ):
        client.fill(queue, "x")
        properties = {Symbol("product"): product, Symbol("version"): version}
        with RawClient(broker.address(), properties=properties) as other:
            other.receiver(queue, credit=1)
            other.receive()
            other.write(leaving)
            other.expect(type(leaving))
        client.receiver(queue, credit=1)
        assert client.receive().earlier_deliveries == counted


class TestTransactions:
    def test_a_rollback_redelivers_what_the_client_settled(self, client, queue):
        client.fill(queue, "settled", "held")
        coordinator = client.sender(p.Coordinator())
        txn_id = client.request(coordinator, p.Declare()).txn_id
        client.receiver(queue, credit=5)
        for settled in (True, False):
            client.settle(client.receive(), in_transaction(txn_id, p.Accepted()), settled)
        assert client.request(coordinator, p.Discharge(txn_id, True)) == p.Accepted()
        again = client.receive()
        assert (again.value, again.earlier_deliveries) == ("settled", 1)
        assert client.pending(p.Transfer) == 0

    def test_a_rejection_waits_for_the_commit(self, client, queue):
        client.fill(queue, "poison")
        coordinator = client.sender(p.Coordinator())
        txn_id = client.request(coordinator, p.Declare()).txn_id
        client.receiver(queue, credit=1)
        client.settle(client.receive(), in_transaction(txn_id, p.Rejected()))
        assert client.browse(f"dead.{queue}") == []
        assert client.request(coordinator, p.Discharge(txn_id)) == p.Accepted()
        assert wait_until(lambda: client.browse(f"dead.{queue}")) == ["poison"]

    def test_one_failed_send_fails_the_commit(self, client, queue):
        coordinator, handle = client.sender(p.Coordinator()), client.sender(queue)
        state = in_transaction(client.request(coordinator, p.Declare()).txn_id)
        assert client.send(handle, payload_of("good"), state=state).outcome == p.Accepted()
        assert isinstance(client.send(handle, b"bad", state=state).outcome, p.Rejected)
        refusal = client.request(coordinator, p.Discharge(state.txn_id))
        assert refusal.error.condition == "amqp:transaction:rollback"
        assert client.browse(queue) == []

    def test_detaching_the_coordinator_rolls_back(self, client, queue):
        coordinator, handle = client.sender(p.Coordinator()), client.sender(queue)
        state = in_transaction(client.request(coordinator, p.Declare()).txn_id)
        client.send(handle, payload_of("never"), state=state)
        client.write(p.Detach(coordinator, True))
        late = client.send(handle, payload_of("late"), state=state)
        assert late.outcome.error.condition == "amqp:transaction:unknown-id"
        refusal = client.request(client.sender(p.Coordinator()), p.Discharge(state.txn_id))
        assert refusal.error.condition == "amqp:transaction:unknown-id"
        assert client.browse(queue) == []

    def test_only_a_committed_one_survives_a_takeover(self, brokers):
        a, b = brokers.pair()
        with RawClient(a.address()) as client:
            client.fill("in", "moved", "in doubt")
            coordinator, out = client.sender(p.Coordinator()), client.sender("out")
            client.receiver("in", credit=2)
            done, left_open = (client.request(coordinator, p.Declare()).txn_id for _ in range(2))
            for txn_id in (done, left_open):
                message = client.receive()
                client.settle(message, in_transaction(txn_id, p.Accepted()))
                client.send(out, payload_of(message.value), state=in_transaction(txn_id))
            assert client.request(coordinator, p.Discharge(done)) == p.Accepted()
            a.kill()
        b.wait_for("master")
        with RawClient(b.address()) as client:
            assert (client.browse("in"), client.browse("out")) == (["in doubt"], ["moved"])
            client.receiver("in", credit=1)
            assert client.receive().earlier_deliveries == 1


class TestConnections:
    def test_a_client_id_is_exclusive_only_on_request(self, broker, queue):
        sole = {"container_id": queue, "desired_capabilities": "sole-connection-for-container"}
        address = broker.address()
        with RawClient(address, container_id=queue), RawClient(address, container_id=queue) as two:
            two.expect(p.Begin)
            with RawClient(address, **sole) as refused:
                assert refused.their_open.properties["amqp:connection-establishment-failed"]
                assert refused.expect(p.Close).error.info == {"invalid-field": "container-id"}

    def test_the_broker_beats_and_drops_a_silent_client(self, broker):
        with RawClient(broker.address("auto"), idle_time_out=200) as client:
            assert client.their_open.idle_time_out == 500
            assert client.expect(p.Close).error.condition == "amqp:connection:forced"
            assert client.beats > 0

    def test_another_version_is_answered_with_ours(self, broker):
        with socket.create_connection(broker.address(), PATIENCE) as old:
            old.sendall(b"AMQP\x00\x00\x09\x01")
            assert old.makefile("rb").read() == SASL_HEADER

    def test_plain_may_come_after_a_challenge(self, broker):
        frames = p.SaslInit("PLAIN"), p.SaslResponse(b"root\0app\0secret")
        answers = p.SaslChallenge(b""), p.SaslOutcome(p.SASL_WRONG_LOGIN)
        with socket.create_connection(broker.address(), PATIENCE) as raw:
            raw.sendall(SASL_HEADER + b"".join(encode_frame(0, each) for each in frames))
            heard = raw.makefile("rb").read()
        assert heard.endswith(b"".join(encode_frame(0, each) for each in answers))

    def test_an_advisory_says_what_it_announces(self, client, queue):
        client.receiver(f"topic://ActiveMQ.Advisory.Consumer.Queue.{queue}", credit=1)
        client.receiver(queue)
        properties = client.receive().sections[sections.APPLICATION_PROPERTIES]
        assert properties["advisoryDestination"] == f"queue://{queue}"

    def test_an_unknown_filter_is_not_claimed(self, client, queue):
        known = {Symbol("s"): Described(Symbol("apache.org:selector-filter:string"), "a = 1")}
        unknown = {Symbol("x"): Described(Symbol("example:xquery"), "//a")}
        attach = client.attach(p.RECEIVER, source=p.Source(queue, filter=known | unknown))
        assert attach.source.filter == known
