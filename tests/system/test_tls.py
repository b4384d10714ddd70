"""TLS on every kind of listener and on the admin port."""

import signal
import socket
import ssl

import pytest
import websocket
from stompwire import Client as PlainStomp

from batonmq.cli.admin_client import AdminClient
from batonmq.client import BatonError, Client
from tests.support.brokers import HOST, PATIENCE, Group
from tests.support.certificates import Authority
from tests.support.mqtt import RawMqtt

NEEDS, WANTS = "auto+ssl", "nio+ssl"
LISTEN = [
    *("ssl", "stomp+ssl", "mqtt+nio+ssl", "amqp+ssl", "wss"),
    *(f"{NEEDS}?needClientAuth=true", f"{WANTS}?transport.wantClientAuth=true"),
]
STOMP_CONNECT = b"CONNECT\naccept-version:1.2\nhost:/\n\n\0"
GREETINGS = {
    "stomp": (STOMP_CONNECT, b"CONNECTED"),
    "mqtt": (b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0", b"\x20\x02\0\0"),
    "amqp": (b"AMQP\x03\x01\0\0", b"AMQP\x03\x01\0\0"),
    "openwire": (b"\0\0\0\x0e\x01ActiveMQ\0\0\0\x0c\0", b"ActiveMQ"),
}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"), names=[HOST])


@pytest.fixture(scope="module")
def secured(tmp_path_factory, authority):
    with Group(tmp_path_factory.mktemp("tls")) as group:
        broker = group.start(listen=LISTEN, tls=authority.settings | {"admin": True}, role=None)
        broker.admin = AdminClient(f"https://{HOST}:{broker.admin_port}", tls=authority.context())
        broker.wait_for("master")
        yield broker
    assert "Traceback" not in broker.log(), broker.log()


def answers(address, context, protocol="stomp"):
    greeting, reply = GREETINGS[protocol]
    try:
        with context.wrap_socket(
            socket.create_connection(address, PATIENCE), server_hostname=HOST
        ) as tls:
            tls.sendall(greeting)
            return reply in tls.recv(4096)
    except (ssl.SSLError, ConnectionError):
        return False


@pytest.mark.parametrize(
    ("scheme", "protocol"),
    [("ssl", protocol) for protocol in GREETINGS]
    + [("stomp+ssl", "stomp"), ("mqtt+nio+ssl", "mqtt"), ("amqp+ssl", "amqp")],
)
def test_each_protocol_answers_over_tls(secured, authority, scheme, protocol):
    assert answers(secured.address(scheme), authority.context(), protocol)


def test_wss(secured, authority):
    url, options = f"wss://{HOST}:{secured.ports['wss']}/", {"context": authority.context()}
    client = websocket.create_connection(url, PATIENCE, subprotocols=["stomp"], sslopt=options)
    client.send(STOMP_CONNECT)
    assert client.recv().startswith("CONNECTED")
    client.close()


def test_a_large_backlog_flows_over_tls(secured, authority):
    client, payload = RawMqtt(secured.address("ssl"), tls=authority.context()), bytes(500_000)
    client.subscribe("large")
    publisher = RawMqtt(secured.address())
    for _ in range(40):
        publisher.publish("large", payload)
    assert client.payloads(40) == [payload] * 40


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
def test_tls_1_2_is_the_oldest_spoken(secured, authority):
    def speaks(version):
        context = authority.context()
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        return answers(secured.address("ssl"), context)

    assert speaks(ssl.TLSVersion.TLSv1_3) and speaks(ssl.TLSVersion.TLSv1_2)
    assert not speaks(ssl.TLSVersion.TLSv1_1)


def test_plain_text_gets_nothing_from_a_tls_port(secured):
    client = PlainStomp(secured.address("ssl"))
    with pytest.raises(EOFError):
        client.handshake()
    with pytest.raises(BatonError):
        AdminClient(f"{HOST}:{secured.admin_port}").call("GET", "/api/v1/status")


def test_client_certificates(secured, authority, tmp_path):
    identities = authority, None, Authority(tmp_path)  # Ours, none and a stranger's.
    for scheme, admitted in ((NEEDS, [True, False, False]), (WANTS, [True, True, False])):
        address = secured.address(scheme)
        assert [answers(address, authority.context(each)) for each in identities] == admitted
    secured.wait_for_log("TLS failed (")


def test_the_python_clients_verify_by_default(secured, authority):
    port = secured.ports["ssl"]
    with pytest.raises(BatonError, match="certificate"):
        Client(f"ssl://{HOST}:{port}").send("orders", "to an unknown broker")
    with pytest.raises(BatonError, match="certificate"):
        Client(f"ssl://localhost:{port}", tls=authority.context()).send("orders", "misnamed")
    with pytest.raises(BatonError, match="not trusted"):
        AdminClient(f"https://{HOST}:{secured.admin_port}").call("GET", "/api/v1/status")
    with Client(f"ssl://{HOST}:{port}", tls=authority.context()) as client:
        client.send("orders", "verified")
        assert client.subscribe("orders").receive(PATIENCE).text == "verified"


def test_sighup_replaces_certificates_on_open_listeners(brokers, tmp_path):
    old = Authority(tmp_path / "ca")
    broker = brokers.start(listen=["ssl", f"{NEEDS}?needClientAuth=true"], tls=old.settings)
    connected = RawMqtt(broker.address("ssl"), tls=old.context())
    new = Authority(tmp_path / "ca")
    broker.signal(signal.SIGHUP)
    broker.wait_for_log("reloaded users")
    assert answers(broker.address("ssl"), new.context())
    assert not answers(broker.address("ssl"), old.context())
    assert answers(broker.address(NEEDS), new.context(new))
    assert not answers(broker.address(NEEDS), new.context(old))
    assert connected.publish("still/here") == 0

    (tmp_path / "ca" / "broker.key").write_text("half written")
    broker.signal(signal.SIGHUP)
    broker.wait_for_log("nothing was reloaded: cannot use tls.cert")
    assert answers(broker.address("ssl"), new.context())
