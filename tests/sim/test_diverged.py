"""What a copy keeps of batches that the group went on without."""

from batonmq.ha.replication.install import DIVERGED, UNCONFIRMED_KEPT
from tests.sim.clients import Producer
from tests.sim.group import LEASE, STORE
from tests.sim.replica_chaos import cut_off_from_peers
from tests.sim.replicas import ReplicatedGroup
from tests.sim.test_replication import send
from tests.sim.workload import ORDERS
from tests.sim.world import World


def set_aside(member):
    return sorted(member.filesystem.find(f"{STORE}/{DIVERGED}").entries)


def end_with_an_unconfirmed_batch(group, member, name):
    if not member.is_master:
        master = group.master()
        master.terminate()
        group.world.wait_until(lambda: member.is_master, "the takeover")
        group.world.run(LEASE)
        master.start()
        group.wait_until_in_sync()
    producer = Producer(group, name, ORDERS, size=100).start()
    group.world.run(0.1)
    cut_off_from_peers(group, member)
    group.world.run(3 * LEASE)
    producer.finish()
    group.heal()
    group.wait_until_in_sync()


def test_unconfirmed_batches_are_pruned_and_what_a_promotion_forsook_is_not():
    with World(0) as world:
        group = ReplicatedGroup(world, "takeover", limit=8 << 20)
        unlucky, promoted = group.start()
        promoted.terminate()
        world.run(LEASE)
        send(group, "forsaken")
        unlucky.kill()
        promoted.start()
        world.run(LEASE)
        group.confirmed = None
        promoted.promote()
        send(group, "chosen")
        unlucky.start()
        group.wait_until_in_sync()
        [forsaken] = set_aside(unlucky)

        seen = set()
        for turn in range(UNCONFIRMED_KEPT + 3):
            end_with_an_unconfirmed_batch(group, unlucky, f"turn{turn}")
            seen.update(set_aside(unlucky))
        assert len(seen) > UNCONFIRMED_KEPT + 1
        assert set_aside(unlucky) == [forsaken, *sorted(seen)[-UNCONFIRMED_KEPT:]]
