"""Everything durable, as the result of applying records in order.

The master, a standby and a recovering broker all run this one `apply`. It reads no body, and it
passes over a queue or message that is already gone, so repair can feed it what has survived.
"""

from collections import deque
from typing import Final

from batonmq.core.backlog import MAX_COUNT, Backlog, Usage, share_of
from batonmq.core.identities import Identities
from batonmq.core.records import (
    Copied,
    Declared,
    Deleted,
    Delivered,
    EpochBegan,
    Noted,
    Record,
    Recounted,
    Removed,
    Seen,
    Stored,
    read_records,
)
from batonmq.model.position import BATCH_HEADER_SIZE

REMEMBERED_TAKEOVERS: Final = 100


class State:
    def __init__(self, duplicate_window: int = 250_000) -> None:
        self.declared: dict[str, Declared] = {}
        self.backlogs: dict[str, Backlog] = {}
        self.usage: Usage = {}
        self.notes: dict[str, dict[str, bytes]] = {}
        self.identities = Identities(duplicate_window)
        self.takeovers: deque[EpochBegan] = deque(maxlen=REMEMBERED_TAKEOVERS)
        self.last_number = 0
        self.records = 0  # How many the journal has ever held.

    def apply_batch(self, payload: bytes, batch_position: int) -> None:
        for record, position, size in read_records(payload, batch_position + BATCH_HEADER_SIZE):
            self.apply(record, position, size)

    def apply(self, record: Record, position: int, size: int) -> None:
        self.records += 1
        if isinstance(record, Stored):
            self._store(record, position, size)
        elif isinstance(record, (Delivered, Removed, Recounted)):
            if (backlog := self.backlogs.get(record.queue)) is not None:
                _update(backlog, record)
        elif isinstance(record, Seen):
            self.identities.add(record.identity)
        elif isinstance(record, Noted):
            table = self.notes.setdefault(record.table, {})
            if record.value is None:
                table.pop(record.key, None)
            else:
                table[record.key] = record.value
        elif isinstance(record, Copied):
            share = share_of(size, len(record.queues))
            for queue in record.queues:
                if (backlog := self.backlogs.get(queue)) is not None:
                    backlog.relocate(record.number, position, size, share)
        elif isinstance(record, Declared):
            self.declare(record)
        elif isinstance(record, Deleted):
            if self.declared.pop(record.queue, None) is not None:
                self.backlogs.pop(record.queue).clear()
        elif isinstance(record, EpochBegan):
            record.check_version()
            self.takeovers.append(record)

    def declare(self, declared: Declared) -> None:
        self.declared[declared.queue] = declared
        self.backlogs.setdefault(declared.queue, Backlog(self.usage))

    def _store(self, record: Stored, position: int, size: int) -> None:
        number = self.last_number = record.number
        if record.identity is not None:
            self.identities.add(record.identity)
        priority, share = record.message.priority, share_of(size, len(record.queues))
        for queue in record.queues:
            if (backlog := self.backlogs.get(queue)) is not None:
                backlog.add(number, priority, position, size, share, record.deadline)


def _update(backlog: Backlog, record: Delivered | Removed | Recounted) -> None:
    if isinstance(record, Removed):
        for number in record.numbers:
            backlog.remove(number)
    elif isinstance(record, Delivered):
        count_deliveries(backlog, record.numbers)
    else:
        set_counts(backlog, record.counts)


def count_deliveries(backlog: Backlog, numbers: list[int]) -> None:
    for number in numbers:
        if entry := backlog.find(number):
            chunk, index = entry
            if chunk.counts[index] < MAX_COUNT:
                chunk.counts[index] += 1


def set_counts(backlog: Backlog, counts: list[tuple[int, int]]) -> None:
    for number, count in counts:
        if entry := backlog.find(number):
            entry[0].counts[entry[1]] = min(count, MAX_COUNT)
