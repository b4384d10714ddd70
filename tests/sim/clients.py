"""STOMP clients that fail over, and write all they are told into a ledger."""

import asyncio
import itertools
from collections import deque
from contextlib import suppress

from batonmq.wire.stomp import FrameReader, encode_frame

PATIENCE = 1.0  # For an answer, before trying another broker.


class Refusal(Exception):
    pass


def body_of(label, size):
    return (f"{label} ".encode() * size)[:size]


class Conversation(asyncio.Protocol):
    """A client's end of a connection. Subclasses `take` the bytes, and know how to `log_in`."""

    def __init__(self):
        self.messages = deque()
        self._news = asyncio.Event()
        self._lost = False

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, exc):
        self._lost = True
        self._news.set()

    def data_received(self, data):
        self.take(data)
        self._news.set()

    async def wait_until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                if self._lost:
                    raise ConnectionError
                self._news.clear()
                await self._news.wait()


class Link(Conversation):
    def __init__(self):
        super().__init__()
        self._reader = FrameReader(1 << 30)
        self._answers = {}
        self._receipts = itertools.count()

    async def log_in(self, name):
        self.tell("CONNECT", {"accept-version": "1.2", "client-id": name, "batonmq-token": name})
        await self.answer("CONNECTED")

    def take(self, data):
        self._reader.feed(data)
        while frame := self._reader.next_frame():
            command, headers, body = frame
            if command == "MESSAGE":
                self.messages.append((headers, body))
            elif command == "CONNECTED":
                self._reader.version = headers["version"]
                self._answers[command] = None
            else:
                self._answers[headers.get("receipt-id")] = headers.get("message")

    def tell(self, command, headers, body=b""):
        self.transport.write(encode_frame(command, headers, body))

    def ask(self, command, headers, body=b""):
        receipt = str(next(self._receipts))
        self.tell(command, headers | {"receipt": receipt}, body)
        return receipt

    async def answer(self, receipt):
        await self.wait_until(lambda: receipt in self._answers)
        if refusal := self._answers.pop(receipt):
            raise Refusal(refusal)


class Client:
    """Runs `work` on a connection to the master, again and again until it returns."""

    speaks = Link
    redial_pause = 0.02

    def __init__(self, group, name):
        self.name = name
        self.group, self.ledger, self.random = group, group.ledger, group.world.random
        self.refusals = []
        self._process = group.world.spawn(name)
        self._task = None

    def start(self):
        self._task = self._process.start(self._run())
        return self

    def stop(self):
        self._task.cancel()

    def is_done(self):
        return self._task.done()

    async def _run(self):
        loop = asyncio.get_running_loop()
        for address in itertools.cycle(self.group.addresses):
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    _, link = await loop.create_connection(self.speaks, *address)
                try:
                    await link.log_in(self.name)
                    return await self.work(link)
                except Refusal as refusal:
                    self.refusals.append(str(refusal))
                finally:
                    link.transport.close()
            await asyncio.sleep(self.redial_pause)

    async def work(self, link):
        raise NotImplementedError


class Producer(Client):
    """Sends bursts, each as a transaction or else pipelined, and repeats what is unconfirmed."""

    def __init__(
        self, group, name, destination, mailboxes=None, *, count=None, pause=0.1, size=1500
    ):
        super().__init__(group, name)
        self.transacted = False
        self._destination, self._mailboxes = destination, mailboxes or [destination]
        self._labels = (f"{name}-{n}" for n in itertools.islice(itertools.count(), count))
        self._pause, self._size = pause, size
        self._burst = []

    def finish(self):
        """Begin nothing new."""
        self._labels = iter(())

    async def work(self, link):
        while self._burst or self._new_burst():
            await (self._commit(link) if self.transacted else self._pipeline(link))
            await asyncio.sleep(self.random.uniform(0, self._pause))

    def _new_burst(self):
        self._burst = list(itertools.islice(self._labels, self.random.randint(1, 4)))
        self.ledger.sent.update(itertools.product(self._mailboxes, self._burst))
        return self._burst

    def _frame(self, label, headers):
        body = body_of(label, self.random.randrange(self._size))
        return {
            "destination": self._destination,
            "persistent": "true",
            "label": label,
        } | headers, body

    async def _pipeline(self, link):
        frames = [self._frame(label, {"_AMQ_DUPL_ID": label}) for label in self._burst]
        for receipt in [link.ask("SEND", *frame) for frame in frames]:
            await link.answer(receipt)
            self._confirm([self._burst.pop(0)])

    async def _commit(self, link):
        transaction = {"transaction": "t"}
        link.tell("BEGIN", transaction)
        for label in self._burst:
            link.tell("SEND", *self._frame(label, transaction))
        await link.answer(link.ask("COMMIT", transaction | {"_AMQ_DUPL_ID": self._burst[0]}))
        self._confirm(self._burst)
        self._burst = []

    def _confirm(self, labels):
        self.ledger.confirmed.update(itertools.product(self._mailboxes, labels))


class Consumer(Client):
    """With `durable`, its mailbox is its own name."""

    def __init__(self, group, name, destination, *, durable=False, pause=0.02):
        super().__init__(group, name)
        self.is_subscribed = False
        self.mailbox = name if durable else destination
        self._pause = pause
        self._headers = {"id": "s", "destination": destination, "ack": "client-individual"}
        self._headers["activemq.prefetchSize"] = "8"
        if durable:
            self._headers["activemq.subscriptionName"] = name

    async def work(self, link):
        await link.answer(link.ask("SUBSCRIBE", self._headers))
        self.is_subscribed = True
        while True:
            await link.wait_until(lambda: link.messages)
            taken = [self._note(*link.messages.popleft()) for _ in range(len(link.messages))]
            await asyncio.sleep(self.random.uniform(0, self._pause))
            if await self.settle(link, [(headers, body) for headers, body, _ in taken]):
                for headers, _, serial in taken:
                    self.ledger.acknowledge((self.mailbox, headers["label"]), serial)

    async def settle(self, link, messages):
        """Returns whether the acknowledgements were confirmed."""
        wants_receipt = self.random.random() < 0.5
        for headers, _ in messages[:-1]:
            link.tell("ACK", {"id": headers["ack"]})
        last = {"id": messages[-1][0]["ack"]}
        if wants_receipt:
            await link.answer(link.ask("ACK", last))
        else:
            link.tell("ACK", last)
        return wants_receipt

    def _note(self, headers, body):
        epoch, _, tag = map(int, headers["ack"].split("-"))
        self.ledger.deliver(
            (self.mailbox, headers["label"]),
            headers["message-id"],
            (epoch, tag),
            redelivered=headers.get("redelivered") == "true",
            intact=body == body_of(headers["label"], len(body)),
        )
        return headers, body, (epoch, tag)


class Mover(Consumer):
    """Moves messages between queues. It has no duplicate ids: only atomicity keeps the count."""

    def __init__(self, group, name, source, target):
        super().__init__(group, name, source)
        self._target = target

    async def settle(self, link, messages):
        transaction = {"transaction": "t"}
        link.tell("BEGIN", transaction)
        for headers, body in messages:
            label = headers["label"]
            self.ledger.sent.add((self._target, label))
            self.ledger.confirmed.add((self._target, label))  # Now or by a later attempt.
            moved = {"destination": self._target, "persistent": "true", "label": label}
            link.tell("ACK", transaction | {"id": headers["ack"]})
            link.tell("SEND", transaction | moved, body)
        await link.answer(link.ask("COMMIT", transaction))
        return True
