import asyncio

from batonmq.core.backlog import CHUNK_SIZE
from batonmq.core.records import Declared, Delivered, Removed, Stored
from batonmq.core.snapshot import restore_part, take_snapshot
from batonmq.core.state import State
from batonmq.core.upkeep import Upkeep
from batonmq.model.position import segment_start
from tests.support.core import Core, message
from tests.support.directory_stores import ORDERS, leading


def held(state):
    entries = state.backlogs["q"].entries()
    return [(chunk.numbers[index], chunk.counts[index]) for chunk, index in entries]


def test_a_snapshot_of_full_chunks_ignores_what_happens_after_it():
    state = State()
    state.declare(Declared("q"))
    for number in range(1, 3 * CHUNK_SIZE + 10):
        position = segment_start(1 + number // 1500) + 100 * number
        state.apply(Stored(number, ["q"], message("q", "x")), position, 100)
    state.apply(Delivered("q", [1]), 0, 0)
    state.apply(Removed("q", [CHUNK_SIZE + 1]), 0, 0)
    expected, usage, parts = held(state), dict(state.usage), take_snapshot(state)

    later = [2, CHUNK_SIZE + 2, 2 * CHUNK_SIZE + 2]
    state.apply(Delivered("q", later), 0, 0)
    state.apply(Removed("q", [number + 1 for number in later]), 0, 0)
    state.apply(Stored(10**6, ["q"], message("q", "x")), segment_start(9), 100)

    restored = State()
    for part in parts:
        restore_part(restored, part)
    assert (held(restored), restored.usage) == (expected, usage)


def test_the_ballast_outlasts_a_takeover_and_shrinks_with_the_journal(tmp_path):
    async def ballast_size(master):
        await master.writer.announce()
        return (tmp_path / "ballast").stat().st_size

    async def story():
        async with leading(tmp_path) as master:
            at_first = await ballast_size(master)
            await master.commit(Stored(1, [], message(ORDERS, "x" * 12 * at_first)))
            await master.checkpoint()
            grown = await ballast_size(master)
            assert grown > 2 * at_first
        async with leading(tmp_path) as master:
            assert await ballast_size(master) == grown
            await master.checkpoint()
            await master.delete_dead_segments()
            assert await ballast_size(master) == at_first

    asyncio.run(story())


def test_many_small_records_call_for_a_checkpoint_though_their_bytes_do_not():
    broker = Core().broker
    upkeep = Upkeep(broker, {}, [])
    broker.state.records += 1000
    assert not upkeep.wants_checkpoint()
    broker.state.records += 300_000
    assert upkeep.wants_checkpoint()
    upkeep.checkpointed(broker.log.end)
    assert not upkeep.wants_checkpoint()
