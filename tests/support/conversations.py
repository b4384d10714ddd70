"""The real protocol handlers on a bare core, and what a client of each protocol says to them.

site = Served("a")
line = site.dial().say(*stomp(("SEND", {"destination": "/queue/q"}, b"hello")))
"""

from batonmq.config.listeners import parse_listener
from batonmq.core.access import ANONYMOUS, User
from batonmq.model.errors import BatonError
from batonmq.protocols.registry import HANDLERS, detect
from batonmq.wire import stomp as stomp_wire
from batonmq.wire.amqp import frames as amqp_wire
from batonmq.wire.amqp import performatives
from batonmq.wire.link import framing
from batonmq.wire.mqtt import writer as mqtt_wire
from batonmq.wire.openwire import commands
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.format import WireFormat, announce
from tests.support.linked import Site

LISTENER = parse_listener("tcp://127.0.0.1:61616?wireFormat.maxFrameSize=1MB")  # Never bound.
CONNECTION = "ID:client"


class Served(Site):
    def take_over(self):
        super().take_over()
        for handler in HANDLERS.values():
            handler.master_began(self.broker)

    def dial(self):
        return Line(self)


class Line:
    """Stands where a connection would. Any login succeeds."""

    address, listener, congested = "client", LISTENER, False

    def __init__(self, site):
        self.reading = True
        self.heard = bytearray()
        self.error = None  # Why the broker hung up.
        self._site, self._handler, self._login, self._closed = site, None, None, False
        self._when_sent = []

    def say(self, *pieces):
        """The core comes to rest after each piece."""
        for piece in pieces:
            self.feed(piece)
            self._site.settle()
            while self._when_sent:
                self._when_sent.pop(0)()
                self._site.settle()
        return self

    def feed(self, data):
        if self._closed:
            return
        if self._handler is None:
            self._handler = HANDLERS.get(detect(data), HANDLERS["stomp"])(self._site.broker, self)
        try:
            self._handler.feed(data)
            while self._login and not self._closed:
                (user, then), self._login, self.reading = self._login, None, True
                then(user)
                if self.reading:
                    self._handler.feed(b"")
        except BatonError as error:
            self.drop(error)

    def write(self, data):
        self.heard += data

    beat = write

    def when_sent(self, then):
        self._when_sent.append(then)

    def keep_alive(self, *_):
        pass

    def login(self, name, password, then):
        self.reading = False
        self._login = User(name, frozenset({"clients"})) if name else ANONYMOUS, then

    def drop(self, reason):
        if not self._closed:
            self.error = reason if isinstance(reason, BatonError) else BatonError(reason)
            self._handler.last_words(self.error)
            self.close()

    def close(self):
        if not self._closed:
            self._closed, self.reading, self.congested = True, False, True
            if self._handler is not None:
                self._handler.closed()


def stomp(*frames, **login):
    opening = "CONNECT", {"accept-version": "1.2"} | login
    return [stomp_wire.encode_frame(*frame) for frame in (opening, *frames)]


def openwire(*later, wire_format=None, client_id="client"):
    wire_format = wire_format or WireFormat()
    encode = Encoder(wire_format).encode
    login = commands.ConnectionInfo(0, True, commands.ConnectionId(CONNECTION), client_id)
    return [Encoder(WireFormat()).encode(announce(wire_format)), *map(encode, (login, *later))]


def jms(kind, sequence, destination, content=None, transaction=None, **fields):
    """A persistent OpenWire message."""
    producer = commands.ProducerId(CONNECTION, 1, 1)
    head = producer, destination, transaction, None, commands.MessageId(None, producer, sequence)
    return kind(sequence, True, *head, content=content, persistent=True, **fields)


def mqtt(connect, *packets):
    return [mqtt_wire.encode(packet, connect.version) for packet in (connect, *packets)]


def amqp(*frames):
    """Each is a performative, or one with its payload."""
    opening = performatives.Open("client"), performatives.Begin(None, 0, 10_000, 10_000)
    parts = (frame if isinstance(frame, tuple) else (frame,) for frame in (*opening, *frames))
    return [amqp_wire.AMQP_HEADER, *(amqp_wire.encode_frame(0, *part) for part in parts)]


def link(service, *frames):
    hello = framing.OPENING + framing.encode_frame(framing.Hello(service))
    return [hello, *map(framing.encode_frame, frames)]
