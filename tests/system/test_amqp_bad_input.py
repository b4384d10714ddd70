"""AMQP frames that are malformed, endless or in no sensible order."""

import random
import socket
import struct
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from batonmq.wire.amqp import performatives as p
from batonmq.wire.amqp import sections
from batonmq.wire.amqp.composite import encode_composite
from batonmq.wire.amqp.encoder import encode
from batonmq.wire.amqp.frames import AMQP_HEADER, SASL_HEADER, encode_frame
from batonmq.wire.amqp.types import Symbol
from tests.support.amqp import RawClient, in_transaction, payload_of
from tests.support.brokers import PATIENCE, Group, wait_until
from tests.support.queues import drain

LIMITED = "amqp?wireFormat.maxFrameSize=300000"
POLICY = {"destination": "queue://>", "dead_letter": "dead.{name}"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("amqp")) as group:
        yield group.start(listen=[LIMITED], policy=[POLICY])
        assert "Traceback" not in group.logs()


@pytest.fixture
def client(broker):
    with RawClient(broker.address()) as client:
        yield client


@pytest.fixture
def queue():
    return f"q{uuid.uuid4().hex}"


def frame_around(body):
    return struct.pack(">IBBH", 8 + len(body), 2, 0, 0) + body


IMPOSSIBLE_FRAMES = [
    b"\xff\xff\xff\xff\x02\0\0\0",
    b"\x7f\xff\xff\xff\x02\0\0\0",
    bytes(8),
    frame_around(b"\0\x53\x12\xd0\x7f\xff\xff\xff\x7f\xff\xff\xff"),
    frame_around(b"\0\x53\x12\xc0\x0b\x01\xf0\0\0\0\x05\xff\xff\xff\xff\x40"),
    frame_around(bytes(20_000)),
    frame_around(b"\0" + encode(Symbol("java.lang.Runtime")) + b"\x45"),
    encode_frame(0, p.Transfer(99, 0)),
    encode_frame(7, p.Flow(0, 1, 0, 1)),
]


def resident_mb(broker):
    return int(Path(f"/proc/{broker.pid}/statm").read_text().split()[1]) // 256


class TestBadInput:
    def test_impossible_frames_end_only_their_own_connection(self, broker, client, queue):
        before = resident_mb(broker)
        for frame in IMPOSSIBLE_FRAMES * 3:
            with RawClient(broker.address()) as bad:
                bad.socket.sendall(frame)
                assert "; " in bad.expect(p.Close).error.description
                with pytest.raises(EOFError):
                    bad.read()
            for header in (SASL_HEADER, AMQP_HEADER):
                with socket.create_connection(broker.address(), PATIENCE) as early:
                    early.sendall(header + frame)
                    assert early.makefile("rb").read().startswith(header)
        client.fill(queue, "served")
        assert client.browse(queue) == ["served"]
        assert resident_mb(broker) < before + 30

    def test_a_message_that_never_ends_is_cut_off(self, broker, queue):
        before = resident_mb(broker)
        with RawClient(broker.address("amqp")) as client:
            handle = client.sender(queue)
            client.transfer(handle, b"", more=True)
            for _ in range(600):
                client.write(p.Transfer(handle, more=True), bytes(100_000))
            assert client.expect(p.Detach).error.condition == "amqp:link:message-size-exceeded"
            assert client.browse(queue) == []
            assert resident_mb(broker) < before + 30

    def test_unfinished_messages_on_many_links_share_one_limit(self, broker, queue):
        with RawClient(broker.address("amqp")) as client:
            for _ in range(7):
                client.transfer(client.sender(queue), bytes(100_000), more=True)
            assert client.pending(p.Detach) == 1

    def test_beats_do_not_stand_in_for_a_login(self, broker):
        with socket.create_connection(broker.address(), PATIENCE) as raw:
            with suppress(OSError):
                raw.sendall(AMQP_HEADER + frame_around(b"") * 40_000)
            assert b"without logging in" in raw.makefile("rb").read()

    def test_a_malformed_message_is_rejected_and_the_link_goes_on(self, client, queue):
        handle = client.sender(queue)
        assert client.send(handle, b"\0\x53\x75\xb0\xff\xff").error.condition == "amqp:decode-error"
        assert client.send(handle, payload_of("fine")) == p.Accepted()

    def test_a_java_object_is_carried_and_never_opened(self, broker, client, queue):
        kind = sections.Properties(content_type="application/x-java-serialized-object")
        blob = b"\xac\xed\0\x05sr\0\x11java.lang.Runtime"
        payload = encode_composite(kind) + sections.section(sections.DATA, encode(blob))
        assert client.send(client.sender(queue), payload) == p.Accepted()
        assert [message.body for message in drain(broker.url, queue)] == [blob]

    def test_a_body_that_others_cannot_read_neither_blocks_nor_vanishes(
        self, broker, client, queue
    ):
        broken_map = sections.section(sections.VALUE, b"\xc1\x02\x01\x40")
        assert client.send(client.sender(queue), broken_map) == p.Accepted()
        client.fill(queue, "behind it")
        assert [message.text for message in drain(broker.url, queue)] == ["behind it"]
        client.receiver(f"dead.{queue}", credit=1)
        assert client.take(p.Transfer)[1].endswith(broken_map)


