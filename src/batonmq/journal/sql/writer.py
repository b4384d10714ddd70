"""One epoch's right to change the journal's tables."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Final

from batonmq.journal.base import Batch, Checkpoint
from batonmq.journal.disk import Worker
from batonmq.journal.format import pack_header
from batonmq.journal.sql.archive import archive_segment
from batonmq.journal.sql.checkpoints import checkpoint_rows, list_checkpoints
from batonmq.journal.sql.driver import Statement
from batonmq.journal.sql.fence import Fence, refused
from batonmq.journal.sql.head import Head
from batonmq.journal.sql.reader import Reader
from batonmq.journal.sql.schema import READ_BUDGET, REQUEST_SIZE, ROW_SIZE
from batonmq.journal.sql.session import Session
from batonmq.journal.sql.tables import insert_if_guarded
from batonmq.model.position import (
    BATCH_HEADER_SIZE,
    SEGMENT_SHIFT,
    offset_of,
    segment_of,
    segment_start,
)

CHECKPOINTS_KEPT: Final = 2

_ADVANCE: Final = (
    "UPDATE {prefix}head SET written = $1, confirmed = $2, records = $3 "
    "WHERE id = 1 AND nonce = $4 AND written = $5"
)


class SqlWriter:
    """Commits have a connection to themselves; checkpoints and deletions share another."""

    short_of_space = False  # A database does not tell. When it is full, appends are `Unavailable`.

    def __init__(
        self, fence: Fence, head: Head, commits: Session, upkeep: Session, archive: str | None
    ) -> None:
        self.epoch = fence.epoch
        self.sealed_end = head.confirmed
        self.steps = 0  # Shows that a batch which takes longer than the lease is not stuck.
        self._fence = fence
        self._head = head
        self._commits = commits
        self._upkeep = upkeep
        self._archive = archive
        self._unfinished: bytes | None = None  # The header of a batch that may be partly in.
        self._checkpoint_id = fence.epoch << 32
        self._committing = asyncio.Lock()
        self._keeping_up = asyncio.Lock()
        self._worker = Worker("upkeep")
        self._closed: asyncio.Future[None] | None = None

    async def append(self, batch: Batch) -> None:
        async with self._committing:
            self._fence.check_open()
            if batch.end == self._head.confirmed:
                return
            header = pack_header(batch)
            self._check_order(batch, header)
            self._unfinished = header
            while self._head.confirmed != batch.end:
                self._fence.check_open()
                await self._write_piece(batch, header)
            self._unfinished = None

    async def announce(self) -> None:
        async with self._committing:
            await self._fence.check(self._commits)

    async def save_checkpoint(self, position: int, parts: Iterator[bytes]) -> None:
        if position > self._head.confirmed:
            async with self._committing:  # Its last batch may be on its way.
                pass
        async with self._keeping_up:
            if position > (await self._fence.check(self._upkeep)).confirmed:
                raise ValueError("A checkpoint may include only confirmed batches.")
            self._checkpoint_id += 1
            rows, at = checkpoint_rows(parts), 0
            # Unfenced, so as not to queue with commits: nobody reads rows that are not listed.
            while data := await self._worker.run(partial(next, rows, b"")):
                self._fence.check_open()
                row = "INSERT INTO {prefix}checkpoint_data VALUES ($1, $2, $3)"
                await self._upkeep.write((row, [self._checkpoint_id, at, data]))
                at += len(data)
            await self._list_checkpoint(Checkpoint(position, self.epoch))
            await self._sweep_checkpoints()

    async def delete(self, segments: Iterable[int]) -> None:
        numbers, end = sorted(segments), self._head.confirmed
        async with self._keeping_up:
            self._fence.check_open()
            if numbers and numbers[-1] >= segment_of(end) + (end == self.sealed_end):
                raise ValueError(f"Segment {numbers[-1]} is not finished.")
            await self._fence.check(self._upkeep)
            reader = Reader(self._upkeep, self._fence.heads)
            kept = await reader.segments()
            for number in filter(kept.__contains__, numbers):
                if self._archive:
                    store, epoch = self._head.store, kept[number].epoch
                    batches = reader.read_segment(number)
                    await archive_segment(
                        self._archive, store, number, epoch, batches, self._worker
                    )
                drop = "UPDATE {prefix}segments SET dropped = 1, size = $2 WHERE number = $1"
                await self._fence.write(
                    self._upkeep, (drop + " AND {guarded}", [number, kept[number].size])
                )
            await self._sweep_segments()

    async def close(self) -> None:
        if self._closed is None:
            self._fence.end(f"Epoch {self.epoch} has ended.")
            self._closed = asyncio.ensure_future(self._close())
        await asyncio.shield(self._closed)

    async def _close(self) -> None:
        async with self._committing, self._keeping_up:
            self._commits.close()
            self._upkeep.close()
            await self._worker.run(lambda: None)
            self._worker.stop()

    def _check_order(self, batch: Batch, header: bytes) -> None:
        end = self._head.confirmed
        continues = batch.position == end != self.sealed_end
        rolls = batch.position == segment_start(segment_of(end) + 1)
        if (
            (batch.previous, batch.epoch) != (end, self.epoch)
            or not (continues or rolls)
            or segment_of(batch.end) != segment_of(batch.position)
        ):
            raise ValueError(f"A batch at {batch.position:#x} cannot follow {end:#x}.")
        if self._unfinished not in (None, header):
            raise ValueError("An append that failed must be repeated with the same batch.")

    async def _write_piece(self, batch: Batch, header: bytes) -> None:
        """A large batch takes many requests, and only the last makes it part of the history."""
        head = self._head
        start = max(head.written, batch.position)
        stop = min(start + REQUEST_SIZE, batch.end)
        changes = [
            insert_if_guarded("batches", at, _row(batch, header, at))
            for at in range(start, stop, ROW_SIZE)
        ]
        if stop < batch.end:
            new = head._replace(written=stop)
        else:
            new = head._replace(written=stop, confirmed=stop, records=batch.records)
            if batch.position != batch.previous:
                changes += _roll(batch)
        guard = _ADVANCE, (new.written, new.confirmed, new.records, head.nonce, head.written)
        if not await self._commits.write(guard, *changes, repeat=True):
            new = await self._find_out()
        self._head = new
        self.steps += 1
        self._fence.heads.note(new)

    async def _find_out(self) -> Head:
        """The head is not where we left it: we are deposed, or a lost request got through."""
        head = await self._fence.check(self._commits)
        if head.written == self._head.written:
            raise refused(self._commits)
        # A commit whose client went away can be visible before a synchronous replica has it.
        # The replica has all that precedes a commit of our own.
        await self._fence.write(self._commits)
        return head

    async def _list_checkpoint(self, checkpoint: Checkpoint) -> None:
        listed = await list_checkpoints(self._upkeep)
        older = [rows_id for other, rows_id in listed.items() if other != checkpoint]
        kept = older[: CHECKPOINTS_KEPT - 1]
        self._fence.check_open()
        # Ids only grow, so an abandoned request cannot list rows that were swept meanwhile.
        guard = "UPDATE {prefix}head SET checkpoint = $1 WHERE nonce = $2 AND checkpoint < $1"
        drop = "DELETE FROM {prefix}checkpoints WHERE id = $1 AND {guarded}"
        if not await self._upkeep.write(
            (guard + " AND id = 1", [self._checkpoint_id, self._fence.nonce]),
            insert_if_guarded("checkpoints", self._checkpoint_id, checkpoint.position, self.epoch),
            *((drop, [rows_id]) for rows_id in listed.values() if rows_id not in kept),
        ):
            await self._fence.check(self._upkeep)
            raise refused(self._upkeep)

    async def _sweep_checkpoints(self) -> None:
        """Sweeps need no fence: they remove what a fenced write gave up for good."""
        unlisted = await self._upkeep.query(
            "SELECT checkpoint, MIN(at), MAX(at) FROM {prefix}checkpoint_data "
            "WHERE checkpoint < $1 AND checkpoint NOT IN (SELECT id FROM {prefix}checkpoints) "
            "GROUP BY checkpoint",
            self._checkpoint_id,
        )
        for rows_id, first, last in unlisted:
            await self._sweep("checkpoint_data", first, last + 1, "checkpoint = $3 AND", rows_id)

    async def _sweep_segments(self) -> None:
        for number, size in await self._upkeep.query(
            "SELECT number, size FROM {prefix}segments WHERE dropped = 1"
        ):
            await self._sweep("batches", segment_start(number), number << SEGMENT_SHIFT | size)
            await self._upkeep.query("DELETE FROM {prefix}segments WHERE number = $1", number)

    async def _sweep(self, table: str, first: int, stop: int, only: str = "", *key: int) -> None:
        for start in range(first, stop, READ_BUDGET):  # Small transactions stall nothing.
            self._fence.check_open()
            await self._upkeep.query(
                f"DELETE FROM {{prefix}}{table} WHERE {only} at >= $1 AND at < $2",
                start,
                min(start + READ_BUDGET, stop),
                *key,
            )


def _row(batch: Batch, header: bytes, at: int) -> bytes:
    if at == batch.position:
        return header + batch.payload[: ROW_SIZE - BATCH_HEADER_SIZE]
    offset = at - batch.position - BATCH_HEADER_SIZE
    return batch.payload[offset : offset + ROW_SIZE]


def _roll(batch: Batch) -> list[Statement]:
    return [
        (
            "UPDATE {prefix}segments SET size = $1 WHERE number = $2 AND {guarded}",
            [offset_of(batch.previous), segment_of(batch.previous)],
        ),
        insert_if_guarded("segments", segment_of(batch.position), batch.epoch, None, 0),
    ]
