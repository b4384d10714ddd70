"""Builds directory stores on real files, and recovers from them as a broker would."""

from contextlib import asynccontextmanager

from batonmq.core.log import Log
from batonmq.core.records import (
    Checkpointing,
    Copied,
    Declared,
    Delivered,
    Removed,
    Stored,
    UnreadableRecord,
    read_message,
)
from batonmq.core.snapshot import take_snapshot
from batonmq.ha.follower import Follower, damage_at
from batonmq.journal.base import Batch, Damaged, LeftBehind
from batonmq.journal.directory import DirectoryJournal
from batonmq.model.message import Message
from batonmq.model.position import segment_of

ORDERS, AUDIT = "queue://orders", "durable:client:audit"


class Master:
    def __init__(self, journal, writer, state, segment_size):
        self.journal, self.writer, self.state = journal, writer, state
        self.log = Log(state, writer.sealed_end, segment_size)

    async def commit(self, *records):
        for record in records:
            self.log.write(record)
        position, previous, payload = self.log.cut()
        epoch, records = self.writer.epoch, self.state.records
        await self.writer.append(Batch(position, previous, epoch, records, 0, payload))

    async def send(self, *queues, count=1):
        """Returns the number of the last."""
        for queue in queues:
            if queue not in self.state.declared:
                self.log.write(Declared(queue, queue if queue == ORDERS else "topic://news"))
        for _ in range(count):
            number = self.state.last_number + 1
            self.log.write(Stored(number, list(queues), message(number)))
        await self.commit()
        return number

    async def checkpoint(self):
        await self.commit(Checkpointing())
        await self.writer.save_checkpoint(self.log.end, take_snapshot(self.state))

    async def delete_dead_segments(self):
        horizon = segment_of((await self.journal.checkpoints())[-1].position)
        segments = await self.journal.segments()
        await self.writer.delete(s for s in segments if s < horizon and not self.state.usage.get(s))


def message(number):
    return Message(ORDERS, f"order {number} ".encode() * 12, persistent=True, id=f"m{number}")


@asynccontextmanager
async def leading(path, *, segment_size=1200, **options):
    journal = DirectoryJournal(str(path), **options)
    try:
        await journal.open()
        follower = await catch_up(Follower(journal, 100))
        writer = await journal.take_over()
        try:
            await catch_up(follower)
            yield Master(journal, writer, follower.state, segment_size)
        finally:
            await writer.close()
    finally:
        await journal.close()


async def catch_up(follower):
    await follower.advance()
    while not follower.caught_up:
        await follower.advance()
    return follower


async def build_lived_in_store(path):
    """Two epochs, two checkpoints, deleted and compacted segments, and an idle subscription."""
    async with leading(path) as master:
        await master.commit(Declared("durable:client:idle", "topic://quiet"))
        await master.send(ORDERS, AUDIT, count=2)
        for _ in range(12):
            number = await master.send(ORDERS)
            await master.commit(Delivered(ORDERS, [number]), Removed(ORDERS, [number]))
        await master.send(ORDERS, count=3)
        await master.commit(Copied(2, [ORDERS, AUDIT], message(2)))
    async with leading(path) as master:
        await master.checkpoint()
        for _ in range(3):
            await master.send(ORDERS, count=3)
        await master.checkpoint()
        await master.delete_dead_segments()
        for _ in range(4):
            number = await master.send(ORDERS, AUDIT, count=2)
            await master.commit(Delivered(ORDERS, [number]), Removed(ORDERS, [number]))


async def recover(path):
    """Take over, and read every body. Returns the state and where each message lies."""
    async with leading(path) as master:
        spans = {
            (queue, chunk.numbers[at]): (chunk.positions[at], chunk.sizes[at])
            for queue, backlog in master.state.backlogs.items()
            for chunk, at in backlog.entries()
        }
        try:
            found = await master.journal.read(list(spans.values()))
            for ((_, number), (position, _)), data in zip(spans.items(), found, strict=True):
                assert read_message(data, position) == message(number)
        except UnreadableRecord as error:
            raise damage_at(master.journal, error) from None
        except LeftBehind as error:
            raise Damaged(str(error)) from None
        return master.state, spans
