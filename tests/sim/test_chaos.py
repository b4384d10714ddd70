"""Whole brokers under random faults keep their promises, and the ledger would notice otherwise."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from batonmq.core.identities import Identities
from batonmq.core.state import State
from batonmq.journal.base import Damaged, Unavailable
from batonmq.journal.care.survey import verify
from batonmq.journal.directory import DirectoryJournal
from batonmq.server.engine import Engine
from tests.sim import chaos
from tests.sim.chaos import run_chaos
from tests.sim.contest import STORE, Contest
from tests.sim.disk import SimDisk
from tests.sim.ledger import Broken
from tests.sim.seeds import first_failure, seeds
from tests.sim.test_fencing import no_fence_check, no_sync


@pytest.mark.parametrize("seed", seeds(30))
def test_every_message_is_accounted_for_after_random_faults(seed):
    assert len(run_chaos(seed).ledger.confirmed) > 20


def test_verify_sees_no_damage_in_a_store_that_rival_writers_are_fighting_over(world):
    contest = Contest(world)
    contest.payload = lambda: b""  # No records, since verify decodes them.
    process = world.spawn("verify")
    reports = []

    async def verify_again_and_again():
        while not contest.promised:
            await asyncio.sleep(0.01)
        while True:
            with suppress(Unavailable):
                reports.append(await verify(DirectoryJournal(STORE, disk=disk)))

    disk = SimDisk(process, contest.filesystem, hiccups=0.03, longest_hiccup=0.04)
    contest.filesystem.disks.remove(disk)  # It watches from a host whose power stays on.
    process.start(verify_again_and_again())
    contest.run(faults=30)

    assert len(reports) > 3 and [report.damage for report in reports if report.damage] == []


def test_a_seed_replays_exactly_in_another_interpreter():
    replay = subprocess.run(
        [sys.executable, "-m", "tests.sim.chaos", "3"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout.split()[-1] == run_chaos(3).world.fingerprint


def replies_before_the_commit(patch):
    cut = Engine._cut
    patch(Engine, "_cut", lambda self: (cut(self), self._release()))


def forgets_duplicate_ids(patch):
    patch(Identities, "__contains__", lambda self, identity: False)


def forgets_deliveries(patch):
    patch("batonmq.core.state.count_deliveries", lambda backlog, numbers: None)


def standby_ignores_acknowledgements(patch):
    apply_batch = State.apply_batch

    def without_removals(self, payload, position):
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr("batonmq.core.backlog.Backlog.remove", lambda *_: None)
            apply_batch(self, payload, position)

    patch(State, "apply_batch", without_removals)


@pytest.mark.parametrize(
    ("mistake", "faults"),
    [
        (no_sync, [chaos.cut_the_power]),
        (no_fence_check, [chaos.lose_the_lock]),
        (replies_before_the_commit, [chaos.kill]),
        (forgets_duplicate_ids, [chaos.kill]),
        (forgets_deliveries, [chaos.kill]),
        (standby_ignores_acknowledgements, [chaos.kill]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_simulation_fails_a_broker_that(mistake, faults, monkeypatch):
    mistake(monkeypatch.setattr)
    seed, _ = first_failure(lambda seed: run_chaos(seed, faults), (Broken, Damaged), limit=30)

    monkeypatch.undo()
    run_chaos(seed, faults)
