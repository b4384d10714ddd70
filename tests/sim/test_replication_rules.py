"""Each rule of replication, with a story that ends well only because of it."""

import pytest

from batonmq.ha.replication import arbiter, copy, decisions, master, pair, replica
from batonmq.ha.replication.history import Newness
from batonmq.journal.base import Damaged
from tests.sim.group import LEASE
from tests.sim.ledger import Broken
from tests.sim.replica_chaos import cut_all_power, cut_off_from_peers
from tests.sim.replicas import story
from tests.sim.seeds import first_failure, seeds


def a_stale_copy_starts_alone(group, a, b):
    first, last = (b, a) if group.rules == "continue" else (a, b)
    first.kill()
    group.world.run(2 * LEASE)
    last.kill()
    first.ha["preferred"] = True
    first.start()
    group.world.run(2 * LEASE)


def the_master_is_cut_off_from_everyone(group, a, b):
    cut_off_from_peers(group, a)
    if group.arbiter:
        group.arbiter.unreachable.add(a.name)
    group.world.run(3 * LEASE)


def a_member_comes_back_with_an_empty_disk(group, a, b):
    a.kill()
    b.wipe()
    b.start()
    group.world.run(3 * LEASE)


def the_lease_ends_under_a_working_master(group, a, b):
    cut_off_from_peers(group, a)
    group.arbiter.deceived.add(a.name)
    group.arbiter.expires = 0
    group.world.run(2 * LEASE)


def the_reply_to_adding_a_member_is_lost(group, a, b):
    b.kill()
    group.world.run(LEASE)
    group.arbiter.unanswered.add(a.name)
    b.start()
    group.world.wait_until(lambda: len(group.arbiter.members()) == 2, "the swap to be made")
    cut_off_from_peers(group, a)
    group.arbiter.unreachable.add(a.name)
    group.world.run(3 * LEASE)


def the_standby_dies_and_then_the_masters_disk(group, a, b):
    b.kill()
    group.world.run(2 * LEASE)
    a.wipe()
    group.heal()
    if not group.world.run(3 * LEASE, lambda: a.is_master or b.is_master):
        b.promote()


def the_link_breaks_while_the_standby_rejoins(group, a, b):
    group.world.network.reset_connections(b, a)
    group.world.wait_until(lambda: a.replica.copy.record.has_right, "the right to come back")
    cut_off_from_peers(group, a)
    group.world.run(3 * LEASE)


def a_request_to_follow_arrives_late(group, a, b):
    world = group.world
    b.kill()
    b.start()
    trap = b.disk.trap(lambda: world.network.delay_connections(b, a), ("rename",), "replica.state")
    world.wait_until(lambda: trap.sprung, "the standby to clear its right")
    world.run(0.03)
    b.kill()
    b.start()
    world.wait_until(lambda: b.node and b.replica.standby.in_sync, "the standby to rejoin")
    world.network.heal()
    cut_off_from_peers(group, a)
    world.run(3 * LEASE)


def all_power_fails_and_the_masters_disk_with_it(group, a, b):
    cut_all_power(group, a)
    a.wipe()


def the_new_master_restarts_beside_the_old_one(group, a, b):
    a.process.freeze()
    group.world.run(2 * LEASE)
    b.kill()
    a.process.thaw()
    b.start()
    group.world.run(2 * LEASE)


def anyone_takes_over(patch):
    patch.setattr(decisions, "objection_with_arbiter", lambda *_: None)
    patch.setattr(decisions, "objection_in_pair", lambda *_: None)
    patch.setattr(decisions, "leads_by_right", lambda *_: True)


def members_are_names(patch):
    def objection(me, peers, everyone_heard, membership):
        return None if membership is None or me.name in membership.members.values() else "no"

    patch.setattr(decisions, "objection_with_arbiter", objection)


def confirm_without_the_standby(patch):
    for rules in (arbiter.InSyncSet, pair.Takeover):
        patch.setattr(rules, "obstacle", lambda *_: None)


