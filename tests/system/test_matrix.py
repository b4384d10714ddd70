"""Text, bytes, maps and typed properties, from each protocol to each, across a takeover.

Every protocol subscribes durably to `matrix.*` and sends to `matrix.<protocol>`. Then the master
is killed, and each reports what it gets as [topic, body, properties, correlation id].
"""

import json
import os
import queue
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import ANY

import paho.mqtt.client as paho
import stomp
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.amqp import run_proton
from tests.support.brokers import HOST, PATIENCE
from tests.support.jms import COMPAT

TEXT = "héllo 🙂 世界"
BYTES = b"\0\xff\x80\n"
CORRELATION = "order-7"
TYPED = {  # What the Java and Proton programs send, both as properties and as a map.
    "flag": ["Boolean", "true"],
    "byte": ["Byte", "-8"],
    "short": ["Short", "300"],
    "int": ["Integer", "70000"],
    "long": ["Long", "1099511627776"],
    "float": ["Float", "0.5"],
    "double": ["Double", "-2.25"],
    "text": ["String", "é🙂"],
}
UNTYPED = {name: text for name, (_, text) in TYPED.items()}
AS_JSON = {name: text if name == "text" else json.loads(text) for name, text in UNTYPED.items()}


def flat_body(content, is_text, content_type):
    if content_type == "application/json":
        return json.loads(content)
    return ["String", content.decode()] if is_text else ["bytes", content.hex()]


class OpenWire:
    has_types = True

    def send(self, broker):
        self._run(broker.url, "send")

    def receive(self, broker, count):
        return [json.loads(line) for line in self._run(broker.url, "receive", str(count))]

    def _run(self, *arguments):
        source = {"JMS_SOURCE": str(Path(__file__).with_name("MatrixJms.java"))}
        command = [COMPAT / "jms", *arguments]
        return subprocess.check_output(command, env=os.environ | source, timeout=150).splitlines()


class Amqp:
    has_types = True

    def send(self, broker):
        run_proton("matrix.py", "send", f"amqp://{HOST}:{broker.port}")

    def receive(self, broker, count):
        lines = run_proton("matrix.py", "receive", f"amqp://{HOST}:{broker.port}", count)
        return [json.loads(line) for line in lines]


class Stomp(stomp.ConnectionListener):
    has_types = False

    def send(self, broker):
        headers = UNTYPED | {"persistent": "true", "correlation-id": CORRELATION}
        with self._connected(broker) as connection:
            connection.send("/topic/matrix.stomp", TEXT.encode(), headers=headers)
            binary = headers | {"content-length": len(BYTES)}
            connection.send("/topic/matrix.stomp", BYTES, headers=binary)

    def receive(self, broker, count):
        durable = {"activemq.subscriptionName": "all"}
        with self._connected(broker) as connection:
            connection.subscribe("/topic/matrix.*", "1", headers=durable)
            frames = [self._frames.get(timeout=PATIENCE) for _ in range(count)]
        return [self._describe(frame.headers, frame.body) for frame in frames]

    def _describe(self, headers, body):
        return [
            headers["destination"].replace("/topic/", "topic://"),
            flat_body(body, "content-length" not in headers, headers.get("content-type")),
            {name: headers.get(name) for name in UNTYPED},
            headers["correlation-id"],
        ]

    @contextmanager
    def _connected(self, broker):
        self._frames = queue.Queue()
        raw = {"auto_decode": False, "auto_content_length": False}
        connection = stomp.Connection12([broker.address()], **raw)
        connection.set_listener("", self)
        connection.connect(wait=True, headers={"client-id": "stomp"})
        yield connection
        connection.disconnect(receipt="bye")
        assert self._frames.get(timeout=PATIENCE).cmd == "RECEIPT"

    def on_message(self, frame):
        self._frames.put(frame)

    on_receipt = on_error = on_message


class Mqtt:
    has_types = False

    def send(self, broker):
        with self._connected(broker, "") as client:
            for payload in (TEXT, BYTES):
                properties = Properties(PacketTypes.PUBLISH)
                properties.PayloadFormatIndicator = int(payload is TEXT)
                properties.CorrelationData = CORRELATION.encode()
                properties.UserProperty = list(UNTYPED.items())
                sent = client.publish("matrix/mqtt", payload, qos=1, properties=properties)
                sent.wait_for_publish(PATIENCE)

    def receive(self, broker, count):
        with self._connected(broker, "mqtt") as client:
            if not count:
                client.subscribe("matrix/+", qos=1)
                self._events.get(timeout=PATIENCE)
            return [self._describe(self._events.get(timeout=PATIENCE)) for _ in range(count)]

    def _describe(self, message):
        given = vars(message.properties)
        return [
            "topic://" + message.topic.replace("/", "."),
            flat_body(
                message.payload, given.get("PayloadFormatIndicator"), given.get("ContentType")
            ),
            dict(given["UserProperty"]),
            given["CorrelationData"].decode(),
        ]

    @contextmanager
    def _connected(self, broker, client_id):
        self._events = queue.Queue()
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5)
        client.on_message = client.on_subscribe = lambda *event: self._events.put(event[2])
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 3600 if client_id else 0
        client.connect(*broker.address(), clean_start=not client_id, properties=properties)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()


def expected(sender, receiver):
    bodies = [["String", TEXT], ["bytes", BYTES.hex()]]
    if sender is receiver and isinstance(sender, OpenWire):
        # The Java client cannot read back an emoji in its own map, even with no broker between.
        bodies.append(TYPED | {"text": ["String", ANY]})
    elif sender.has_types:  # STOMP and MQTT have no maps to send, and read one as JSON.
        bodies.append(TYPED if receiver.has_types else AS_JSON)
    properties = TYPED if sender.has_types else {k: ["String", v] for k, v in UNTYPED.items()}
    return [[body, properties if receiver.has_types else UNTYPED, CORRELATION] for body in bodies]


def test_each_protocol_reads_each_protocol_after_a_takeover(brokers):
    clients = {"stomp": Stomp(), "openwire": OpenWire(), "mqtt": Mqtt(), "amqp": Amqp()}
    a, b = brokers.pair()
    for client in clients.values():
        client.receive(a, 0)
    for client in clients.values():
        client.send(a)

    a.kill()
    b.wait_for("master")

    wanted, got = {}, defaultdict(list)
    for name, receiver in clients.items():
        row = {(origin, name): expected(sender, receiver) for origin, sender in clients.items()}
        wanted |= row
        for topic, *message in receiver.receive(b, sum(map(len, row.values()))):
            got[topic.removeprefix("topic://matrix."), name].append(message)
    for pair in wanted:
        assert got[pair] == wanted[pair], pair
