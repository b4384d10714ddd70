"""Named cursors, through which a stream reads queues and topics exactly once.

A cursor numbers the messages that it claims: `released <= planned <= head`. Those from `released`
on stay taken in their own queues, so any range can be read again, on this master or the next.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from msgspec import Struct, msgpack

from batonmq.core.backlog import NEVER
from batonmq.core.browsing import queues_named
from batonmq.core.bulk import MAX_PARCEL_MESSAGES, Numbers, Parcel, mark_taken, runs, take_ready
from batonmq.core.queue import Queue
from batonmq.core.records import Cause, Declared, NewerFormat
from batonmq.core.state import State
from batonmq.model.destination import (
    Destination,
    is_temporary,
    is_topic,
    is_wildcard,
    members,
    parse_destination,
)
from batonmq.model.errors import InUse, InvalidDestination, NoRoom, NotAllowed, Refused, quoted
from batonmq.wire.link.spark import Attach, Claim, Fetch, Grip, Plan, Records, Release, Standing

if TYPE_CHECKING:
    from batonmq.core.broker import Broker
    from batonmq.core.session import Session

SUBSCRIPTION_PREFIX: Final = "cursor://"
MAX_CURSORS: Final = 1000
TURN_MESSAGES: Final = 16_384  # Claimed, released or requeued before others get a turn.
NOTES_VERSION: Final = 1

_CURSORS: Final = "cursors"
_CLAIMS: Final = "claims"
_WILDCARD_SECONDS: Final = 1.0  # An idle stream asks many times a second.
_START_AFRESH: Final = "start again with a new checkpoint and a new output directory"


class _Note(Struct, array_like=True):
    version: int
    incarnation: str
    destination: Destination
    user: str | None
    owner: str
    bound: bool = False  # The owner is in a checkpoint. Until then a restart has another.
    fence: int = 0
    released: int = 0
    planned: int = 0
    head: int = 0
    held_since: int = 0


@dataclass(slots=True)
class _Block:
    """What one call claimed from one queue."""

    start: int
    queue: str
    time: int
    numbers: Numbers

    @property
    def stop(self) -> int:
        return self.start + len(self.numbers)

    def between(self, start: int, stop: int) -> Numbers:
        return self.numbers[max(start - self.start, 0) : stop - self.start]


@dataclass(slots=True)
class _Cursor:
    name: str
    note: _Note
    blocks: list[_Block] = field(default_factory=list)
    queues: list[Queue] = field(default_factory=list)
    queues_until: float = -1

    def standing(self) -> Standing:
        note = self.note
        return Standing(Grip(self.name, note.incarnation, note.fence), note.released, note.head)


def describe_cursors(state: State) -> list[dict[str, Any]]:
    """For operators. `held_since` is in milliseconds since 1970."""
    return [
        {
            "name": name,
            "destination": note.destination,
            "user": note.user,
            "held": note.head - note.released,
            "held_since": note.held_since or None,
            "released": note.released,
        }
        for name, note in sorted(_notes(state).items())
    ]


def _notes(state: State) -> dict[str, _Note]:
    notes = state.notes.get(_CURSORS, {})
    for value in notes.values():
        if (version := msgpack.decode(value)[0]) > NOTES_VERSION:
            raise NewerFormat("cursor", version, NOTES_VERSION)
    return {name: msgpack.decode(value, type=_Note) for name, value in notes.items()}


class Claims:
    """Use `broker.shared(Claims)`, first before anything is dispatched."""

    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._queues = broker.destinations.queues
        self._cursors = {name: _Cursor(name, note) for name, note in _notes(broker.state).items()}
        blocks = defaultdict(list)
        for key, value in broker.log.notes(_CLAIMS).items():
            start, _, name = key.partition(" ")
            queue, time, numbers = msgpack.decode(value)
            blocks[name].append(_Block(int(start), queue, time, array("Q", numbers)))
        for name, cursor in self._cursors.items():
            self._restore_blocks(cursor, sorted(blocks[name], key=lambda block: block.start))
            for block in cursor.blocks:
                if held := self._queues.get(block.queue):
                    mark_taken(held.backlog, block.between(cursor.note.released, block.stop))

    def attach(self, session: "Session", request: Attach) -> Standing:
        name, destination = request.cursor, _readable(session, request.destination)
        if request.incarnation is not None:
            cursor = self._find(session, name, request.incarnation)
        else:
            cursor = self._cursors.get(name) or self._new(session, request, destination)
            _check_user(session, cursor)
        note = cursor.note
        if request.owner != note.owner:
            _check_new_owner(cursor, request, destination)
        self._subscribe(name, destination)
        if request.owner != note.owner:
            note.owner, note.bound, note.planned = request.owner, False, note.released
        note.destination, cursor.queues_until = destination, -1
        note.fence += 1
        self._cursors[name] = cursor
        return self._save(cursor)

    def claim(self, session: "Session", request: Claim) -> Standing:
        cursor = self._gripped(session, request.grip)
        note, broker = cursor.note, self._broker
        stop = min(request.upto, note.head + TURN_MESSAGES)
        queues = [queue for queue in self._sources(cursor) if queue.backlog.count]
        first = note.head % max(len(queues), 1)  # So that a low limit starves no queue.
        for place, queue in enumerate(queues[first:] + queues[:first]):
            if note.head >= stop:
                break
            share = -((note.head - stop) // (len(queues) - place))
            newest = NEVER if request.newest is None else request.newest
            if numbers := take_ready(queue, share, newest):
                block = _Block(note.head, queue.key, broker.now, numbers)
                value = msgpack.encode((block.queue, block.time, numbers.tolist()))
                broker.log.note(_CLAIMS, _key(cursor, block), value)
                cursor.blocks.append(block)
                note.head = block.stop
        return self._save(cursor)

    def plan(self, session: "Session", request: Plan) -> Standing:
        cursor = self._gripped(session, request.grip)
        note = cursor.note
        _check_range(cursor, request.start, request.stop)
        _check_was_read(cursor, request.start)
        note.bound, note.planned = True, max(note.planned, request.stop)
        return self._save(cursor)

    def release(self, session: "Session", request: Release) -> Standing:
        cursor = self._gripped(session, request.grip)
        note = cursor.note
        _check_range(cursor, note.released, max(request.upto, note.released))
        _check_was_read(cursor, request.upto)
        stop = min(request.upto, note.released + TURN_MESSAGES)
        while note.released < stop:
            block = cursor.blocks[0]
            if queue := self._queues.get(block.queue):
                queue.remove(block.between(note.released, stop).tolist(), Cause.ACKNOWLEDGED)
            note.released = min(block.stop, stop)
            if note.released == block.stop:
                self._broker.log.note(_CLAIMS, _key(cursor, cursor.blocks.pop(0)), None)
        return self._save(cursor)

    def fetch(self, session: "Session", request: Fetch, then: Callable[[Records], None]) -> None:
        cursor, start = self._find(session, request.cursor, request.incarnation), request.start
        _check_range(cursor, start, max(request.stop, start + 1))
        block = cursor.blocks[bisect_right(cursor.blocks, start, key=lambda b: b.start) - 1]
        stop = min(max(request.stop, start + 1), block.stop, start + MAX_PARCEL_MESSAGES)
        parcel = None
        if queue := self._queues.get(block.queue):
            parcel = Parcel(queue)
            for place, chunk, first, last in runs(queue.backlog, block.between(start, stop)):
                parcel.add(start + place, chunk, first, last)
                if parcel.full:
                    stop = parcel.offsets[-1] + 1
                    break
        if not request.skip_lost and (parcel is None or len(parcel.offsets) < stop - start):
            raise Refused(
                f"messages that cursor {quoted(cursor.name)} had claimed were deleted from "
                f"{quoted(block.queue)}; set failOnDataLoss to false to go on without them"
            )
        if queue is None or parcel is None:
            then(Records(stop, block.queue, [], [], [], []))
        else:
            head = stop, queue.destination, list[str](queue.topics), parcel.offsets, parcel.counts
            parcel.read(lambda pieces: then(Records(*head, pieces)))

    def drop(self, name: str) -> int:
        """Forget a cursor and its subscription. Returns how many messages go back to queues."""
        if (cursor := self._cursors.pop(name, None)) is None:
            raise Refused(f"there is no cursor {quoted(name)}; `batonmq cursor list` shows them")
        broker = self._broker
        broker.log.note(_CURSORS, name, None)
        for block in cursor.blocks:
            broker.log.note(_CLAIMS, _key(cursor, block), None)
        if subscription := self._queues.get(SUBSCRIPTION_PREFIX + name):
            broker.destinations.delete(subscription)
        held = [
            (self._queues[block.queue], block.between(cursor.note.released, block.stop))
            for block in reversed(cursor.blocks)
            if block.queue in self._queues
        ]
        count = sum(len(numbers) for _, numbers in held)
        self._requeue(held)
        return count

    def _restore_blocks(self, cursor: _Cursor, noted: list[_Block]) -> None:
        """They cover just what the cursor holds, even if a repair has lost a record."""
        reached, head = cursor.note.released, cursor.note.head

        def fill_up_to(stop: int) -> None:
            if reached < stop:  # With no queue, it is reported as deleted.
                cursor.blocks.append(_Block(reached, "", 0, array("Q", [0]) * (stop - reached)))

        for block in noted:
            if reached < block.stop <= head:
                fill_up_to(block.start)
                cursor.blocks.append(block)
                reached = block.stop
            else:
                self._broker.log.note(_CLAIMS, _key(cursor, block), None)
        fill_up_to(head)

    def _requeue(self, held: list[tuple[Queue, Numbers]]) -> None:
        budget = TURN_MESSAGES
        while held and budget > 0:
            queue, numbers = held.pop()
            for number in numbers:
                queue.put_back(number)
            budget -= len(numbers)
        if held:
            self._broker.timers.after(0, partial(self._requeue, held))

    def _new(self, session: "Session", request: Attach, destination: Destination) -> _Cursor:
        if len(self._cursors) >= MAX_CURSORS:
            raise NoRoom(f"the broker has {MAX_CURSORS} cursors; `batonmq cursor drop` unused ones")
        if not request.cursor.isprintable():
            raise Refused(f"cursor {quoted(request.cursor)} needs a name of printable text")
        incarnation = f"{self._broker.epoch}.{self._broker.next_tag()}"
        note = _Note(NOTES_VERSION, incarnation, destination, session.user.name, request.owner)
        return _Cursor(request.cursor, note)

    def _find(self, session: "Session", name: str, incarnation: str) -> _Cursor:
        cursor = self._cursors.get(name)
        if cursor is None or cursor.note.incarnation != incarnation:
            raise Refused(
                f"this checkpoint is not that of cursor {quoted(name)}, which was dropped or has "
                f"another name; restore the name, or {_START_AFRESH}"
            )
        _check_user(session, cursor)
        for member in members(cursor.note.destination):
            self._broker.access.check(session.user, "read", member)
        return cursor

    def _gripped(self, session: "Session", grip: Grip) -> _Cursor:
        cursor = self._find(session, grip.cursor, grip.incarnation)
        if grip.fence != cursor.note.fence:
            raise InUse(
                f"another query has taken cursor {quoted(cursor.name)}; "
                "run one query on it at a time, or give each its own cursor"
            )
        return cursor

    def _subscribe(self, name: str, destination: Destination) -> None:
        """Make the queues, and a durable subscription to the topics."""
        destinations, key = self._broker.destinations, SUBSCRIPTION_PREFIX + name
        for member in members(destination):
            if not is_topic(member) and not is_wildcard(member):
                destinations.queue(member)
        topics = [member for member in members(destination) if is_topic(member)]
        declared = Declared(key, Destination(",".join(topics)) or None)
        if (queue := self._queues.get(key)) is None:
            if topics:
                destinations.declare(declared)
        elif queue.topics != topics:
            self._broker.log.write(declared)
            destinations.feed(queue, topics)

    def _sources(self, cursor: _Cursor) -> list[Queue]:
        uptime = self._broker.timers.uptime
        if uptime >= cursor.queues_until:
            self._subscribe(cursor.name, cursor.note.destination)
            cursor.queues = queues_named(self._broker, cursor.note.destination)
            if subscription := self._queues.get(SUBSCRIPTION_PREFIX + cursor.name):
                cursor.queues.append(subscription)
            cursor.queues_until = uptime + _WILDCARD_SECONDS
        return cursor.queues

    def _save(self, cursor: _Cursor) -> Standing:
        """Writes nothing if nothing has changed."""
        cursor.note.held_since = cursor.blocks[0].time if cursor.blocks else 0
        self._broker.log.note(_CURSORS, cursor.name, msgpack.encode(cursor.note))
        return cursor.standing()


def _key(cursor: _Cursor, block: _Block) -> str:
    return f"{block.start} {cursor.name}"


def _readable(session: "Session", text: str) -> Destination:
    destination = parse_destination(text)
    for member in members(destination):
        if is_temporary(member):
            raise InvalidDestination(f"{quoted(member)} is temporary; read a queue or a topic")
        session.broker.access.check(session.user, "read", member)
    return destination


def _check_user(session: "Session", cursor: _Cursor) -> None:
    if not session.user.may_act_for(cursor.note.user):
        raise NotAllowed(
            f"cursor {quoted(cursor.name)} is another user's; log in as it, or use another cursor"
        )


def _check_new_owner(cursor: _Cursor, request: Attach, destination: Destination) -> None:
    name, note = quoted(cursor.name), cursor.note
    if request.incarnation is not None:
        raise InUse(f"a query with another checkpoint has taken cursor {name}; use that checkpoint")
    if note.bound and not request.take_over:
        raise InUse(
            f"cursor {name} belongs to a query with another checkpoint. A second query needs its "
            "own cursor. If the checkpoint is lost, start with takeOver=true (--take-over) and a "
            "new output directory; the last batch may then be repeated"
        )
    if destination != note.destination:
        raise InUse(f"cursor {name} reads {quoted(note.destination)}; use another cursor")


def _check_range(cursor: _Cursor, start: int, stop: int) -> None:
    note = cursor.note
    if not note.released <= start <= stop <= note.head:
        raise Refused(
            f"the checkpoint asks for offsets {start} to {stop}, but cursor {quoted(cursor.name)} "
            f"holds {note.released} to {note.head}, so one of them is an old copy; "
            f"{_START_AFRESH}, with takeOver=true"
        )


def _check_was_read(cursor: _Cursor, upto: int) -> None:
    """Spark's file sink skips, unread, a batch whose number its directory has seen."""
    if upto > cursor.note.planned:
        raise Refused(
            f"Spark finished a batch of cursor {quoted(cursor.name)} without reading it, as "
            "when a new checkpoint meets an old output directory, or foreachBatch ignores its "
            f"rows. The messages are still held; {_START_AFRESH}, with takeOver=true"
        )
