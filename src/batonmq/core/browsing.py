"""Lets many readers go through queues side by side, changing nothing."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import TYPE_CHECKING

from batonmq.core.bulk import Parcel
from batonmq.core.queue import Queue
from batonmq.model.destination import QUEUE, Destination, covers, is_wildcard, members
from batonmq.model.errors import InvalidDestination, quoted
from batonmq.wire.link.spark import Browse, Records, Stretches

if TYPE_CHECKING:
    from batonmq.core.broker import Broker
    from batonmq.core.session import Session


def queues_named(broker: "Broker", destination: Destination) -> list[Queue]:
    """The queues that exist now under these names and wildcards."""
    queues = broker.destinations.queues
    found: dict[str, Queue] = {}
    for member in members(destination):
        if member.startswith(QUEUE) and is_wildcard(member):
            found |= {k: q for k, q in queues.items() if q.destination and covers(member, k)}
        elif member in queues:
            found[member] = queues[member]
    return list(found.values())


def survey(session: "Session", destination: Destination) -> Stretches:
    for member in members(destination):
        _check(session, member)
    return Stretches(
        [
            (Browse(queue.key, chunk.priority, chunk.numbers[0], chunk.numbers[-1] + 1), chunk.live)
            for queue in queues_named(session.broker, destination)
            for chunk in queue.backlog.chunks()
        ]
    )


def browse(session: "Session", wanted: Browse, then: Callable[[Records], None]) -> None:
    _check(session, wanted.queue)
    if (queue := session.broker.destinations.queues.get(wanted.queue)) is None:
        then(Records(wanted.stop, wanted.queue, [], [], [], []))
        return
    parcel = Parcel(queue)
    resume = _fill(parcel, queue, wanted)
    parcel.read(
        lambda pieces: then(Records(resume, queue.key, [], parcel.offsets, parcel.counts, pieces))
    )


def _fill(parcel: Parcel, queue: Queue, wanted: Browse) -> int:
    now = queue.broker.now
    for lane in queue.backlog.lanes:
        if lane.priority != wanted.priority:
            continue
        for chunk in lane.chunks[max(bisect_right(lane.firsts, wanted.start) - 1, 0) :]:
            for index in range(bisect_left(chunk.numbers, wanted.start), len(chunk.status)):
                number = chunk.numbers[index]
                if number >= wanted.stop or parcel.full:
                    return min(number, wanted.stop)
                expired = chunk.deadlines is not None and 0 < chunk.deadlines[index] <= now
                if chunk.status[index] and not expired:
                    parcel.add(number, chunk, index, index + 1)
    return wanted.stop


def _check(session: "Session", name: str) -> None:
    if not name.startswith(QUEUE):
        raise InvalidDestination(
            f"a batch read browses queues, and {quoted(name)} is not one; "
            "read a topic with readStream"
        )
    session.broker.access.check(session.user, "read", name)
