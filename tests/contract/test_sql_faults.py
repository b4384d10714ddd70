"""The SQL journal and locker when the network or the database misbehaves."""

import asyncio
import random
import time

import pytest

from batonmq.ha.locker import Holder, LockState, Offer
from batonmq.ha.sql_locker import SqlLocker
from batonmq.journal.base import Damaged, Deposed, StoreError, Unavailable
from batonmq.journal.sql import SqlJournal
from batonmq.model.position import ORIGIN
from tests.contract.helpers import (
    PATIENCE,
    Master,
    history,
    persistently,
    span,
    take,
    until_free,
)
from tests.support.databases import prefix_of
from tests.support.proxy import Proxy

LONG = 600


@pytest.fixture
def url(database):
    return database.new_url()


@pytest.fixture
def proxy(database):
    with Proxy(database.port) as proxy:
        yield proxy


@pytest.fixture
def opened(database, url, closing):
    async def open_journal(proxy=None, lease=LONG):
        journal = closing(SqlJournal(database.through(proxy, url) if proxy else url, lease=lease))
        await persistently(journal.open)
        return journal

    return open_journal


@pytest.fixture
def elect(opened, closing):
    async def new_master(*arguments):
        return await Master.of(await opened(*arguments), closing)

    return new_master


@pytest.fixture
def locker(database, url, closing):
    def new_locker(name, proxy=None, lease=LONG, grace=0.2):
        where = database.through(proxy, url) if proxy else url
        return closing(SqlLocker(f"{where}&crash_grace={grace}", Holder(name, name), lease))

    return new_locker


async def happens(event):
    assert await asyncio.to_thread(event.wait, PATIENCE)


def large(seed):
    return random.Random(seed).randbytes(3 << 20)


async def test_a_commit_is_one_round_trip(elect, proxy):
    master = await elect(proxy)
    await master.append(b"connects")
    await master.append(b"prepares its statement")
    before = proxy.requests
    await master.writer.append(master.next_batch(bytes(1000)))
    assert proxy.requests == before + 1


async def test_a_read_fetches_little_more_than_its_spans(elect, opened, proxy):
    batch = await (await elect()).append(large(1))
    reader = await opened(proxy)
    before = proxy.bytes_to_clients
    await reader.read([span(batch, start, 1000) for start in (5, 262_000, 2_000_000)])
    assert proxy.bytes_to_clients - before < 5000


@pytest.mark.parametrize("size", [0, 3 << 20])
async def test_a_commit_whose_reply_is_lost_is_stored_once(elect, opened, proxy, size):
    master = await elect(proxy)
    await master.append(b"before")
    lost = proxy.lose_reply_to(b"marked")
    await master.append(b"marked" + bytes(size))
    assert lost.is_set()
    await master.append(b"after")
    assert await history(await opened()) == master.batches


async def test_a_commit_in_doubt_is_never_confirmed_after_a_takeover(elect, opened, proxy):
    old = await elect(proxy, 3)
    await old.append(b"before")
    proxy.hold()
    batch = old.next_batch(b"in doubt")
    with pytest.raises(Unavailable, match="no answer"):
        await old.writer.append(batch)
    new = await elect()
    await new.append(b"after")
    proxy.release()  # The request arrives at last.
    with pytest.raises(Deposed):
        await old.commit(batch)
    assert await history(await opened()) == old.batches + new.batches


async def test_a_silent_connection_is_replaced(elect, opened, proxy):
    master = await elect(proxy, 3)
    await master.append(b"before")
    proxy.drop()
    await master.append(b"after")
    assert await history(await opened()) == master.batches


async def test_a_takeover_whose_reply_is_lost_begins_one_epoch(
    opened, proxy, closing, database, monkeypatch
):
    journal = await opened(proxy)
    nonce = int.from_bytes(b"A NONCE!")
    monkeypatch.setattr("secrets.randbits", lambda _: nonce)
    lost = proxy.lose_reply_to(b"%d" % nonce if database.scheme == "mysql" else b"A NONCE!")
    master = await Master.of(journal, closing)
    assert lost.is_set()
    assert master.writer.epoch == 1
    await master.append(b"works")


async def test_a_master_frozen_inside_its_transaction_blocks_nobody(elect, opened, proxy):
    old = await elect(proxy)
    await old.append(b"connects")
    await old.append(b"prepares its statement")
    # PostgreSQL has then run the statement, and holds the head's lock while it awaits the rest.
    stalled = proxy.stall(b"frozen", last=5)
    frozen = asyncio.create_task(old.append(b"frozen"))
    await happens(stalled)
    await asyncio.sleep(0.2)
    new = await elect(None, 3)
    await new.append(b"after")
    proxy.release()
    with pytest.raises(Deposed):
        await frozen
    assert await history(await opened()) == old.batches + new.batches


async def test_half_a_large_batch_is_invisible_and_then_removed(
    elect, opened, proxy, database, url
):
    old, standby = await elect(proxy), await opened()
    await old.append(b"before")
    stalled = proxy.stall(b"frozen", last=1)
    payload = bytes(5 << 19) + b"frozen" * 100
    frozen = asyncio.create_task(old.append(payload, roll=True))
    await happens(stalled)
    count = f"SELECT COUNT(*) FROM {prefix_of(url)}batches"
    assert int(database.sql(count)[0][0]) > 1
    assert (await history(standby), list(await standby.segments())) == (old.batches, [1])
    new = await elect(None, 3)
    assert database.sql(count) == [["1"]]
    await new.append(large(2))
    proxy.release()
    with pytest.raises(Deposed):
        await frozen
    assert await history(standby) == old.batches + new.batches


