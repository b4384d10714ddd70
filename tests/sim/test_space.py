"""Disk use follows live bytes, and a full disk holds producers back and then clears by itself."""

import errno

import pytest

from batonmq.journal.directory import DirectoryJournal, layout
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.segment import SegmentFile
from batonmq.model.position import segment_of
from tests.sim.clients import Consumer, Producer
from tests.sim.disk import SimDisk
from tests.sim.group import ARCHIVE, LEASE, STORE, Group
from tests.sim.workload import FORGOTTEN, ORDERS, Workload, drain
from tests.sim.world import World

SEGMENT = 16 << 10


def segment_bytes(group):
    return group.filesystem.used(f"{STORE}/segments")


def current_segment(group):
    return segment_of(group.members[0].node.engine.confirmed)


def test_one_forgotten_message_in_each_of_a_hundred_segments_pins_none(world):
    group = Group(world, limit=16 * SEGMENT)
    group.start()
    busy = Producer(group, "busy", ORDERS, pause=0.03, size=8000).start()
    Consumer(group, "worker", ORDERS).start()
    rare = Producer(group, "rare", FORGOTTEN, pause=0.05, size=40).start()

    world.wait_until(lambda: current_segment(group) > 100, "100 segments")
    busy.finish()
    rare.finish()
    world.run(4)
    live = sum(group.master().node.engine.broker.state.usage.values())
    assert group.waiting() >= 100
    assert segment_bytes(group) <= 2 * live + 4 * SEGMENT < 25 * SEGMENT

    group.filesystem.lose_power()
    group.heal()
    Consumer(group, "finder", FORGOTTEN).start()
    drain(group, [busy, rare])
    world.run(4)
    assert segment_bytes(group) <= 4 * SEGMENT
    group.verify()


def test_the_archive_and_the_store_hold_one_unbroken_history(world):
    group = Group(world, archive=ARCHIVE)
    group.start()
    load = Workload(group)
    for call in ("link", "sync_directory", "rename"):
        master = group.master()
        master.disk.trap(group.filesystem.lose_power, (call,), ARCHIVE)
        world.run(2.5)
        group.heal()
    load.audit()

    disk, store_id = SimDisk(world.spawn("reader"), group.filesystem), master.node.journal.store_id

    def read_archive():
        with Folder(disk, ARCHIVE) as archive:
            for name in archive.names():
                if layout.segment_files([name]):
                    with SegmentFile(archive, name, store_id) as file:
                        yield from file.batches(file.start)

    async def read_everything():
        batches = await disk.run(lambda: list(read_archive()))
        journal = DirectoryJournal(STORE, disk=disk)
        await journal.open()
        for number in await journal.segments():
            batches += [batch async for batch in journal.read_segment(number)]
        return sorted(set(batches), key=lambda batch: batch.position)

    for member in group.members:
        member.kill()
    history = disk.process.complete(read_everything())
    assert len(group.filesystem.files(ARCHIVE)) > 5
    assert [batch.previous for batch in history] == [0, *(batch.end for batch in history[:-1])]


@pytest.mark.parametrize("restarts", [0, 4])
def test_on_a_full_disk_producers_wait_and_consumers_drain(world, restarts):
    group = Group(world, limit=4 << 20, full_wait=0.5)
    group.start()
    producer = Producer(group, "sender", ORDERS, pause=0.02).start()
    world.wait_until(lambda: len(group.ledger.confirmed) > 150, "a backlog")

    group.filesystem.fill()
    world.run(0.5)
    confirmed = len(group.ledger.confirmed)
    for _ in range(restarts):
        for member in group.members:
            member.kill()
        group.filesystem.fill()
        group.start()
        world.run(0.5)
        group.filesystem.fill()
    Consumer(group, "worker", ORDERS).start()
    world.wait_until(lambda: group.waiting() == 0, "the queue to drain")
    world.wait_until(lambda: producer.refusals, "a refusal")
    assert len(group.ledger.confirmed) == confirmed
    assert "disk is full" in producer.refusals[0]

    group.filesystem.make_room()
    world.wait_until(lambda: len(group.ledger.confirmed) > confirmed, "sends to resume", 2)
    producer.finish()
    drain(group, [producer])
    assert group.filesystem.used(STORE) - segment_bytes(group) >= 2 << 20  # The ballast is back.


def test_a_small_disk_that_the_broker_fills_itself_clears_as_it_is_drained(world):
    group = Group(world, capacity=4 << 20, limit=100 << 30)
    group.start()
    producer = Producer(group, "sender", ORDERS, count=400, pause=0.02, size=60_000).start()
    world.wait_until(lambda: group.members[0].node.engine.broker.room.disk_full, "a full disk")
    world.run(1)
    assert not producer.is_done()

    Consumer(group, "worker", ORDERS).start()
    drain(group, [producer])
    assert len(group.ledger.delivered) == 400


WRITE_SITES = [
    ("make_directory", STORE),
    ("create", "batonmq.store"),
    ("write", "batonmq.store"),
    ("link", "batonmq.store"),
    ("create", ".ready"),
    ("create", ".lock."),
    ("write", ".lock"),
    ("link", ".lock"),
    ("sync", ".lock"),
    ("create", ".begun"),
    ("create", ".seal"),
    ("write", ".seal"),
    ("sync", ".seal"),
    ("rename", ".seal"),
    ("create", ".head"),
    ("write", ".head"),
    ("create", "ballast"),
    ("allocate", "ballast"),
    ("create", ".seg"),
    ("write", ".seg"),
    ("sync", ".seg"),
    ("sync_directory", "segments"),
    ("create", ".ckpt"),
    ("write", ".ckpt"),
    ("sync", ".ckpt"),
    ("rename", ".ckpt"),
    ("link", ARCHIVE),
]


@pytest.mark.parametrize(("call", "path"), WRITE_SITES)
def test_no_space_at_any_write_site_loses_nothing_even_across_a_restart(call, path):
    with World(0, verbose=True) as world:
        group = Group(world, "a", limit=64 << 10, archive=ARCHIVE)
        [a] = group.members
        a.start()

        def fill():
            group.filesystem.fill()
            return errno.ENOSPC

        trap = a.disk.trap(fill, (call,), path, skip=3 * (path == ".seg"))
        producer = Producer(group, "sender", ORDERS, pause=0.03).start()
        Consumer(group, "worker", ORDERS).start()
        world.wait_until(lambda: trap.sprung, "that write")
        world.run(LEASE / 2)
        a.kill()
        a.start()
        world.run(LEASE / 2)

        group.heal()
        confirmed = len(group.ledger.confirmed)
        world.wait_until(lambda: len(group.ledger.confirmed) > confirmed + 5, "sends to resume", 5)
        producer.finish()
        drain(group, [producer])
        group.verify()
