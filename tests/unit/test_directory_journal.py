"""What only a directory store does, on real files. tests/contract has what every journal does."""

import asyncio
import logging
import os
import struct
import subprocess
import sys
import threading

import pytest

from batonmq.ha.file_locker import FileLocker
from batonmq.ha.follower import Follower
from batonmq.ha.locker import Holder, LockState, Offer
from batonmq.journal.base import Batch, Damaged, Deposed, StoreError, Unavailable
from batonmq.journal.directory import DirectoryJournal
from batonmq.journal.directory.identity import mount_problem
from batonmq.journal.disk import Disk
from batonmq.journal.format import checksummed, pack_batch, unpack_header
from batonmq.model.position import offset_of
from tests.support.directory_stores import ORDERS, catch_up, leading, recover


async def opened(path, **options):
    journal = DirectoryJournal(str(path), **options)
    await journal.open()
    return journal


def refusal(path, **options):
    with pytest.raises(StoreError) as raised:
        asyncio.run(opened(path, **options))
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_the_stored_form_of_a_batch_is_fixed():
    batch = Batch(1 << 32 | 64, 0, 3, 7, 1000, b"payload")
    stored = pack_batch(batch)
    assert stored[:48] == b"\xbaBT\x01" + struct.pack("<IQQQQQ", 7, 1 << 32 | 64, 0, 3, 7, 1000)

    def unpacked(data):
        header = unpack_header(data)
        return header and header.with_payload(data[64:])

    assert unpacked(stored) == batch
    for at in range(len(stored)):
        assert unpacked(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]) is None


def test_brokers_that_create_a_store_at_once_agree_on_its_id(tmp_path):
    async def race(path):
        journals = await asyncio.gather(*(opened(path) for _ in range(4)))
        await asyncio.gather(*(journal.close() for journal in journals))
        return {journal.store_id for journal in journals}

    assert all(len(asyncio.run(race(tmp_path / f"{n}/store"))) == 1 for n in range(10))


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("db-1.log", "KahaDB"),
        ("kahadb/db.data", "KahaDB"),
        ("localhost/KahaDB/db.data", "KahaDB"),
        ("journal/activemq-data-1.amq", "Artemis"),
        ("bindings/activemq-bindings-1.bindings", "Artemis"),
    ],
)
def test_another_brokers_data_is_refused_and_left_alone(tmp_path, name, product):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("theirs")
    before = list(tmp_path.rglob("*"))

    assert product in refusal(tmp_path) and "batonmq migrate" in refusal(tmp_path)
    assert list(tmp_path.rglob("*")) == before


def test_a_directory_that_cannot_be_written_is_refused(tmp_path):
    class ReadOnly(Disk):
        def is_writable(self, path):
            return False

    (tmp_path / "file").touch()
    assert "is not writable" in refusal(tmp_path, disk=ReadOnly())
    assert "Not a directory" in refusal(tmp_path / "file")
    assert "Not a directory" in refusal(tmp_path / "file" / "store")


@pytest.mark.parametrize(
    ("kind", "options", "named"),
    [
        ("nfs4", "rw,vers=4.1,hard", "lookupcache=none"),
        ("nfs", "rw,lookupcache=none,nolock", "nolock"),
        ("nfs4", "rw,lookupcache=none,local_lock=flock", "local_lock=flock"),
        ("cifs", "rw,actimeo=1", "actimeo=0"),
        ("fuse.s3fs", "rw", "fuse.s3fs"),
    ],
)
def test_a_mount_known_to_be_unsafe_is_refused(tmp_path, kind, options, named):
    class Mounted(Disk):
        def mount_of(self, path):
            return kind, options.split(",")

    assert named in refusal(tmp_path, disk=Mounted())
    assert not list(tmp_path.iterdir())


def test_safe_mounts_pass():
    assert mount_problem("nfs4", ["rw", "hard", "lookupcache=none", "local_lock=none"]) is None
    assert Disk().mount_of("/proc")[0] == "proc"


def test_a_newer_format_is_refused_by_name(tmp_path):
    asyncio.run(opened(tmp_path))
    header = bytearray((tmp_path / "batonmq.store").read_bytes()[:56])
    header[8] = 2
    (tmp_path / "batonmq.store").write_bytes(checksummed(bytes(header)))

    assert "format version 2" in refusal(tmp_path)


