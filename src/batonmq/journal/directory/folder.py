"""An open directory. Lookups through it stay truthful while its path leads nowhere."""

import errno
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Final, Self

from batonmq.journal.base import Unavailable
from batonmq.journal.disk import Disk

CREATE_NEW: Final = os.O_RDWR | os.O_CREAT | os.O_EXCL
CREATE: Final = os.O_RDWR | os.O_CREAT
DIRECTORY: Final = os.O_RDONLY | os.O_DIRECTORY
UNFINISHED: Final = ".tmp"


class Folder:
    """By path, a file looks absent while its mount is gone, and absence decides what is sealed."""

    def __init__(self, disk: Disk, path: str) -> None:
        self.disk = disk
        self.path = path
        self.handle = disk.open(None, path, DIRECTORY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.disk.close(self.handle)

    def where(self, name: str, offset: int | None = None) -> str:
        path = os.path.join(self.path, name)
        return path if offset is None else f"{path} at offset {offset}"

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        return self.disk.open(self.handle, name, flags)

    @contextmanager
    def opened(self, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        file = self.open(name, flags)
        try:
            yield file
        finally:
            self.disk.close(file)

    def inode(self, name: str) -> int | None:
        return self.disk.inode(self.handle, name)

    def has(self, name: str) -> bool:
        return self.inode(name) is not None

    def size(self, name: str) -> int | None:
        try:
            return self.disk.size(self.handle, name)
        except FileNotFoundError:
            return None

    def names(self, directory: str = ".") -> list[str]:
        """Sorted, and relative to this folder. Empty if there is no such directory."""
        prefix = "" if directory == "." else f"{directory}/"
        try:
            with self.opened(directory, DIRECTORY) as handle:
                return sorted(prefix + name for name in self.disk.names(handle))
        except FileNotFoundError:
            return []

    def read(self, name: str, limit: int | None = None) -> bytes | None:
        try:
            with self.opened(name) as file:
                return self.disk.read(file, 0, self.disk.length(file) if limit is None else limit)
        except FileNotFoundError:
            return None

    def make_directory(self, name: str) -> None:
        with suppress(FileExistsError):
            self.disk.make_directory(self.handle, name)

    def touch(self, name: str, flags: int = CREATE) -> None:
        self.disk.close(self.open(name, flags))

    def rename(self, name: str, new_name: str) -> None:
        self.disk.rename(self.handle, name, new_name)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.disk.remove(self.handle, name)

    def sync_directory(self, directory: str = ".") -> None:
        with self.opened(directory, DIRECTORY) as handle:
            self.disk.sync_directory(handle)

    @contextmanager
    def drafting(self, name: str) -> Iterator[tuple[str, int]]:
        """A new file beside `name`, and its own name, which is gone afterwards."""
        draft = f"{name}.{self.disk.unique()}{UNFINISHED}"
        try:
            with self.opened(draft, CREATE_NEW) as file:
                yield draft, file
        finally:
            with suppress(OSError):
                self.remove(draft)

    def publish(
        self,
        name: str,
        pieces: Iterable[bytes],
        *,
        exclusive: bool = False,
        attempt: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        """Make a file appear whole and durable, or not at all. `attempt` runs each write."""
        with self.drafting(name) as (draft, file):
            offset = 0
            for piece in pieces:
                attempt(partial(self.disk.write, file, offset, [piece]))
                offset += len(piece)
            self.disk.sync(file)
            if exclusive:
                self.disk.link(self.handle, draft, self.handle, name)
            else:
                self.rename(draft, name)
        self.sync_directory(os.path.dirname(name) or ".")


def make_path(disk: Disk, path: str) -> None:
    """Create a directory and its parents so that they outlast a power failure."""
    parent, name = os.path.split(path)
    if not name:
        return
    make_path(disk, parent)
    exists = disk.inode(None, path) is not None
    try:
        with Folder(disk, parent) as folder:
            if not exists:
                folder.make_directory(name)
            folder.sync_directory()  # Even if it exists: whoever made it may not have synced.
    except OSError as error:
        if not exists or error.errno not in (errno.EACCES, errno.EROFS):
            raise


def unavailable(path: str, error: OSError) -> Unavailable:
    return Unavailable(f"Cannot use {path} now: {error.strerror or error}.")


@contextmanager
def reaching(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unavailable(path, error) from error
