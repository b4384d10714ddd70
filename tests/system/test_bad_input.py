"""Wrong set-ups get one clear line, and wrong frames cost only their own connection."""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from stompwire import Client as PlainStomp

from tests.support.brokers import HOST, Group, batonmq, wait_until

MB = 1024 * 1024
CONNECT = b"CONNECT\naccept-version:1.2\nhost:/\n\n\0"
SEND = b"SEND\ndestination:/queue/bad\n"


def refusal(broker, prefix=()):
    """The line with which the broker refuses to run."""
    broker.start(prefix=prefix)
    assert broker.wait() == 1
    *log, line = broker.log().splitlines()
    assert line.startswith("Error: ")
    assert all(" INFO " in earlier for earlier in log)
    return line


def test_a_wrong_or_missing_config(brokers):
    broker = brokers.add(ha={"leese": "3s"})
    line = refusal(broker)
    assert line == f"Error: {broker.config_path}: ha: unknown key 'leese'; did you mean lease?"
    assert not brokers.store.exists()
    missing = batonmq("run", brokers.directory / "absent.toml")
    assert (missing.returncode, missing.stderr.count("\n")) == (1, 1)
    assert "absent.toml: no such file" in missing.stderr


@pytest.mark.parametrize("which", ["port", "admin_port"])
def test_a_port_in_use(brokers, which):
    broker = brokers.add()
    port = getattr(broker, which)
    with socket.create_server((HOST, port)):
        line = refusal(broker)
    assert f"{HOST}:{port}" in line and "in use" in line


def test_an_unwritable_directory(brokers):
    brokers.store.mkdir(mode=0o555)
    as_a_mortal = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    line = refusal(brokers.add(), as_a_mortal)
    assert str(brokers.store) in line and "not writable" in line


def test_a_file_in_place_of_the_store(brokers):
    brokers.store.write_text("precious")
    assert str(brokers.store) in refusal(brokers.add())
    assert brokers.store.read_text() == "precious"


@pytest.mark.parametrize(
    ("owner", "files"),
    [
        ("KahaDB", ["db.data", "db-1.log"]),
        ("KahaDB", ["kahadb/db.data", "kahadb/db-1.log"]),
        ("Artemis", ["journal/activemq-data-1.amq", "bindings/activemq-bindings-1.bindings"]),
    ],
)
def test_another_brokers_data_is_named_and_left_alone(brokers, owner, files):
    for name in files:
        (brokers.store / name).parent.mkdir(parents=True, exist_ok=True)
        (brokers.store / name).write_text("precious")
    before = sorted(brokers.store.rglob("*"))
    assert owner in refusal(brokers.add())
    assert sorted(brokers.store.rglob("*")) == before
    assert all((brokers.store / name).read_text() == "precious" for name in files)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("strict")) as group:
        yield group.start(
            listen=[f"tcp?wireFormat.maxFrameSize={MB}", "stomp?maximumConnections=2"]
        )


def peak_memory(broker):
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


@pytest.mark.parametrize(
    ("start", "endless"),
    [
        pytest.param(b"\xff\xfe\xfd not a protocol\n\n\0", b"", id="noise"),
        pytest.param(b"CONNECT\nlogin:", b"x", id="endless header before login"),
        pytest.param(b"CONNECT\n\n", b"x", id="endless body before login"),
        pytest.param(b"CONNECT\ncontent-length:900000\n\n", b"", id="large frame before login"),
        pytest.param(CONNECT + SEND, b"a:b\n", id="endless headers"),
        pytest.param(CONNECT + SEND + b"\n", b"x", id="endless body"),
        pytest.param(CONNECT + SEND + b"content-length:-1\n\n", b"", id="negative length"),
        pytest.param(CONNECT + SEND + b"content-length:9999999999\n\n", b"", id="huge length"),
        pytest.param(CONNECT + SEND + b"content-length:1048576\n\n", b"", id="just too large"),
        pytest.param(CONNECT + SEND + b"content-length:1\n\nxx\0", b"", id="wrong length"),
        pytest.param(CONNECT + SEND + b"no colon\n\n\0", b"", id="malformed header"),
    ],
)
def test_a_bad_frame_closes_its_own_connection_before_memory_is_spent(strict, start, endless):
    bystander = PlainStomp(strict.address())
    bystander.handshake()
    before = peak_memory(strict)
    with socket.create_connection(strict.address(), timeout=20) as sock, suppress(ConnectionError):
        sock.sendall(start)
        if endless:
            for _ in range(64):
                sock.sendall(endless * (MB // len(endless)))
        while sock.recv(MB):  # Times out unless the broker hangs up.
            pass
    assert peak_memory(strict) - before < 16 * MB
    bystander.subscribe("/queue/bad")
    bystander.send("/queue/bad", "x" * (MB - 200))
    assert len(bystander.message().body) == MB - 200
    bystander.disconnect()
    assert "Traceback" not in strict.log()


def test_maximum_connections(strict):
    def admitted():
        client = PlainStomp(strict.address("stomp"))
        with suppress(EOFError, ConnectionError):
            client.write("CONNECT", accept_version="1.2", host="/")
            if client.read().command == "CONNECTED":
                return client
        return None

    first, second = admitted(), admitted()
    assert admitted() is None
    first.send("/queue/limit", "the others are unharmed")
    second.disconnect()
    wait_until(admitted, "the freed place to be given out")
