"""Writers that fight over one journal with no lock at all, while a follower reads it.

Takeovers overlap far more often than any locker would let them, so this finds faults of fencing.
To try another journal, override `open_journal`.
"""

import asyncio
import errno
from contextlib import suppress

from batonmq.journal.base import Batch, Deposed, LeftBehind, Unavailable
from batonmq.journal.directory import DirectoryJournal
from batonmq.model.position import ORIGIN, offset_of, segment_of, segment_start
from tests.sim.disk import SimDisk
from tests.sim.filesystem import FileSystem
from tests.sim.ledger import Broken
from tests.sim.world import World

STORE = "/mnt/store"
SEGMENT_SIZE = 3000


class Contest:
    def __init__(self, world):
        self.world = world
        self.filesystem = FileSystem(world)
        self.promised = {}  # Each batch that was confirmed to a writer or shown to a follower.
        self.disks = {}
        self._opened = set()
        self._patience = world.random.choice((0.1, 0.3, 1))

    def open_journal(self, process):
        disk = SimDisk(process, self.filesystem, hiccups=0.04, longest_hiccup=0.04)
        self.disks[process.name] = disk
        return DirectoryJournal(STORE, disk=disk)

    def payload(self):
        return self.world.random.randbytes(self.world.random.choice((10, 300, 1500)))

    def run(self, faults=12):
        world = self.world
        for _ in range(faults):
            for name in ("a", "b", "c", "follower"):
                if name not in self.disks or not self.disks[name].process.alive:
                    process = world.spawn(name)
                    work = self._follow if name == "follower" else self._contend
                    process.start(work(process, self.open_journal(process)))
            self._arm_a_fault()
            world.run(world.random.uniform(0.02, 0.2))
            for disk in self.disks.values():
                disk.heal()
                disk.process.thaw()
        self.filesystem.lose_power()
        judge = world.spawn("judge")
        judge.complete(self._judge(self.open_journal(judge)))

    def _arm_a_fault(self):
        random = self.world.random
        disk = self.disks[random.choice("abc")]
        calls = random.choice([None, ("sync",), ("sync", "sync_directory", "rename"), ("write",)])
        action = random.choice(
            [
                disk.process.kill,
                disk.process.freeze,
                self.filesystem.lose_power,
                lambda: errno.EIO,
                lambda: errno.ENOSPC,
                lambda: setattr(disk, "unmounted", disk.process in self._opened),
            ]
        )
        disk.trap(action, calls, skip=random.randrange(6 if calls else 100))

    def _promise(self, batch):
        if self.promised.setdefault(batch.position, batch) != batch:
            raise Broken(f"two different batches were confirmed at {batch.position:#x}")

    async def _contend(self, process, journal):
        random = self.world.random
        await retrying(journal.open)
        self._opened.add(process)
        while True:
            await asyncio.sleep(random.random() * random.choice((0.01, self._patience)))
            with suppress(Deposed, Unavailable):
                writer = await journal.take_over()
                self.world.tell(f"{process} began epoch {writer.epoch} at {writer.sealed_end:#x}")
                try:
                    await self._write(writer)
                finally:
                    await writer.close()

    async def _write(self, writer):
        random = self.world.random
        end = writer.sealed_end
        while True:
            rolls = end == writer.sealed_end or offset_of(end) > SEGMENT_SIZE
            position = segment_start(segment_of(end) + 1) if rolls else end
            batch = Batch(position, end, writer.epoch, 0, 0, self.payload())
            await retrying(writer.append, batch)
            self.world.tell(f"epoch {writer.epoch} confirmed {position:#x} to {batch.end:#x}")
            self._promise(batch)
            end = batch.end
            if random.random() < 0.2:
                await retrying(writer.announce)

    async def _follow(self, process, journal):
        await retrying(journal.open)
        end = ORIGIN
        while True:
            try:
                tail = await retrying(journal.follow, end)
            except LeftBehind as error:
                raise Broken(f"a follower read beyond the history: {error}") from error
            for batch in tail.batches:
                self._promise(batch)
                end = batch.end
            await asyncio.sleep(0.01)

    async def _judge(self, journal):
        await journal.open()
        await (await journal.take_over()).close()
        history, end = {}, ORIGIN
        while batches := (await journal.follow(end)).batches:
            history |= {batch.position: batch for batch in batches}
            end = batches[-1].end
        for position, batch in self.promised.items():
            if history.get(position) != batch:
                raise Broken(f"the batch at {position:#x} of epoch {batch.epoch} was lost")


async def retrying(call, *arguments):
    while True:
        with suppress(Unavailable):
            return await call(*arguments)
        await asyncio.sleep(0.005)


def run_contest(seed, *, verbose=False):
    with World(seed, verbose=verbose) as world:
        contest = Contest(world)
        contest.run()
        return contest