async def test_a_database_crash_costs_nothing_confirmed(elect, opened, database):
    master = await elect()
    await master.append(b"before")
    database.crash()
    batch = master.next_batch(b"during")
    with pytest.raises(Unavailable, match="Connection refused") as outage:
        await master.writer.append(batch)
    assert f"127.0.0.1:{database.port}" in str(outage.value)
    database.start()
    await master.commit(batch)
    assert await history(await opened()) == master.batches


async def test_a_restored_database_halts_all_who_knew_better(elect, opened, database):
    master, standby, away = await elect(), await opened(), await opened()
    await master.append(b"in the backup")
    database.back_up()
    await master.append(b"lost")
    await history(standby)
    await history(away)
    database.restore()
    for call in (
        lambda: master.append(b"more"),
        master.writer.announce,
        lambda: history(standby, master.end),
        standby.take_over,
    ):
        with pytest.raises(StoreError, match="back in time.* 2 records .* 1 records"):
            await persistently(call)
    newcomer = await elect()
    for _ in range(3):
        await newcomer.append(b"far beyond what was lost")
    with pytest.raises(StoreError, match="back in time"):
        await history(away, master.end)


async def test_dropped_tables_are_not_made_again(opened, database, url):
    journal = await opened()
    database.sql(f"DROP TABLE {prefix_of(url)}head")
    for call in (journal.open, lambda: journal.follow(ORIGIN), opened):
        with pytest.raises(StoreError, match="lost a table"):
            await call()


@pytest.mark.parametrize(
    "harm",
    [
        "DELETE FROM {}batches",
        "UPDATE {}batches SET data = SUBSTRING(data FROM 1 FOR 70)",
        "UPDATE {}batches SET data = ''",
        "UPDATE {}batches SET data = 'an overwritten row'",
    ],
)
async def test_a_damaged_row_is_named_and_never_skipped(elect, opened, database, url, harm):
    master, reader = await elect(), await opened()
    first, second, _ = [await master.append(b"%d" % n * 100) for n in range(3)]
    database.sql(f"{harm.format(prefix_of(url))} WHERE at = {second.position}")
    with pytest.raises(Damaged, match=f"{prefix_of(url)}batches, at "):
        await history(reader)
    with pytest.raises(Damaged):
        [batch async for batch in reader.read_segment(1)]
    with pytest.raises(Damaged):
        await reader.read([span(second, 50, 10)])
    assert await reader.read([span(first, 0, 3)]) == [b"000"]


@pytest.mark.parametrize(
    "harm", ["DELETE FROM {}checkpoint_data", "UPDATE {}checkpoint_data SET data = 'overwritten'"]
)
async def test_a_damaged_checkpoint_is_named(elect, opened, database, url, harm):
    master, reader = await elect(), await opened()
    await master.append(b"one")
    await master.checkpoint(large(3))
    database.sql(f"{harm.format(prefix_of(url))} WHERE at = {1 << 20}")
    [checkpoint] = await reader.checkpoints()
    with pytest.raises(Damaged, match="checkpoint_data"):
        [part async for part in reader.read_checkpoint(checkpoint)]


async def test_deleted_data_leaves_no_rows(elect, database, url):
    master = await elect()
    for n in range(4):
        await master.append(large(n) if n < 3 else b"small", roll=True)
        await master.checkpoint(large(n) if n < 2 else b"small")
    await master.writer.delete([1, 2, 3])
    for table, rows in [("batches", "1"), ("segments", "1"), ("checkpoint_data", "2")]:
        assert database.sql(f"SELECT COUNT(*) FROM {prefix_of(url)}{table}") == [[rows]]


async def test_a_holder_that_loses_its_connections_has_not_died(locker, proxy):
    a, b = locker("a", proxy), locker("b", grace=2)
    await take(a)
    await b.observe(0)
    proxy.cut()
    assert (await b.observe(2.5)).state is LockState.HELD
    assert await a.renew()
    proxy.close()
    assert (await until_free(b)).state is LockState.DIED


async def test_after_a_restart_the_holder_has_its_whole_lease_to_return(locker, proxy, database):
    a, b = locker("a", proxy), locker("b")
    await take(a)
    await b.observe(0)
    proxy.hold()
    database.stop()
    database.start()
    assert (await persistently(lambda: b.observe(1))).state is LockState.HELD
    proxy.release()
    assert await persistently(a.renew)
    await a.acquire(await persistently(lambda: a.observe(0)))  # It is surely present now.
    await b.observe(0)
    await a.close()
    assert (await until_free(b)).state is LockState.DIED


async def test_a_lock_won_without_a_reply_is_known_to_be_won(locker, proxy):
    a, b = locker("a", proxy), locker("b")
    await take(a)  # So that PostgreSQL's driver has prepared the statement.
    await a.release(LockState.RELEASED)
    seen = await a.observe(0)
    lost = proxy.lose_reply_to(b'"id":"a"')
    assert await persistently(lambda: a.acquire(seen))
    assert lost.is_set()
    assert (await b.observe(0)).term == seen.term + 1


async def test_a_holder_that_renewed_since_it_expired_is_not_deposed(locker):
    a, b = locker("a", lease=1), locker("b")
    await take(a)
    expired = await until_free(b)
    asked = time.monotonic()
    assert await persistently(a.renew)
    assert not await b.acquire(expired) or time.monotonic() > asked + 1


async def test_the_offer_of_a_frozen_standby_lapses(locker):
    a, b = locker("a"), locker("b", lease=0.5)
    await take(a)
    await persistently(lambda: b.offer(Offer.PREFERRED))
    async with asyncio.timeout(PATIENCE):
        while await a.best_offer() is not Offer.NONE:
            await asyncio.sleep(0.05)
