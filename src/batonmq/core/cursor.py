"""Walks a queue in delivery order for one selector, reading bodies ahead as it goes.

It never goes over the same ground twice, so a match behind a million other messages costs one
pass, spread over many turns.
"""

import heapq
from typing import TYPE_CHECKING, Final, TypeAlias

from batonmq.core.backlog import IN_MEMORY, NEVER, READY, Chunk, Entry
from batonmq.core.consumer import Consumer, Selector
from batonmq.core.reads import MAX_READ_BYTES, MAX_READ_MESSAGES
from batonmq.model.message import Message

if TYPE_CHECKING:
    from batonmq.core.queue import Queue

_MIN_READ_AHEAD: Final = 32
_MAX_RETURNED: Final = 10_000

Found: TypeAlias = tuple[Chunk, int, Message]


class Cursor:
    def __init__(self, queue: "Queue", selector: Selector | None, browsing: bool = False) -> None:
        self.queue = queue
        self.selector = selector
        self.consumers: list[Consumer] = []
        self.budget = 0  # How many more messages it may look at in this turn.
        self.loading = False
        self.left_for_an_owner = False  # It has passed a match whose group another cursor serves.
        self._browsing = browsing
        self._last = queue.broker.state.last_number if browsing else NEVER
        self._passed: dict[int, int] = {}  # For each priority, the last number looked at.
        self._returned: dict[int, list[int]] = {}  # Heaps of passed numbers that are ready again.
        self._read_ahead: dict[int, Message] = {}

    def peek(self) -> Found | None:
        """The next match. None if there is none, the budget is spent or a body is on its way."""
        queue = self.queue
        while self.budget > 0:
            entry = self._next_entry()
            if entry is None:
                self._read_ahead = {}
                return None
            chunk, index = entry
            number = chunk.numbers[index]
            is_late = chunk.deadlines is not None and 0 < chunk.deadlines[index] <= queue.broker.now
            if is_late and queue.may_expire(entry):
                self.budget -= 1
                self.step_past(chunk.priority, number)
                if chunk.status[index] == READY:
                    queue.broker.dead_letters.expire_later(queue, entry)
                continue
            message = queue.at_hand(number) or self._read_ahead.get(number)
            if message is None:
                self._load(chunk, index)
                return None
            if self.selector is None or self.selector(message):
                return chunk, index, message
            self.budget -= 1
            self.step_past(chunk.priority, number)
        return None

    def step_past(self, priority: int, number: int) -> None:
        """Move beyond the message that `peek` last found."""
        if number > self._passed.get(priority, 0):
            self._passed[priority] = number
        elif (returned := self._returned.get(priority)) and returned[0] == number:
            heapq.heappop(returned)
        if self._read_ahead:
            self._read_ahead.pop(number, None)

    def reconsider(self, priority: int, number: int) -> None:
        if number > self._passed.get(priority, 0):
            return
        returned = self._returned.setdefault(priority, [])
        heapq.heappush(returned, number)
        if len(returned) > _MAX_RETURNED:
            self._passed[priority] = self._returned.pop(priority)[0] - 1

    def rewind(self) -> None:
        self._passed, self._returned, self.left_for_an_owner = {}, {}, False

    def _next_entry(self) -> Entry | None:
        backlog = self.queue.backlog
        for lane in backlog.lanes:
            returned = self._returned.get(lane.priority)
            while returned:
                entry = backlog.find(returned[0])
                if entry and entry[0].status[entry[1]] == READY:
                    return entry
                heapq.heappop(returned)
            entry = lane.next_entry(self._passed.get(lane.priority, 0), self._browsing)
            if entry and entry[0].numbers[entry[1]] <= self._last:
                return entry
        return None

    def _load(self, chunk: Chunk, start: int) -> None:
        if self.loading:
            return
        limit = MAX_READ_MESSAGES
        if self.selector is None:
            wanted = sum(max(consumer.credit, 0) for consumer in self.consumers)
            limit = min(max(wanted, _MIN_READ_AHEAD), limit)
        numbers, spans, size = [], [], 0
        for index in range(start, len(chunk.status)):
            status = chunk.status[index]
            visible = status == READY or (status and self._browsing)
            if visible and chunk.positions[index] != IN_MEMORY:
                numbers.append(chunk.numbers[index])
                spans.append((chunk.positions[index], chunk.sizes[index]))
                size += chunk.sizes[index]
                if size >= MAX_READ_BYTES or len(numbers) == limit:
                    break

        def arrived(messages: list[Message]) -> None:
            self.loading = False
            self._read_ahead = dict(zip(numbers, messages, strict=True))
            self.queue.broker.dirty[self.queue] = None

        self.loading = True
        self.queue.broker.reads.request(spans, arrived)
