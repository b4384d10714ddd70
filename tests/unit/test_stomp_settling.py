"""STOMP's handler on the bare core, where a test decides whether output ever leaves."""

import re

import pytest

from batonmq.config.listeners import parse_listener
from batonmq.core.access import ANONYMOUS
from batonmq.model.errors import ProtocolError
from batonmq.protocols.stomp.handler import StompHandler
from batonmq.wire.stomp import encode_frame
from tests.support.core import Core

ENDINGS = [("UNSUBSCRIBE", {"id": "s"}), ("DISCONNECT", {})]


class Peer:
    listener = parse_listener("stomp://127.0.0.1:61613")
    reading, congested = True, False

    def __init__(self, core):
        self.core, self.written, self.unsent = core, [], []
        self.write, self.when_sent = self.written.append, self.unsent.append
        self.handler = StompHandler(core.broker, self)
        self.say("CONNECT", {"accept-version": "1.2"})

    def say(self, command, headers, body=b""):
        self.handler.feed(encode_frame(command, headers, body))
        self.core.settle()

    def login(self, name, password, then):
        then(ANONYMOUS)

    def keep_alive(self, *_):
        pass

    def close(self):
        self.reading = False
        self.handler.closed()


def leaving_with_a_delivery_unsent(ending):
    core = Core()
    core.client().send("q", "x")
    peer = Peer(core)
    peer.say("SUBSCRIBE", {"id": "s", "destination": "/queue/q"})
    peer.say(*ending)
    return core, peer


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("fault", ["takeover", "lost connection"])
def test_an_automatic_delivery_that_never_left_comes_again(ending, fault):
    core, peer = leaving_with_a_delivery_unsent(ending)
    core.take_over() if fault == "takeover" else peer.close()
    assert [each.count for each in core.client().subscribe("q").deliveries] == [2]


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_automatic_delivery_is_acknowledged_once_it_has_left(ending):
    core, peer = leaving_with_a_delivery_unsent(ending)
    for then in peer.unsent:
        then()
    core.settle()
    assert (core.holds("q"), peer.reading) == ([], ending[0] != "DISCONNECT")


def test_a_send_id_catches_a_resend_and_does_not_stay_on_the_message():
    core = Core()
    for _ in range(2):
        Peer(core).say("SEND", {"destination": "/queue/q", "batonmq-send-id": "1"}, b"x")
    assert [message.properties for _, message in core.client().subscribe("q")] == [{}]


def test_a_client_with_no_version_in_common_is_told_which_there_are():
    peer = Peer(core := Core())
    handler = StompHandler(core.broker, peer)
    with pytest.raises(ProtocolError) as refusal:
        handler.feed(encode_frame("CONNECT", {"accept-version": "2.0"}))
    handler.last_words(refusal.value)
    assert b"\nversion:1.2,1.1,1.0\n" in peer.written[-1]


@pytest.mark.parametrize("command", ["ACK", "NACK"])
def test_settling_a_message_that_is_no_longer_held_fails_the_transaction(command):
    core = Core()
    core.client().send("in", "order")
    peer = Peer(core)
    peer.say("SUBSCRIBE", {"id": "s", "destination": "/queue/in", "ack": "client"})
    ack = re.search(rb"\nack:(.*)", peer.written[-1])[1].decode()
    peer.say("UNSUBSCRIBE", {"id": "s"})
    peer.say("BEGIN", {"transaction": "t"})
    peer.say("SEND", {"destination": "/queue/out", "transaction": "t"}, b"payment")
    peer.say(command, {"id": ack, "transaction": "t"})
    peer.say("COMMIT", {"transaction": "t", "receipt": "r"})
    assert peer.written[-1].startswith(b"ERROR") and b"receipt-id:r" in peer.written[-1]
    assert (len(core.holds("in")), core.holds("out")) == (1, [])
