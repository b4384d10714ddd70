"""Decides which consumer of a queue gets which message."""

import heapq
from collections import deque
from typing import TYPE_CHECKING, Final, TypeAlias

from batonmq.core.backlog import TAKEN, Chunk
from batonmq.core.consumer import Consumer, Delivery, SelectorKey
from batonmq.core.cursor import Cursor, Found
from batonmq.model.message import Message

if TYPE_CHECKING:
    from batonmq.core.queue import Queue

TURN_BUDGET: Final = 1000  # Messages that one queue may look at before others get a turn.
MAX_GROUPS: Final = 100_000  # Beyond it, the group that began first loses its owner.
MAX_PARKED_BYTES: Final = 4 * 1024 * 1024  # Set aside for one busy owner of groups.

# A heap of consumers with credit: highest priority first, then whoever has waited longest.
_Takers: TypeAlias = list[tuple[int, int, Consumer]]


class _Parked:
    """Messages that wait for their group's owner, so that other groups can flow past them."""

    def __init__(self) -> None:
        self.messages: deque[tuple[int, Message, int]] = deque()
        self.size = 0


class Dispatcher:
    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self.consumers: dict[Consumer, Cursor] = {}
        self._cursors: dict[SelectorKey, Cursor] = {}  # Consumers with one selector share one.
        self._browsers: dict[Consumer, Cursor] = {}
        self._exclusive: Consumer | None = None
        self._owners: dict[str, Consumer] = {}
        self._parked: dict[Consumer, _Parked] = {}

    def add(self, consumer: Consumer) -> None:
        consumer.queues[self._queue] = None
        self._queue.broker.dirty[self._queue] = None
        if consumer.options.browse:
            cursor = self._browsers[consumer] = Cursor(self._queue, consumer.selector, True)
        else:
            key = consumer.selector_key
            if key not in self._cursors:
                self._cursors[key] = Cursor(self._queue, consumer.selector)
            cursor = self.consumers[consumer] = self._cursors[key]
            if consumer.options.exclusive:
                self._choose_exclusive()
        cursor.consumers.append(consumer)

    def remove(self, consumer: Consumer) -> None:
        consumer.queues.pop(self._queue, None)
        self._browsers.pop(consumer, None)
        if (cursor := self.consumers.pop(consumer, None)) is None:
            return
        cursor.consumers.remove(consumer)
        if not cursor.consumers:
            del self._cursors[consumer.selector_key]
        for number, _, _ in self._parked.pop(consumer, _Parked()).messages:
            self._queue.put_back(number)
        if owned := [group for group, owner in self._owners.items() if owner is consumer]:
            for group in owned:
                del self._owners[group]
            self._rewind_other_than(cursor)
        if consumer is self._exclusive:
            self._choose_exclusive()
        if not self.consumers:
            self._queue.drop_cache()
        self._queue.broker.dirty[self._queue] = None

    def readers(self) -> list[Consumer]:
        return [*self.consumers, *self._browsers]

    def reconsider(self, priority: int, number: int) -> None:
        for cursor in self._cursors.values():
            cursor.reconsider(priority, number)

    def is_loading_for(self, consumer: Consumer) -> bool:
        cursor = self.consumers.get(consumer) or self._browsers.get(consumer)
        return cursor is not None and cursor.loading

    def spare_credit(self, selector: SelectorKey) -> int:
        """How many more messages this group's own consumers with that selector would take now."""
        cursor = self._cursors.get(selector)
        if cursor is None or cursor.loading or self._queue in self._queue.broker.dirty:
            return 0
        return sum(
            consumer.credit
            for consumer in cursor.consumers
            if consumer.can_take()
            and not consumer.options.forwards
            and self._exclusive in (None, consumer)
        )

    def run(self) -> bool:
        """Hand out what can be. True if the turn ended with work left."""
        if self._parked:
            self._unpark()
        unfinished = bool(self._browsers) and self._browse()
        active = {}
        for cursor in self._cursors.values():
            takers = [
                (-consumer.options.priority, consumer.served, consumer)
                for consumer in cursor.consumers
                if consumer.can_take() and self._exclusive in (None, consumer)
            ]
            if takers:
                heapq.heapify(takers)
                active[cursor] = takers
        if not active:
            return unfinished
        for cursor in active:
            cursor.budget = max(TURN_BUDGET // len(active), 16)
        cursors = list(active)
        if len(cursors) == 1:
            self._run_one(*active.popitem())
        else:
            self._run_many(active)
        return unfinished or any(cursor.budget <= 0 for cursor in cursors)

    def _run_one(self, cursor: Cursor, takers: _Takers) -> None:
        while (found := cursor.peek()) and self._offer(cursor, found, takers):
            pass

    def _run_many(self, active: dict[Cursor, _Takers]) -> None:
        """Serve the earliest message that any selector matches, so that none starves another."""
        while True:
            choices = [
                (-found[0].priority, found[0].numbers[found[1]], takers[0][:2], cursor, found)
                for cursor, takers in active.items()
                if (found := cursor.peek())
            ]
            if not choices:
                return
            active = {choice[3]: active[choice[3]] for choice in choices}
            *_, cursor, found = min(choices)
            if not self._offer(cursor, found, active[cursor]):
                del active[cursor]

    def _offer(self, cursor: Cursor, found: Found, takers: _Takers) -> bool:
        """Give a message to the first taker or its group's owner. False if the cursor must wait."""
        chunk, index, message = found
        while not takers[0][2].can_take():
            heapq.heappop(takers)
            if not takers:
                return False
        consumer, number, opens_group = takers[0][2], chunk.numbers[index], False
        cursor.budget -= 1
        if message.group is not None and self._exclusive is None:
            owner = self._owner_for(message.group, message, consumer)
            opens_group = owner is consumer and message.group not in self._owners
            is_new = self._owners.get(message.group) is not owner
            if is_new and self._open_group(message.group, owner):
                return True  # Stepping on from here would undo the rewinding.
            if owner.accepts(message):
                if self.consumers[owner] is not cursor:
                    cursor.step_past(chunk.priority, number)  # The owner's cursor keeps the order.
                    cursor.left_for_an_owner = True
                    return True
                if owner in self._parked or not owner.can_take():
                    return self._park(owner, cursor, found)
                consumer = owner
        cursor.step_past(chunk.priority, number)
        self._hand(consumer, chunk, index, message, opens_group)
        if consumer is takers[0][2]:
            heapq.heapreplace(takers, (takers[0][0], consumer.served, consumer))
        return True

    def _hand(
        self, consumer: Consumer, chunk: Chunk, index: int, message: Message, opens_group: bool
    ) -> None:
        queue, number = self._queue, chunk.numbers[index]
        chunk.status[index] = TAKEN
        queue.uncache(number)
        if not consumer.options.forwards:
            queue.delivered(number)
        if message.group_sequence < 0 and message.group is not None:
            owner = self._owners.pop(message.group, None)
            if owner is not None:
                self._rewind_other_than(self.consumers[owner])
        count = chunk.counts[index] + 1
        consumer.take(Delivery(consumer, queue, number, count, message.id, opens_group), message)

    def _owner_for(self, group: str, message: Message, taker: Consumer) -> Consumer:
        """A group leaves only if no consumer here wants it, or it could bounce for ever."""
        owner = self._owners.get(group)
        arrived = message.travel is not None and message.travel.heading == self._queue.broker.group
        if (owner or taker).options.forwards and (owner is None or arrived):
            own = (each for each in self.consumers if not each.options.forwards)
            return next((each for each in own if each.accepts(message)), owner or taker)
        return owner or taker

    def _open_group(self, group: str, owner: Consumer) -> bool:
        """True if a cursor was rewound."""
        rewound = False
        if group in self._owners or len(self._owners) >= MAX_GROUPS:
            replaced = group if group in self._owners else next(iter(self._owners))
            rewound = self._rewind_other_than(self.consumers[self._owners.pop(replaced)])
        self._owners[group] = owner
        return rewound

    def _rewind_other_than(self, own: Cursor) -> bool:
        """A group has lost its owner, and other cursors may have passed its messages by."""
        others = [c for c in self._cursors.values() if c is not own and c.left_for_an_owner]
        for cursor in others:
            cursor.rewind()
            self._queue.broker.dirty[self._queue] = None
        return bool(others)

    def _park(self, owner: Consumer, cursor: Cursor, found: Found) -> bool:
        chunk, index, message = found
        parked = self._parked.setdefault(owner, _Parked())
        if parked.size >= MAX_PARKED_BYTES:
            return False
        number, size = chunk.numbers[index], chunk.sizes[index]
        chunk.status[index] = TAKEN
        cursor.step_past(chunk.priority, number)
        self._queue.uncache(number)
        parked.messages.append((number, message, size))
        parked.size += size
        return True

    def _unpark(self) -> None:
        broker = self._queue.broker
        for owner, parked in list(self._parked.items()):
            while parked.messages and owner.can_take():
                number, message, size = parked.messages.popleft()
                parked.size -= size
                if (entry := self._queue.backlog.find(number)) is None:
                    continue
                if 0 < message.expires <= broker.now and self._queue.may_expire(entry):
                    broker.dead_letters.expire(self._queue, [number])
                else:
                    self._hand(owner, *entry, message, False)
            if not parked.messages:
                self._parked.pop(owner, None)

    def _choose_exclusive(self) -> None:
        candidates = (consumer for consumer in self.consumers if consumer.options.exclusive)
        chosen = max(candidates, key=lambda consumer: consumer.options.priority, default=None)
        if chosen is not self._exclusive and self._owners:
            self._rewind_other_than(Cursor(self._queue, None))
        self._exclusive = chosen

    def _browse(self) -> bool:
        unfinished = False
        for browser, cursor in list(self._browsers.items()):
            cursor.budget = TURN_BUDGET
            while (found := cursor.peek()) and browser.can_take():
                chunk, index, message = found
                number, count = chunk.numbers[index], chunk.counts[index] + 1
                cursor.budget -= 1
                cursor.step_past(chunk.priority, number)
                browser.take(Delivery(browser, self._queue, number, count, message.id), message)
            if cursor.budget <= 0:
                unfinished = True
            elif found is None and not cursor.loading:
                self.remove(browser)
                browser.end_browse_if_done()
        return unfinished
