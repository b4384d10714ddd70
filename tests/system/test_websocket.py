"""STOMP, MQTT and AMQP over WebSocket, with real clients and a real browser."""

import http.server
import threading
from functools import partial
from queue import Queue

import paho.mqtt.client as paho
import pytest
import websocket
from stompwire import Client as PlainStomp

from tests.support.brokers import HOST, PATIENCE, Group
from tests.support.chromium import chromium, new_page
from tests.support.node import node_modules
from tests.system.test_bad_input import peak_memory

MB = 1024 * 1024
CONNECT = "CONNECT\naccept-version:1.2\nhost:/\n\n\0"
PAGE_SCRIPT = """(urls) => {
  let attempt = 0;
  window.got = [];
  window.connections = 0;
  window.client = new StompJs.Client({
    webSocketFactory: () =>
      new WebSocket(urls[attempt++ % urls.length], StompJs.Versions.default.protocolVersions()),
    reconnectDelay: 100,
    onConnect: () => {
      client.subscribe("/queue/to.browser", (message) => {
        const isBinary = "content-length" in message.headers;
        client.watchForReceipt(message.headers.ack, () =>
          got.push(isBinary ? Array.from(message.binaryBody) : message.body));
        message.ack({receipt: message.headers.ack});
      }, {ack: "client-individual"});
      client.publish({
        destination: "/queue/from.browser",
        body: `hello ${++connections} 😀`,
        headers: {persistent: "true"},
      });
    },
  });
  client.activate();
}"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("ws")) as group:
        broker = group.start(listen=["ws"])
        yield broker
    assert "Traceback" not in broker.log(), broker.log()


def url_of(broker):
    return f"ws://{HOST}:{broker.ports['ws']}/"


def open_socket(broker, *subprotocols):
    options = {"subprotocols": subprotocols, "skip_utf8_validation": True}
    return websocket.create_connection(url_of(broker), PATIENCE, **options)


def stomp(broker):
    client = PlainStomp(broker.address())
    client.handshake()
    return client


@pytest.fixture
def page():
    """Chromium on a page from loopback, with stomp.js loaded."""
    bundles = node_modules() / "@stomp/stompjs/bundles"
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=bundles)
    with http.server.ThreadingHTTPServer((HOST, 0), handler) as site, chromium() as browser:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = new_page(browser)
        page.goto(f"http://{HOST}:{site.server_port}/")
        page.add_script_tag(url="stomp.umd.min.js")
        yield page
        site.shutdown()


def test_stomp_js_in_chromium_follows_a_takeover(brokers, page):
    a, b = brokers.pair(listen=["ws"])
    page.evaluate(PAGE_SCRIPT, [url_of(a), url_of(b)])
    client = stomp(a)
    client.send("/queue/to.browser", "text ✓ 😀", persistent="true")
    client.send("/queue/to.browser", b"\0\xff\x80", persistent="true", content_length=3)
    page.wait_for_function("got.length == 2")
    assert page.evaluate("client.webSocket.protocol") == "v12.stomp"
    a.kill()
    b.wait_for("master")
    client = stomp(b)
    client.send("/queue/to.browser", "after the takeover")
    page.wait_for_function("got.length == 3")
    assert page.evaluate("got") == ["text ✓ 😀", [0, 255, 128], "after the takeover"]
    client.subscribe("/queue/from.browser")
    assert client.texts(2) == ["hello 1 😀", "hello 2 😀"]


@pytest.mark.parametrize("version", [paho.MQTTv31, paho.MQTTv311, paho.MQTTv5])
def test_paho_over_websocket(shared, version):
    got, payload = Queue(), bytes(range(256)) * 1000
    client = paho.Client(
        paho.CallbackAPIVersion.VERSION2, f"ws{version:d}", protocol=version, transport="websockets"
    )
    client.on_connect = lambda *_: client.subscribe("ws/#", 2)
    client.on_subscribe = lambda *_: client.publish("ws/large", payload, 2)
    client.on_message = lambda _client, _data, message: got.put(message.payload)
    client.connect(*shared.address("ws"))
    client.loop_start()
    try:
        assert got.get(timeout=PATIENCE) == payload
    finally:
        client.disconnect()
        client.loop_stop()


def test_the_subprotocol_chooses_the_protocol(shared):
    amqp = open_socket(shared, "chat", "amqp")
    amqp.send_binary(b"AMQP\x03\x01\0\0")
    assert amqp.subprotocol == "amqp" and amqp.recv().startswith(b"AMQP\x03\x01\0\0")
    mismatched = open_socket(shared, "mqtt")
    mismatched.send(CONNECT + "x" * 100)
    assert mismatched.recv_data()[0] == websocket.ABNF.OPCODE_CLOSE
    with pytest.raises(websocket.WebSocketBadStatusException, match="no known subprotocol"):
        open_socket(shared, "chat")


def test_frames_may_be_split_anyhow_and_come_back_one_to_a_message(shared):
    client = open_socket(shared)
    sends = "".join(f"SEND\ndestination:/queue/split\nreceipt:{n}\n\né\0" for n in range(3))
    for byte in CONNECT.encode():
        client.send_binary(bytes([byte]))
    client.ping(b"still there?")
    client.send(sends)
    replies = [client.recv_data(control_frame=True) for _ in range(5)]
    replies.remove((websocket.ABNF.OPCODE_PONG, b"still there?"))
    assert {opcode for opcode, _ in replies} == {websocket.ABNF.OPCODE_TEXT}
    assert [data.split()[0] for _, data in replies] == [b"CONNECTED"] + [b"RECEIPT"] * 3
    client.close()


def test_a_client_that_does_not_read_leaves_its_backlog_in_the_store(shared):
    producer, count, body = stomp(shared), 400, "x" * (MB // 4)
    producer.send_all("/queue/slow", [body] * count, persistent="true")
    before, client = peak_memory(shared), open_socket(shared, "v12.stomp")
    client.send(CONNECT + "SUBSCRIBE\nid:1\ndestination:/queue/slow\n\n\0")
    assert client.recv().startswith("CONNECTED") and body in client.recv()
    producer.subscribe("/queue/slow")
    taken_by_the_other = 0
    while taken_by_the_other < count // 2:  # It could not, had they all been pushed at the first.
        taken_by_the_other += len(producer.messages(1))
    assert peak_memory(shared) - before < 50 * MB
    assert body in client.recv()
