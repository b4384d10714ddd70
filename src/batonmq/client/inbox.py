"""The state of a subscription, which outlives its connections."""

import asyncio
from collections import deque
from typing import Final

from batonmq.client.connection import Connection
from batonmq.client.errors import ConnectionLost
from batonmq.client.link import Link
from batonmq.client.message import Message, incoming
from batonmq.model.errors import BatonError

DURABLE: Final = "activemq.subscriptionName"


class Inbox:
    """What one subscription has received and not yet acknowledged."""

    def __init__(self, link: Link, headers: dict[str, str]) -> None:
        self.waiting: deque[Message] = deque()
        self.unacknowledged: set[Message] = set()
        self.connection: Connection | None = None
        self.changed = asyncio.Event()
        self.confirmed = False
        self.ended = False
        self.error: BatonError | None = None
        self._seen = ""  # The ack id of the last message handed to the program.
        self._link = link
        self._headers = headers
        self._fleeting = headers["destination"].startswith("/topic/") and DURABLE not in headers

    async def open(self) -> None:
        self.attach(await self._link.ready())
        self._link.riders.append(self)
        try:
            while not (self.confirmed or self.ended):
                await self.changed.wait()
        except asyncio.CancelledError:
            self._leave()
            raise
        if self.error is not None:
            raise self.error

    async def close(self) -> None:
        if left := self._leave():
            await asyncio.wait([left])

    def _leave(self) -> asyncio.Future[None] | None:
        connection = self.connection
        self._end(None)
        if connection is None:
            return None
        # The broker then neither flags nor blames what was only prefetched.
        left = connection.call(
            "UNSUBSCRIBE", {"id": self._headers["id"], "batonmq-seen": self._seen}
        )
        left.add_done_callback(asyncio.Future.exception)  # However it ends, the subscription has.
        return left

    def take(self) -> Message:
        message = self.waiting.popleft()
        if message in self.unacknowledged:
            self._seen = message._ack_id
        return message

    def holder_of(self, message: Message) -> Connection | None:
        """The connection that can still acknowledge `message`, if any."""
        alive = self.connection is not None and not self.connection.closed.is_set()
        return self.connection if alive and message in self.unacknowledged else None

    def attach(self, connection: Connection) -> None:
        # Ack ids die with their connection, and the broker delivers those messages again.
        # Only a plain topic subscription has no second chance, so it keeps what has arrived.
        if not self._fleeting:
            self.waiting.clear()
        self.unacknowledged.clear()
        self.connection, self._seen = connection, ""
        connection.subscriptions[self._headers["id"]] = self._deliver
        connection.call("SUBSCRIBE", self._headers).add_done_callback(self._answered)

    def fail(self, error: BatonError) -> None:
        if self._link.closed:
            self._leave()
        else:
            self._end(error)

    def _answered(self, reply: asyncio.Future[None]) -> None:
        error = reply.exception()
        if error is None:
            self.confirmed = True
            self._wake()
        elif isinstance(error, BatonError) and not isinstance(error, ConnectionLost):
            self._end(error)

    def _deliver(self, headers: dict[str, str], body: bytes) -> None:
        message = incoming(headers, body, self)
        self.unacknowledged.add(message)
        self.waiting.append(message)
        self._wake()

    def _end(self, error: BatonError | None) -> None:
        if self.ended:
            return
        self.ended, self.error = True, error
        self._link.riders.remove(self)
        if self.connection is not None:
            self.connection.subscriptions.pop(self._headers["id"], None)
        self.connection = None
        self.waiting.clear()
        self.unacknowledged.clear()
        self._wake()

    def _wake(self) -> None:
        self.changed.set()
        self.changed.clear()
