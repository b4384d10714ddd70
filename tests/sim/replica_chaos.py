"""Random faults on a replicated group. `python -m tests.sim.replica_chaos RULES SEED` shows one."""

import errno
import sys

from tests.sim.chaos import fail_one_call, freeze, hand_over, hang_the_disk, kill, terminate
from tests.sim.disk import NEEDS_SPACE
from tests.sim.group import LEASE
from tests.sim.replicas import ReplicatedGroup
from tests.sim.workload import Workload
from tests.sim.world import World

# Where a fault strikes: just before one of these calls, on a path that holds this text.
MOMENTS = [
    (None, ""),
    (None, ""),
    (("write",), ".seg"),
    (("sync",), ".seg"),
    (("sync", "sync_directory", "rename", "link", "remove"), ""),
    (None, "replica.state"),
    (("link", "remove", "rename"), ""),
]


def another(group, member):
    return group.world.random.choice([other for other in group.members if other is not member])


def cut_its_power(group, member):
    member.lose_power()


def cut_all_power(group, member):
    for each in group.members:
        each.lose_power()


def wipe(group, member):
    """Only while another copy has everything: no rule survives the loss of the only one."""
    if group.is_in_sync() and not (group.arbiter and group.arbiter.unanswered):
        member.wipe()


def block_one_way(group, member):
    ends = [member, another(group, member)]
    group.world.random.shuffle(ends)
    group.world.network.block(*ends)


def cut_off_from_peers(group, member):
    for other in group.members:
        if other is not member:
            group.world.network.block(member, other)
            group.world.network.block(other, member)


def delay_connections(group, member):
    group.world.network.delay_connections(member, another(group, member))


def reset_connections(group, member):
    group.world.network.reset_connections(member, another(group, member))


def cut_off_from_the_arbiter(group, member):
    if group.arbiter:
        group.world.tell(f"{member} cannot reach the arbiter")
        group.arbiter.unreachable.add(member.name)


def lose_the_arbiters_replies(group, member):
    if group.arbiter:
        group.world.tell(f"{member} will not hear whether its swaps were made")
        group.arbiter.unanswered.add(member.name)


def expire_the_lease(group, member):
    if group.arbiter:
        group.world.tell("the arbiter's clock jumps, and ends the lease")
        group.arbiter.expires = 0
        group.arbiter.deceived.add(member.name)


def restart(group, member):
    """While the other faults last."""
    member.kill()
    group.world.after(0.01, lambda: member.alive or member.start())


def refuse_one_write(group, member):
    member.disk.trap(lambda: errno.ENOSPC, NEEDS_SPACE)


FAULTS = [
    kill,
    restart,
    freeze,
    terminate,
    hand_over,
    cut_its_power,
    cut_all_power,
    wipe,
    fail_one_call,
    refuse_one_write,
    hang_the_disk,
    block_one_way,
    cut_off_from_peers,
    delay_connections,
    reset_connections,
]
ARBITER_FAULTS = [cut_off_from_the_arbiter, lose_the_arbiters_replies, expire_the_lease]


def strike(group, fault):
    random = group.world.random
    if living := [member for member in group.members if member.alive]:
        member = random.choice(living)
        calls, path = random.choice(MOMENTS)
        member.disk.trap(lambda: fault(group, member), calls, path, skip=random.randrange(6))


def storm(group, faults, rounds):
    """Brokers come back one at a time, in any order, and are struck while they catch up."""
    world, random = group.world, group.world.random
    for _ in range(rounds):
        for _ in range(random.choice((1, 2, 2, 3))):
            strike(group, random.choice(faults))
            world.run(random.uniform(0, LEASE))
        world.run(random.uniform(0, 1.5 * LEASE))
        for member in random.sample(group.members, len(group.members)):
            if not member.alive:
                member.start()
                strike(group, random.choice(faults))
                world.run(random.uniform(0, 1.5 * LEASE))
        group.heal()
        world.run(random.uniform(0, LEASE))


def run_chaos(rules, seed, *, rounds=4, verbose=False):
    with World(seed, verbose=verbose) as world:
        choice = world.random.choice
        names = choice(["ab", "abc"]) if rules == "arbiter" else "ab"
        copies = choice([1, 1, 2])
        limit = choice([64 << 10, 256 << 10])
        group = ReplicatedGroup(world, rules, names, limit=limit, min_copies=copies)
        group.members[0].ha["preferred"] = choice([True, False])
        if names == "ab" and choice([True, False, False]):
            group.dial_one_way()
        group.start()
        workload = Workload(group)
        storm(group, FAULTS + (ARBITER_FAULTS if group.arbiter else []), rounds)
        workload.audit()
        return group


if __name__ == "__main__":
    print(run_chaos(sys.argv[1], int(sys.argv[2]), verbose=True).world.fingerprint)
