"""A crash just before each change to the disk in a takeover, a compaction and a checkpoint.

A first run lists the changes. The same seed then tells the same story up to each of them.
"""

import pytest

from tests.sim.clients import Consumer, Producer
from tests.sim.disk import NEEDS_SPACE
from tests.sim.group import ARCHIVE, Group
from tests.sim.replicas import ReplicatedGroup
from tests.sim.seeds import seeds
from tests.sim.workload import FORGOTTEN, ORDERS, drain
from tests.sim.world import World

CHANGES = (*NEEDS_SPACE, "sync", "sync_directory", "truncate", "remove")
LIMIT = 64 << 10  # So that segments have 4 KB.


def shared(world):
    return Group(world, limit=LIMIT, archive=ARCHIVE)


def pair(world):
    return ReplicatedGroup(world, "takeover", limit=LIMIT)


def arbitrated(world):
    return ReplicatedGroup(world, "arbiter", limit=LIMIT)


def kill(member):
    member.kill()


def cut_power(member):
    member.disk.filesystem.lose_power()


def fill(group):
    """A few messages that nobody takes, scattered among others that are consumed."""
    producers = [
        Producer(group, "rare", FORGOTTEN, count=5, pause=0.02, size=100).start(),
        Producer(group, "busy", ORDERS, count=8, pause=0.01, size=3000).start(),
    ]
    Consumer(group, "worker", ORDERS, pause=0).start()
    group.world.wait_until(lambda: all(each.is_done() for each in producers), "the sends")
    return producers


def takeover(group, master, standby):
    """The master dies half way through a write. Returns the victim, and when it is all over."""
    group.producers.append(Producer(group, "last", ORDERS, count=1, size=2000).start())
    trap = master.disk.trap(master.kill, ("write",), ".seg", skip=1)
    group.world.wait_until(lambda: trap.sprung, "a write")
    return standby, lambda: standby.is_master


def upkeep_of_the_master(group, master, standby):
    return master, first_segment_is_gone(master)


def upkeep_of_the_standby(group, master, standby):
    return standby, first_segment_is_gone(standby)


def first_segment_is_gone(member):
    segments = member.disk.filesystem.find("/mnt/store/segments")
    first = min(segments.entries)
    return lambda: first not in segments.entries


def tell(seed, shape, phase, crash=None, point=None):
    """Returns the changes that the victim began."""
    with World(seed) as world:
        group = shape(world)
        master, standby = group.start()
        group.producers = fill(group)
        (victim, is_over), calls = phase(group, master, standby), []

        def strike():
            calls.append(traps[-1].sprung)
            if len(calls) - 1 == point:
                crash(victim)
            else:
                traps.append(victim.disk.trap(strike, CHANGES))

        traps = [victim.disk.trap(strike, CHANGES)]
        world.wait_until(lambda: is_over() or not victim.alive, "the end of that work")
        if crash:
            assert not victim.alive
            group.heal()
            Consumer(group, "finder", FORGOTTEN, pause=0).start()
            drain(group, group.producers)
            group.verify()
        return calls


SEALING = ["create .begun", "sync .seg", "write .seal", "rename .seal", "sync_directory epochs"]
CHECKPOINTING = ["write .ckpt", "sync .ckpt", "sync_directory checkpoints"]
COMPACTING = ["write .seg", "sync .seg", "remove .seg"]
CASES = [
    (shared, takeover, [*SEALING, "link .lock", "rename .torn"]),
    (shared, upkeep_of_the_master, [*COMPACTING, *CHECKPOINTING, f"link {ARCHIVE}"]),
    (pair, takeover, [*SEALING, "rename replica.state"]),
    (arbitrated, takeover, [*SEALING, "rename replica.state"]),
    (pair, upkeep_of_the_master, [*COMPACTING, *CHECKPOINTING]),
    (arbitrated, upkeep_of_the_standby, [*COMPACTING, *CHECKPOINTING]),
]


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize(("shape", "phase", "expected"), CASES)
def test_a_crash_before_any_change_loses_nothing(shape, phase, expected, seed):
    """Seeds take turns: any six in a row put both kinds of crash at every point."""
    calls = tell(seed, shape, phase)
    for name, path in map(str.split, expected):
        assert any(call.matches([name], path) for call in calls), f"nothing tried {name} {path}"
    step = 1 if shape is shared else 3
    for point in range(seed % step, len(calls), step):
        crash = (cut_power, kill)[(point + seed) % 2]
        assert tell(seed, shape, phase, crash, point) == calls[: point + 1]
