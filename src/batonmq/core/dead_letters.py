"""Moves rejected and expired messages to a dead-letter queue, with the cause."""

from functools import partial
from typing import TYPE_CHECKING, Final

from msgspec.structs import replace

from batonmq.core.backlog import TAKEN, Entry
from batonmq.core.queue import Queue
from batonmq.core.records import Cause
from batonmq.model.message import Message

if TYPE_CHECKING:
    from batonmq.core.broker import Broker

CAUSE_PROPERTY: Final = "dlqDeliveryFailureCause"
MAX_REASON_LENGTH: Final = 2000

# A rejection may be confirmed before the body has been read back, so the verdict is noted first.
_CONDEMNED: Final = "condemned"
_RETRY_IN_DEAD_LETTER_QUEUE: Final = 1.0


class DeadLetters:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._expired: dict[Queue, list[int]] = {}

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
            broker.timers.after(_RETRY_IN_DEAD_LETTER_QUEUE, lambda: queue.put_back(number))
            return
        reason, key = reason[:MAX_REASON_LENGTH], f"{number} {queue.key}"
        if queue.durable and queue.at_hand(number) is None:
            broker.log.note(_CONDEMNED, key, reason.encode(errors="replace"))

        def move(number: int, message: Message) -> None:
            broker.log.note(_CONDEMNED, key, None)
            self._move(queue, Cause.DEAD_LETTERED, reason, keep, number, message)

        queue.fetch([number], move)

    def expire(self, queue: Queue, numbers: list[int]) -> None:
        """`numbers` must be taken."""
        queue.expired += len(numbers)
        rules = queue.rules
        if (
            queue.durable
            and rules.dead_letter_expired
            and (rules.dead_letter or rules.expiry_queue)
        ):
            queue.fetch(numbers, partial(self._move, queue, Cause.EXPIRED, "it expired", False))
        else:
            queue.remove(numbers, Cause.EXPIRED)

    def expire_later(self, queue: Queue, entry: Entry) -> None:
        """For a caller that is walking the backlog, which must not change under it."""
        chunk, index = entry
        chunk.status[index] = TAKEN
        self._expired.setdefault(queue, []).append(chunk.numbers[index])

    def run(self) -> None:
        while self._expired:
            self.expire(*self._expired.popitem())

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
