"""A transaction manager that moves messages between queues in XA branches, over OpenWire."""

import asyncio
import itertools
from dataclasses import dataclass

from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.commands import TransactionStep as Step
from batonmq.wire.openwire.decoder import Decoder
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.format import WireFormat, agree, announce
from batonmq.wire.openwire.primitives import decode_map
from tests.sim.clients import Client, Conversation
from tests.sim.ledger import Broken


class OpenWire(Conversation):
    def __init__(self):
        super().__init__()
        self._decoder, self._encoder = Decoder(1 << 30), None
        self._offer = WireFormat(max_inactivity_ms=0)
        self._answers = {}
        self._numbers = itertools.count(1)

    async def log_in(self, name):
        self.transport.write(Encoder(WireFormat()).encode(announce(self._offer)))
        await self.wait_until(lambda: self._encoder)
        await self.call(wire.ConnectionInfo, wire.ConnectionId(name), name, reconnecting=True)

    def take(self, data):
        self._decoder.feed(data)
        while (command := self._decoder.next_command()) is not None:
            if isinstance(command, wire.WireFormatInfo):
                agreed = agree(self._offer, command)
                self._decoder.use(agreed)
                self._encoder = Encoder(agreed)
            elif isinstance(command, wire.MessageDispatch):
                self.messages.append(command.message)
            elif isinstance(command, wire.Response):
                self._answers[command.correlation_id] = command

    def tell(self, kind, *fields, asks=False, **named):
        number = next(self._numbers)
        self.transport.write(self._encoder.encode(kind(number, asks, *fields, **named)))
        return number

    async def call(self, kind, *fields, **named):
        number = self.tell(kind, *fields, asks=True, **named)
        await self.wait_until(lambda: number in self._answers)
        answer = self._answers.pop(number)
        if isinstance(answer, wire.ExceptionResponse):
            raise Broken(f"{kind.__name__} {fields[-2:]} was refused: {answer.failure.message}")
        return answer

    def step(self, xid, step):
        return self.call(wire.TransactionInfo, None, xid, step)


@dataclass
class Branch:
    xid: wire.XaTransactionId
    deliveries: list  # Each a label and a count.
    is_prepared: bool = False  # The broker has said so.
    commits: bool = False  # The decision. Without one, it is rolled back.
    may_be_over: bool = False


class Manager(Client):
    """It often hangs up between the two phases, and it recovers on each new connection."""

    speaks = OpenWire

    def __init__(self, group, name, source, target):
        super().__init__(group, name)
        self.branch = None
        self._source, self._target = source, target
        self._consumer, self._producer = wire.ConsumerId(name, 1, 1), wire.ProducerId(name, 1, 1)
        self._numbers = itertools.count(1)

    async def work(self, link):
        source = _queue(self._source)
        await link.call(wire.ConsumerInfo, self._consumer, destination=source, prefetch=4)
        await self._recover(link)  # With a consumer that would get what a branch let go of.
        while True:
            await link.wait_until(lambda: link.messages)
            await self._move(link, [link.messages.popleft() for _ in range(len(link.messages))])

    async def _recover(self, link):
        in_doubt, branch = (await link.step(None, Step.RECOVER)).data or (), self.branch
        if branch and branch.is_prepared and not branch.may_be_over and branch.xid not in in_doubt:
            raise Broken(f"the prepared branch {branch.xid} is not listed for recovery")
        if branch and branch.commits:
            self.ledger.counts["XA branches recovered"] += branch.xid in in_doubt
            await self._commit(link)
        for xid in in_doubt:
            if not (branch and branch.commits and xid == branch.xid):
                await self._roll_back(link, xid)
        self.branch = None

    async def _roll_back(self, link, xid):
        if self.branch:
            self.branch.may_be_over = True
        await link.step(xid, Step.ROLLBACK)
        self.ledger.counts["XA branches rolled back"] += 1

    async def _move(self, link, messages):
        xid = wire.XaTransactionId(1, b"%d" % next(self._numbers), b"")
        branch = self.branch = Branch(xid, [self._note(message) for message in messages])
        link.tell(wire.TransactionInfo, None, xid, Step.BEGIN)
        for message in messages:
            new_id = wire.MessageId(None, self._producer, next(self._numbers))
            head = self._producer, _queue(self._target), xid, None, new_id
            copy = {"content": _body(message), "properties": message.properties}
            link.tell(wire.BytesMessage, *head, persistent=True, **copy)
            ack = self._consumer, wire.AckType.INDIVIDUAL, message.message_id, message.message_id
            link.tell(wire.MessageAck, message.destination, xid, *ack)
        link.tell(wire.TransactionInfo, None, xid, Step.END)
        chance = self.random.random
        if chance() < 0.15:
            self._expect_the_move()  # Now or by a later attempt.
            await link.step(xid, Step.COMMIT_ONE_PHASE)
            self._count_as_acknowledged()
            self.ledger.counts["XA branches committed in one phase"] += 1
            self.branch = None
            return
        await link.step(xid, Step.PREPARE)
        branch.is_prepared = True
        await asyncio.sleep(chance() * 0.3)
        if chance() < 0.2:
            await self._roll_back(link, xid)
            self.branch = None
            raise ConnectionError  # The messages stay with this consumer until it leaves.
        branch.commits = True
        self._expect_the_move()
        self._count_as_acknowledged()
        if chance() < 0.25:
            raise ConnectionError
        await self._commit(link)

    async def _commit(self, link):
        self.branch.may_be_over = True
        await link.step(self.branch.xid, Step.COMMIT_TWO_PHASE)
        self.ledger.counts["XA branches committed in two phases"] += 1
        self.branch = None

    def _note(self, message):
        label, count = decode_map(message.properties)["label"], message.redeliveries + 1
        broker_id = message.message_id.producer, message.message_id.sequence
        self.ledger.receive((self._source, label), broker_id, count, _body(message))
        return label, count

    def _expect_the_move(self):
        for label, _ in self.branch.deliveries:
            self.ledger.sent.add((self._target, label))
            self.ledger.confirmed.add((self._target, label))
            self.ledger.finished.add((self._source, label))

    def _count_as_acknowledged(self):
        for label, count in self.branch.deliveries:
            self.ledger.acknowledge((self._source, label), count)


def _body(message):
    """A text begins with its length."""
    return (message.content or b"")[4 * isinstance(message, wire.TextMessage) :]


def _queue(stomp_name):
    return wire.Queue(stomp_name.removeprefix("/queue/"))
