"""What an operator does to waiting messages, a slice at a time: look, purge, move and retry.

Nothing is set aside between slices, so work that is cut short leaves nothing to undo. A message
that a consumer holds is left alone.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final, TypeAlias

from msgspec.structs import replace

from batonmq.core.backlog import IN_MEMORY, READY, Backlog
from batonmq.core.dead_letters import CAUSE_PROPERTY
from batonmq.core.identities import digest_of
from batonmq.core.queue import Queue
from batonmq.core.reads import MAX_READ_BYTES
from batonmq.core.records import Cause
from batonmq.core.schedule import check_schedule, is_scheduled
from batonmq.model.destination import Destination
from batonmq.model.errors import InvalidDestination, NoRoom
from batonmq.model.message import DUPLICATE_ID, MAX_PRIORITY, Message

if TYPE_CHECKING:
    from batonmq.core.broker import Broker

Place: TypeAlias = tuple[int, int]  # In the order of delivery: a priority and a number.
# The message as it is to be stored elsewhere, or None if it has nowhere to go.
Readdress: TypeAlias = Callable[[Message], Message | None]

START: Final = (MAX_PRIORITY, 0)

_DEAD_LETTER_PROPERTIES: Final = (CAUSE_PROPERTY, "originalExpiration")


class Walk:
    """Goes once over what a queue held when it began, so that producers cannot keep it going."""

    def __init__(self, queue: Queue, after: Place = START, *, even_taken: bool = False) -> None:
        self._queue, self._place, self._even_taken = queue, after, even_taken
        self._newest = queue.broker.state.last_number

    def advance(self, limit: int, *, to_read: bool = True) -> list[Place]:
        """The next places; none at the end. `to_read` bounds the size of their messages too."""
        places: list[Place] = []
        size = 0
        for lane in self._queue.backlog.lanes:
            if lane.priority > self._place[0]:
                continue
            number = self._place[1] if lane.priority == self._place[0] else 0
            while entry := lane.next_entry(number, self._even_taken):
                chunk, index = entry
                if (number := chunk.numbers[index]) > self._newest:
                    break
                self._place = lane.priority, number
                places.append(self._place)
                size += chunk.sizes[index]
                if len(places) == limit or (to_read and size >= MAX_READ_BYTES):
                    return places
        return places


def oldest_number(backlog: Backlog) -> int | None:
    heads = (lane.next_entry(0, even_taken=True) for lane in backlog.lanes)
    return min((head[0].numbers[head[1]] for head in heads if head), default=None)


def is_waiting(queue: Queue, number: int) -> bool:
    entry = queue.backlog.find(number)
    return entry is not None and entry[0].status[entry[1]] == READY


def discard(queue: Queue, numbers: Sequence[int]) -> int:
    waiting = [number for number in numbers if is_waiting(queue, number)]
    queue.remove(waiting, Cause.DISCARDED)
    return len(waiting)


def transfer(
    queue: Queue, messages: Sequence[tuple[int, Message]], readdress: Readdress
) -> tuple[int, NoRoom | None]:
    """Returns how many left `queue`, and the limit that stopped the rest.

    Each new copy and the removal of the old one are in one batch, so both happen or neither.
    """
    broker, gone = queue.broker, []
    try:
        for number, message in messages:
            if is_waiting(queue, number) and (copy := readdress(message)) is not None:
                try:
                    targets = broker.destinations.route(copy.destination).targets(copy, None)
                except InvalidDestination:
                    continue
                if _would_keep(targets, queue, number):
                    _require_room(broker, targets)
                    broker.store(copy, targets)
                    gone.append(number)
    except NoRoom as shortage:
        return len(gone), shortage
    finally:
        queue.remove(gone, Cause.RELEASED)
    return len(gone), None


def moved_to(target: Destination) -> Readdress:
    return lambda message: replace(message, destination=target, travel=None)


def retried(message: Message) -> Message | None:
    if message.original_destination is None:
        return None
    return replace(
        message,
        destination=message.original_destination,
        original_destination=None,
        travel=None,
        properties={
            k: v for k, v in message.properties.items() if k not in _DEAD_LETTER_PROPERTIES
        },
    )


def send(broker: "Broker", message: Message) -> None:
    """As a client's send, but refused at once where that would wait for room."""
    broker.stamp(message)
    if is_scheduled(message):
        check_schedule(message, broker.now)
    route, identity = broker.destinations.route(message.destination), None
    if (duplicate_id := message.properties.get(DUPLICATE_ID)) is not None:
        identity = digest_of(message.destination, duplicate_id)
        if identity in broker.state.identities:
            return
    if reason := broker.lacking(message, route):
        raise NoRoom(reason)
    broker.publish(message, route, None, identity)


def _would_keep(targets: list[Queue], source: Queue, number: int) -> bool:
    """A topic may have no subscriber, or none that would hold a stored message past a crash."""
    if not targets or source in targets:
        return False
    if any(target.durable for target in targets):
        return True
    entry = source.backlog.find(number)
    return entry is not None and entry[0].positions[entry[1]] == IN_MEMORY


def _require_room(broker: "Broker", targets: list[Queue]) -> None:
    """A move frees as much as it adds, so it may pass `store.limit`, but not fill the disk."""
    room = broker.room
    reason = room.shortage if room.disk_full else room.lacking(targets, moving=False, stored=False)
    if reason:
        raise NoRoom(reason)
