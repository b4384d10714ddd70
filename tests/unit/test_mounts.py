"""What a directory store asks of the file system under it."""

import asyncio
import errno

import pytest

from batonmq.ha.file_locker import FileLocker
from batonmq.ha.locker import Holder
from batonmq.journal import mounts
from batonmq.journal.base import Unavailable
from batonmq.journal.directory import DirectoryJournal
from batonmq.journal.directory.identity import mount_problem
from batonmq.journal.disk import Disk


@pytest.mark.parametrize("option", ["soft", "softerr", "softreval"])
def test_an_nfs_mount_that_may_give_up_on_its_server_is_refused(option):
    assert f"the option {option}." in mount_problem("nfs4", ["rw", "lookupcache=none", option])


def test_only_a_declared_point_that_is_above_the_store_and_bare_counts(tmp_path, monkeypatch):
    fstab, unit = tmp_path / "fstab", tmp_path / "b.mount"
    fstab.write_text(
        f"/dev/root / ext4\nproc /proc proc\n/dev/sda2 none swap\n\nhalf\n"
        f"#old:/ {tmp_path}/old nfs\nserver:/a\t{tmp_path}/a/ nfs4 noauto\n"
    )
    unit.write_text(f"[Mount]\nWhat=server:/b\nWhere = {tmp_path}/b\n")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    monkeypatch.setenv("LIBMOUNT_FSTAB", str(fstab))
    monkeypatch.setattr(mounts, "MOUNT_UNITS", f"{tmp_path}/*.mount")

    for store in ("a", "a/orders", "link/orders"):
        assert mounts.missing_mount(f"{tmp_path}/{store}") == (f"{tmp_path}/a", str(fstab))
    assert mounts.missing_mount(f"{tmp_path}/b/orders") == (f"{tmp_path}/b", str(unit))
    for store in ("/proc/orders", f"{tmp_path}/ab", f"{tmp_path}/old", str(tmp_path)):
        assert mounts.missing_mount(store) is None


def test_a_standby_that_a_mandatory_lock_keeps_from_the_heartbeat_says_what_to_do(tmp_path):
    class Smb(Disk):
        def read(self, file, offset, size):
            if not self.lock(file, shared=True):
                raise OSError(errno.EACCES, "Permission denied")
            return super().read(file, offset, size)

    async def story():
        await DirectoryJournal(str(tmp_path)).open()
        a, b = (FileLocker(str(tmp_path), Holder(name, name), 600, disk=Smb()) for name in "ab")
        assert await a.acquire(await a.observe(0))
        with pytest.raises(Unavailable, match=r"SMB.*ha\.lock"):
            await b.observe(0)
        await a.close()
        assert await b.acquire(await b.observe(0))
        await b.close()

    asyncio.run(story())
