"""The one seam between a directory store and the operating system. The simulation replaces it."""

import asyncio
import errno
import fcntl
import os
import sys
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Final, TypeVar

from batonmq.journal.base import Unavailable
from batonmq.journal.mounts import missing_mount, mounts

T = TypeVar("T")

MAX_BUSY_THREADS: Final = 64
_CACHE_UNIT: Final = 2 << 20  # The kernel drops only the pages that a range covers wholly.


class Worker:
    """A thread that runs blocking functions in order: a daemon, so a hung disk blocks no exit."""

    def __init__(self, name: str, when_idle: Callable[["Worker"], None] | None = None) -> None:
        self._jobs: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]] | None]
        self._jobs = SimpleQueue()
        self._when_idle = when_idle
        self._given = self._done = 0
        threading.Thread(target=self._work, name=f"batonmq-{name}", daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return self._given == self._done

    def run(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """Cancelling the future does not stop the function."""
        self._given += 1
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((future, function))
        return future

    def stop(self) -> None:
        """End the thread after the functions already given."""
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job  # It may hold a huge batch.

    def _do(self, future: asyncio.Future[T], function: Callable[[], T]) -> None:
        result = error = None
        try:
            result = function()
        except Exception as raised:
            error = raised
        self._done += 1
        if self._when_idle:
            self._when_idle(self)
        with suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(settle, future, result, error)


def settle(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


class Disk:
    """Blocking primitives that raise `OSError`, and ways to run them off the loop.

    A `folder` is an open directory that a name is relative to, or None for a whole path.
    """

    def __init__(self) -> None:
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()

    def worker(self, name: str) -> Worker:
        return Worker(name)

    def run(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """Run `function` on a thread that is doing nothing else."""
        if len(self._busy) >= MAX_BUSY_THREADS:
            raise Unavailable(f"The disk has not answered {MAX_BUSY_THREADS} requests.")
        worker = self._idle.pop() if self._idle else Worker("disk", self._rest)
        self._busy.add(worker)
        return worker.run(function)

    def _rest(self, worker: Worker) -> None:
        self._busy.discard(worker)
        self._idle.append(worker)

    def stop_idle_threads(self) -> None:
        while self._idle:
            self._idle.pop().stop()

    def unique(self) -> str:
        """32 hexadecimal digits that nobody else has."""
        return uuid.uuid4().hex

    def mount_of(self, path: str) -> tuple[str, list[str]]:
        """The type and options of the file system that holds `path`, where the system tells."""
        device = os.stat(path).st_dev
        for mount in mounts():
            if mount.device == f"{os.major(device)}:{os.minor(device)}":
                return mount.kind, mount.options
        return "", []

    def missing_mount(self, path: str) -> tuple[str, str] | None:
        return missing_mount(path)

    def is_writable(self, path: str) -> bool:
        return os.access(path, os.W_OK | os.X_OK)

    def space(self, folder: int) -> tuple[int, int]:
        """Bytes free, and bytes in all."""
        found = os.fstatvfs(folder)
        return found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize

    def open(self, folder: int | None, name: str, flags: int = os.O_RDONLY) -> int:
        return os.open(name, flags, 0o660, dir_fd=folder)

    def close(self, file: int) -> None:
        with suppress(OSError):  # Whatever mattered was synced, and the handle is gone anyway.
            os.close(file)

    def inode(self, folder: int | None, name: str) -> int | None:
        """None only if the name is surely absent. `os.access` would say so of any error."""
        try:
            return os.stat(name, dir_fd=folder).st_ino
        except FileNotFoundError:
            return None

    def size(self, folder: int, name: str) -> int:
        return os.stat(name, dir_fd=folder).st_size

    def length(self, file: int) -> int:
        return os.fstat(file).st_size

    def names(self, directory: int) -> list[str]:
        return os.listdir(directory)

    def make_directory(self, folder: int | None, name: str) -> None:
        os.mkdir(name, dir_fd=folder)

    def link(self, folder: int, name: str, new_folder: int, new_name: str) -> None:
        os.link(name, new_name, src_dir_fd=folder, dst_dir_fd=new_folder)

    def rename(self, folder: int, name: str, new_name: str) -> None:
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)

    def remove(self, folder: int, name: str) -> None:
        os.unlink(name, dir_fd=folder)

    def remove_directory(self, folder: int, name: str) -> None:
        os.rmdir(name, dir_fd=folder)

    def read(self, file: int, offset: int, size: int) -> bytes:
        """Fewer than `size` bytes only at the end of the file."""
        data = os.pread(file, size, offset)
        while 0 < len(data) < size and (
            more := os.pread(file, size - len(data), offset + len(data))
        ):
            data += more
        return data

    def write(self, file: int, offset: int, pieces: Sequence[bytes]) -> None:
        written = os.pwritev(file, pieces, offset)
        for piece in pieces:
            while written < len(piece):
                written += os.pwrite(file, memoryview(piece)[written:], offset + written)
            written -= len(piece)
            offset += len(piece)

    def truncate(self, file: int, size: int) -> None:
        os.ftruncate(file, size)

    def allocate(self, file: int, offset: int, size: int) -> None:
        if sys.platform == "linux":
            os.posix_fallocate(file, offset, size)
        else:
            self.write(file, offset, [bytes(size)])

    def sync(self, file: int) -> None:
        if sys.platform == "darwin":
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)  # Its fsync stops at the drive's cache.
        else:
            os.fdatasync(file)

    def sync_directory(self, directory: int) -> None:
        try:
            os.fsync(directory)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Network file systems that never defer an entry.
                raise

    def drop_cache(self, file: int, offset: int) -> None:
        """Make reads from `offset` on see what the disk or the file server has."""
        if sys.platform == "linux":
            os.posix_fadvise(file, offset - offset % _CACHE_UNIT, 0, os.POSIX_FADV_DONTNEED)

    def lock(self, file: int, *, shared: bool, wait: bool = False) -> bool:
        """Lock a file until it is closed. False if somebody else is in the way."""
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
