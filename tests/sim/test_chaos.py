"""Whole brokers under random faults keep their promises, and the ledger would notice otherwise."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from batonmq.core.identities import Identities
from batonmq.core.state import State
from batonmq.journal.base import Damaged
from batonmq.server.engine import Engine
from tests.sim import chaos
from tests.sim.chaos import run_chaos
from tests.sim.ledger import Broken
from tests.sim.seeds import first_failure, seeds
from tests.sim.test_fencing import no_fence_check, no_sync


@pytest.mark.parametrize("seed", seeds(30))
def test_every_message_is_accounted_for_after_random_faults(seed):
    assert len(run_chaos(seed).ledger.confirmed) > 20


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
