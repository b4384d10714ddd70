"""Random faults on a loaded group. `python -m tests.sim.chaos SEED` tells one run's story."""

import errno
import sys

from tests.sim.disk import NEEDS_SPACE
from tests.sim.group import ARCHIVE, LEASE, STORE, Group
from tests.sim.workload import Workload
from tests.sim.world import World

# Where a fault strikes: just before one of these calls, on a path that holds this text.
MOMENTS = [
    (None, ""),
    (("write",), ".seg"),
    (("sync",), ".seg"),
    (("lookup",), ".begun"),
    (("sync", "sync_directory", "rename", "link"), ""),
    (None, "checkpoints/"),
    (("remove",), ""),
    (None, "locks/"),
]


def kill(group, member):
    member.kill()


def freeze(group, member):
    member.process.freeze()


def terminate(group, member):
    member.terminate()


def hand_over(group, member):
    member.hand_over()


def cut_the_power(group, member):
    group.filesystem.lose_power()


def fail_one_call(group, member):
    return errno.EIO


def hang_the_disk(group, member):
    member.disk.stall(group.world.random.choice([None, ("sync",), ("write",)]))


def lose_the_mount(group, member):
    if member.node.journal.store_id:  # Before that, it cannot be told from a new store.
        group.world.tell(f"{member} loses its mount")
        member.disk.unmounted = True
        member.disk.broken = group.world.random.random() < 0.5


def lose_the_lock(group, member):
    group.world.tell(f"{member} loses its locks unawares")
    member.disk.lose_locks()


def delete_the_lock(group, member):
    if member.node.journal.store_id:
        group.world.tell("the lock files are deleted")
        for path in group.filesystem.files(f"{STORE}/locks"):
            group.filesystem.remove(path)


def fill_the_disk(group, member):
    group.filesystem.fill(group.world.random.choice([0, 8192, 1 << 20]))


def refuse_one_write(group, member):
    member.disk.trap(lambda: errno.ENOSPC, NEEDS_SPACE)


FAULTS = [
    kill,
    freeze,
    terminate,
    hand_over,
    cut_the_power,
    fail_one_call,
    hang_the_disk,
    lose_the_mount,
    lose_the_lock,
    delete_the_lock,
    fill_the_disk,
    refuse_one_write,
]


def strike(group, fault):
    """Arm a fault, most often on the master, for some moment soon."""
    random = group.world.random
    living = [member for member in group.members if member.alive]
    masters = [member for member in living if member.is_master]
    if living:
        member = random.choice(masters if masters and random.random() < 0.7 else living)
        calls, path = random.choice(MOMENTS)
        member.disk.trap(lambda: fault(group, member), calls, path, skip=random.randrange(4))


def storm(group, faults=FAULTS, rounds=6):
    world, random = group.world, group.world.random
    for _ in range(rounds):
        for _ in range(random.choice((1, 1, 2, 3))):
            strike(group, random.choice(faults))
            world.run(random.uniform(0, LEASE))
        world.run(random.uniform(0, 1.5 * LEASE))
        group.heal()
        if random.random() < 0.3:
            group.verify()  # Amid takeovers and deletions, it must see no damage.
        world.run(random.uniform(0, LEASE))


def run_chaos(seed, faults=FAULTS, *, verbose=False):
    with World(seed, verbose=verbose) as world:
        choice = world.random.choice
        limit, archive = choice([64 << 10, 256 << 10]), choice([None, ARCHIVE])
        group = Group(world, choice(["ab", "abc"]), limit=limit, archive=archive)
        group.members[0].ha["preferred"] = choice([True, False])
        for member in group.members:
            member.start()
        workload = Workload(group)
        storm(group, faults)
        workload.audit()
        return group


if __name__ == "__main__":
    print(run_chaos(int(sys.argv[1]), verbose=True).world.fingerprint)
