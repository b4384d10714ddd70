"""Decides when to take a checkpoint, which segment to compact and which to delete."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from batonmq.core.backlog import share_of
from batonmq.core.broker import Broker
from batonmq.core.queue import Queue
from batonmq.core.reads import MAX_READ_BYTES, MAX_READ_MESSAGES
from batonmq.core.records import Copied
from batonmq.core.snapshot import estimated_size
from batonmq.model.message import Message
from batonmq.model.position import ORIGIN, Span, offset_of, segment_of

MAX_SEGMENT_SIZE: Final = 32 * 1024 * 1024
MIN_SEGMENT_SIZE: Final = 4096
_MAX_COMPACTED_AT_ONCE: Final = 32
_FEW_RECORDS: Final = 200_000  # Replayed in about half a second.
_CHECKPOINT_BYTES_PER_RECORD: Final = 256  # What it is worth writing to spare a record's replay.
_LEAST_LEEWAY: Final = 64 * 1024
_MOST_LEEWAY: Final = 16 * 1024 * 1024


def segment_size_for(store_limit: int) -> int:
    """Space comes back a segment at a time, so a small store needs small segments."""
    return min(max(store_limit // 16, MIN_SEGMENT_SIZE), MAX_SEGMENT_SIZE)


@dataclass(slots=True)
class Survivor:
    """A live message in a segment that is being compacted."""

    number: int
    span: Span
    queues: list[Queue] = field(default_factory=list)


class Upkeep:
    def __init__(self, broker: Broker, segments: dict[int, int], checkpoints: list[int]) -> None:
        self._broker = broker
        self._usage = broker.state.usage
        self.segments = segments  # The size of each that is kept.
        self.size = sum(segments.values())
        self._checkpoints = [ORIGIN, ORIGIN, *sorted(checkpoints)][-2:]
        self._records_checkpointed = broker.state.records
        self._usage_before: dict[int, int] = {}
        self._ceiling = 0  # The size up to which copies may take the store, on a full disk.
        self._judge_fullness()

    def appended(self, end: int) -> None:
        segment = segment_of(end)
        self.size += offset_of(end) - self.segments.get(segment, 0)
        self.segments[segment] = offset_of(end)
        self._judge_fullness()

    def checkpointed(self, position: int) -> None:
        self._checkpoints = [self._checkpoints[-1], position]
        self._records_checkpointed = self._broker.state.records

    def deleted(self, segments: list[int]) -> None:
        for segment in segments:
            self.size -= self.segments.pop(segment)
            self._usage.pop(segment, None)
        self._judge_fullness()

    def deletable(self) -> list[int]:
        """Safe once all that is written so far is durable.

        Segments after the older checkpoint stay, so that either checkpoint alone is enough.
        """
        horizon, being_read = segment_of(self._checkpoints[0]), self._broker.reads.segments()
        return [s for s in self._dead() if s < horizon and s not in being_read]

    def wants_checkpoint(self) -> bool:
        """When replay would take long, or when it frees more than it costs."""
        broker, (older, newest) = self._broker, self._checkpoints
        cost = estimated_size(broker.state)
        to_replay = sum(size for s, size in self.segments.items() if s > segment_of(newest))
        to_free = sum(self.segments[s] for s in self._dead() if s >= segment_of(older))
        if broker.room.shortage and to_free:
            return True
        records = broker.state.records - self._records_checkpointed  # Small ones are slow too.
        if records > max(_FEW_RECORDS, cost // _CHECKPOINT_BYTES_PER_RECORD):
            return True
        return to_free > 2 * cost or to_replay > max(4 * broker.log.segment_size, 4 * cost)

    def finish_idle_segment(self) -> None:
        """Let a purged or drained store shrink without waiting for new traffic."""
        log = self._broker.log
        size = self.segments.get(log.segment, 0)
        least = MIN_SEGMENT_SIZE if self._broker.room.disk_full else log.segment_size // 8
        if size > least and self._usage.get(log.segment, 0) < size // 10:
            log.finish_segment()
        if self._broker.room.disk_full and not self._ceiling and not log.size:
            log.finish_segment()  # Copies get their own, which can go once they are consumed.
            self._ceiling = self.size + self._leeway()
            self._judge_fullness()

    def worth_compacting(self) -> list[int]:
        """The sparsest finished segments, up to about one segment's worth of copying."""
        room, usage, before = self._broker.room, self._usage, self._usage_before
        self._usage_before = dict(usage)
        live = sum(usage.get(segment, 0) for segment in self.segments)
        pressed = room.store_full or self.size > 2 * live + 4 * self._broker.log.segment_size
        threshold = 0.25 if room.disk_full else 0.75 if room.store_full else 0.5
        candidates = [
            (usage[segment] / size, segment)
            for segment, size in self.segments.items()
            if segment < self._broker.log.segment and 0 < usage.get(segment, 0) < size * threshold
            # One that consumers are still draining will probably empty by itself.
            if pressed or usage[segment] == before.get(segment)
        ]
        chosen, budget = [], self._broker.log.segment_size
        if room.disk_full:  # Copies must fit the reserve, until what they free has been deleted.
            budget = self._leeway() - sum(self.segments[segment] for segment in self._dead())
        for _, segment in sorted(candidates)[:_MAX_COMPACTED_AT_ONCE]:
            if budget >= (usage[segment] if room.disk_full else 1):
                chosen.append(segment)
                budget -= usage[segment]
        return chosen

    def survivors(self, segment: int) -> Iterator[list[Survivor]]:
        """Groups small enough to read at once. An empty one is a chance for others to run."""
        found: dict[int, Survivor] = {}
        for queue in list(self._broker.destinations.queues.values()):
            for chunk in queue.backlog.chunks():
                if segment not in chunk.segments:
                    continue
                for index, position in enumerate(chunk.positions):
                    if chunk.status[index] and segment_of(position) == segment:
                        span = position, chunk.sizes[index]
                        survivor = found.setdefault(position, Survivor(chunk.numbers[index], span))
                        survivor.queues.append(queue)
                yield []
        group: list[Survivor] = []
        size = 0
        for position in sorted(found):
            group.append(found[position])
            size += found[position].span[1]
            if size >= MAX_READ_BYTES or len(group) == MAX_READ_MESSAGES:
                yield group
                group, size = [], 0
        yield group

    def copy(self, group: list[Survivor], messages: list[Message]) -> None:
        for survivor, message in zip(group, messages, strict=True):
            number = survivor.number
            queues = {q: entry for q in survivor.queues if (entry := q.backlog.find(number))}
            if not queues:
                continue
            chunk, index = next(iter(queues.values()))
            deadline = chunk.deadlines[index] if chunk.deadlines else 0
            durable = [queue.key for queue in queues if queue.durable]
            position, size = self._broker.log.write(Copied(number, durable, message, deadline))
            for queue in queues:
                if not queue.durable:
                    queue.backlog.relocate(number, position, size, share_of(size, len(queues)))

    def _leeway(self) -> int:
        return min(max(self.size // 16, _LEAST_LEEWAY), _MOST_LEEWAY)

    def _dead(self) -> list[int]:
        active = self._broker.log.segment
        return [s for s in self.segments if s < active and not self._usage.get(s)]

    def _judge_fullness(self) -> None:
        broker = self._broker
        full = self.size >= broker.config.store.limit
        if full and len(self.segments) == 1:  # Nothing can be deleted yet, so judge what is live.
            full = any(self._usage.get(segment) for segment in self.segments)
        broker.room.freed |= broker.room.store_full and not full
        broker.room.store_full = full
        if not broker.room.disk_full:
            self._ceiling = 0
        broker.room.leeway = self._ceiling - self.size
