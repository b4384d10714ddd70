"""Sends that are not confirmed yet. They are written again, in order, to each new connection."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Final

from batonmq.client.connection import Connection
from batonmq.client.errors import ConnectionLost, OutcomeUnknown
from batonmq.client.message import Outgoing
from batonmq.model.errors import BatonError

# Far fewer than the broker's duplicate window, which must still hold each one that is resent.
MAX_MESSAGES: Final = 1000
MAX_BYTES: Final = 16 * 1024 * 1024


@dataclass(eq=False, slots=True)
class _Send:
    message: Outgoing
    waiter: asyncio.Future[None] | None
    in_doubt: bool = False  # An earlier connection may have stored it.


class Outbox:
    def __init__(self) -> None:
        self._sends: dict[_Send, None] = {}
        self._bytes = 0
        self._shrunk = asyncio.Event()
        self._failure: BatonError | None = None  # The first, among sends nobody waits for.
        self._failures = 0

    @property
    def full(self) -> bool:
        return len(self._sends) >= MAX_MESSAGES or self._bytes >= MAX_BYTES

    async def wait_for_room(self) -> None:
        while self.full:
            await self._shrunk.wait()

    def add(
        self, connection: Connection, message: Outgoing, waiter: asyncio.Future[None] | None
    ) -> None:
        send = _Send(message, waiter)
        self._sends[send] = None
        self._bytes += len(message.body)
        self._write(connection, send)

    async def flush(self) -> None:
        for send in list(self._sends):
            while send in self._sends:
                await self._shrunk.wait()
        self.raise_failure()

    def raise_failure(self) -> None:
        if self._failure is None:
            return
        failure, count = self._failure, self._failures
        self._failure, self._failures = None, 0
        sends = "a pipelined send" if count == 1 else f"{count} pipelined sends"
        raise type(failure)(f"{sends} failed: {failure}")

    def attach(self, connection: Connection) -> None:
        for send in self._sends:
            send.in_doubt = True
            self._write(connection, send)

    def fail(self, error: BatonError) -> None:
        for send in list(self._sends):
            send.in_doubt = True
            self._finish(send, error)

    def _write(self, connection: Connection, send: _Send) -> None:
        connection.call("SEND", *send.message).add_done_callback(partial(self._answered, send))

    def _answered(self, send: _Send, reply: asyncio.Future[None]) -> None:
        error = reply.exception()
        if send in self._sends and not isinstance(error, ConnectionLost):
            assert error is None or isinstance(error, BatonError)
            self._finish(send, error)

    def _finish(self, send: _Send, error: BatonError | None) -> None:
        del self._sends[send]
        self._bytes -= len(send.message.body)
        self._shrunk.set()
        self._shrunk.clear()
        if error is not None and send.in_doubt:
            error = OutcomeUnknown(
                "a message may or may not be stored, so only one with a duplicate_id is safe to "
                f"send again: {error}"
            )
        if send.waiter is None:
            if error is not None:
                self._failures += 1
                # A doubt outranks a refusal, which would promise that nothing was stored.
                if self._failure is None or send.in_doubt:
                    self._failure = error
        elif not send.waiter.done():
            if error is None:
                send.waiter.set_result(None)
            else:
                send.waiter.set_exception(error)
