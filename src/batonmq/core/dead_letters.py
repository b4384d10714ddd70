"""Moves rejected and expired messages to a dead-letter queue, with the cause."""

from functools import partial
from typing import TYPE_CHECKING, Final

from msgspec.structs import replace

from batonmq.core.backlog import READY, TAKEN, Entry
from batonmq.core.queue import Queue
from batonmq.core.records import Cause
from batonmq.model.message import DUPLICATE_ID, Message

if TYPE_CHECKING:
    from batonmq.core.broker import Broker

CAUSE_PROPERTY: Final = "dlqDeliveryFailureCause"
MAX_REASON_LENGTH: Final = 2000

# A rejection may be confirmed before the body has been read back, so the verdict is noted first.
_CONDEMNED: Final = "condemned"
_RETRY_SECONDS: Final = 1.0


class DeadLetters:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._expired: dict[Queue, list[int]] = {}
        self._postponed: dict[Queue, None] = {}  # Their expired messages wait for disk space.
        self._noted: dict[Queue, set[str]] = {}

    def resume(self) -> None:
        """Finish what the last master began."""
        broker = self._broker
        for key, reason in list(broker.log.notes(_CONDEMNED).items()):
            number, _, queue_key = key.partition(" ")
            queue = broker.destinations.queues.get(queue_key)
            if queue is not None and (entry := queue.backlog.find(int(number))):
                entry[0].status[entry[1]] = TAKEN
                self.condemn(queue, int(number), reason.decode(), keep=True)
            else:
                broker.log.note(_CONDEMNED, key, None)

    def condemn(self, queue: Queue, number: int, reason: str, *, keep: bool = False) -> None:
        """`number` must be taken. With `keep`, a non-persistent message is not dropped."""
        broker = self._broker
        if queue.backlog.find(number) is None:
            return
        if broker.policies.holds_dead_letters(queue.key):
            # There is nowhere further to send it, and dropping it would lose it.
            broker.timers.after(_RETRY_SECONDS, lambda: queue.put_back(number))
            return
        reason, key = reason[:MAX_REASON_LENGTH], f"{number} {queue.key}"
        waits = queue.at_hand(number) is None or not broker.room.may_copy
        if waits and queue.durable and number not in queue.in_memory:
            broker.log.note(_CONDEMNED, key, reason.encode(errors="replace"))
            self._noted.setdefault(queue, set()).add(key)

        def move(number: int, message: Message) -> None:
            broker.log.note(_CONDEMNED, key, None)
            self._noted.get(queue, set()).discard(key)
            self._move(queue, Cause.DEAD_LETTERED, reason, keep, number, message)

        def fetch() -> None:
            if broker.room.may_copy:
                queue.fetch([number], move)
            else:
                broker.timers.after(_RETRY_SECONDS, fetch)

        fetch()

    def expire(self, queue: Queue, numbers: list[int]) -> None:
        """`numbers` must be taken."""
        rules = queue.rules
        if (
            queue.durable
            and rules.dead_letter_expired
            and (rules.dead_letter or rules.expiry_queue)
        ):
            if self._broker.room.may_copy:
                queue.fetch(numbers, partial(self._move_expired, queue))
            else:
                self._postpone(queue, numbers)
        else:
            queue.expired += len(numbers)
            queue.remove(numbers, Cause.EXPIRED)

    def expire_later(self, queue: Queue, entry: Entry) -> None:
        """For a caller that is walking the backlog, which must not change under it."""
        chunk, index = entry
        chunk.status[index] = TAKEN
        self._expired.setdefault(queue, []).append(chunk.numbers[index])

    def run(self) -> None:
        while self._expired:
            self.expire(*self._expired.popitem())
        for queue in [q for q, keys in self._noted.items() if q.deleted or not keys]:
            for key in self._noted.pop(queue):
                self._broker.log.note(_CONDEMNED, key, None)
        while self._postponed and self._broker.room.may_copy:
            queue, _ = self._postponed.popitem()
            self._broker.timed[queue] = None
            for chunk in queue.backlog.chunks():
                queue.backlog.watch(chunk, self._broker.now)

    def _postpone(self, queue: Queue, numbers: list[int]) -> None:
        """Ready, so that they can be purged. No cursor needs telling, as none would take them."""
        self._postponed[queue] = None
        for chunk, index in filter(None, map(queue.backlog.find, numbers)):
            if chunk.deadlines is not None and 0 < chunk.deadlines[index] <= self._broker.now:
                chunk.status[index] = READY
            else:  # It was a client whose clock said so.
                self.condemn(queue, chunk.numbers[index], "it expired")

    def _move_expired(self, queue: Queue, number: int, message: Message) -> None:
        if self._broker.room.may_copy:
            queue.expired += 1
            self._move(queue, Cause.EXPIRED, "it expired", False, number, message)
        else:
            self._postpone(queue, [number])

    def _move(
        self, queue: Queue, cause: Cause, reason: str, keep: bool, number: int, message: Message
    ) -> None:
        source = queue.source_of(message)
        target = queue.rules.dead_letter_queue(source, expired=cause is Cause.EXPIRED)
        keep = keep or message.persistent or queue.rules.dead_letter_non_persistent
        if target is None or not keep or message.advisory is not None:
            queue.remove([number], cause if cause is Cause.EXPIRED else Cause.DISCARDED)
            return
        properties = message.properties | {CAUSE_PROPERTY: reason}
        if DUPLICATE_ID in properties:  # Or the letter, sent back, would vanish as a resend.
            properties["originalDuplicateId"] = properties.pop(DUPLICATE_ID)
        if message.expires:
            properties["originalExpiration"] = message.expires
        letter = replace(
            message,
            destination=target,
            original_destination=message.original_destination or source,
            expires=0,
            travel=None,
            properties=properties,
        )
        self._broker.store(letter, [self._broker.destinations.queue(target, unlimited=True)])
        queue.remove([number], cause)
