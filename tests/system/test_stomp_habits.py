"""What STOMP applications trip over elsewhere: strict heart-beats, and surprising defaults."""

import signal
import subprocess
import sys
import time

import stomp
from stompwire import Client as PlainStomp

from batonmq.client import Client
from batonmq.wire.openwire.commands import BytesMessage, Queue, TextMessage
from tests.support.brokers import HOST
from tests.support.openwire import RawClient
from tests.support.queues import take

STUCK_CONSUMER = """
import stomp, sys, time
class Listener(stomp.ConnectionListener):
    def on_message(self, frame):
        print(frame.body, flush=True)
connection = stomp.Connection12([("127.0.0.1", int(sys.argv[1]))], heartbeats=(1000, 1000))
connection.set_listener("", Listener())
connection.connect(wait=True)
connection.subscribe("/queue/stuck", "1", ack="client-individual")
time.sleep(120)
"""


class Beating(stomp.ConnectionListener):
    def __init__(self, port):
        self.drops = 0
        # Its default grace is half a second, which a loaded test machine alone can use up.
        self.connection = stomp.Connection12(
            [(HOST, port)], heartbeats=(1000, 1000), heart_beat_receive_scale=3
        )
        self.connection.set_listener("", self)
        self.connection.connect(wait=True)

    def on_disconnected(self):
        self.drops += 1


def test_heart_beats_drop_only_the_frozen_consumer(broker):
    port = broker.ports["stomp"]
    idle, sparse = Beating(port), Beating(port)
    command = [sys.executable, "-c", STUCK_CONSUMER, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as stuck, Client(broker.url) as client:
        try:
            client.send("stuck", "work")
            assert stuck.stdout.readline() == b"work\n"
            stuck.send_signal(signal.SIGSTOP)
            subscription = client.subscribe("stuck")
            for _ in range(4):
                sparse.connection.send("/queue/sparse", "now and then")
                time.sleep(1.3)
            (message,) = take(subscription, 1)
        finally:
            stuck.kill()
    assert (message.text, message.redelivered) == ("work", True)
    assert (idle.drops, sparse.drops) == (0, 0)
    for beating in (idle, sparse):
        beating.connection.disconnect()


def test_a_message_that_keeps_killing_its_consumer_is_dead_lettered(brokers):
    broker = brokers.start(extra='[[policy]]\ndestination = ">"\nmax_deliveries = 3')
    with Client(broker.url) as client:
        client.send("orders", "poison")
        for delivery in range(3):
            consumer = PlainStomp(broker.address("stomp"))
            consumer.handshake()
            consumer.subscribe("/queue/orders", ack="client")
            assert (consumer.message().headers.get("redelivered") == "true") == (delivery > 0)
            consumer.close()
        (dead,) = take(client.subscribe("ActiveMQ.DLQ"), 1)
    assert (dead.text, dead.headers["original-destination"]) == ("poison", "/queue/orders")


def test_only_persistent_sends_outlive_a_takeover_and_text_stays_text(brokers):
    master, standby = brokers.pair()
    sender = PlainStomp(master.address("stomp"))
    sender.handshake()
    sender.send("/queue/q", "no header")
    sender.send("/queue/q", "text", persistent="true")
    sender.send("/queue/q", "false", persistent="false", content_length=5)
    sender.send("/queue/q", "bytes", persistent="true", content_length=5)
    (row,) = (row for row in master.status()["destinations"] if row["name"] == "queue://q")
    assert (row["messages"], row["non_persistent"]) == (4, 2)
    master.kill()
    standby.wait_for("master")
    with RawClient(standby.address()) as jms:
        jms.log_in()
        jms.browse(Queue("q"))
    assert [type(message) for message in jms.dispatched[:-1]] == [TextMessage, BytesMessage]
    reader = PlainStomp(standby.address("stomp"))
    reader.handshake()
    reader.subscribe("/queue/q")
    found = [(frame.text, "content-length" in frame.headers) for frame in reader.messages(2)]
    assert found == [("text", False), ("bytes", True)]
    reader.assert_quiet()
