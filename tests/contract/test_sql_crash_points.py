"""A master dies before each statement that changes the database, in turn."""

import itertools

from batonmq.core.records import Copied, read_message
from batonmq.ha.follower import Follower
from batonmq.journal.care.archive import Archive, verify_archive
from batonmq.journal.care.survey import verify
from batonmq.journal.sql import SqlJournal
from batonmq.journal.sql.session import Session
from tests.support.directory_stores import ORDERS, Master, catch_up, message


class Killed(BaseException):
    pass


async def lead(journal, closing):
    await journal.open()
    writer = closing(await journal.take_over())
    return Master(journal, writer, (await catch_up(Follower(journal, 100))).state, 1 << 20)


async def compact(master):
    master.log.finish_segment()
    await master.commit(*(Copied(number, [ORDERS], message(number)) for number in (1, 2)))
    await master.checkpoint()
    await master.delete_dead_segments()


def die_at(point, patch, begun):
    def guarded(real):
        async def call(session, statement, *rest, **options):
            sql = statement if isinstance(statement, str) else statement[0]
            if not sql.startswith("SELECT") and "WHERE 1 = 0" not in sql:
                if len(begun) == point:
                    raise Killed
                begun.append(sql)
            return await real(session, statement, *rest, **options)

        return call

    patch.setattr(Session, "query", guarded(Session.query))
    patch.setattr(Session, "write", guarded(Session.write))


async def test_a_crash_in_a_takeover_a_compaction_or_a_checkpoint_loses_nothing(
    database, closing, monkeypatch, tmp_path
):
    for point in itertools.count():
        archive, begun = tmp_path / str(point), []
        journal = closing(SqlJournal(database.new_url(), archive=str(archive)))
        first = await lead(journal, closing)
        await first.send(ORDERS, count=2)
        with monkeypatch.context() as patch:
            die_at(point, patch, begun)
            try:
                await compact(await lead(journal, closing))
                break
            except Killed:
                pass

        assert (await verify(journal)).damage == []
        master = await lead(journal, closing)
        entries = list(master.state.backlogs[ORDERS].entries())
        bodies = await journal.read([(c.positions[at], c.sizes[at]) for c, at in entries])
        assert [read_message(data, 0) for data in bodies] == [message(1), message(2)]
        await compact(master)
        await compact(master)
        assert 1 not in await journal.segments()
        assert (await verify_archive(Archive(str(archive)))).damage == []
        while closing:
            await closing.pop().close()

    for table in ("head", "checkpoint_data", "batches", "segments"):
        assert any(f"{{prefix}}{table} " in sql for sql in begun)
