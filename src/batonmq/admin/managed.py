"""The broker, as the admin port sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Protocol, TypeVar

from batonmq.admin.shapes import Status
from batonmq.config.listeners import Listener
from batonmq.config.schema import Config
from batonmq.core.broker import Broker
from batonmq.core.queue import Queue, span_of
from batonmq.core.records import UnreadableRecord, read_message
from batonmq.core.state import State
from batonmq.ha.board import RoleBoard
from batonmq.journal.base import Damaged
from batonmq.model.errors import Refused, quoted
from batonmq.model.message import Message
from batonmq.model.position import Span
from batonmq.protocols.base import Handler

_CHECK_SECONDS: Final = 0.1

T = TypeVar("T")


class NotMaster(Refused):
    pass


class NotFound(Refused):
    pass


class Engine(Protocol):
    broker: Broker
    accepting: bool
    commits: int
    commit_seconds: float

    def commit_histogram(self) -> list[tuple[float, int]]:
        """Bounds in seconds, and how many commits took no longer."""

    def wake(self) -> None: ...

    async def durable(self) -> None: ...


class Client(Protocol):
    address: str
    listener: Listener
    protocol: str | None
    handler: Handler | None
    congested: bool


class Managed(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def board(self) -> RoleBoard: ...

    @property
    def engine(self) -> Engine | None:
        """While it is master."""

    @property
    def state(self) -> State: ...

    @property
    def uptime(self) -> float: ...

    def clients(self) -> Sequence[Client]: ...

    async def status(self, *, detailed: bool) -> Status: ...

    async def standby_is_ready(self) -> bool | None:
        """Whether another broker could take over from this master. None if that is not known."""

    async def hand_over(self) -> None: ...

    async def promote(self) -> None: ...


class Master:
    """One term as master. Every call raises `NotMaster` once that term is over."""

    def __init__(self, managed: Managed) -> None:
        if (engine := managed.engine) is None:
            raise NotMaster(
                f"this broker is not the master ({managed.board.reason}); ask the master"
            )
        self._managed, self._engine = managed, engine

    def core(self) -> Broker:
        """Call it again after each `await`, before changing anything."""
        if self._managed.engine is not self._engine or not self._engine.accepting:
            raise _term_over()
        self._engine.wake()
        return self._engine.broker

    async def change(self, act: Callable[[Broker], T]) -> T:
        """Run `act` on the core, and return once what it did is durable."""
        outcome = act(self.core())
        await self._within_term(self._engine.durable())
        return outcome

    async def read(self, queue: Queue, numbers: Sequence[int]) -> dict[int, Message]:
        """Those that are in the queue now, in the same order. The caller bounds their size."""
        found = await self.read_all([(queue, number) for number in numbers])
        return {n: message for n, message in zip(numbers, found, strict=True) if message}

    async def read_all(self, wanted: Sequence[tuple[Queue, int]]) -> list[Message | None]:
        broker = self.core()
        messages = [queue.at_hand(number) for queue, number in wanted]
        spans: dict[int, Span] = {}
        for place, (queue, number) in enumerate(wanted):
            if messages[place] is None and (entry := queue.backlog.find(number)):
                spans[place] = span_of(entry)
        if spans:
            arrived: asyncio.Future[list[bytes]] = asyncio.get_running_loop().create_future()
            broker.reads.request_raw(
                list(spans.values()),
                lambda records: None if arrived.done() else arrived.set_result(records),
            )
            records = await self._within_term(arrived)
            for (place, span), record in zip(spans.items(), records, strict=True):
                try:
                    messages[place] = read_message(record, span[0])
                except UnreadableRecord as error:
                    raise Damaged(
                        f"a message of {quoted(wanted[place][0].key)} is damaged ({error}); "
                        "run `batonmq journal verify`"
                    ) from None
        return messages

    async def _within_term(self, work: Awaitable[T]) -> T:
        """An engine that has ended answers nobody. The lease bounds how long one can hang."""
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_CHECK_SECONDS))[0]:
                if self._managed.engine is not self._engine:
                    raise _term_over()
            return task.result()
        finally:
            task.cancel()


def _term_over() -> NotMaster:
    return NotMaster(
        "this broker stopped being the master, so the work may be only partly done; "
        "check on the new master"
    )
