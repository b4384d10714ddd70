"""A repair may lose any one record of a feature. A master must still start on what is left."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from batonmq.core.claims import Claims
from batonmq.journal.care.repair import repair_directory
from batonmq.journal.directory import DirectoryJournal
from batonmq.wire.link import spark
from batonmq.wire.mqtt.packets import V5, Connect
from tests.support import conversations as talk
from tests.support.conversations import Served

FROZEN = Path(__file__).parents[1] / "frozen/v1"
ROWS = [json.loads(line) for line in (FROZEN / "records.jsonl").read_text().splitlines()]


def feature_of(row):
    if row["record"] == "Noted":
        return row["table"].partition(".")[0]
    queue = row.get("queue") or "".join(row.get("queues", []))
    return None if queue.startswith("queue://") else queue.partition("://")[0]


async def batches_after_repair(store, into):
    outcome = await repair_directory(str(store), str(into))
    assert outcome.gaps
    journal = DirectoryJournal(str(into))
    await journal.open(create=False)
    batches = [b for number in await journal.segments() async for b in journal.read_segment(number)]
    await journal.close()
    return batches


def serve(batches):
    site = Served("repaired")
    site.batches, site._end = {each.position: each.payload for each in batches}, batches[-1].end
    site.now = ROWS[-1]["time"] + 86_400_000
    site.take_over()
    site.advance(1)
    for name in ("sleeper", "sender"):
        site.dial().say(*talk.mqtt(Connect(V5, name, False)))
    attach = spark.Attach("lake", "to-spark", "me", None, False)
    site.dial().say(*talk.link(spark.SERVICE, attach))
    for cursor in site.broker.shared(Claims)._cursors.values():
        grip, note = cursor.standing().grip, cursor.note
        for request in (
            spark.Fetch("lake", grip.incarnation, note.released, note.head, True),
            spark.Plan(grip, note.released, note.head),
            spark.Release(grip, note.head),
        ):
            site.dial().say(*talk.link(spark.SERVICE, request))
    site.advance(100_000)
    return site


@pytest.mark.parametrize("feature", sorted({feature_of(row) for row in ROWS} - {None, ""}))
def test_a_master_serves_a_copy_that_has_lost_one_record(feature, tmp_path):
    store = shutil.copytree(FROZEN / "directory", tmp_path / "store")
    shutil.copy(FROZEN / "pair/standby/replica.state", store)
    shutil.rmtree(store / "checkpoints")
    for index, row in enumerate(ROWS):
        if feature_of(row) == feature:
            [file] = store.glob(f"segments/{row['segment']:010}-*")
            sound, at = file.read_bytes(), row["offset"] + 4
            file.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])

            site = serve(asyncio.run(batches_after_repair(store, tmp_path / str(index))))

            assert site.holds("forgotten") == ["compacted"], row
            file.write_bytes(sound)
