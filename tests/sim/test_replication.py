"""Replicated groups in the simulation: random storms, and what operators will do to them."""

import pytest

from batonmq.model.errors import Refused
from tests.sim.clients import Consumer, Producer
from tests.sim.group import LEASE, STORE, Group
from tests.sim.replica_chaos import cut_off_from_peers, run_chaos
from tests.sim.replicas import REPLICATION_PORT, Copyholder, ReplicatedGroup, story
from tests.sim.seeds import seeds
from tests.sim.workload import ORDERS, Workload
from tests.sim.world import World

ALL_RULES = ["arbiter", "takeover", "continue"]


def wait_for_a_confirm(group, seconds):
    confirmed = group.ledger.confirmed
    group.world.run(0.01)  # For receipts that are on their way.
    before = len(confirmed)
    group.world.wait_until(lambda: len(confirmed) > before, "a confirm", seconds)


def send(group, name, count=3):
    producer = Producer(group, name, ORDERS, count=count, size=100).start()
    group.world.wait_until(producer.is_done, f"{name} to be confirmed")


def labels_in(group):
    delivered = group.ledger.delivered
    Consumer(group, "auditor", ORDERS).start()
    group.world.wait_until(lambda: group.waiting() == 0, "an empty queue")
    return sorted({label.partition("-")[0] for _, label in delivered})


@pytest.mark.parametrize("seed", seeds(10))
@pytest.mark.parametrize("rules", ALL_RULES)
def test_the_promises_hold_through_a_storm(rules, seed):
    assert run_chaos(rules, seed).ledger.confirmed


def test_a_seed_tells_the_same_story_twice():
    once, again = (run_chaos("arbiter", 0, rounds=1).world.fingerprint for _ in range(2))
    assert once == again


@pytest.mark.parametrize("rules", ["arbiter", "continue"])
@pytest.mark.parametrize("fault", ["frozen", "hung disk"])
def test_a_slow_standby_is_left_behind_within_the_lease_and_returns(rules, fault):
    with story(0, rules) as group:
        master, standby = group.by_role()
        epoch = master.node.board.epoch
        standby.process.freeze() if fault == "frozen" else standby.disk.stall()
        wait_for_a_confirm(group, LEASE)
        assert not master.replica.master.rules.in_sync
        group.world.run(2 * LEASE)
        group.heal()
        assert group.by_role() == [master, standby] and master.node.board.epoch == epoch


@pytest.mark.parametrize("rules", ALL_RULES)
def test_a_clean_stop_of_either_broker_leaves_the_other_serving(rules):
    with story(0, rules) as group:
        for role in (1, 0):
            members = group.by_role()
            stopped, other = members[role], members[1 - role]
            stopped.terminate()
            group.world.wait_until(lambda m=stopped: not m.alive, "the stop")
            assert stopped.left_open == []
            group.world.run(2 * LEASE)
            assert other.is_master
            wait_for_a_confirm(group, LEASE)
            stopped.start()


@pytest.mark.parametrize("rules", ALL_RULES)
@pytest.mark.parametrize("seed", seeds(4))
def test_the_role_is_kept_for_a_master_that_asks_for_that(rules, seed):
    with World(seed) as world:
        group = ReplicatedGroup(world, rules)
        for member in group.members:
            member.ha["failover_on_shutdown"] = False
        master, standby = group.start()
        master.terminate()
        world.run(3 * LEASE)
        assert not standby.is_master
        master.start()
        assert group.by_role() == [master, standby]


@pytest.mark.parametrize("rules", ALL_RULES)
def test_a_broker_with_no_listeners_leads_only_to_pass_its_copy_on(rules):
    with World(0) as world:
        group = ReplicatedGroup(world, rules)
        a, b = group.members
        b.listens = False
        group.dial_one_way()
        assert group.start() == [a, b]
        send(group, "kept")
        a.wipe()
        world.run(2 * LEASE)
        a.start()
        world.wait_until(lambda: a.is_master, "the role to come back")
        assert labels_in(group) == ["kept"]


def test_an_empty_standby_catches_up_while_the_master_compacts_and_confirms():
    with World(0) as world:
        group = ReplicatedGroup(world, "takeover", limit=128 << 10)
        master, standby = group.start()
        workload = Workload(group)
        standby.terminate()
        world.run(6)
        standby.wipe()
        standby.start()
        standby.disk.hiccups, standby.disk.longest_hiccup = 0.5, 0.02
        tidied, reasons = master.replica.master.library.tidied, set()
        while not group.is_in_sync():
            wait_for_a_confirm(group, LEASE)
            reasons.add(standby.reason)
        assert master.replica.master.library.tidied > tidied
        assert any("MB copied" in reason for reason in reasons)
        standby.disk.hiccups = 0
        master.wipe()
        workload.audit()


