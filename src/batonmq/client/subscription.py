"""A subscription, as asyncio programs use it."""

import asyncio
from contextlib import suppress
from typing import Self, TypedDict

from batonmq.client.inbox import Inbox
from batonmq.client.message import Headers, Message


class SubscribeOptions(TypedDict, total=False):
    selector: str | None
    durable: str | None  # The name of a durable topic subscription.
    prefetch: int
    headers: Headers | None


class AsyncSubscription:
    """Made by `AsyncClient.subscribe`. Iterate over it, or call `receive`."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    async def receive(self, timeout: float | None = None) -> Message | None:
        """The next message. None after `timeout` seconds, or once the subscription is closed."""
        inbox = self._inbox
        if not inbox.waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not (inbox.waiting or inbox.ended):
                        await inbox.changed.wait()
        if inbox.error is not None:
            raise inbox.error.with_traceback(None)
        return inbox.take() if inbox.waiting else None

    async def close(self) -> None:
        """Give back what is not acknowledged. A durable subscription goes on collecting."""
        await self._inbox.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        message = await self.receive()
        if message is None:
            raise StopAsyncIteration
        return message

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
