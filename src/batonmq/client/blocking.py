"""The blocking client: the asyncio one, on a thread of its own.

That thread keeps beating and reconnecting however long the program spends on a message.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from typing import Any, Self, TypeVar, Unpack

from batonmq.client.asynchronous import CLOSE_TIMEOUT, DEFAULT_URL, AsyncClient, ConnectOptions
from batonmq.client.errors import NotConnected, OutcomeUnknown
from batonmq.client.message import Body, Message, SendOptions
from batonmq.client.subscription import AsyncSubscription, SubscribeOptions
from batonmq.client.transaction import AsyncTransaction

T = TypeVar("T")


class _LoopThread:
    def __init__(self) -> None:
        self.stopped = False
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="batonmq-client", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self.stopped or os.getpid() != self._process:
                work.close()
                raise NotConnected(
                    "the client is closed, or was made before a fork; make a new one"
                )
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise OutcomeUnknown("another thread closed the client during this call") from None
        except KeyboardInterrupt:
            future.cancel()
            raise

    def stop(self) -> None:
        with self._lock:
            if not self.stopped:
                self.stopped = True
                self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


class Subscription:
    """Made by `Client.subscribe`. See `AsyncSubscription`."""

    def __init__(self, thread: _LoopThread, inner: AsyncSubscription) -> None:
        self._thread = thread
        self._inner = inner

    def receive(self, timeout: float | None = None) -> Message | None:
        return None if self._thread.stopped else self._thread.run(self._inner.receive(timeout))

    def close(self) -> None:
        if not self._thread.stopped:
            self._thread.run(self._inner.close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        message = self.receive()
        if message is None:
            raise StopIteration
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Transaction:
    """Made by `Client.transaction`. See `AsyncTransaction`."""

    def __init__(self, thread: _LoopThread, inner: AsyncTransaction) -> None:
        self._thread = thread
        self._inner = inner

    def send(self, destination: str, body: Body, **options: Unpack[SendOptions]) -> None:
        self._inner.send(destination, body, **options)

    def ack(self, message: Message) -> None:
        self._inner.ack(message)

    def commit(self) -> None:
        self._thread.run(self._inner.commit())

    def rollback(self) -> None:
        self._inner.rollback()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._thread.run(self._inner.__aexit__(None))
        else:
            self.rollback()


class Client:
    """Connects when made. Threads may share it. Each method is `AsyncClient`'s, blocking."""

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[ConnectOptions]) -> None:
        self._inner = AsyncClient(url, **options)
        self._thread = _LoopThread()
        try:
            self._thread.run(self._inner.connect())
        except BaseException:
            self._thread.stop()
            raise

    @property
    def broker(self) -> str | None:
        return self._inner.broker

    def send(
        self, destination: str, body: Body, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> None:
        self._thread.run(self._inner.send(destination, body, wait=wait, **options))

    def flush(self) -> None:
        self._thread.run(self._inner.flush())

    def subscribe(self, destination: str, **options: Unpack[SubscribeOptions]) -> Subscription:
        inner = self._thread.run(self._inner.subscribe(destination, **options))
        return Subscription(self._thread, inner)

    def delete_durable(self, name: str) -> None:
        self._thread.run(self._inner.delete_durable(name))

    def ack(self, message: Message, *, wait: bool = False) -> bool:
        return self._thread.run(self._inner.ack(message, wait=wait))

    def reject(self, message: Message, *, wait: bool = False) -> bool:
        return self._thread.run(self._inner.reject(message, wait=wait))

    def transaction(self) -> Transaction:
        return Transaction(self._thread, self._inner.transaction())

    def close(self, timeout: float = CLOSE_TIMEOUT) -> None:
        self._finish(self._inner.close(timeout))

    def _finish(self, closing: Coroutine[Any, Any, None]) -> None:
        if self._thread.stopped:
            closing.close()
            return
        try:
            self._thread.run(closing)
        finally:
            self._thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._finish(self._inner.__aexit__(kind))
