"""What an operator is told when a database is not set up as batonmq needs."""

import pytest

from batonmq.ha.locker import Holder
from batonmq.ha.sql_locker import SqlLocker
from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.sql import SqlJournal
from tests.contract.helpers import Master, history
from tests.support.brokers import free_port
from tests.support.databases import PASSWORD, prefix_of, shared_database


@pytest.fixture
def opened(closing):
    async def open_journal(url, **options):
        journal = closing(SqlJournal(url, lease=600))
        await journal.open(**options)
        return journal

    return open_journal


@pytest.fixture
def refusals(opened, closing):
    """What the journal and the locker each say of a URL."""

    async def collect(url):
        locker, said = closing(SqlLocker(url, Holder("a", "a"), 600)), []
        for call in (lambda: opened(url), lambda: locker.observe(0)):
            with pytest.raises(StoreError) as refusal:
                await call()
            said.append(str(refusal.value))
        assert not any("s3cret" in text or "\n" in text for text in said)
        return said

    return collect


async def test_a_wrong_password(database, refusals):
    for said in await refusals(database.new_url(password="s3cret-but-wrong")):
        assert "check the user and password" in said


async def test_a_login_that_stops_working_is_retried(database, opened, closing):
    journal = await opened(database.new_url())
    master = await Master.of(journal, closing)
    password = "IDENTIFIED BY" if database.scheme == "mysql" else "PASSWORD"
    database.sql(f"ALTER USER broker {password} 'changed'")
    try:
        with pytest.raises(Unavailable, match="check the user and password"):
            await master.writer.append(master.next_batch(b"one"))
    finally:
        database.sql(f"ALTER USER broker {password} '{PASSWORD}'")
    await master.append(b"one")
    assert await history(journal) == master.batches


async def test_a_missing_database(database, refusals):
    for said in await refusals(database.new_url(database="absent")):
        assert "absent" in said
        assert "create the database" in said or "check that the database exists" in said


async def test_missing_rights_show_at_once_but_a_tool_needs_only_to_read(
    database, refusals, opened, closing
):
    database.add_user("reader")
    database.grant_reading("reader")
    url = database.new_url()
    as_reader = url.replace("//broker:", "//reader:")
    for said in await refusals(as_reader):
        assert "grant this user" in said
    master = await Master.of(await opened(url), closing)
    await master.append(b"one")
    await closing(SqlLocker(url, Holder("a", "a"), 600)).observe(0)
    for said in await refusals(as_reader):
        assert "grant this user" in said
    assert await history(await opened(as_reader, create=False)) == master.batches


async def test_newer_tables_are_refused_by_name(database, opened, refusals, closing):
    url = database.new_url()
    await opened(url)
    await closing(SqlLocker(url, Holder("a", "a"), 600)).observe(0)
    database.sql(f"UPDATE {prefix_of(url)}versions SET version = 2")
    for said in await refusals(url):
        assert "version 2" in said and "upgrade batonmq" in said


async def test_prefixes_keep_groups_apart(database, opened, closing):
    one, other = await opened(database.new_url()), await opened(database.new_url())
    await (await Master.of(one, closing)).append(b"one")
    assert one.store_id != other.store_id
    assert await history(other) == []


async def test_jdbc_spellings_reach_the_same_store(database, opened, caplog):
    url = database.new_url()
    jdbc = (
        f"jdbc:{database.scheme}://127.0.0.1:{database.port}/broker?user=broker"
        f"&password={PASSWORD}&tablePrefix={prefix_of(url).upper()}&relaxAutoCommit=true"
    )
    assert (await opened(jdbc)).store_id == (await opened(url)).store_id
    [warning] = caplog.messages
    assert "relaxautocommit" in warning and "s3cret" not in warning


async def test_a_unix_socket(database, opened):
    socket = database.directory / ("socket" if database.scheme == "mysql" else "")
    url = database.new_url().replace(f"127.0.0.1:{database.port}", f"unused:{database.port}")
    assert (await opened(f"{url}&socket={socket}")).store_id


async def test_the_first_host_that_answers_is_used(database, opened):
    url, closed = database.new_url(), f"127.0.0.1:{free_port()}"
    assert (await opened(url.replace("@127.0.0.1", f"@{closed},127.0.0.1"))).store_id
    with pytest.raises(Unavailable, match=f"{closed}.*Connection refused"):
        await opened(url.replace(f"127.0.0.1:{database.port}", closed))


async def test_a_replica_is_waited_out(database, opened):
    setting = "read_only" if database.scheme == "mysql" else "default_transaction_read_only"
    with database.restarted_with(**{setting: "on"}), pytest.raises(Unavailable, match="read-only"):
        await opened(database.new_url())


async def test_settings_that_give_up_durability_draw_warnings(database, opened, caplog):
    risky = {
        "postgresql": {"fsync": "off", "full_page_writes": "off", "synchronous_commit": "off"},
        "mysql": {"innodb_flush_log_at_trx_commit": 2, "innodb_doublewrite": 0, "sync_binlog": 0},
    }[database.scheme]
    await opened(database.new_url())
    assert caplog.messages == []
    binlog = {"log_bin": "binlog"} if database.scheme == "mysql" else {}
    with database.restarted_with(**risky, **binlog):
        await opened(database.new_url())
    assert len(caplog.messages) == 3
    assert all(name in caplog.text for name in risky)


async def test_an_unlogged_table_draws_a_warning(opened, caplog):
    database = shared_database("postgresql")
    await opened(url := database.new_url())
    database.sql(f"ALTER TABLE {prefix_of(url)}batches SET UNLOGGED")
    await opened(url)
    assert "batches is unlogged" in caplog.text


async def test_a_table_without_transactions_is_refused(opened):
    database = shared_database("mysql")
    await opened(url := database.new_url())
    database.sql(f"ALTER TABLE {prefix_of(url)}head ENGINE=MyISAM")
    with pytest.raises(StoreError, match="MyISAM"):
        await opened(url)


async def test_tables_go_in_the_schema_that_is_named(opened):
    database = shared_database("postgresql")
    url = database.new_url() + "&schema=queues"
    with pytest.raises(StoreError, match="create the schema"):
        await opened(url)
    database.sql("CREATE SCHEMA queues AUTHORIZATION broker")
    await opened(url)
    assert database.sql(f"SELECT epoch FROM queues.{prefix_of(url)}head") == [["0"]]


async def test_tls(database, opened, refusals, closing):
    url = database.new_url()
    (ours, _), (other, _) = database.certificate(), database.certificate("other")
    for said in await refusals(f"{url}&sslmode=require"):
        assert "does not offer TLS" in said
    with database.restarted_with(**database.tls_settings()):
        journal = await opened(f"{url}&sslmode=verify-full&sslrootcert={ours}")
        master = await Master.of(journal, closing)
        await master.append(bytes(3 << 20))
        for options in ("", "&sslmode=require"):
            assert await history(await opened(url + options)) == master.batches
        for said in await refusals(f"{url}&sslmode=verify-ca&sslrootcert={other}"):
            assert "not trusted" in said
        by_name = url.replace("127.0.0.1", "localhost") + f"&sslrootcert={ours}"
        await opened(f"{by_name}&sslmode=verify-ca")
        for said in await refusals(by_name):
            assert "Hostname mismatch" in said
        for said in await refusals(f"{url}&sslrootcert=/absent.pem"):
            assert "cannot load /absent.pem" in said
