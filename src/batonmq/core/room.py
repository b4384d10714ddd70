"""Holds producers back while a destination or the store is full.

Only sends wait, each behind earlier ones to the same destination. Acknowledgements and traffic
to other destinations go on, even on the same connection, since they are what makes room.
"""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from batonmq.core.queue import Queue
from batonmq.model.errors import NoRoom, Refused, quoted

if TYPE_CHECKING:
    from batonmq.core.broker import Broker

MAX_HELD_BYTES: Final = 8 * 1024 * 1024  # For one connection. Beyond it, its socket is not read.
_FLOWING_BYTES: Final = 64 * 1024

# Called with the caller's token, and None or the refusal. A reply may be written at once: the
# server releases it when what it confirms is durable.
Done: TypeAlias = Callable[[Any, Refused | None], None]
# Does the work and returns None, or returns why it must wait, or raises `Refused`.
Attempt: TypeAlias = Callable[[], str | None]


class Room:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self.disk_full = False
        self.store_full = False
        self.freed = False  # Something has changed that may let a held send through.
        self.lines: dict[HeldSends, None] = {}
        self.leeway = 0  # How many more bytes copies may add to a full disk.

    @property
    def shortage(self) -> str | None:
        if self.disk_full:
            return "the store's disk is full; free some space, or consume messages"
        if self.store_full:
            return "the store has reached store.limit; consume messages, or raise the limit"
        return None

    @property
    def may_copy(self) -> bool:
        """Whether the broker may move messages by itself. A full disk's reserve is for acks."""
        return not self.disk_full or self._broker.log.size < self.leeway

    def lacking(self, queues: list[Queue], *, moving: bool, stored: bool = True) -> str | None:
        """Why these queues cannot take a message now.

        A transaction that is `moving` frees as much as it adds, and may be the only thing that
        can free anything, so it may pass the store's limit and fill a queue to twice its own.
        """
        if (self.disk_full or self.store_full) and stored and not moving:
            flowing = not self.disk_full and queues and all(map(_is_flowing, queues))
            if not flowing:
                return self.shortage
        for queue in queues:
            rules, backlog, slack = queue.rules, queue.backlog, 2 if moving else 1
            if 0 < rules.max_size * slack <= backlog.size:
                return _full(queue, "max_size")
            if 0 < rules.max_messages * slack <= backlog.count:
                return _full(queue, "max_messages")
        return None

    def retry(self) -> None:
        self.freed = False
        for line in list(self.lines):
            line.retry()


def _is_flowing(queue: Queue) -> bool:
    """One full queue must not stop those whose consumers keep up."""
    return bool(queue.dispatcher.consumers) and queue.backlog.size < _FLOWING_BYTES


def _full(queue: Queue, limit: str) -> str:
    reason = f"{quoted(queue.key)} has reached {limit}; consume from it, or raise the limit"
    if queue.rules.when_full == "refuse":
        raise NoRoom(reason)
    return reason


class _Held:
    def __init__(
        self, attempt: Attempt, done: Done, token: object, size: int, deadline: float
    ) -> None:
        self.attempt, self.done, self.token = attempt, done, token
        self.size, self.deadline = size, deadline


class HeldSends:
    """What one connection is waiting to send."""

    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self.by_destination: dict[str, deque[_Held]] = {}
        self.size = 0
        self._when_empty: list[Callable[[], None]] = []

    def submit(self, key: str, attempt: Attempt, done: Done, token: object, size: int) -> None:
        broker = self._broker
        held = _Held(
            attempt, done, token, size, broker.timers.uptime + broker.config.store.full_wait
        )
        if key in self.by_destination or not self._settle(held):
            self.by_destination.setdefault(key, deque()).append(held)
            self.size += size
            broker.room.lines[self] = None

    def when_empty(self, then: Callable[[], None]) -> None:
        if self.by_destination:
            self._when_empty.append(then)
        else:
            then()

    def retry(self) -> None:
        for key, line in list(self.by_destination.items()):
            # A callback may close the connection, which abandons everything.
            while line and self._settle(line[0]) and self.by_destination:
                self.size -= line.popleft().size
            if not self.by_destination:
                return
            if not line:
                del self.by_destination[key]
        if not self.by_destination:
            callbacks = self._when_empty
            self.abandon()
            for then in callbacks:
                then()

    def abandon(self) -> None:
        self.by_destination, self.size, self._when_empty = {}, 0, []
        self._broker.room.lines.pop(self, None)

    def _settle(self, held: _Held) -> bool:
        broker = self._broker
        try:
            reason = held.attempt()
            if reason is not None and broker.timers.uptime >= held.deadline:
                raise NoRoom(f"no room after {broker.config.store.full_wait:g} s: {reason}")
        except Refused as refusal:
            held.done(held.token, refusal)
            return True
        if reason is None:
            held.done(held.token, None)
        return reason is None
