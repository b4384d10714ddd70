"""The last retained message of each topic. Bodies stay in the journal until one is asked for."""

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Final

from batonmq.core.broker import Broker
from batonmq.core.policies import Rules
from batonmq.core.queue import Queue
from batonmq.core.records import Cause
from batonmq.model.destination import Destination, is_wildcard
from batonmq.model.errors import NoRoom
from batonmq.model.message import Message
from batonmq.protocols.mqtt.stored import pack, unpack
from batonmq.protocols.mqtt.topics import matches

MAX_RETAINED: Final = 1_000_000

_QUEUE: Final = "mqtt-retained://"
_RULES: Final = Rules(dead_letter_expired=False)
_TABLE: Final = "mqtt.retained"  # Destination: the message's number in that queue.


class Retained:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._numbers = broker.log.notes(_TABLE)
        self._sorted: list[str] | None = None  # Made when a wildcard first needs it.
        if _QUEUE in broker.destinations.queues:
            self._queue()

    def check_room(self, message: Message) -> None:
        """Replacing or clearing a topic's message is always allowed."""
        if not message.body or message.destination in self._numbers:
            return
        if shortage := self._broker.room.shortage:
            raise NoRoom(shortage)
        if len(self._numbers) >= MAX_RETAINED:
            raise NoRoom(f"{MAX_RETAINED} topics have a retained message; clear some unused ones")

    def keep(self, message: Message) -> None:
        """An empty message clears its topic."""
        broker, queue = self._broker, self._queue()
        if (old := self._number_of(message.destination)) is not None:
            queue.remove([old], Cause.DISCARDED)
        number = broker.store(message, [queue], journal=True) if message.body else None
        self._note(message.destination, number)

    def matching(self, pattern: Destination) -> list[str]:
        if not is_wildcard(pattern):
            return [pattern] if pattern in self._numbers else []
        if self._sorted is None:
            self._sorted = sorted(self._numbers)
        start = pattern.partition("*")[0].removesuffix(">").removesuffix(".")
        beyond = start + chr(0x10FFFF)
        near = self._sorted[bisect_left(self._sorted, start) : bisect_left(self._sorted, beyond)]
        return [each for each in near if matches(pattern, each)]

    def fetch(self, destinations: list[str], then: Callable[[Message], None]) -> None:
        """Calls `then`, perhaps later, with each message that has not been replaced meanwhile."""
        numbers = [number for number in map(self._number_of, destinations) if number is not None]
        self._queue().fetch(numbers, lambda _, message: then(message))

    def _number_of(self, destination: str) -> int | None:
        if (stored := self._numbers.get(destination)) is None:
            return None
        number = unpack(stored, int)
        if self._queue().backlog.find(number):
            return number
        self._note(destination, None)  # It has expired.
        return None

    def _note(self, destination: str, number: int | None) -> None:
        if self._sorted is not None:
            if number is None and destination in self._numbers:
                del self._sorted[bisect_left(self._sorted, destination)]
            elif number is not None and destination not in self._numbers:
                insort(self._sorted, destination)
        self._broker.log.note(_TABLE, destination, None if number is None else pack(number))

    def _queue(self) -> Queue:
        queue = self._broker.destinations.internal(_QUEUE)
        queue.rules = _RULES
        return queue
