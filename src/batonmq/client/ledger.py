"""Numbered messages, and the books that account for each: the demo's and the drill's traffic."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from typing import Final, Unpack

from batonmq.client.asynchronous import AsyncClient, ConnectOptions
from batonmq.client.connection import Connection
from batonmq.client.message import Message
from batonmq.model.errors import BatonError

QUEUE: Final = "orders"
SENDERS: Final = 32
MESSAGE_SIZE: Final = 1024
BACKLOG: Final = 2000  # The consumer stays this far behind, so there is always something to lose.
HEARTBEAT: Final = 0.5
LAST: Final = "that was all"


@dataclass
class Books:
    confirmed: set[int] = field(default_factory=set, repr=False)
    # The id that the broker gave to each number.
    received: dict[int, str] = field(default_factory=dict, repr=False)
    stored_twice: int = 0
    damaged: int = 0
    flagged_repeats: int = 0
    unflagged_repeats: int = 0
    reordered: int = 0  # First seen after one that its sender sent only once it was confirmed.
    last_confirm: float | None = None
    outage: float = 0  # The most seconds from one confirm to the next.
    _latest: dict[str, int] = field(default_factory=dict, repr=False)  # For each sender.

    @property
    def lost(self) -> int:
        return len(self.confirmed - self.received.keys())

    @property
    def balanced(self) -> bool:
        faults = self.lost + self.stored_twice + self.damaged + self.unflagged_repeats
        return bool(self.confirmed) and not faults

    def confirm(self, number: int, now: float) -> None:
        self.confirmed.add(number)
        if self.last_confirm is not None:
            self.outage = max(self.outage, now - self.last_confirm)
        self.last_confirm = now

    def enter(self, message: Message) -> None:
        number = int(message.headers["number"])
        if message.body != body_of(number):
            self.damaged += 1
        if number not in self.received:
            self.received[number] = message.id
            sender = message.headers["sender"]
            if number < self._latest.get(sender, 0):
                self.reordered += 1
            else:
                self._latest[sender] = number
        elif self.received[number] != message.id:
            self.stored_twice += 1
        elif message.redelivered:
            self.flagged_repeats += 1
        else:
            self.unflagged_repeats += 1


def body_of(number: int) -> bytes:
    return (b"order %d;" % number * MESSAGE_SIZE)[:MESSAGE_SIZE]


@dataclass(frozen=True)
class Pace:
    senders: int = SENDERS
    pause: float = 0  # Seconds, after each confirm.
    backlog: int = BACKLOG


class Load:
    def __init__(
        self,
        url: str,
        queue: str = QUEUE,
        pace: Pace | None = None,
        **options: Unpack[ConnectOptions],
    ) -> None:
        self.books = Books()
        self.connections: list[str] = []  # Each `host:port` that the senders have used, in turn.
        self._queue = queue
        self._pace = pace or Pace()
        options.setdefault("heartbeat", HEARTBEAT)
        self._producer = AsyncClient(url, **options)
        self._consumer = AsyncClient(url, **options)
        self._producer._link.riders.append(_Route(self.connections))
        self._numbers = itertools.count(1)
        self._sending = True
        self._first_confirm: dict[str | None, float] = {}

    async def run(self) -> None:
        """Ends after `finish`, once the queue is empty."""
        async with self._producer, self._consumer, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._consume())
            senders = range(self._pace.senders)
            await asyncio.wait([tasks.create_task(self._produce(each)) for each in senders])
            await self._producer.send(self._queue, LAST)

    def finish(self) -> None:
        self._sending = False

    async def next_confirm_from(self, address: str) -> float:
        """Wait for that broker to confirm a send. Returns `time.monotonic()` when it did."""
        self._first_confirm.pop(address, None)
        while address not in self._first_confirm:
            await asyncio.sleep(0.01)
        return self._first_confirm[address]

    async def _produce(self, sender: int) -> None:
        while self._sending:
            number = next(self._numbers)
            headers = {"number": number, "sender": sender}
            await self._producer.send(self._queue, body_of(number), headers=headers)
            now = time.monotonic()
            self.books.confirm(number, now)
            self._first_confirm.setdefault(self._producer.broker, now)
            if self._pace.pause:
                await asyncio.sleep(self._pace.pause)

    async def _consume(self) -> None:
        books, backlog = self.books, self._pace.backlog
        async for message in await self._consumer.subscribe(self._queue):
            if message.body == LAST.encode():
                if await self._consumer.ack(message, wait=True):
                    return
                continue
            books.enter(message)
            await self._consumer.ack(message)
            while self._sending and len(books.confirmed) - len(books.received) < backlog:
                await asyncio.sleep(0.01)


@dataclass
class _Route:
    addresses: list[str]

    def attach(self, connection: Connection) -> None:
        self.addresses.append(connection.uri.address)

    def fail(self, error: BatonError) -> None:
        """The senders raise it."""
