"""Writes that many tasks prepare and one call publishes, whole and once.

Rows wait in an internal queue. Publishing notes the decision, which cannot be undone, and then
moves them a part at a time. The next master finishes what this one began.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

from msgspec import Struct, msgpack

from batonmq.core.identities import digest_of
from batonmq.core.queue import Queue, span_of
from batonmq.core.records import Cause, Identity, NewerFormat, encode
from batonmq.core.room import Done
from batonmq.model.destination import Destination
from batonmq.model.errors import NotAllowed, Refused, quoted
from batonmq.model.message import Message
from batonmq.wire.link.spark import Publish, Write

if TYPE_CHECKING:
    from batonmq.core.broker import Broker
    from batonmq.core.session import Session

STAGED_QUEUE: Final = "internal://staged"
MAX_AGE_MS: Final = 24 * 3600 * 1000  # Of rows that nobody publishes or discards.
MAX_SERIES: Final = 100_000  # Beyond it, the one that has been quiet longest is forgotten.
NOTES_VERSION: Final = 1

_PARTS: Final = "staged"
_PUBLISHING: Final = "publishing"
_SERIES: Final = "series"
_SWEEP_SECONDS: Final = 600.0
_PARTS_PER_TURN: Final = 16  # That are discarded.
_MAX_UNCOMMITTED_BYTES: Final = 8 * 1024 * 1024


class _Part(Struct, array_like=True):
    version: int
    user: str | None
    time: int
    write: Write | None
    destinations: list[Destination]
    numbers: list[int]
    identities: dict[int, Identity]


class Staging:
    """Use `broker.shared(Staging)`."""

    def __init__(self, broker: "Broker") -> None:
        self._broker, self._log = broker, broker.log
        self._parts: dict[str, _Part] = {}
        for key, value in self._log.notes(_PARTS).items():
            if (version := msgpack.decode(value)[0]) > NOTES_VERSION:
                raise NewerFormat("staging", version, NOTES_VERSION)
            self._parts[key] = msgpack.decode(value, type=_Part)
        # Parts whose publishing is decided, in order. `_parts` holds only the others.
        self._due: dict[str, _Part] = {}
        for key in list(self._log.notes(_PUBLISHING)):
            if key in self._parts:
                self._due[key] = self._parts.pop(key)
            else:  # A repair has lost a record.
                self._log.note(_PUBLISHING, key, None)
        self._waiting: list[tuple[str, Callable[[], None]]] = []  # For that part to be moved.
        if self._due:
            self._move_next()
        self._sweep()

    def stage(
        self, session: "Session", key: str, write: Write | None, rows: list[Message], done: Done
    ) -> None:
        broker = self._broker
        identities = [session.admit(message, None) for message in rows]
        destinations = list(dict.fromkeys(message.destination for message in rows))
        for destination in destinations:
            broker.destinations.route(destination, session.user)
        size = len(encode(rows))  # Refuses what cannot be stored, before any of it is.

        def attempt() -> str | None:
            if key in self._log.notes(_PARTS):
                return None
            if shortage := broker.room.shortage:
                return shortage
            held = [self._queue()]
            numbers = [broker.store(row, held, deadline=0, journal=True) for row in rows]
            known = {n: found for n, found in zip(numbers, identities, strict=True) if found}
            user = session.user.name
            part = _Part(NOTES_VERSION, user, broker.now, write, destinations, numbers, known)
            self._parts[key] = part
            self._log.note(_PARTS, key, msgpack.encode(part))
            return None

        session.held.submit(STAGED_QUEUE, attempt, done, None, size)

    def publish(self, session: "Session", request: Publish, done: Done) -> None:
        """Calls `done` once consumers can see it all. A write published before adds nothing."""

        def decided(token: object, refusal: Refused | None) -> None:
            if refusal is None and self._due:
                self._waiting.append((next(reversed(self._due)), partial(done, token, None)))
            else:
                done(token, refusal)

        session.held.submit(STAGED_QUEUE, partial(self._decide, session, request), decided, None, 0)

    def discard(self, session: "Session", stages: list[str]) -> None:
        unwanted = set(stages)
        self._discard(session, lambda key, _: key.partition(" ")[2] in unwanted)

    def _decide(self, session: "Session", request: Publish) -> str | None:
        broker, write = self._broker, request.write
        stages = [stage for stage, _ in request.stages]
        identity = digest_of("stages", stages)
        if self._is_outdated(session, write) if write else identity in broker.state.identities:
            self.discard(session, stages)
            return None
        parts = dict(
            self._part(session, part_key(stage, index))
            for stage, count in dict(request.stages).items()
            for index in range(count)
        )
        for destination in {each for part in parts.values() for each in part.destinations}:
            queues = broker.destinations.route(destination, session.user).queues
            if reason := broker.room.lacking(queues, moving=False, stored=False):
                return reason
        was_idle = not self._due
        for key in parts:
            self._due[key] = self._parts.pop(key)
            self._log.note(_PUBLISHING, key, b"")
        if write is None:
            broker.remember(identity)
        else:
            self._advance(session, write)
        if was_idle and self._due:
            self._move_next()
        return None

    def _part(self, session: "Session", key: str) -> tuple[str, _Part]:
        part = self._parts.get(key)
        if part is None or not session.user.may_act_for(part.user):
            raise Refused(
                "rows that a task staged are not on this broker, so nothing was published; "
                "check that the URL names one group, and run the write again"
            )
        return key, part

    def _is_outdated(self, session: "Session", write: Write) -> bool:
        if (noted := self._log.notes(_SERIES).get(write.series)) is None:
            return False
        version, user = msgpack.decode(noted)
        if not session.user.may_act_for(user):
            raise NotAllowed(
                f"another user writes as {quoted(write.series)}; log in as it, or change txnAppId"
            )
        return bool(write.version <= version)

    def _advance(self, session: "Session", write: Write) -> None:
        series = self._log.notes(_SERIES)
        self._log.note(_SERIES, write.series, None)  # Moves it to the end.
        self._log.note(_SERIES, write.series, msgpack.encode((write.version, session.user.name)))
        if len(series) > MAX_SERIES:
            self._log.note(_SERIES, next(iter(series)), None)

        def is_failed_attempt(_: str, part: _Part) -> bool:
            own = part.write
            return own is not None and own.series == write.series and own.version <= write.version

        self._discard(session, is_failed_attempt)

    def _move_next(self) -> None:
        broker = self._broker
        if broker.room.disk_full or self._log.size > _MAX_UNCOMMITTED_BYTES:
            broker.timers.after(0, self._move_next)
            return
        key, part = next(iter(self._due.items()))
        found = {n: entry for n in part.numbers if (entry := self._queue().backlog.find(n))}
        moved = partial(self._move, key, list(found))
        if found:
            broker.reads.request([span_of(entry) for entry in found.values()], moved)
        else:
            broker.timers.after(0, partial(moved, []))

    def _move(self, key: str, numbers: list[int], messages: list[Message]) -> None:
        part = self._due.pop(key)
        for number, message in zip(numbers, messages, strict=True):
            self._broker.publish_if_new(message, STAGED_QUEUE, part.identities.get(number))
        self._log.note(_PUBLISHING, key, None)
        self._forget(key, part, Cause.RELEASED)
        if self._due:
            self._move_next()
        finished = [then for last, then in self._waiting if last == key]
        self._waiting = [each for each in self._waiting if each[0] != key]
        for then in finished:
            then()

    def _discard(self, session: "Session", unwanted: Callable[[str, _Part], bool]) -> None:
        self._discard_parts(
            [
                key
                for key, part in self._parts.items()
                if unwanted(key, part) and session.user.may_act_for(part.user)
            ]
        )

    def _discard_parts(self, keys: list[str]) -> None:
        for key in keys[:_PARTS_PER_TURN]:
            if part := self._parts.pop(key, None):
                self._forget(key, part, Cause.DISCARDED)
        if rest := keys[_PARTS_PER_TURN:]:
            self._broker.timers.after(0, partial(self._discard_parts, rest))

    def _forget(self, key: str, part: _Part, cause: Cause) -> None:
        self._queue().remove(part.numbers, cause)
        self._log.note(_PARTS, key, None)

    def _sweep(self) -> None:
        oldest = self._broker.now - MAX_AGE_MS
        self._discard_parts([key for key, part in self._parts.items() if part.time < oldest])
        self._broker.timers.after(_SWEEP_SECONDS, self._sweep)

    def _queue(self) -> Queue:
        return self._broker.destinations.internal(STAGED_QUEUE)


def part_key(stage: str, index: int) -> str:
    return f"{index} {stage}"
