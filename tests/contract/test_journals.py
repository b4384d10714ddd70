"""What every journal must do, whatever keeps it."""

import asyncio
import random

import pytest

from batonmq.journal.base import Checkpoint, Damaged, Deposed, LeftBehind, StoreError
from batonmq.journal.directory import DirectoryJournal
from batonmq.journal.sql import SqlJournal
from batonmq.model.position import ORIGIN, offset_of, segment_of
from tests.contract.helpers import Master, history, persistently, span
from tests.support.databases import ENGINES, shared_database

AWKWARD = bytes(range(256)) + b"\\'\\\\'' $1 %s {prefix}; -- \xe2\x28\xbf\x27\x5c"


@pytest.fixture(params=["directory", *ENGINES])
def new_journal(request, tmp_path, closing):
    """Makes another broker's view of one store, not yet open."""
    if request.param == "directory":
        kind, where = DirectoryJournal, str(tmp_path / "store")
    else:
        kind, where = SqlJournal, shared_database(request.param).new_url()
    return lambda **options: closing(kind(where, **options))


@pytest.fixture
def opened(new_journal):
    async def open_journal(**options):
        journal = new_journal(**options)
        await persistently(journal.open)
        return journal

    return open_journal


@pytest.fixture
def elect(opened, closing):
    async def new_master(**options):
        return await Master.of(await opened(**options), closing)

    return new_master


async def test_a_new_store_is_empty(opened):
    journal = await opened()
    tail = await journal.follow(ORIGIN)
    assert (list(tail.batches), tail.caught_up, tail.epoch, tail.records) == ([], True, 0, 0)
    assert await journal.checkpoints() == []
    assert await journal.segments() == {}


async def test_brokers_that_start_together_make_one_store(opened):
    journals = await asyncio.gather(*(opened() for _ in range(4)))
    [store_id] = {journal.store_id for journal in journals}
    assert len(bytes.fromhex(store_id)) == 16


async def test_a_tool_finds_a_store_but_never_makes_one(new_journal, opened):
    for _ in range(2):
        with pytest.raises(StoreError):
            await new_journal().open(create=False)
    made, tool = await opened(), new_journal()
    await tool.open(create=False)
    assert tool.store_id == made.store_id


async def test_a_follower_gets_every_batch_as_it_was_written(opened, elect):
    master, standby = await elect(), await opened()
    for n, payload in enumerate([AWKWARD, b"", b"x", AWKWARD * 50, b"'" * 999, b"last"]):
        await master.append(payload, roll=n in (2, 3))
    assert await history(standby) == master.batches
    for n, batch in enumerate(master.batches):
        assert await history(standby, batch.end) == master.batches[n + 1 :]
    tail = await standby.follow(master.end)
    assert (tail.epoch, tail.records) == (1, 6)


async def test_a_long_history_comes_a_few_megabytes_at_a_time(opened, elect):
    master, standby = await elect(), await opened()
    for n in range(40):
        await master.append(random.Random(n).randbytes(300_000))
    tail = await standby.follow(ORIGIN)
    assert not tail.caught_up
    assert 0 < sum(len(batch.payload) for batch in tail.batches) < 6 << 20
    assert await history(standby) == master.batches


async def test_a_batch_may_be_larger_than_any_packet(opened, elect):
    master, standby = await elect(), await opened()
    payload = b"\\" * (3 << 20) + random.Random(1).randbytes(20 << 20)
    await master.append(b"before")
    large = await master.append(payload)
    await master.append(b"after")
    assert await history(standby) == master.batches
    spans = [(0, 1), (262_000, 1000), (5 << 20, 9 << 20), (len(payload) - 7, 7)]
    found = await persistently(lambda: standby.read([span(large, *each) for each in spans]))
    assert found == [payload[start : start + size] for start, size in spans]


async def test_spans_come_back_in_the_order_asked(opened, elect):
    master, reader = await elect(), await opened()
    dice = random.Random(2)
    for n in range(60):
        await master.append(dice.randbytes(dice.choice([10, 1000, 30_000])), roll=n % 7 == 0)
    wanted = []
    for batch in dice.choices(master.batches, k=300):
        start = dice.randrange(len(batch.payload))
        wanted.append((batch, start, dice.randint(0, min(200, len(batch.payload) - start))))
    found = await reader.read([span(*each) for each in wanted])
    assert found == [batch.payload[start : start + size] for batch, start, size in wanted]
    assert await reader.read([]) == []


