"""A bare OpenWire client, for frames that the stock client would never send."""

import socket

from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.decoder import Decoder
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.format import WireFormat, agree, announce
from tests.support.brokers import PATIENCE

QUEUE = c.Queue("orders")


class RawClient:
    def __init__(self, address, name="ID:raw", *, offer=None):
        self.name = name
        self.socket = socket.create_connection(address, PATIENCE)
        self.dispatched = []
        self._decoder = Decoder(2**31 - 1)
        self._commands = 0
        offer = offer or WireFormat()
        self.socket.sendall(Encoder(WireFormat()).encode(announce(offer)))
        agreed = agree(offer, self.read())
        self._decoder.use(agreed)
        self._encoder = Encoder(agreed)
        assert isinstance(self.read(), c.BrokerInfo)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def read(self):
        """The next command, or None once the broker has hung up."""
        while (command := self._decoder.next_command()) is None:
            if not (data := self.socket.recv(65536)):
                return None
            self._decoder.feed(data)
        return command

    def call(self, command_class, *fields, **named):
        """Send a command and wait. Returns None, or the `Throwable` that it was refused with."""
        self._commands += 1
        command = command_class(self._commands, True, *fields, **named)
        self.socket.sendall(self._encoder.encode(command))
        while isinstance(reply := self.read(), c.MessageDispatch):
            self.dispatched.append(reply.message)
        return getattr(reply, "failure", None) if reply else ConnectionResetError()

    def log_in(self, **fields):
        return self.call(c.ConnectionInfo, c.ConnectionId(self.name), **fields)

    def send(self, sequence, body=b"x", to=QUEUE, transaction=None, **fields):
        producer = c.ProducerId(self.name, 1, 1)
        head = producer, to, transaction, None, c.MessageId(None, producer, sequence)
        return self.call(c.BytesMessage, *head, content=body, persistent=True, **fields)

    def browse(self, queue=QUEUE):
        consumer = c.ConsumerId(self.name, 1, self._commands)
        self.dispatched = []
        assert self.call(c.ConsumerInfo, consumer, True, queue, 10_000) is None
        while None not in self.dispatched:
            self.dispatched.append(self.read().message)
        return [message.content for message in self.dispatched[:-1]]