def test_a_torn_last_batch_is_left_out_kept_aside_and_reported(tmp_path, caplog):
    async def story():
        async with leading(tmp_path) as master:
            await master.send(ORDERS)
            end = master.log.end
        torn = pack_batch(Batch(end, end, 1, 9, 0, b"never confirmed" * 9))[:100]
        [file] = tmp_path.glob("segments/*")
        file.write_bytes(file.read_bytes() + torn)
        with caplog.at_level(logging.WARNING):
            assert list((await recover(tmp_path))[1]) == [(ORDERS, 1)]
        assert f"{file} at offset {offset_of(end)}" in caplog.text
        assert [kept.read_bytes() for kept in tmp_path.glob("torn/*")] == [torn]
        assert file.read_bytes().endswith(torn)

    asyncio.run(story())


def test_a_bad_batch_before_a_good_one_is_damage_even_with_no_hint(tmp_path):
    async def story():
        async with leading(tmp_path) as master:
            for _ in range(3):
                await master.send(ORDERS)
        [file], [head] = tmp_path.glob("segments/*"), tmp_path.glob("epochs/*.head")
        head.write_bytes(b"")
        file.write_bytes(file.read_bytes().replace(b"order 2", b"ORDER 2"))
        journal = await opened(tmp_path)
        with pytest.raises(Damaged, match=f"{file.name} at offset"):
            await journal.take_over()

    asyncio.run(story())


def test_empty_files_left_by_a_full_disk_do_not_break_a_restart(tmp_path):
    async def story():
        async with leading(tmp_path) as master:
            await master.send(ORDERS)
        (tmp_path / "epochs/0000000001.head").write_bytes(b"")
        (tmp_path / "ballast").write_bytes(b"")
        for name in (
            "segments/0000000002-0000000001.seg",
            "epochs/0000000002.begun",
            "epochs/0000000002.seal.0.tmp",
            "checkpoints/0000000001-0000000064-0000000001.ckpt.0.tmp",
            "locks/0000000001.lock",
        ):
            (tmp_path / name).touch()
        locker = FileLocker(str(tmp_path), Holder("1", "a"), 5)
        assert await locker.acquire(await locker.observe(0))
        await locker.close()
        assert list((await recover(tmp_path))[1]) == [(ORDERS, 1)]
        assert not list(tmp_path.rglob("*.tmp"))

    asyncio.run(story())


def test_zeros_go_ahead_of_small_batches_and_are_trimmed_afterwards(tmp_path):
    async def story():
        async with leading(tmp_path, segment_size=1 << 20) as master:
            await master.send(ORDERS)
            [file] = tmp_path.glob("segments/*")
            size = file.stat().st_size
            await master.send(ORDERS)
            assert file.stat().st_size == size > offset_of(master.log.end)
        assert file.stat().st_size == offset_of(master.log.end)

    asyncio.run(story())


def test_a_commit_takes_four_calls_in_the_order_that_makes_it_safe(tmp_path):
    calls = []

    class Watched(Disk):
        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)

    async def story():
        async with leading(tmp_path, disk=Watched()) as master:
            await master.send(ORDERS)
            calls.clear()
            await master.send(ORDERS)
            assert calls == ["write", "sync", "inode", "inode"]

    asyncio.run(story())


def test_reads_and_heartbeats_go_on_while_a_sync_hangs(tmp_path):
    let_go = threading.Event()

    class Hanging(Disk):
        hangs = False

        def sync(self, file):
            if self.hangs and threading.current_thread().name == "batonmq-commits":
                let_go.wait()
            super().sync(file)

    async def story():
        disk = Hanging()
        async with leading(tmp_path, disk=disk) as master:
            locker = FileLocker(str(tmp_path), Holder("1", "a"), 5, disk=disk)
            await locker.acquire(await locker.observe(0))
            await master.send(ORDERS)
            end, disk.hangs = master.log.end, True
            stuck = asyncio.create_task(master.send(ORDERS))
            await master.writer.save_checkpoint(end, iter([b"part"]))
            assert await master.journal.read([(end - 1, 1)]) and await locker.renew()
            assert not stuck.done()
            let_go.set()
            await stuck
            await locker.close()

    asyncio.run(story())


