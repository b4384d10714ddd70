"""Whatever harm comes to a store, a broker recovers all or names it, and repair saves the rest."""

import asyncio
import itertools
import os
import shutil

import pytest

from batonmq.core.records import Copied, Removed, Stored
from batonmq.journal.base import Damaged, StoreError
from batonmq.journal.care import repair
from batonmq.journal.care.repair import repair_directory
from batonmq.journal.care.salvage import ORPHANS
from batonmq.journal.care.survey import backup, verify
from batonmq.journal.directory import DirectoryJournal
from batonmq.journal.directory.folder import Folder
from batonmq.model.position import offset_of, segment_of
from tests.support.directory_stores import (
    AUDIT,
    ORDERS,
    build_lived_in_store,
    leading,
    message,
    recover,
)

KINDS = ["batonmq.store", "epochs/*.seal", "epochs/*.head", "checkpoints/*", "segments/*"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "store"
    asyncio.run(build_lived_in_store(path))
    (path / "ballast").unlink()
    return path


@pytest.fixture(scope="module")
def waiting(original):
    return asyncio.run(recover(copy_of(original, original.with_name("recovered"))))[1]


@pytest.fixture
def store(original, tmp_path):
    return copy_of(original, tmp_path / "store")


def copy_of(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target)


async def damage_in(path):
    journal = DirectoryJournal(str(path))
    try:
        return (await verify(journal)).damage
    finally:
        await journal.close()


def contents(path):
    return {str(f.relative_to(path)): f.read_bytes() for f in path.rglob("*") if f.is_file()}


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 0x10
    file.write_bytes(data)
    return offset, offset + 1


def truncate(file, offset):
    os.truncate(file, offset)
    return offset, 1 << 32


def blank(file, offset):
    data = bytearray(file.read_bytes())
    data[offset : offset + 300] = bytes(len(data[offset : offset + 300]))
    file.write_bytes(data)
    return offset, offset + 300


def delete(file, offset):
    file.unlink()
    return 0, 1 << 32


async def check_harmed(store, file, harmed, waiting):
    found = await damage_in(store)
    if file.suffix != ".head" and file.exists():  # Only a hint, and a missing file may be spare.
        assert any(file.name in line for line in found), found
    try:
        assert (await recover(copy_of(store, store.with_name("tried"))))[1] == waiting
    except Damaged as error:
        assert file.name in str(error)
        assert found
    if not found:
        return

    before = contents(store)
    outcome = await repair_directory(str(store))
    assert await damage_in(store) == []
    kept = contents(store.joinpath(outcome.old_files))
    assert all(kept[name] == data for name, data in before.items() if data and "lock" not in name)
    _, saved = await recover(store)
    for queue, number in waiting.keys() - saved.keys():
        position, size = waiting[queue, number]
        assert file.name.startswith(f"{segment_of(position):010}-")
        assert offset_of(position) < harmed[1] and harmed[0] < offset_of(position) + size
        listed = any((lost.queue, lost.number) == (queue, number) for lost in outcome.lost_messages)
        assert listed or any(
            gap.after_number < number < (gap.before_number or 1 << 64) for gap in outcome.gaps
        )
    assert saved.keys() <= waiting.keys() or outcome.gaps


@pytest.mark.parametrize("harm", [flip, truncate, blank, delete])
@pytest.mark.parametrize("kind", KINDS)
def test_any_harm_is_survived_or_named_and_then_repaired(original, waiting, store, kind, harm):
    step = int(os.environ.get("BATONMQ_DAMAGE_STEP", 0)) or (23 if "epochs" in kind else 211)

    async def try_every_offset():
        for index, source in enumerate(sorted(original.glob(kind))):
            size = 1 if harm is delete else len(source.read_bytes().rstrip(b"\0"))
            for offset in sorted({0, size - 1, *range(index * 29 % step, size, step)}):
                file = copy_of(original, store) / source.relative_to(original)
                try:
                    await check_harmed(store, file, harm(file, offset), waiting)
                except Exception as error:
                    error.add_note(f"after {harm.__name__} of {file.name} at {offset}")
                    raise

    assert list(original.glob(kind))
    asyncio.run(try_every_offset())


def test_a_segment_cut_exactly_between_two_batches_is_damage(original, waiting, store):
    async def try_every_boundary():
        journal = DirectoryJournal(str(original))
        await journal.open(create=False)
        newest = (await journal.checkpoints())[0]
        tail = await journal.follow(newest.position)
        await journal.close()
        for batch in tail.batches:
            [file] = copy_of(original, store).glob(f"segments/{segment_of(batch.position):010}-*")
            await check_harmed(store, file, truncate(file, offset_of(batch.position)), waiting)
            assert list(store.glob("before-repair-*"))

    asyncio.run(try_every_boundary())


def test_with_every_checkpoint_gone_repair_finds_every_message(store, waiting):
    shutil.rmtree(store / "checkpoints")
    with pytest.raises(Damaged, match="missing, and no checkpoint covers it"):
        asyncio.run(recover(store))

    outcome = asyncio.run(repair_directory(str(store)))

    state, saved = asyncio.run(recover(store))
    assert saved.keys() >= waiting.keys()
    assert outcome.gaps and not outcome.lost_messages
    assert all(chunk.counts[at] for chunk, at in state.backlogs[ORDERS].entries())


def test_a_young_store_needs_no_checkpoint_nor_its_directory(tmp_path):
    async def story():
        async with leading(tmp_path) as master:
            await master.send(ORDERS, count=3)
            await master.checkpoint()
        shutil.rmtree(tmp_path / "checkpoints")
        async with leading(tmp_path) as master:
            await master.checkpoint()
        return await recover(tmp_path)

    assert len(asyncio.run(story())[1]) == 3


def test_a_backup_of_a_damaged_store_fails_and_leaves_nothing(store, tmp_path):
    flip(max(store.glob("segments/*")), 200)

    with pytest.raises(Damaged):
        asyncio.run(backup(DirectoryJournal(str(store)), str(tmp_path / "copy")))

    assert not list((tmp_path / "copy").iterdir())


def test_messages_of_a_forgotten_subscription_go_to_a_queue_of_their_own(store, waiting):
    shutil.rmtree(store / "checkpoints")
    min(store.glob("segments/*")).unlink()

    asyncio.run(repair_directory(str(store)))

    _, saved = asyncio.run(recover(store))
    expected = {number for queue, number in waiting if queue == AUDIT} - {1}
    assert {number for queue, number in saved if queue == ORPHANS} == expected
    assert (ORDERS, 2) in saved  # Only its copy is left.


def test_an_idle_subscription_survives_in_the_start_of_a_damaged_checkpoint(store):
    for file in store.glob("checkpoints/*"):
        flip(file, file.stat().st_size - 20)
    min(store.glob("segments/*")).unlink()

    asyncio.run(repair_directory(str(store)))

    state, _ = asyncio.run(recover(store))
    assert state.declared["durable:client:idle"].destination == "topic://quiet"


def test_half_a_move_between_queues_does_not_remove_the_original(tmp_path):
    async def story():
        async with leading(tmp_path) as master:
            await master.send(ORDERS)
            await master.commit(Stored(2, [ORDERS], message(2)), Removed(ORDERS, [1]))
        [file] = tmp_path.glob("segments/*")
        flip(file, file.read_bytes().index(b"order 2"))
        await repair_directory(str(tmp_path))
        return await recover(tmp_path)

    assert list(asyncio.run(story())[1]) == [(ORDERS, 1)]


def test_repair_refuses_while_a_broker_holds_the_store(store):
    async def story():
        async with leading(store):
            before = contents(store)
            with pytest.raises(StoreError, match="Stop every broker"):
                await repair_directory(str(store))
            assert contents(store) == before

    asyncio.run(story())


def test_one_copy_of_a_replicated_store_is_not_repaired_in_place(store):
    (store / "replica.state").touch()

    with pytest.raises(StoreError, match="replicated"):
        asyncio.run(repair_directory(str(store)))


def test_repair_into_another_directory_changes_nothing_here(store, waiting, tmp_path):
    flip(store / "batonmq.store", 30)
    before = contents(store)

    asyncio.run(repair_directory(str(store), str(tmp_path / "new")))

    assert contents(store) == before
    assert asyncio.run(recover(tmp_path / "new"))[1].keys() == waiting.keys()


def test_a_repair_killed_at_any_step_lets_no_broker_start_short_and_can_be_repeated(
    original, waiting, store, monkeypatch
):
    class Killed(BaseException):
        pass

    rename, steps_left = Folder.rename, 0

    def dying(folder, name, new_name):
        nonlocal steps_left
        if (steps_left := steps_left - 1) == 0:
            raise Killed
        rename(folder, name, new_name)

    monkeypatch.setattr(Folder, "rename", dying)
    monkeypatch.setattr(repair, "_put_back", lambda store: None)
    for step in range(1, 100):
        [seal] = copy_of(original, store).glob("epochs/*.seal")
        flip(seal, 70)
        steps_left = step
        try:
            asyncio.run(repair_directory(str(store)))
            break
        except Killed:
            with pytest.raises(Damaged):
                asyncio.run(recover(store))
        asyncio.run(repair_directory(str(store)))
        assert asyncio.run(recover(store))[1].keys() == waiting.keys()
    assert 10 < step < 99


@pytest.mark.parametrize("delay", range(1, 8))
def test_a_backup_is_whole_though_the_master_deletes_what_it_was_about_to_copy(
    store, tmp_path, delay
):
    async def story():
        async with leading(store) as master:
            reads = itertools.count(1)

            class Overtaken(DirectoryJournal):
                async def read_segment(self, number):
                    if next(reads) == delay:
                        await compact_everything(master)
                    async for batch in super().read_segment(number):
                        yield batch

            await master.send(ORDERS, count=5)
            await master.send(ORDERS, count=5)
            await backup(Overtaken(str(store)), str(tmp_path / "copy"))
            assert next(reads) > delay
        return await recover(store), await recover(tmp_path / "copy")

    (_, original), (_, copied) = asyncio.run(story())
    assert copied.keys() == original.keys()


async def compact_everything(master):
    master.log.finish_segment()
    for queue, backlog in master.state.backlogs.items():
        for number in [chunk.numbers[at] for chunk, at in backlog.entries()]:
            await master.commit(Copied(number, [queue], message(number)))
    await master.checkpoint()
    await master.checkpoint()
    await master.delete_dead_segments()
