"""One seed picks a network, each group's journal and locker, the clients' places and the faults.

`python -m tests.sim.mix.story SEED` tells what happens.
"""

import sys

from tests.sim.bridged import SHAPES
from tests.sim.group import LEASE
from tests.sim.mix.books import Books
from tests.sim.mix.faults import strike
from tests.sim.mix.groups import KINDS, random_group
from tests.sim.mix.load import Load
from tests.sim.mix.seams import simulated_services
from tests.sim.replicas import OneWayNetwork
from tests.sim.world import World

# How often each is picked, and its bridges: who dials whom, and whether in duplex.
NETWORKS = {
    "alone": (20, []),
    "pair": (8, SHAPES["hub"](2)),
    "hub": (2, SHAPES["hub"](3)),
    "one-way ring": (1, SHAPES["one-way ring"](3)),
    "ring": (1, SHAPES["ring"](4)),
    "mesh": (1, SHAPES["mesh"](3)),
}
ROUNDS = (1, 1, 1, 1, 1, 2, 3)  # Of faults that overlap and are then healed.


def run_mix(seed, *, shape=None, kinds=KINDS, verbose=False):
    """Returns the counts of what happened, and a fingerprint. Raises if a promise was broken."""
    world = World(seed, verbose=verbose, hurried=True)
    with simulated_services(world) as services, world:
        random, books = world.random, Books()
        world.network = OneWayNetwork(world)
        shape = shape or random.choices(list(NETWORKS), [n for n, _ in NETWORKS.values()])[0]
        bridges = NETWORKS[shape][1]
        size = 1 + max((max(source, target) for source, target, _ in bridges), default=0)
        sizes = {1: [2, 2, 3], 2: [1, 2, 2]}.get(size, [1, 1, 2])
        groups = []
        for name in "pqrs"[:size]:
            kind = random.choice(kinds)
            groups.append(random_group(world, name, kind, sizes).equip(name, kind, books, services))
            world.tell(f"{groups[-1].members} are {' with '.join(kind)}, in a network: {shape}")
        for source, target, duplex in bridges:
            groups[source].bridge_to(groups[target], duplex)
        books.counts[f"network: {shape}"] += 1
        _heal(groups)
        load = Load(groups, bridges)
        _storm(world, groups)
        load.audit()
        for group in groups:
            group.verify()
        books.counts["messages accounted for"] = len(books.confirmed)
        books.counts["simulated seconds"] = round(world.now)
        return books.counts, world.fingerprint


def _heal(groups):
    for group in groups:
        group.heal()


def _storm(world, groups):
    random = world.random
    for _ in range(random.choice(ROUNDS)):
        world.run(random.uniform(0, LEASE))
        for _ in range(random.choice((2, 2, 3, 4)) + len(groups) // 2):
            strike(random.choice(groups))
            world.run(random.uniform(0, LEASE / 2))
        world.run(random.choice((0.5, 1, 2.5)) * random.uniform(0.5, 1) * LEASE)
        _heal(groups)


if __name__ == "__main__":
    print(run_mix(int(sys.argv[1]), verbose=True)[1])
