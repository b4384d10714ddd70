"""Whole brokers under random faults keep their promises."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from batonmq.journal.base import Unavailable
from batonmq.journal.care.survey import verify
from batonmq.journal.directory import DirectoryJournal
from tests.sim.chaos import run_chaos
from tests.sim.contest import STORE, Contest
from tests.sim.disk import SimDisk
from tests.sim.seeds import seeds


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
