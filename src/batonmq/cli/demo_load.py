"""The demo's traffic: numbered messages, and the books that account for each."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from typing import Final

from batonmq.client import AsyncClient, Message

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

    @property
    def lost(self) -> int:
        return len(self.confirmed - self.received.keys())

    @property
    def balanced(self) -> bool:
        faults = self.lost + self.stored_twice + self.damaged + self.unflagged_repeats
        return bool(self.confirmed) and not faults

    def enter(self, message: Message) -> None:
        number = int(message.headers["number"])
        if message.body != body_of(number):
            self.damaged += 1
        if number not in self.received:
            self.received[number] = message.id
        elif self.received[number] != message.id:
            self.stored_twice += 1
        elif message.redelivered:
            self.flagged_repeats += 1
        else:
            self.unflagged_repeats += 1


def body_of(number: int) -> bytes:
    return (b"order %d;" % number * MESSAGE_SIZE)[:MESSAGE_SIZE]


class Load:
    def __init__(self, url: str) -> None:
        self.books = Books()
        self._producer = AsyncClient(url, heartbeat=HEARTBEAT)
        self._consumer = AsyncClient(url, heartbeat=HEARTBEAT)
        self._numbers = itertools.count(1)
        self._sending = True
        self._first_confirm: dict[str | None, float] = {}

    async def run(self) -> None:
        """Ends after `finish`, once the queue is empty."""
        async with self._producer, self._consumer, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._consume())
            await asyncio.wait([tasks.create_task(self._produce()) for _ in range(SENDERS)])
            await self._producer.send(QUEUE, LAST)

    def finish(self) -> None:
        self._sending = False

    async def next_confirm_from(self, address: str) -> float:
        """Wait for that broker to confirm a send. Returns `time.monotonic()` when it did."""
        self._first_confirm.pop(address, None)
        while address not in self._first_confirm:
            await asyncio.sleep(0.01)
        return self._first_confirm[address]

    async def _produce(self) -> None:
        while self._sending:
            number = next(self._numbers)
            await self._producer.send(QUEUE, body_of(number), headers={"number": number})
            self.books.confirmed.add(number)
            self._first_confirm.setdefault(self._producer.broker, time.monotonic())

    async def _consume(self) -> None:
        books = self.books
        async for message in await self._consumer.subscribe(QUEUE):
            if message.body == LAST.encode():
                if await self._consumer.ack(message, wait=True):
                    return
                continue
            books.enter(message)
            await self._consumer.ack(message)
            while self._sending and len(books.confirmed) - len(books.received) < BACKLOG:
                await asyncio.sleep(0.01)
