"""Reads a queue through a cursor as a Spark query does, and reads some batches again."""

import asyncio

from batonmq.core.records import read_messages
from batonmq.wire.link import spark as wire
from batonmq.wire.link.framing import (
    OPENING,
    Failure,
    Hello,
    LinkReader,
    Ping,
    Welcome,
    decoder_for,
    encode_frame,
)
from tests.sim.clients import Client, Conversation
from tests.sim.ledger import Broken

_REPLIES = decoder_for(wire.REPLIES | Welcome)


class SparkLink(Conversation):
    def __init__(self):
        super().__init__()
        self._reader = LinkReader(_REPLIES, 1 << 30, called=False)

    async def log_in(self, name):
        self.transport.write(OPENING)
        await self.call(Hello(wire.SERVICE))

    def take(self, data):
        self._reader.feed(data)
        while (frame := self._reader.next_frame()) is not None:
            if not isinstance(frame, Ping):
                self.messages.append(frame)

    async def call(self, request):
        self.transport.write(encode_frame(request))
        await self.wait_until(lambda: self.messages)
        if isinstance(reply := self.messages.popleft(), Failure):
            raise Broken(f"{request} was refused: {reply.message}")
        return reply


class Stream(Client):
    """Each offset must name one message for ever, and each message must have one offset."""

    speaks = SparkLink

    def __init__(self, group, name, queue):
        super().__init__(group, name)
        self._queue = queue
        self._grip = None
        self._start = self._stop = 0  # The batch that is in its checkpoint.
        self._labels = {}  # By offset.

    async def work(self, link):
        if self._grip is None:
            queue = self._queue.replace("/queue/", "queue://")
            self._grip = (await link.call(wire.Attach(self.name, queue, "query", None, False))).grip
        while True:
            if self._start == self._stop:
                standing = await link.call(wire.Claim(self._grip, self._start + 6, None))
                self._stop = max(min(standing.head, self._start + 6), self._start)
            if self._start < self._stop:
                await link.call(wire.Plan(self._grip, self._start, self._stop))
                await self._read(link)
            await asyncio.sleep(self.random.uniform(0.05, 0.3))
            if self._start < self._stop:
                if self.random.random() < 0.2:
                    raise ConnectionError  # As when a task fails.
                batch, self._start = range(self._start, self._stop), self._stop
                self.ledger.finished.update((self._queue, self._labels[at]) for at in batch)
            await link.call(wire.Release(self._grip, self._start))

    async def _read(self, link):
        grip, at = self._grip, self._start
        while at < self._stop:
            got = await link.call(wire.Fetch(grip.cursor, grip.incarnation, at, self._stop, False))
            messages = read_messages(b"".join(got.pieces))
            if got.offsets != list(range(at, got.resume)):
                raise Broken(f"offsets {at} to {got.resume} came as {got.offsets}")
            for offset, message in zip(got.offsets, messages, strict=True):
                self._note(offset, message)
            at = got.resume

    def _note(self, offset, message):
        label = message.properties["label"]
        if offset not in self._labels:
            self._labels[offset] = label
            # A second offset for it would be a second first delivery.
            self.ledger.receive((self._queue, label), message.id, 1, message.body or b"")
            self.ledger.counts["messages claimed"] += 1
        elif self._labels[offset] == label:
            self.ledger.counts["messages claimed, and read again"] += 1
        else:
            raise Broken(f"offset {offset} was {self._labels[offset]}, and is now {label}")