def shrink_in_any_epoch(patch):
    async def write(self, membership):
        revision, _ = await arbiter.read_membership(self._register)
        await arbiter.write_membership(self._register, revision, membership)
        self._settle(membership)

    patch.setattr(arbiter.InSyncSet, "_write", write)


def add_a_member_before_requiring_it(patch):
    patch.setattr(arbiter.InSyncSet, "_require", lambda *_: None)


def shrink_below_min_copies(patch):
    next_members = decisions.next_members
    patch.setattr(decisions, "next_members", lambda *given: next_members(*given[:-1], 1))
    patch.setattr(replica.Replica, "_copies_needed", lambda _: 1)


def renounce_only_in_memory(patch):
    async def renounce(self):
        self._is_alone = False

    patch.setattr(pair.Takeover, "_renounce", renounce)


def keep_the_right_when_following(patch):
    update = copy.Copy.update

    def keeping(self, **changes):
        if "promised" in changes and not changes["has_right"]:
            del changes["has_right"]
        return update(self, **changes)

    patch.setattr(copy.Copy, "update", keeping)


def believe_any_request_to_follow(patch):
    feed = master.Master.feed
    patch.setattr(master.Master, "feed", lambda m, who, what: feed(m, who._replace(order=0), what))


def all_copies_are_equally_new(patch):
    patch.setattr(copy, "newness_of", lambda history, _: Newness(bool(history)))


def standbys_do_not_sync(patch):
    resume = copy.Copy.resume

    async def resume_carelessly(self, installed):
        pen = await resume(self, installed)
        pen.appender._sync = lambda: None
        return pen

    patch.setattr(copy.Copy, "resume", resume_carelessly)


def follow_a_master_of_any_epoch(patch):
    patch.setattr(decisions, "may_follow", lambda *_: True)
    patch.setattr(decisions, "objection_to_going_on", lambda *_: None)


RULES = [
    ("arbiter", a_stale_copy_starts_alone, anyone_takes_over),
    ("arbiter", a_member_comes_back_with_an_empty_disk, members_are_names),
    ("arbiter", the_master_is_cut_off_from_everyone, confirm_without_the_standby),
    ("arbiter", the_lease_ends_under_a_working_master, shrink_in_any_epoch),
    ("arbiter", the_reply_to_adding_a_member_is_lost, add_a_member_before_requiring_it),
    ("arbiter", the_standby_dies_and_then_the_masters_disk, shrink_below_min_copies),
    ("arbiter", all_power_fails_and_the_masters_disk_with_it, standbys_do_not_sync),
    ("takeover", a_stale_copy_starts_alone, anyone_takes_over),
    ("takeover", a_stale_copy_starts_alone, renounce_only_in_memory),
    ("takeover", the_master_is_cut_off_from_everyone, confirm_without_the_standby),
    ("takeover", the_link_breaks_while_the_standby_rejoins, keep_the_right_when_following),
    ("takeover", a_request_to_follow_arrives_late, believe_any_request_to_follow),
    ("takeover", the_new_master_restarts_beside_the_old_one, follow_a_master_of_any_epoch),
    ("takeover", all_power_fails_and_the_masters_disk_with_it, standbys_do_not_sync),
    ("continue", the_master_is_cut_off_from_everyone, anyone_takes_over),
    ("continue", a_stale_copy_starts_alone, anyone_takes_over),
    ("continue", a_stale_copy_starts_alone, all_copies_are_equally_new),
]


def run(rules, plot, seed):
    copies = 2 if plot is the_standby_dies_and_then_the_masters_disk else 1
    with story(seed, rules, min_copies=copies) as group:
        plot(group, *group.by_role())


@pytest.mark.parametrize(("rules", "plot"), list(dict.fromkeys(rule[:2] for rule in RULES)))
def test_the_promises_hold(rules, plot):
    for seed in seeds(3):
        run(rules, plot, seed)


@pytest.mark.parametrize(("rules", "plot", "break_the_rule"), RULES)
def test_they_break_without_the_rule(rules, plot, break_the_rule, monkeypatch):
    break_the_rule(monkeypatch)
    first_failure(lambda seed: run(rules, plot, seed), (Broken, Damaged), limit=20)
