"""Writes what was salvaged as a new store, which holds nothing but waiting messages and facts."""

import time
from copy import copy
from dataclasses import dataclass, field
from itertools import groupby
from typing import Final

from batonmq.core.log import Log
from batonmq.core.records import (
    Checkpointing,
    Declared,
    Record,
    Recounted,
    Stored,
    UnreadableRecord,
    read_message,
)
from batonmq.core.snapshot import take_snapshot
from batonmq.core.state import State
from batonmq.journal.base import Batch, Checkpoint, Damaged, LeftBehind
from batonmq.journal.care.builder import StoreBuilder
from batonmq.journal.care.salvage import ORPHANS, Gap, Salvage, Survivor
from batonmq.journal.care.source import Progress, Wreck
from batonmq.model.destination import Destination
from batonmq.model.message import Message
from batonmq.model.position import ORIGIN, segment_start

_SEGMENT_SIZE: Final = 32 << 20
_BATCH_SIZE: Final = 1 << 20
_MESSAGES_PER_READ: Final = 256
_NUMBERS_SKIPPED: Final = 1 << 32  # So that none is used again that a lost message had.


@dataclass
class LostMessage:
    queue: str
    number: int
    where: str


@dataclass
class Outcome:
    store: str
    messages: dict[str, int] = field(default_factory=dict)  # Saved, in each queue.
    lost_messages: list[LostMessage] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    old_files: str | None = None


class Rebuild:
    def __init__(self, wreck: Wreck, salvage: Salvage, builder: StoreBuilder, epoch: int) -> None:
        self._wreck = wreck
        self._salvage = salvage
        self._builder = builder
        self._epoch = epoch
        self._state = State()
        self._state.records = salvage.state.records
        # One segment is skipped, so that no follower can take the new history for its own.
        self._log = Log(self._state, segment_start(salvage.last_segment + 1), _SEGMENT_SIZE)
        self._log.end = ORIGIN
        self._lost: list[LostMessage] = []

    async def run(self, path: str, progress: Progress) -> Outcome:
        old = self._salvage.state
        for declared in old.declared.values():
            self._write(declared)
        for table, notes in old.notes.items():
            for key, value in notes.items():
                self._log.note(table, key, value)
        await self._copy_messages(progress)
        self._log.write(Checkpointing())
        self._flush()
        self._builder.set_checkpoint(
            Checkpoint(self._log.end, self._epoch), take_snapshot(self._final_state())
        )
        self._builder.finish()
        counts = {queue: log.count for queue, log in self._state.backlogs.items() if log.count}
        return Outcome(path, counts, self._lost, self._salvage.gaps)

    def _final_state(self) -> State:
        """All that was salvaged, such as identities, with the messages where they now lie."""
        final, written = copy(self._salvage.state), self._state
        final.declared, final.backlogs = written.declared, written.backlogs
        final.usage, final.records = written.usage, written.records
        final.last_number = max(final.last_number, written.last_number)
        if self._salvage.gaps:
            final.last_number += _NUMBERS_SKIPPED
        return final

    async def _copy_messages(self, progress: Progress) -> None:
        done, total = 0, sum(backlog.size for backlog in self._salvage.state.backlogs.values())
        waiting: list[list[Survivor]] = []
        size = 0
        for _, holders in groupby(self._salvage.survivors(), lambda survivor: survivor.number):
            waiting.append(list(holders))
            size += sum(holder.size for holder in waiting[-1])
            if len(waiting) == _MESSAGES_PER_READ or size >= _SEGMENT_SIZE:
                await self._copy(waiting)
                waiting, done, size = [], done + size, 0
                progress("Writing", min(done, total), total)
        await self._copy(waiting)

    async def _copy(self, waiting: list[list[Survivor]]) -> None:
        messages = await self._read([holders[0] for holders in waiting])
        for holders, message in zip(waiting, messages, strict=True):
            for other in holders[1:]:  # Compaction may have given some a copy of their own.
                if message is None and other.position != holders[0].position:
                    [message] = await self._read([other])
            if message is not None:
                self._store(holders, message)
            else:
                self._lost += (
                    LostMessage(lost.queue, lost.number, self._wreck.locate(lost.position))
                    for lost in holders
                )

    async def _read(self, survivors: list[Survivor]) -> list[Message | None]:
        try:
            found = await self._wreck.read([(each.position, each.size) for each in survivors])
            return [read_message(data, ORIGIN) for data in found]
        except (Damaged, LeftBehind, UnreadableRecord):
            if len(survivors) == 1:
                return [None]
        return [(await self._read([each]))[0] for each in survivors]

    def _store(self, holders: list[Survivor], message: Message) -> None:
        by_queue = {self._salvage.destination_of(holder.queue): holder for holder in holders}
        if ORPHANS in by_queue and ORPHANS not in self._state.declared:
            self._write(Declared(ORPHANS, Destination(ORPHANS)))
        number = holders[0].number
        deadline = 0 if list(by_queue) == [ORPHANS] else holders[0].deadline
        self._write(Stored(number, list(by_queue), message, deadline))
        # Any gap may have held a delivery, or an acknowledgement.
        at_least = 1 if self._salvage.gaps else 0
        for queue, holder in by_queue.items():
            if deliveries := max(holder.deliveries, at_least):
                self._write(Recounted(queue, [(number, deliveries)]))

    def _write(self, record: Record) -> None:
        self._log.write(record)
        if self._log.size >= _BATCH_SIZE:
            self._flush()

    def _flush(self) -> None:
        position, previous, payload = self._log.cut()
        now = time.time_ns() // 1_000_000
        self._builder.add(Batch(position, previous, self._epoch, self._state.records, now, payload))