def careless_frames(choose, queue, txn_id):
    """Well-formed frames in no sensible order, none of which may consume a message for good."""
    handle, number = choose([2, 3, 4]), choose([0, 1, 2, 5, 2**32 - 1])
    outcome = choose([None, p.Released(), p.Modified(True), p.Rejected(), p.Received(0), "what"])
    state = choose([outcome, in_transaction(txn_id, outcome), in_transaction(txn_id, p.Accepted())])
    source = choose([p.Source(queue)] * 5 + [None, p.Source(dynamic=True), p.Source(",")])
    target = choose([None, p.Target(queue), p.Target(dynamic=True), p.Coordinator(), 5])
    request = choose([p.Declare(), p.Declare(b"xid"), p.Discharge(txn_id, True), p.Accepted()])
    payload = choose([payload_of(1), sections.section(sections.VALUE, encode_composite(request))])
    attach = p.Attach("link", handle, choose([True, True, False]), None, None, source, target)
    flow = p.Flow(
        None, choose([0, 1, 3, 1000]), 0, 1, handle, number, 9, None, choose([True, None])
    )
    transfer = p.Transfer(
        1, number, b"", 0, choose([True, None]), choose([True, None]), None, state
    )
    return choose(
        [encode_frame(0, flow)] * 3
        + [encode_frame(0, p.Disposition(True, number, 9, choose([True, False]), state))] * 3
        + [encode_frame(0, p.Detach(handle, choose([True, False]))) + encode_frame(0, attach)] * 2
        + [encode_frame(0, transfer, payload)]
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_careless_client_loses_no_message_and_finds_no_fault(broker, client, queue, seed):
    choose = random.Random(seed).choice
    sent = [f"{number:02}" * 400 for number in range(40)]
    client.fill(queue, *sent)
    for _ in range(25):
        with RawClient(broker.address(), max_frame_size=512) as careless:
            txn_id = careless.request(careless.sender(p.Coordinator()), p.Declare()).txn_id
            for _ in range(3):
                careless.receiver(queue, credit=1)
            for _ in range(30):
                careless.socket.sendall(careless_frames(choose, queue, txn_id))
                careless.write(p.Flow(None, choose([0, 5, 1000]), 0, 1, echo=True))
                while careless.expect(p.Flow).handle is not None:
                    pass

    def kept():
        return sorted(client.browse(queue) + client.browse(f"dead.{queue}"))

    wait_until(lambda: kept() == sent, "every message to be in its queue or a dead letter")
    assert "Traceback" not in broker.log()