async def test_repeating_an_append_stores_it_once(opened, elect):
    master = await elect()
    batch = await master.append(b"once")
    await master.writer.append(batch)
    await master.append(b"next")
    assert await history(await opened()) == master.batches


async def test_a_batch_out_of_order_is_a_bug_and_is_not_stored(opened, elect):
    master = await elect()
    stale = master.next_batch(b"built before the other was confirmed")
    await master.append(b"first")
    with pytest.raises(ValueError):
        await master.writer.append(stale)
    assert await history(await opened()) == master.batches


async def test_a_new_master_finds_what_was_confirmed_but_never_announced(opened, elect):
    old = await elect()
    batch = old.next_batch(b"confirmed")
    await persistently(lambda: old.writer.append(batch))
    new = await elect()
    assert (new.writer.epoch, new.writer.sealed_end, new.records) == (2, batch.end, 1)
    await new.append(b"second epoch")
    assert await history(await opened()) == [batch, *new.batches]


async def test_epochs_without_batches_leave_the_history_whole(opened, elect):
    await elect()
    second = await elect()
    await second.append(b"a")
    await elect()
    fourth = await elect()
    await fourth.append(b"b")
    assert [batch.epoch for batch in await history(await opened())] == [2, 4]


async def test_a_deposed_master_can_change_nothing(opened, elect):
    old = await elect()
    await old.append(b"one")
    await old.append(b"two", roll=True)
    await old.checkpoint(b"state")
    new, witness = await elect(), await opened()
    before = await witness.segments(), await witness.checkpoints()
    for attempt in (
        lambda: old.writer.append(old.next_batch(b"late")),
        lambda: old.writer.append(old.next_batch(b"late", roll=True)),
        old.writer.announce,
        lambda: old.writer.save_checkpoint(old.batches[0].end, iter([b"late"])),
        lambda: old.writer.delete([1]),
    ):
        with pytest.raises(Deposed):
            await persistently(attempt)
    assert (await witness.segments(), await witness.checkpoints()) == before
    await new.append(b"three")
    assert await history(witness) == old.batches + new.batches


@pytest.mark.parametrize("first_call", ["announce", "checkpoint", "delete"])
async def test_each_call_checks_the_fence_for_itself(opened, elect, first_call):
    old = await elect()
    await old.append(b"one")
    await old.append(b"two", roll=True)
    await elect()
    calls = {
        "announce": old.writer.announce,
        "checkpoint": old.checkpoint,
        "delete": lambda: old.writer.delete([1]),
    }
    with pytest.raises(Deposed):
        await persistently(calls[first_call])
    witness = await opened()
    assert (await history(witness), await witness.checkpoints()) == (old.batches, [])


async def test_rivals_under_load_leave_one_history_with_all_that_was_confirmed(opened, closing):
    confirmed, epochs = [], []

    async def compete(name):
        journal = await opened()
        for attempt in range(6):
            try:
                writer = closing(await persistently(journal.take_over))
                epochs.append(writer.epoch)
                master = Master(writer, records=0)
                for n in range(8):
                    confirmed.append(await master.append(f"{name}-{attempt}-{n}".encode()))
            except Deposed:
                await asyncio.sleep(random.uniform(0, 0.1))

    await asyncio.gather(*map(compete, "abc"))
    last = await Master.of(await opened(), closing)
    found = await history(await opened())
    assert len(set(epochs)) == len(epochs) > 1
    assert confirmed and set(confirmed) <= set(found)
    assert [batch.previous for batch in found] + [last.end] == [ORIGIN] + [b.end for b in found]


async def test_a_closed_writer_is_done(elect):
    master = await elect()
    await master.writer.close()
    await master.writer.close()
    with pytest.raises(Deposed):
        await master.append(b"late")


