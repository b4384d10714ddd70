"""Time, bytes and connections before login, and impossible MQTT and WebSocket frames."""

import socket
import time
from contextlib import suppress

import pytest

from batonmq.protocols.base import LOGIN_SECONDS
from batonmq.server.admin_port import MAX_CONNECTIONS
from tests.support.brokers import HOST, PATIENCE, Group, wait_until
from tests.support.certificates import Authority
from tests.support.mqtt import RawMqtt
from tests.system.test_bad_input import peak_memory

MB = 1024 * 1024
CONNECT = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0"
UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
ENDLESS_FRAME = b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0"  # Masked with zeros.


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def strict(tmp_path_factory, authority):
    listen = [f"{scheme}?wireFormat.maxFrameSize={MB}" for scheme in ("mqtt", "ws")]
    listen += [f"{scheme}?maximumConnections=3" for scheme in ("nio", "mqtt+ssl")]
    with Group(tmp_path_factory.mktemp("strict")) as group:
        broker = group.start(listen=[*listen, "ssl"], tls=authority.settings)
        yield broker
    assert "Traceback" not in broker.log(), broker.log()


def read_to_end(sock):
    with suppress(ConnectionError):
        while sock.recv(MB):
            pass


@pytest.mark.parametrize(
    ("scheme", "start", "endless"),
    [
        pytest.param("mqtt", b"\x10\xff\xff\xff\x7f", b"", id="huge CONNECT"),
        pytest.param("mqtt", b"\x10\xff\xff\x1f", b"", id="large CONNECT"),
        pytest.param("mqtt", b"\x10", b"\xff", id="endless length"),
        pytest.param("mqtt", b"\x10\x02\xff\xff", b"", id="field beyond its packet"),
        pytest.param("mqtt", b"\x30\x03\0\x01a", b"", id="PUBLISH first"),
        pytest.param("mqtt", CONNECT + b"\x30\xff\xff\xff\x7f", b"x", id="huge PUBLISH"),
        pytest.param("mqtt", CONNECT + b"\x30\x80\x80\x40", b"", id="just too large"),
        pytest.param("ws", CONNECT, b"", id="no handshake"),
        pytest.param("ws", b"GET / HTTP/1.1\r\nA: ", b"x", id="endless handshake"),
        pytest.param("ws", UPGRADE + b"\x82\x01x", b"", id="unmasked frame"),
        pytest.param("ws", UPGRADE + ENDLESS_FRAME, b"\n", id="endless frame before login"),
        pytest.param("ws", UPGRADE, b"\x89\x80\0\0\0\0", id="endless pings before login"),
        pytest.param(
            "ws",
            UPGRADE + ENDLESS_FRAME + CONNECT + b"\x30\xff\xff\xff\x7f",
            b"x",
            id="huge packet in a frame",
        ),
    ],
)
def test_a_bad_frame_costs_only_its_own_connection(strict, scheme, start, endless):
    bystander, before = RawMqtt(strict.address("mqtt")), peak_memory(strict)
    with socket.create_connection(strict.address(scheme), LOGIN_SECONDS / 2) as sock:
        with suppress(ConnectionError):
            sock.sendall(start + endless * (32 * MB // len(endless or b"x")))
        read_to_end(sock)
    assert peak_memory(strict) - before < 16 * MB
    bystander.subscribe("t")
    bystander.publish("t", bytes(MB - 100))
    assert bystander.payloads(1) == [bytes(MB - 100)]
    bystander.disconnect()


@pytest.mark.parametrize("scheme", ["nio", "mqtt+ssl"])
def test_connections_count_before_login_and_before_tls(strict, authority, scheme):
    def admitted():
        with suppress(OSError):
            tls = authority.context() if "ssl" in scheme else None
            return RawMqtt(strict.address(scheme), tls=tls).connack

    silent = [socket.create_connection(strict.address(scheme), PATIENCE) for _ in range(3)]
    assert not admitted()
    wait_until(admitted, "the oldest silent one to give way")
    assert silent[0].recv(1) == b""


def test_idle_connections_do_not_shut_health_checks_out(strict):
    address = HOST, strict.admin_port
    idle = [socket.create_connection(address, 10) for _ in range(MAX_CONNECTIONS + 1)]
    assert strict.admin.request("GET", "/health/live")[0] == 200
    assert idle[0].recv(1) == b""
    for sock in idle:
        sock.close()


def test_a_client_that_never_logs_in_is_hung_up_on(strict):
    beginnings = [
        (strict.port, b""),
        (strict.port, b"CONNECT\n"),
        (strict.port, b"AMQP\x03\x01\0\0"),
        (strict.port, b"\0\0"),
        (strict.ports["mqtt"], CONNECT[:-1]),
        (strict.ports["ws"], UPGRADE[:20]),
        (strict.ports["ws"], UPGRADE),
        (strict.ports["ssl"], b"\x16"),
        (strict.admin_port, b"GET / HTTP/1.1\r\n"),
    ]
    idler, began, sockets = RawMqtt(strict.address()), time.monotonic(), []
    for port, data in beginnings:
        sockets.append(socket.create_connection((HOST, port), LOGIN_SECONDS + 20))
        sockets[-1].sendall(data)
    for sock in sockets:
        with sock:
            read_to_end(sock)
    assert time.monotonic() - began > LOGIN_SECONDS - 1
    assert idler.publish("logged/in") == 0
