"""A burst for many subscribers is spread over turns, or it would hold the loop past the lease."""

import re
import socket

import pytest
import websocket

from batonmq.core.broker import MAX_FANNED_OUT
from tests.support.brokers import HOST, PATIENCE

SUBSCRIBERS = 200
COUNT = 2 * MAX_FANNED_OUT // SUBSCRIBERS
CONNECT = b"CONNECT\naccept-version:1.2\nhost:/\n\n\0"
SEND = b"SEND\ndestination:/topic/all\n%b\n%d\0"


def read_until(client, marker, count=1):
    data = bytearray()
    while data.count(marker) < count:
        assert (more := client.recv(1 << 20)), "the broker hung up"
        data += more
    return bytes(data)


@pytest.fixture
def crowd(brokers):
    broker = brokers.start(listen=["ws"])
    with socket.create_connection(broker.address(), PATIENCE) as client:
        wishes = (b"SUBSCRIBE\nid:%d\ndestination:/topic/all\n\n\0" % n for n in range(SUBSCRIBERS))
        client.sendall(CONNECT + b"".join(wishes) + b"BEGIN\ntransaction:t\nreceipt:all\n\n\0")
        read_until(client, b"receipt-id:all")
        yield broker, client


def all_deliveries(client):
    data = read_until(client, b"MESSAGE\n", SUBSCRIBERS * COUNT)
    while not data.endswith((b"\0", b"\0\n")):
        data += client.recv(1 << 20)
    bodies = {}
    for subscription, body in re.findall(rb"\nsubscription:(\d+)\n(?:.+\n)*\n(\d+)\0", data):
        bodies.setdefault(subscription, []).append(int(body))
    assert list(bodies.values()) == [list(range(COUNT))] * SUBSCRIBERS
    return data


@pytest.mark.parametrize("transacted", [False, True])
def test_deliveries_begin_before_the_last_send_is_taken(crowd, transacted):
    _, client = crowd
    plain = [SEND % (b"receipt:r\n", n) for n in range(COUNT)]
    begin, commit = b"BEGIN\ntransaction:u\n\n\0", b"COMMIT\ntransaction:u\nreceipt:r\n\n\0"
    wrapped = [begin + SEND % (b"transaction:u\n", n) + commit for n in range(COUNT)]
    client.sendall(b"".join(wrapped if transacted else plain))
    data = all_deliveries(client)
    assert data.count(b"RECEIPT\n") == COUNT
    assert data.partition(b"MESSAGE\n")[0].count(b"RECEIPT\n") == MAX_FANNED_OUT // SUBSCRIBERS


@pytest.mark.parametrize("scheme", ["tcp", "ws"])
def test_a_publisher_that_hangs_up_meanwhile_loses_nothing(crowd, scheme):
    broker, client = crowd
    burst = b"".join(SEND % (b"", n) for n in range(COUNT))
    if scheme == "ws":
        publisher = websocket.create_connection(f"ws://{HOST}:{broker.ports['ws']}/", PATIENCE)
        publisher.send(CONNECT)
        publisher.recv()
        publisher.send(burst)
    else:
        publisher = socket.create_connection(broker.address(), PATIENCE)
        publisher.sendall(CONNECT)
        read_until(publisher, b"\0")
        publisher.sendall(burst)
    publisher.close()
    all_deliveries(client)
