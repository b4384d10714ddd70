"""Harm to an archived segment is named to all who read it, and repair keeps the other segments."""

import asyncio
import json
import shutil

import pytest
from click.testing import CliRunner

from batonmq.cli.main import main
from batonmq.core.records import Removed
from batonmq.journal.base import Damaged
from batonmq.model.position import offset_of
from batonmq.spark.source.history import History
from tests.support.directory_stores import ORDERS, leading


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("archived")

    async def story():
        for _ in range(3):
            async with leading(path / "store", archive=str(path / "archive")) as master:
                for _ in range(8):
                    await master.commit(Removed(ORDERS, [await master.send(ORDERS)]))
                await master.checkpoint()
                await master.delete_dead_segments()

    asyncio.run(story())
    return path / "archive"


@pytest.fixture
def archive(original, tmp_path):
    return shutil.copytree(original, tmp_path / "archive")


def journal(*arguments):
    return CliRunner().invoke(main, ["journal", *map(str, arguments)], catch_exceptions=False)


def as_spark_reads(archive):
    async def read():
        history = History.at(str(archive))
        extent = await history.extent()
        return {number: await history.batches(extent.store, number) for number in extent.segments}

    return asyncio.run(read())


def harmed_forms(data, boundaries):
    for offset in range(0, len(data), 97):
        yield data[:offset] + bytes([data[offset] ^ 4]) + data[offset + 1 :]
    for offset in (*range(0, len(data), 211), *boundaries):
        yield data[:offset]
    yield data[: boundaries[-1]].ljust(len(data), b"\0")


@pytest.mark.parametrize("index", [0, 1, 2])
def test_any_harm_is_named(archive, index):
    file, batches = sorted(archive.iterdir())[index], as_spark_reads(archive)[index + 1]
    assert "sound" in journal("verify", archive).stdout

    for data in harmed_forms(file.read_bytes(), [offset_of(each.position) for each in batches]):
        file.write_bytes(data)
        with pytest.raises(Damaged, match=file.name):
            as_spark_reads(archive)
        found = journal("verify", archive, "--json")
        [line] = json.loads(found.stdout)["damage"]
        assert found.exit_code == 1 and line.startswith(f"{file} at offset")


def test_repair_sets_a_damaged_segment_aside_and_says_so(archive):
    before, file = as_spark_reads(archive), sorted(archive.iterdir())[1]
    assert "nothing to repair" in journal("repair", archive).stdout
    file.write_bytes(harmed := file.read_bytes()[:-5])

    assert f"Gone: {file} at offset" in journal("repair", archive).stdout

    assert (archive / "damaged" / file.name).read_bytes() == harmed
    assert "sound" in journal("verify", archive).stdout
    assert as_spark_reads(archive) == {n: batches for n, batches in before.items() if n != 2}
    readable = journal("dump", archive / "damaged")
    assert "Stored" in readable.stdout and file.name in readable.stderr


def test_a_segment_of_another_store_is_named(archive, tmp_path):
    async def story():
        async with leading(tmp_path / "other") as master:
            await master.send(ORDERS)

    asyncio.run(story())
    [stranger] = (tmp_path / "other/segments").iterdir()
    shutil.copy(stranger, archive)

    [line] = json.loads(journal("verify", archive, "--json").stdout)["damage"]
    assert stranger.name in line


def test_a_stores_own_segments_are_not_repaired_as_an_archive(original):
    assert (
        "is part of a store" in journal("repair", original.with_name("store") / "segments").stderr
    )
