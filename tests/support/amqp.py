"""AMQP clients for tests: one that chooses every frame, and runners for Proton and rhea."""

import re
import socket
import subprocess
from collections import deque
from pathlib import Path

from batonmq.wire.amqp import performatives as p
from batonmq.wire.amqp.composite import encode_composite
from batonmq.wire.amqp.decoder import Decoder
from batonmq.wire.amqp.encoder import encode
from batonmq.wire.amqp.frames import AMQP_HEADER, FrameReader, encode_frame
from batonmq.wire.amqp.sections import HEADER, VALUE, Header, section
from tests.support.brokers import PATIENCE
from tests.support.node import NODE_DIR, node_modules

PROTON_DIR = Path(__file__).parents[1] / "proton"
PROTON_PYTHON = "/usr/bin/python3"  # Debian's, which has python3-qpid-proton.


def in_transaction(txn_id, outcome=None):
    return p.TransactionalState(txn_id, outcome)


def proton_cases(name):
    return re.findall(r"^def case_(\w+)", (PROTON_DIR / name).read_text(), re.MULTILINE)


def rhea_cases():
    return re.findall(r"^cases\.(\w+) =", (NODE_DIR / "rhea_cases.js").read_text(), re.MULTILINE)


def run_proton(name, *arguments, **actions):
    return _converse([PROTON_PYTHON, "-B", PROTON_DIR / name, *arguments], actions)


def run_rhea(*arguments, **actions):
    node_modules()
    return _converse(["node", NODE_DIR / "rhea_cases.js", *arguments], actions)


def _converse(command, actions):
    """When the program prints `ASK name`, `actions["name"]()` is run for it. It ends with PASS."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(list(map(str, command)), **pipes) as process:
        try:
            lines = []
            for line in process.stdout:
                if line.startswith("ASK "):
                    actions[line.split()[1]]()
                    print("done", file=process.stdin, flush=True)
                else:
                    lines.append(line.strip())
            assert (process.wait(), lines[-1:]) == (0, ["PASS"]), lines
            return lines[:-1]
        finally:
            process.kill()


def payload_of(value):
    return encode_composite(Header(durable=True)) + section(VALUE, encode(value))


def request_payload(request):
    return section(VALUE, encode_composite(request))


def sections_of(payload):
    decoder, at, found = Decoder(payload), 0, {}
    while at < len(payload):
        (code, value), at = decoder.read(at)
        found[code] = value
    return found


class Received:
    def __init__(self, transfer, payload):
        self.id, self.settled = transfer.delivery_id, transfer.settled
        self.sections = sections_of(payload)
        self.value = self.sections.get(VALUE)
        self.earlier_deliveries = Header(*self.sections[HEADER]).delivery_count or 0


class RawClient:
    """One connection with one session. `fields` are those of its open frame."""

    def __init__(self, address, window=2**31 - 1, container_id="", **fields):
        self.socket = socket.create_connection(address, PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.window = window
        self.frames_in = self.beats = 0
        self._reader = FrameReader(fields.get("max_frame_size", 2**20))
        self._passed = deque()
        self._handles = self._deliveries = 0
        self._header = None
        opening = p.Open(container_id, **fields), p.Begin(None, 0, window, 2**31 - 1)
        self.socket.sendall(AMQP_HEADER + b"".join(encode_frame(0, each) for each in opening))
        self.their_open = self.expect(p.Open)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def write(self, performative, payload=b""):
        self.socket.sendall(encode_frame(0, performative, payload))

    def read(self):
        """The next performative (None for a beat) and its payload. EOFError at the end."""
        while True:
            self._header = self._header or self._reader.next_header()
            if self._header and (frame := self._reader.next_frame()):
                self.frames_in += isinstance(frame[1], p.Transfer)
                self.beats += frame[1] is None
                return frame[1:]
            if not (data := self.socket.recv(1 << 18)):
                raise EOFError(f"the broker hung up after {list(self._passed)}")
            self._reader.feed(data)

    def take(self, kind):
        """The next frame of a kind, with its payload. Others wait for their turn."""
        for frame in self._passed:
            if isinstance(frame[0], kind):
                self._passed.remove(frame)
                return frame
        while not isinstance((frame := self.read())[0], kind):
            self._passed.append(frame)
        return frame

    def await_transfers(self, count):
        while self.frames_in < count:
            self._passed.append(self.read())

    def expect(self, kind):
        return self.take(kind)[0]

    def pending(self, kind):
        """How many such frames have come, once the broker has answered all that was sent."""
        for _ in range(2):  # Deliveries follow the answers of the same turn.
            self.flow(echo=True)
            assert self.expect(p.Flow).handle is None
        return sum(isinstance(frame[0], kind) for frame in self._passed)

    def attach(self, role, name=None, **fields):
        self._handles += 1
        self.write(p.Attach(name or f"link-{self._handles}", self._handles, role, **fields))
        return self.expect(p.Attach)

    def sender(self, target):
        target = target if isinstance(target, p.Coordinator) else p.Target(target)
        attach = self.attach(p.SENDER, target=target, initial_delivery_count=0)
        assert attach.target is not None, self.expect(p.Detach)
        assert self.expect(p.Flow).link_credit > 0
        return attach.handle

    def receiver(self, address, credit=0, **fields):
        attach = self.attach(p.RECEIVER, source=p.Source(address), **fields)
        assert attach.source is not None, self.expect(p.Detach)
        self.flow(attach.handle, 0, credit)
        return attach.handle

    def flow(self, *link_state, **fields):
        self.write(p.Flow(self.frames_in, self.window, 0, 2**31 - 1, *link_state, **fields))

    def transfer(self, handle, payload, **fields):
        self._deliveries += 1
        self.write(p.Transfer(handle, self._deliveries, b"tag", **fields), payload)

    def send(self, handle, payload, **fields):
        """Returns the delivery's state."""
        self.transfer(handle, payload, **fields)
        disposition = self.expect(p.Disposition)
        assert (disposition.first, disposition.settled) == (self._deliveries, True)
        return disposition.state

    def fill(self, address, *values):
        handle = self.sender(address)
        for value in values:
            assert self.send(handle, payload_of(value)) == p.Accepted()

    def receive(self):
        first, payload = self.take(p.Transfer)
        more = first.more
        while more:
            transfer, part = self.take(p.Transfer)
            more, payload = transfer.more, payload + part
        return Received(first, payload)

    def settle(self, message, state, settled=True):
        self.write(p.Disposition(p.RECEIVER, message.id, None, settled, state))

    def request(self, coordinator, request):
        return self.send(coordinator, request_payload(request))

    def browse(self, address):
        """The values of all that a queue holds."""
        attach = self.attach(p.RECEIVER, source=p.Source(address, distribution_mode="copy"))
        self.flow(attach.handle, 0, 100_000, drain=True)
        while not self.expect(p.Flow).drain:
            pass
        return [self.receive().value for _ in range(self.pending(p.Transfer))]
