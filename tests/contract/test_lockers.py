"""What every locker must do, whatever keeps the lock."""

import asyncio
import time

import pytest

from batonmq.ha.etcd_locker import EtcdLocker
from batonmq.ha.file_locker import FileLocker
from batonmq.ha.locker import Holder, LockState, Offer, Sighting
from batonmq.ha.sql_locker import SqlLocker
from batonmq.journal.directory import DirectoryJournal
from tests.contract.helpers import PATIENCE, persistently, take, until_free
from tests.support.databases import ENGINES, shared_database
from tests.support.etcd import shared_etcd

LONG = 600  # A lease that no test outlasts.


def holder(name):
    """All share one name, as when a configuration was copied."""
    return Holder(id=name, name="it's \\ \U0001f4e8", host="h", admin="h:1", listen=("tcp://h:2",))


@pytest.fixture(params=["file", *ENGINES, "etcd"])
def kind(request):
    return request.param


@pytest.fixture
def locker(kind, tmp_path, closing):
    if kind == "file":
        make, where = FileLocker, str(tmp_path)
        asyncio.run(DirectoryJournal(where).open())
    elif kind == "etcd":
        make, where = EtcdLocker, shared_etcd().new_url()
    else:
        make, where = SqlLocker, shared_database(kind).new_url()
    return lambda name, lease=LONG: closing(make(where, holder(name), lease))


async def test_the_first_to_ask_gets_a_new_lock(locker):
    a, b = locker("a"), locker("b")
    new = await a.observe(LONG)
    assert new == Sighting(LockState.NEW)
    assert not await a.renew()
    assert await a.acquire(new)
    seen = await b.observe(0)
    assert (seen.state, seen.holder) == (LockState.HELD, holder("a"))
    assert seen.term != new.term
    assert not await b.acquire(new)
    assert await a.renew()
    assert not await b.renew()


async def test_one_of_many_rivals_wins_each_term(locker):
    rivals, terms = [locker(name) for name in "abcde"], set()
    for _ in range(3):
        sightings = await asyncio.gather(*(rival.observe(0) for rival in rivals))
        won = await asyncio.gather(*(r.acquire(s) for r, s in zip(rivals, sightings, strict=True)))
        assert won.count(True) == 1
        assert [await rival.renew() for rival in rivals] == won
        terms.add((await rivals[0].observe(0)).term)
        await rivals[won.index(True)].release(LockState.RELEASED)
    assert len(terms) == 3


@pytest.mark.parametrize(
    "state", [LockState.RELEASED, LockState.RELEASED_TO_PREFERRED, LockState.RESERVED]
)
async def test_a_release_wakes_the_standby_and_outlasts_its_process(locker, state):
    a, b = locker("a"), locker("b")
    await take(a)
    waiting = asyncio.create_task(b.observe(LONG))
    await asyncio.wait([waiting], timeout=0.2)
    assert not waiting.done()
    await a.release(state)
    assert not await a.renew()
    await a.close()
    seen = await asyncio.wait_for(waiting, PATIENCE)
    assert (seen.state, seen.holder) == (state, holder("a"))
    assert await locker("c").observe(0) == seen
    assert await b.acquire(seen)


async def test_only_the_holder_can_release(locker):
    a, b = locker("a"), locker("b")
    await take(a)
    await b.release(LockState.RELEASED)
    assert (await b.observe(0)).state is LockState.HELD
    assert await a.renew()


async def test_renewals_outlast_the_lease_and_silence_does_not(locker):
    lease = 2
    a, b = locker("a", lease), locker("b", lease)
    await take(a)
    first_renewal = time.monotonic()
    while (last_renewal := time.monotonic()) < first_renewal + lease * 1.2:
        assert await persistently(a.renew)
        seen = await persistently(lambda: b.observe(0.1))
        assert seen.state is LockState.HELD or time.monotonic() > last_renewal + lease
    last_renewal = time.monotonic()
    assert await persistently(a.renew)
    seen = await until_free(b)
    assert time.monotonic() > last_renewal + lease - 0.01
    assert (seen.state, seen.holder) == (LockState.EXPIRED, holder("a"))
    assert await persistently(lambda: b.acquire(seen))
    assert not await persistently(a.renew)
    await persistently(lambda: a.release(LockState.RESERVED))
    assert await persistently(b.renew)


async def test_a_late_holder_keeps_a_lock_that_nobody_took(locker):
    a, b = locker("a", 1), locker("b", 1)
    await take(a)
    expired = await until_free(b)
    asked = time.monotonic()
    assert await persistently(a.renew)
    seen = await persistently(lambda: b.observe(0))
    assert seen.term == expired.term
    assert seen.state is LockState.HELD or time.monotonic() > asked + 1


async def test_a_holder_that_steps_down_can_compete_afresh(locker):
    a = locker("a", 1)
    await take(a)
    expired = await until_free(a)
    assert await persistently(lambda: a.acquire(expired))
    assert (await persistently(lambda: a.observe(0))).term != expired.term
    assert await persistently(a.renew)


async def test_a_held_lock_can_be_taken_by_force(locker):
    a, b = locker("a"), locker("b")
    await take(a)
    await take(b)
    assert (await a.renew(), await b.renew()) == (False, True)


async def test_the_end_of_the_holder_is_noticed(locker, kind):
    lease, state = (1, LockState.EXPIRED) if kind == "etcd" else (LONG, LockState.DIED)
    a, standby = locker("a", lease), locker("b")
    await take(a)
    await standby.observe(0)
    await a.close()
    for other in (standby, locker("started-later")):
        seen = await until_free(other)
        assert (seen.state, seen.holder) == (state, holder("a"))
    assert await standby.acquire(seen)


async def test_the_master_sees_the_best_offer_of_the_others(locker):
    a, b, c = locker("a"), locker("b"), locker("c")
    await take(a)
    await a.offer(Offer.PREFERRED)
    assert await a.best_offer() is Offer.NONE
    await b.offer(Offer.READY)
    assert await a.best_offer() is Offer.READY
    for offer, best in [(Offer.PREFERRED,) * 2, (Offer.NONE, Offer.READY), (Offer.PREFERRED,) * 2]:
        await c.offer(offer)
        await c.offer(offer)
        assert await a.best_offer() is best
    await c.close()
    async with asyncio.timeout(PATIENCE):
        while await a.best_offer() is not Offer.READY:
            await asyncio.sleep(0.02)