def test_a_standby_reclaims_the_space_that_its_master_does():
    with World(0) as world:
        group = ReplicatedGroup(world, "arbiter", limit=64 << 10)
        master, standby = group.start()
        workload = Workload(group)
        world.run(4)
        for producer in workload.producers:
            producer.finish()
        world.run(3)
        ours, theirs = (set(m.filesystem.files(f"{STORE}/segments")) for m in (master, standby))
        assert ours == theirs and not any("0000000002-" in name for name in ours)


def test_power_may_fail_at_any_step_of_replacing_a_standbys_files():
    for step in range(1000):
        with World(step) as world:
            group = ReplicatedGroup(world, "continue", limit=64 << 10)
            master, standby = group.start()
            send(group, "early")
            standby.kill()
            send(group, "late")
            master.kill()
            master.start()
            standby.start()
            calls = "link", "remove", "rename", "sync_directory"
            world.wait_until(lambda m=standby: m.node and m.replica.standby.master, "a link")
            trap = standby.disk.trap(standby.lose_power, calls, skip=step)
            world.run(5, lambda m=standby: not m.alive or m.replica.standby.is_streaming)
            if not trap.sprung:
                break
            master.kill()
            standby.start()
            world.run(LEASE)
            group.confirmed = None
            standby.promote()
            assert labels_in(group) in (["early"], ["early", "late"])
    assert 10 < step < 999


@pytest.mark.parametrize("rules", ["takeover", "continue"])
def test_a_promoted_copy_wins_over_one_that_went_on_for_longer(rules):
    with World(0) as world:
        group = ReplicatedGroup(world, rules)
        went_on, promoted = group.start()
        send(group, "shared")
        promoted.terminate()
        world.run(LEASE)
        send(group, "forsaken")
        for _ in range(3 if rules == "takeover" else 0):
            went_on.kill()
            went_on.start()
            group.master()
        went_on.kill()
        promoted.start()
        world.run(LEASE)
        group.confirmed = None
        promoted.promote()
        send(group, "chosen")
        went_on.start()
        assert group.by_role() == [promoted, went_on]
        aside = went_on.filesystem.files(f"{STORE}/diverged").values()
        assert any(b"forsaken" in file.cached.data for file in aside)
        promoted.terminate()
        world.wait_until(lambda: went_on.is_master, "the takeover")
        assert labels_in(group) == ["chosen", "shared"]


def test_two_masters_by_promotion_settle_on_one_when_they_meet():
    with World(0) as world:
        group = ReplicatedGroup(world, "continue")
        master, standby = group.start()
        cut_off_from_peers(group, master)
        world.run(2 * LEASE)
        standby.promote()
        world.wait_until(lambda: master.is_master and standby.is_master, "two masters")
        group.heal()
        assert group.by_role() == [standby, master]


def test_promotion_is_refused_if_nothing_could_be_confirmed():
    with World(0) as world:
        group = ReplicatedGroup(world, "takeover", min_copies=2)
        master, standby = group.start()
        master.kill()
        world.run(2 * LEASE)
        assert "min_copies" in standby.reason
        with pytest.raises(Refused, match="min_copies"):
            standby.node.roles.promote()


def test_a_third_broker_cannot_pose_as_the_other_of_a_pair():
    with World(0) as world:
        group = ReplicatedGroup(world, "takeover")
        master, standby = group.start()
        third = Copyholder(group, "c")
        third.replication["peers"] = (f"{master}:{REPLICATION_PORT}",)
        third.start()
        world.run(3 * LEASE)
        assert "more than two brokers" in third.reason
        assert group.is_in_sync() and standby.replica.copy.record.has_right


def test_after_the_arbiter_loses_its_data_the_newest_copy_wins():
    with story(0, "arbiter") as group:
        newer, older = group.by_role()
        older.kill()
        group.world.run(2 * LEASE)
        newer.kill()
        group.arbiter.__init__(group.world)
        older.start()
        group.world.run(2 * LEASE)
        assert "no record of this group" in older.reason
        newer.start()
        assert group.by_role() == [newer, older]


@pytest.mark.parametrize("rules", ALL_RULES)
def test_a_copy_that_was_written_to_alone_does_not_outrank_the_group(rules):
    with World(0) as world:
        group = ReplicatedGroup(world, rules)
        master, standby = group.start()
        standby.terminate()
        world.run(LEASE)
        send(group, "kept")
        master.kill()
        alone = Group(world, "x")
        alone.filesystem = standby.filesystem
        for _ in range(3):
            alone.start()[0].kill()
        standby.start()
        world.run(2 * LEASE)
        assert not standby.is_master
        master.start()
        assert group.by_role() == [master, standby]
        assert labels_in(group) == ["kept"]
