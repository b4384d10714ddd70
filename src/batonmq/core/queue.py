"""A queue as the master sees it: a backlog, the bodies at hand, and who is reading.

Everything that holds messages is one of these: a named or temporary queue, each subscription to
a topic, and the broker's internal queues. A durable one journals its changes.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, TypeAlias

from batonmq.core.backlog import READY, Backlog, Entry
from batonmq.core.dispatch import Dispatcher
from batonmq.core.policies import Rules
from batonmq.core.reads import MAX_READ_BYTES, MAX_READ_MESSAGES
from batonmq.core.records import Cause, Delivered, Recounted, Removed
from batonmq.core.state import count_deliveries, set_counts
from batonmq.model.destination import Destination, covers, members
from batonmq.model.message import Message
from batonmq.model.position import Span

if TYPE_CHECKING:
    from batonmq.core.broker import Broker

# New messages stay at hand for consumers that keep up. The rest are read back from the journal.
QUEUE_CACHE_BYTES: Final = 8 * 1024 * 1024
BROKER_CACHE_BYTES: Final = 64 * 1024 * 1024
MESSAGE_OVERHEAD: Final = 400  # What a message object costs beyond its encoded size.

# Given a message and its sender's client id, says whether a subscription wants it.
Filter: TypeAlias = Callable[[Message, str | None], bool]


class Queue:
    def __init__(
        self,
        broker: "Broker",
        key: str,
        backlog: Backlog,
        rules: Rules,
        *,
        durable: bool,
        destination: Destination | None = None,
    ) -> None:
        self.broker = broker
        self.key = key
        self.backlog = backlog
        self.rules = rules
        self.durable = durable
        self.destination = destination  # None unless clients address it by name.
        self.topics: list[Destination] = []  # The patterns that feed it.
        self.accepts: Filter | None = None
        self.expires_after_delivery = True  # Else a message that was sent once is always resent.
        self.deleted = False
        self.dispatcher = Dispatcher(self)
        self.in_memory: dict[int, Message] = {}  # The only copy of each.
        self.cached: dict[int, tuple[Message, int]] = {}
        self.enqueued = self.dequeued = self.expired = 0  # Since this broker became master.
        self._cached_bytes = 0
        self._delivered: list[int] = []
        self._acknowledged: list[int] = []

    @property
    def limited(self) -> bool:
        return bool(self.rules.max_size or self.rules.max_messages)

    def source_of(self, message: Message) -> Destination:
        """The one destination that a consumer of this queue sees a message come from."""
        if self.destination is not None:
            return self.destination
        if "," not in message.destination:
            return message.destination
        named = members(message.destination)
        fed_by = (one for one in named if any(covers(topic, one) for topic in self.topics))
        return next(fed_by, named[0])

    def may_expire(self, entry: Entry) -> bool:
        return self.expires_after_delivery or not entry[0].counts[entry[1]]

    def cache(self, number: int, message: Message, size: int) -> None:
        size += MESSAGE_OVERHEAD
        broker = self.broker
        if (
            self._cached_bytes + size <= QUEUE_CACHE_BYTES
            and broker.cached_bytes + size <= BROKER_CACHE_BYTES
        ):
            self.cached[number] = message, size
            self._cached_bytes += size
            broker.cached_bytes += size

    def uncache(self, number: int) -> None:
        if cached := self.cached.pop(number, None):
            self._cached_bytes -= cached[1]
            self.broker.cached_bytes -= cached[1]

    def drop_cache(self) -> None:
        self.broker.cached_bytes -= self._cached_bytes
        self.cached, self._cached_bytes = {}, 0

    def at_hand(self, number: int) -> Message | None:
        cached = self.cached.get(number)
        return cached[0] if cached else self.in_memory.get(number)

    def fetch(self, numbers: list[int], then: Callable[[int, Message], None]) -> None:
        """Call `then` with each message that is still here once its body has been read."""
        wanted: dict[int, Span] = {}
        size = 0
        for number in numbers:
            if (entry := self.backlog.find(number)) is None:
                continue
            if (message := self.at_hand(number)) is not None:
                then(number, message)
                continue
            wanted[number] = span = span_of(entry)
            size += span[1]
            if size >= MAX_READ_BYTES or len(wanted) == MAX_READ_MESSAGES:
                self._read(wanted, then)
                wanted, size = {}, 0
        if wanted:
            self._read(wanted, then)

    def _read(self, wanted: dict[int, Span], then: Callable[[int, Message], None]) -> None:
        def arrived(messages: list[Message]) -> None:
            for number, message in zip(wanted, messages, strict=True):
                if self.backlog.find(number):
                    then(number, message)

        self.broker.reads.request(list(wanted.values()), arrived)

    def delivered(self, number: int) -> None:
        self._delivered.append(number)

    def acknowledge(self, number: int) -> None:
        """Remove a taken message at the end of this turn, in one record with the others."""
        self._acknowledged.append(number)
        self.broker.dirty[self] = None

    def write_pending(self) -> None:
        if self._delivered:
            journaled, local = self._split(self._delivered)
            self._delivered = []
            count_deliveries(self.backlog, local)
            if journaled:
                self.broker.log.write(Delivered(self.key, journaled))
        if self._acknowledged:
            numbers, self._acknowledged = self._acknowledged, []
            self.remove(numbers, Cause.ACKNOWLEDGED)

    def remove(self, numbers: list[int], cause: Cause, peer: str | None = None) -> None:
        journaled, local = self._split(numbers)
        before = self.backlog.count
        if journaled:
            self.broker.log.write(Removed(self.key, journaled, cause, peer))
        for number in local:
            self.backlog.remove(number)
            self.in_memory.pop(number, None)
        if self.cached and cause is not Cause.ACKNOWLEDGED:
            for number in numbers:
                self.uncache(number)
        self.dequeued += before - self.backlog.count
        if self.limited:
            self.broker.room.freed = True

    def recount(self, counts: dict[int, int]) -> None:
        self.write_pending()
        journaled, local = self._split(list(counts))
        set_counts(self.backlog, [(number, counts[number]) for number in local])
        if journaled:
            self.broker.log.write(Recounted(self.key, [(n, counts[n]) for n in journaled]))

    def put_back(self, number: int) -> None:
        """Make a taken message ready again, in its old place."""
        if (entry := self.backlog.find(number)) is None:
            return
        chunk, index = entry
        chunk.status[index] = READY
        if chunk.deadlines is not None and chunk.deadlines[index]:
            self.backlog.watch(chunk, chunk.deadlines[index])
            self.broker.timed[self] = None
        self.dispatcher.reconsider(chunk.priority, number)
        self.broker.dirty[self] = None

    def discard_ready(self, limit: int) -> int:
        """Drop up to `limit` waiting messages, the oldest of the lowest priority first."""
        numbers: list[int] = []
        for lane in reversed(self.backlog.lanes):
            after = 0
            while len(numbers) < limit and (entry := lane.next_entry(after)):
                after = entry[0].numbers[entry[1]]
                numbers.append(after)
        self.remove(numbers, Cause.DISCARDED)
        return len(numbers)

    def _split(self, numbers: list[int]) -> tuple[list[int], list[int]]:
        """The numbers that the journal knows of, and the others."""
        if not self.durable or self.deleted:
            return [], numbers
        local = self.in_memory
        if not local:
            return numbers, []
        return [n for n in numbers if n not in local], [n for n in numbers if n in local]


def span_of(entry: Entry) -> Span:
    chunk, index = entry
    return chunk.positions[index], chunk.sizes[index]
