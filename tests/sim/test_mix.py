"""Every journal, locker, network shape and feature together, under random faults."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from batonmq.journal.base import Damaged
from tests.sim.ledger import Broken
from tests.sim.mix import faults, mistakes
from tests.sim.mix.groups import KINDS
from tests.sim.mix.story import NETWORKS, run_mix
from tests.sim.seeds import first_failure, seeds
from tests.soak import seeds as soak

SEEDS, SHARE = seeds(300), 300  # So many that the rarest fault is sure to be among them.
JOURNALS = sorted({journal for journal, _ in KINDS})
UPKEEP = ["checkpoints", "messages compacted", "segments deleted"]
EXPECTED = [
    *(f"network: {shape}" for shape in NETWORKS),
    *(f"takeovers, {journal} with {locker}" for journal, locker in KINDS),
    *(f"{what}, {journal}" for what in UPKEEP for journal in JOURNALS),
    *(f"fault: {fault.__name__}" for fault in faults.ALL),
    "messages bridged",
    "messages redelivered",
    "messages for durable subscribers",
    "messages moved in transactions",
    "messages claimed, and read again",
    "schedules fired",
    "transactions committed",
    "transactions rolled back",
    "XA branches committed in one phase",
    "XA branches committed in two phases",
    "XA branches recovered",
    "XA branches rolled back",
]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("start", range(0, len(SEEDS), SHARE), ids=lambda at: f"from{SEEDS[at]}")
def test_the_promises_hold_and_everything_is_in_the_mix(start):
    share = SEEDS[start : start + SHARE]
    counts, failures, _ = soak.run_seeds(share)

    assert {soak.replay_command(seed): error for seed, error in failures.items()} == {}
    if len(share) == SHARE:
        assert [what for what in EXPECTED if not counts[what]] == []


def test_the_command_that_is_printed_for_a_failing_seed_replays_it(monkeypatch, capsys):
    def fail_once(seed):
        if seed == 8:
            raise Broken("planted")
        return {"messages": 5}, None

    monkeypatch.setattr(soak, "run_mix", fail_once)
    assert soak.main(["3", "--first", "7", "--jobs", "1"]) == 1
    report = capsys.readouterr().out
    assert "seed 8 FAILED: Broken: planted" in report and "10  messages" in report

    replay = subprocess.run(
        [sys.executable, *report.splitlines()[-1].split()[1:]],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout.split()[-1] == run_mix(8)[1]


def only(journal=None, locker=None):
    return [kind for kind in KINDS if journal in (None, kind[0]) and locker in (None, kind[1])]


# The search is narrowed only to where the planted code runs.
PLANTED = [
    (mistakes.replies_before_the_commit, {}),
    (mistakes.does_not_sync, {"kinds": only("directory")}),
    (mistakes.ignores_the_directorys_fence, {"kinds": only("directory")}),
    (mistakes.ignores_the_databases_fence, {"kinds": only("database")}),
    (mistakes.confirms_without_its_standby, {"kinds": only("replicated")}),
    (mistakes.forgets_duplicate_ids, {}),
    (mistakes.forgets_deliveries, {}),
    (mistakes.commits_the_acknowledgements_of_a_transaction_later, {}),
    (mistakes.frees_what_a_prepared_branch_holds, {}),
    (mistakes.frees_what_a_cursor_has_claimed, {}),
    (mistakes.keeps_schedules_in_memory, {}),
    (mistakes.does_not_follow_acknowledgements, {}),
    (mistakes.does_not_follow_compaction, {}),
    (mistakes.leaves_notes_out_of_checkpoints, {}),
    (mistakes.forgets_remote_durable_subscribers, {"shape": "pair"}),
    (mistakes.requeues_what_is_in_doubt_on_a_bridge, {"shape": "pair"}),
]


@pytest.mark.parametrize(("mistake", "where"), PLANTED, ids=[m.__name__ for m, _ in PLANTED])
def test_the_simulation_fails_a_broker_that(mistake, where, monkeypatch):
    where = {"shape": "alone"} | where
    mistake(monkeypatch.setattr)
    seed, error = first_failure(lambda seed: run_mix(seed, **where), (Broken, Damaged), limit=150)
    print(f"seed {seed}: {error}")

    monkeypatch.undo()
    run_mix(seed, **where)