def test_a_store_that_vanishes_is_never_made_anew_and_may_return(tmp_path):
    store, away = tmp_path / "store", tmp_path / "away"

    async def story():
        async with leading(store) as master:
            await master.send(ORDERS)
            batch = Batch(master.log.end, master.log.end, 1, 2, 0, b"")
            store.rename(away)
            for call in (
                master.writer.append(batch),
                master.journal.open(),
                master.journal.take_over(),
            ):
                with pytest.raises(Unavailable):
                    await call
            assert not store.exists()
            away.rename(store)
            await master.writer.append(batch)

    asyncio.run(story())


def test_a_deposed_writer_deletes_nothing(tmp_path):
    async def story():
        async with leading(tmp_path, segment_size=100) as old:
            for _ in range(3):
                await old.send(ORDERS)
            async with leading(tmp_path):
                with pytest.raises(Deposed):
                    await old.writer.delete([1])
        assert len((await recover(tmp_path))[1]) == 3

    asyncio.run(story())


def test_a_huge_batch_shows_progress_as_it_is_written_and_is_followed(tmp_path, monkeypatch):
    monkeypatch.setattr("batonmq.journal.directory.appender._SLICE", 1 << 20)

    async def story():
        async with leading(tmp_path) as master:
            await master.send(ORDERS, count=30_000)
            assert 0 < master.log.end - master.writer.steps <= 1 << 20
            await master.writer.announce()
            follower = await catch_up(Follower(await opened(tmp_path), 1))
            assert follower.state.backlogs[ORDERS].count == 30_000

    asyncio.run(story())


@pytest.mark.parametrize("same_file_system", [True, False])
def test_a_deleted_segment_is_archived_but_never_over_another_history(tmp_path, same_file_system):
    class Elsewhere(Disk):
        def link(self, folder, name, new_folder, new_name):
            if folder != new_folder and not same_file_system:
                raise OSError(18, "Invalid cross-device link")
            super().link(folder, name, new_folder, new_name)

    async def archive_first_segment(store):
        options = {"archive": str(tmp_path / "archive"), "disk": Elsewhere()}
        async with leading(store, segment_size=100, **options) as master:
            await master.send(ORDERS)
            await master.send(ORDERS)
            data = min(store.glob("segments/*")).read_bytes()
            await master.writer.delete([1])
            return data

    data = asyncio.run(archive_first_segment(tmp_path / "one"))
    with pytest.raises(Unavailable, match="another history"):
        asyncio.run(archive_first_segment(tmp_path / "two"))

    assert [file.read_bytes() for file in (tmp_path / "archive").iterdir()] == [data]
    assert [len(os.listdir(tmp_path / name / "segments")) for name in ("one", "two")] == [1, 2]


@pytest.mark.parametrize("replacement", [None, b"", b"not a lock"])
def test_a_deleted_or_replaced_lock_file_ends_with_one_holder(tmp_path, replacement):
    async def story():
        await opened(tmp_path)
        a, b = (FileLocker(str(tmp_path), Holder(name, name), 60) for name in "ab")
        assert await a.acquire(await a.observe(0))
        [file] = tmp_path.glob("locks/*.lock")
        file.unlink()
        if replacement is not None:
            file.write_bytes(replacement)

        seen = await b.observe(0)
        assert seen.state is not LockState.HELD and await b.acquire(seen)
        assert [await a.renew(), await b.renew()] == [False, True]
        await asyncio.gather(a.close(), b.close())

    asyncio.run(story())


def test_old_terms_are_pruned_and_an_offer_follows_the_term(tmp_path):
    async def story():
        await opened(tmp_path)
        a, b = (FileLocker(str(tmp_path), Holder(name, name), 60) for name in "ab")
        stale = await b.observe(0)
        for _ in range(5):
            await a.release(LockState.RELEASED)
            assert await a.acquire(await a.observe(0))
            await b.offer(Offer.PREFERRED)
            assert [await a.best_offer(), await b.best_offer()] == [Offer.PREFERRED, Offer.NONE]
        assert not await b.acquire(stale)
        assert len(os.listdir(tmp_path / "locks")) == 3
        await asyncio.gather(a.close(), b.close())

    asyncio.run(story())


def test_a_hung_disk_does_not_keep_the_process_alive():
    code = (
        "import asyncio, threading; from batonmq.journal.disk import Disk\n"
        "async def hang(): Disk().run(threading.Event().wait)\n"
        "asyncio.run(hang())"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
