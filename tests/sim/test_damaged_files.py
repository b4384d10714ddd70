"""One file of a stopped group is harmed. It serves everything, or a broker names that file.

tests/unit/test_store_damage.py goes through a journal's own files byte by byte, and repairs them.
Here they are joined by the lock's and a replica's, and whole brokers start on them.
"""

import asyncio
import re

import pytest

from batonmq.ha.replication.journal import ReplicatedJournal
from batonmq.journal.base import Damaged
from tests.sim.clients import Consumer, Producer
from tests.sim.group import LEASE, STORE, Group
from tests.sim.replicas import ReplicatedGroup
from tests.sim.seeds import seeds
from tests.sim.workload import FORGOTTEN, ORDERS, drain
from tests.sim.world import World

JOURNAL = ["batonmq.store", ".begun", ".seal", ".head", ".ckpt", ".seg", "ballast"]
SPARE = [".begun", ".head", "ballast", ".lock", ".ready", "replica.lock"]


def used(file):
    return max(len(file.cached.data.rstrip(b"\0")), 1)


def flip(filesystem, path, chance):
    file = filesystem.find(path)
    offset = chance.randrange(used(file))
    file.change(offset, bytes([sum(file.cached.read(offset, 1)) ^ 1 << chance.randrange(8)]))


def truncate(filesystem, path, chance):
    file = filesystem.find(path)
    file.change(chance.randrange(used(file)), None)


def delete(filesystem, path, chance):
    filesystem.remove(path)


def lived_in(group):
    """Stopped at once, with checkpoints, and messages that wait before and after them."""
    world, members, group.finder = group.world, group.start(), None
    Consumer(group, "worker", ORDERS, pause=0).start()
    producers = [Producer(group, "early", FORGOTTEN, count=6, pause=0, size=3000).start()]
    world.wait_until(producers[0].is_done, "the first sends")
    producers.append(Producer(group, "busy", ORDERS, count=12, pause=0.01, size=3000).start())
    stores = [member.disk.filesystem.find(f"{STORE}/checkpoints") for member in members]
    world.wait_until(lambda: all(each.entries for each in stores), "a checkpoint")
    producers.append(Producer(group, "late", FORGOTTEN, count=2, size=200).start())
    world.wait_until(lambda: all(each.is_done() for each in producers), "the sends")
    world.run(0.25)  # For the head hint, without which harm to the last batch looks like a tear.
    for member in members:
        member.kill()
    return members


def serve_everything(group):
    """Nothing is read before both are up: a copy that has served alone cannot just be emptied."""
    group.heal()
    (group.wait_until_in_sync if hasattr(group, "rules") else group.wait_for_standbys)()
    group.finder = group.finder or Consumer(group, "finder", FORGOTTEN, pause=0).start()
    drain(group, [])


def harm_one(group, victim, kind, harm):
    filesystem, chance = victim.disk.filesystem, group.world.random
    path = chance.choice([path for path in filesystem.files(STORE) if path.endswith(kind)])
    group.world.tell(f"{path} of {victim} is harmed: {harm.__name__}")
    harm(filesystem, path, chance)
    return path


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("harm", [flip, truncate, delete])
@pytest.mark.parametrize("rules", ["takeover", "arbiter"])
def test_harm_to_one_copy_costs_no_message(rules, harm, seed):
    """The last master and its standby take turns."""
    for turn, kind in enumerate([*JOURNAL, "replica.state", "replica.lock"], seed):
        with World(seed) as world:
            group = ReplicatedGroup(world, rules, limit=64 << 10)
            victim = lived_in(group)[(turn + (rules == "arbiter")) % 2]
            path = harm_one(group, victim, kind, harm)
            group.confirmed = None  # A copy that has lost its record names its epochs afresh.
            try:
                victim.start()
                world.run(0.1)
                serve_everything(group)
            except Damaged as error:
                assert kind not in SPARE and re.match(re.escape(path), str(error)), error
                victim.wipe()
                serve_everything(group)
            group.wait_until_in_sync()


@pytest.mark.parametrize("rules", ["takeover", "arbiter"])
def test_a_copy_that_has_lost_a_segment_does_not_pass_the_loss_on(rules, monkeypatch):
    """However long it takes to notice once it leads, the other copy must not be made like it."""

    async def slowly(journal):
        await asyncio.sleep(LEASE / 2)
        return await segments(journal)

    with World(0) as world:
        group = ReplicatedGroup(world, rules, limit=64 << 10)
        victim, other = lived_in(group)[:: -1 if rules == "takeover" else 1]  # Who has the right.
        state = victim.node.roles.follower.state
        oldest = min(segment for segment, live in state.usage.items() if live)
        [path] = (
            path
            for path in victim.filesystem.files(STORE)
            if f"/{oldest:010}-0000000001.seg" in path
        )
        victim.filesystem.remove(path)
        segments = ReplicatedJournal.segments
        monkeypatch.setattr(ReplicatedJournal, "segments", slowly)

        victim.start()
        world.wait_until(lambda: victim.node and victim.replica.master, "it to lead")

        with pytest.raises(Damaged, match=path):
            serve_everything(group)

        assert path in other.filesystem.files(STORE)
        victim.wipe()
        serve_everything(group)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("harm", [flip, truncate, delete])
def test_harm_to_a_shared_stores_lock_markers_hint_or_ballast_stops_nobody(harm, seed):
    for kind in SPARE[:-1]:
        with World(seed) as world:
            group = Group(world, limit=64 << 10)
            harm_one(group, lived_in(group)[0], kind, harm)
            serve_everything(group)
            group.verify()
