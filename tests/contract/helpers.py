"""Plays the engine's part towards a journal or a locker."""

import asyncio
import time
from functools import partial

from batonmq.ha.locker import LockState
from batonmq.journal.base import Batch, Unavailable
from batonmq.model.position import BATCH_HEADER_SIZE, ORIGIN, segment_of, segment_start

PATIENCE = 60


async def persistently(call):
    """Repeat a call through `Unavailable`, as every caller does."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return await call()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.02)


class Master:
    def __init__(self, writer, records):
        self.writer = writer
        self.end = writer.sealed_end
        self.records = records
        self.batches = []

    @classmethod
    async def of(cls, journal, closing):
        writer = closing(await persistently(journal.take_over))
        tail = await persistently(lambda: journal.follow(writer.sealed_end))
        return cls(writer, tail.records)

    def next_batch(self, payload, roll=False):
        roll = roll or self.end == self.writer.sealed_end
        position = segment_start(segment_of(self.end) + 1) if roll else self.end
        return Batch(position, self.end, self.writer.epoch, self.records + 1, 1234, payload)

    async def append(self, payload, roll=False):
        return await self.commit(self.next_batch(payload, roll))

    async def commit(self, batch):
        await persistently(lambda: self.writer.append(batch))
        await persistently(self.writer.announce)
        self.end, self.records = batch.end, batch.records
        self.batches.append(batch)
        return batch

    async def checkpoint(self, *parts):
        await persistently(lambda: self.writer.save_checkpoint(self.end, iter(parts)))


async def history(journal, after=ORIGIN):
    batches = []
    while True:
        tail = await persistently(partial(journal.follow, batches[-1].end if batches else after))
        batches += tail.batches
        if tail.caught_up:
            return batches


def span(batch, start, size):
    return batch.position + BATCH_HEADER_SIZE + start, size


async def take(locker):
    seen = await persistently(lambda: locker.observe(0))
    assert await persistently(lambda: locker.acquire(seen))


async def until_free(locker):
    """The first sighting of a lock that is not held."""
    async with asyncio.timeout(PATIENCE):
        while (seen := await persistently(lambda: locker.observe(1))).state is LockState.HELD:
            pass
    return seen