async def test_the_newest_two_checkpoints_are_kept(opened, elect):
    master, reader = await elect(), await opened()
    parts = [AWKWARD, b"", random.Random(3).randbytes(5 << 20), *(b"%d" % n for n in range(999))]
    for payload in (b"one", b"two", b"three"):
        await master.append(payload)
        await master.checkpoint(payload, *parts)
    oldest, older, newest = (Checkpoint(batch.end, 1) for batch in master.batches)
    assert await reader.checkpoints() == [newest, older]
    assert [part async for part in reader.read_checkpoint(newest)] == [b"three", *parts]
    assert [part async for part in reader.read_checkpoint(older)] == [b"two", *parts]
    with pytest.raises(LeftBehind):
        await anext(reader.read_checkpoint(oldest))


async def test_a_checkpoint_saved_again_replaces_itself(opened, elect):
    master, reader = await elect(), await opened()
    await master.append(b"one")
    await master.checkpoint(b"first try")
    await master.checkpoint()
    [checkpoint] = await reader.checkpoints()
    assert [part async for part in reader.read_checkpoint(checkpoint)] == []


async def test_a_checkpoint_dropped_while_it_is_read_says_so(opened, elect):
    master, reader = await elect(), await opened()
    await master.append(b"one")
    await master.checkpoint(*[bytes(1 << 20)] * 8)
    parts = reader.read_checkpoint((await reader.checkpoints())[0])
    await anext(parts)
    for payload in (b"two", b"three"):
        await master.append(payload)
        await master.checkpoint(payload)
    with pytest.raises(LeftBehind):
        [part async for part in parts]


async def test_half_a_checkpoint_is_no_checkpoint(opened, elect):
    def failing():
        yield bytes(3 << 20)
        raise ZeroDivisionError

    master = await elect()
    await master.append(b"one")
    with pytest.raises(ZeroDivisionError):
        await persistently(lambda: master.writer.save_checkpoint(master.end, failing()))
    assert await (await opened()).checkpoints() == []


async def test_deleted_segments_leave_gaps_and_slow_followers_behind(opened, elect):
    master, reader = await elect(), await opened()
    batches = [await master.append(b"%d" % n * (n + 1), roll=True) for n in range(5)]
    await master.checkpoint(b"state")
    for _ in range(2):
        await persistently(lambda: master.writer.delete([1, 3]))
    sizes = await reader.segments()
    assert list(sizes) == [2, 4, 5]
    assert [sizes[2], sizes[4]] == [offset_of(batches[1].end), offset_of(batches[3].end)]
    for after in (ORIGIN, batches[1].end):
        with pytest.raises(LeftBehind):
            await history(reader, after)
    assert await history(reader, batches[2].end) == batches[3:]
    assert await reader.read([span(batches[1], 0, 2)]) == [b"11"]
    with pytest.raises(LeftBehind):
        await reader.read([span(batches[2], 0, 2)])


async def test_the_segment_in_use_cannot_be_deleted(elect):
    master = await elect()
    await master.append(b"one")
    with pytest.raises(ValueError):
        await master.writer.delete([1])


async def test_a_missing_segment_that_no_checkpoint_covers_is_damage(opened, elect):
    master = await elect()
    await master.append(b"one")
    await master.append(b"two", roll=True)
    await persistently(lambda: master.writer.delete([1]))
    with pytest.raises(Damaged):
        await history(await opened())


async def test_every_journal_archives_the_same_files(opened, elect, tmp_path, closing):
    model = closing(DirectoryJournal(str(tmp_path / "model"), archive=str(tmp_path / "expected")))
    await model.open()
    archive = tmp_path / "made" / "archive"
    masters = await Master.of(model, closing), await elect(archive=str(archive))
    for master in masters:
        for n, size in enumerate([10, 3 << 20, 500, 0, 77]):
            await master.append(random.Random(n).randbytes(size), roll=n in (3, 4))
        await master.checkpoint(b"state")
        await persistently(lambda writer=master.writer: writer.delete([1, 2]))

    def files(directory):
        return {file.name: file.read_bytes() for file in directory.iterdir()}

    found, expected = files(archive), files(tmp_path / "expected")
    assert sorted(found) == sorted(expected) and len(found) == 2
    store_id = bytes.fromhex((await opened()).store_id)
    for name, data in found.items():
        assert data[:56] == expected[name][:56].replace(bytes.fromhex(model.store_id), store_id)
        assert data[64:] == expected[name][64:]


async def test_a_position_is_located_for_an_operator(opened, elect):
    batch = await (await elect()).append(b"one")
    assert segment_of(batch.position) == 1
    assert "offset 64" in (await opened()).locate(batch.position)
