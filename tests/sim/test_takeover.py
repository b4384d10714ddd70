"""Failures that people running other brokers have met, each told as a story."""

import errno

import pytest

from tests.sim.group import LEASE, STORE, Group
from tests.sim.workload import Workload


@pytest.fixture
def group(world):
    group = Group(world)
    group.start()
    return group


@pytest.fixture
def load(group):
    load = Workload(group)
    group.world.run(0.3)
    return load


def stop_at(member, action, call, path):
    trap = member.disk.trap(action, (call,), path)
    member.group.world.wait_until(lambda: trap.sprung, f"{member} to {call} {path}")


@pytest.mark.parametrize(
    ("call", "path"), [("write", ".seg"), ("sync", ".seg"), ("lookup", "begun")]
)
def test_a_master_frozen_in_a_commit_whose_lock_is_replaced_steps_down(group, load, call, path):
    a, b = group.members
    stop_at(a, a.process.freeze, call, path)
    for lock in group.filesystem.files(f"{STORE}/locks"):
        group.filesystem.remove(lock)

    assert group.master() is b
    load.wait_for_a_confirm()
    a.process.thaw()

    group.wait_for_standbys()
    assert b.is_master
    load.audit()


@pytest.mark.parametrize("calls", [("sync",), ("write",), None])
def test_a_master_whose_disk_hangs_is_replaced_within_two_leases(group, load, calls):
    a, b = group.members
    a.disk.stall(calls)

    group.world.wait_until(lambda: b.is_master, "the standby to serve", 2 * LEASE)
    load.wait_for_a_confirm()
    assert not a.is_master

    a.disk.heal()
    group.wait_for_standbys()
    load.audit()


def test_a_master_whose_commits_hang_while_its_heartbeat_works_is_replaced(group, load):
    a, b = group.members
    a.disk.stall(("sync",), ".seg")

    group.world.wait_until(lambda: b.is_master, "the standby to serve", 2 * LEASE)
    load.wait_for_a_confirm()
    load.audit()


def test_a_crash_is_noticed_long_before_the_lease_ends(group, load):
    a, b = group.members
    a.disk.hiccups = b.disk.hiccups = 0
    group.world.run(0.05)
    a.kill()

    group.world.wait_until(lambda: b.is_master, "the standby to serve", LEASE / 10)
    load.audit()


def test_a_failed_sync_deposes_the_master(group, load):
    a, b = group.members
    stop_at(a, lambda: errno.EIO, "sync", ".seg")

    group.world.wait_until(lambda: b.is_master, "the standby to serve", LEASE)
    load.audit()


def test_a_short_loss_of_the_mount_costs_no_takeover(group, load):
    a, _ = group.members
    for member in group.members:
        member.disk.unmounted = True
    group.world.run(LEASE / 3)
    group.heal()

    load.wait_for_a_confirm()
    load.audit()
    assert a.is_master and a.node.board.epoch == 1


def test_a_store_that_is_gone_for_long_is_waited_for_and_never_made_anew(group, load):
    mount_point = group.filesystem.find("/mnt")
    store = mount_point.entries["store"]
    mount_point.change({"store": group.filesystem.new(type(store))})
    group.world.run(0.05)
    confirmed = len(group.ledger.confirmed)

    group.world.run(5 * LEASE)
    assert len(group.ledger.confirmed) == confirmed
    assert not any(member.is_master for member in group.members)
    assert not group.filesystem.find(STORE).entries

    mount_point.change({"store": store})
    load.wait_for_a_confirm()
    load.audit()


def test_a_standby_that_starts_again_and_again_changes_nothing(group, load):
    a, b = group.members
    for _ in range(5):
        b.kill()
        b.start()
        group.wait_for_standbys()
        group.world.run(0.2)
        assert a.is_master and b.disk.changed == []
    load.audit()


def test_twenty_stops_and_failbacks_with_kills_in_the_middle(world):
    group = Group(world)
    a, b = group.members
    a.ha["preferred"] = True
    group.start()
    load = Workload(group)

    for round_ in range(20):
        victim = world.random.choice(group.members)
        if round_ % 4 == 1:
            victim.disk.trap(victim.kill, skip=world.random.randrange(60))
        a.terminate()
        world.wait_until(lambda: not a.alive, "the master to stop")
        group.heal()
        if round_ % 4 == 3:
            victim.disk.trap(victim.kill, ("write", "link", "create"), "locks/")
            world.run(LEASE)
            group.heal()
        group.wait_for_standbys()
        world.wait_until(lambda: a.is_master, "failback")
    load.audit()


def test_power_fails_just_after_a_confirm(group, load):
    for _ in range(10):
        load.wait_for_a_confirm()
        group.filesystem.lose_power()
        group.heal()
    load.audit()


def test_changes_of_role_leave_no_file_open(group, load):
    for _ in range(6):
        master = group.master()
        master.hand_over()
        group.world.wait_until(lambda master=master: not master.is_master, "the handover")
        group.wait_for_standbys()
    load.audit()

    for _ in group.members:
        group.master().terminate()
        group.world.run(LEASE)
    assert [member.left_open for member in group.members] == [[], []]
