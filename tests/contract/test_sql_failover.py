"""What the databases' own replication, reloads and switchovers do to an open connection."""

import asyncio

import pytest

from batonmq.config.store_urls import parse_database_url
from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.sql import SqlJournal
from batonmq.journal.sql.session import Session
from batonmq.model.position import ORIGIN
from tests.contract.helpers import Master, history
from tests.support.brokers import wait_until
from tests.support.databases import shared_database

LONG = 600
CANCEL_WAITS = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def postgresql():
    return shared_database("postgresql")


@pytest.fixture
def mysql():
    return shared_database("mysql")


@pytest.fixture
def opened(closing):
    async def open_journal(url):
        journal = closing(SqlJournal(url, lease=LONG))
        await journal.open()
        return journal

    return open_journal


@pytest.fixture
def session(postgresql):
    """Close it on the loop that used it."""
    return Session(parse_database_url(postgresql.new_url()), LONG)


@pytest.mark.parametrize("level", ["on", "local"])
async def test_no_commit_is_confirmed_before_the_synchronous_standby_has_it(
    postgresql, opened, closing, level
):
    journal = await opened(postgresql.new_url())
    master = await Master.of(journal, closing)
    batch = master.next_batch(b"only on the primary")
    settings = {"synchronous_standby_names": "absent", "client_min_messages": "error"}
    with postgresql.restarted_with(synchronous_commit=level, **settings):
        for _ in range(2):  # The repeat finds the batch there, which proves nothing.
            append = asyncio.create_task(master.writer.append(batch))
            while not append.done():
                await asyncio.to_thread(postgresql.sql, CANCEL_WAITS)
            with pytest.raises(Unavailable):
                append.result()
    await master.commit(batch)
    assert await history(journal) == [batch]


async def test_a_reload_cannot_make_our_commits_asynchronous(postgresql, session):
    show = "SHOW synchronous_commit"
    await session.query(show)
    try:
        postgresql.sql("ALTER SYSTEM SET synchronous_commit = off; SELECT pg_reload_conf()")
        wait_until(lambda: postgresql.sql(show) == [["off"]], "the reload")
        [(level,)] = await session.query(show)
    finally:
        session.close()
        postgresql.sql("ALTER SYSTEM RESET synchronous_commit; SELECT pg_reload_conf()")
        wait_until(lambda: postgresql.sql(show) == [["on"]], "the reload")
    assert (level, session.connections) == ("on", 1)


async def test_a_connection_that_loses_its_session_blames_the_pooler(session):
    await session.query("SELECT 1")
    await session.query("DISCARD ALL")
    with pytest.raises(StoreError, match="session mode"):
        await session.query("SELECT 1")


async def test_a_server_that_becomes_a_replica_is_left_even_by_an_administrator(
    mysql, opened, closing
):
    mysql.add_user("boss")
    mysql.sql("GRANT ALL ON *.* TO boss")
    journal = await opened(mysql.new_url(user="boss"))
    master = await Master.of(journal, closing)
    await master.append(b"before")
    batch = master.next_batch(b"after the switchover")
    mysql.sql("SET GLOBAL read_only = 1")
    try:
        with pytest.raises(Unavailable, match="read-only"):
            await master.writer.append(batch)
        with pytest.raises(Unavailable, match="read-only"):  # A lag would look like a rollback.
            await journal.follow(ORIGIN)
    finally:
        mysql.sql("SET GLOBAL read_only = 0")
    await master.commit(batch)
    assert await history(journal) == master.batches


async def test_semi_synchronous_replication_that_soon_gives_up_draws_a_warning(
    mysql, opened, caplog
):
    await opened(url := mysql.new_url())
    try:
        mysql.sql("SET GLOBAL rpl_semi_sync_master_enabled = 1")
        await opened(url)
        mysql.sql("SET GLOBAL rpl_semi_sync_master_timeout = 3600000")
        await opened(url)
    finally:
        mysql.sql("SET GLOBAL rpl_semi_sync_master_enabled = 0")
        mysql.sql("SET GLOBAL rpl_semi_sync_master_timeout = DEFAULT")
    [warning] = caplog.messages
    assert "rpl_semi_sync_master_timeout is 10000 ms" in warning
