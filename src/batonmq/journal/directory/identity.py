"""Finds or creates a store, and refuses a directory that cannot safely be one."""

import errno
import re
from contextlib import suppress
from typing import Final

from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.directory.folder import Folder, make_path, unavailable
from batonmq.journal.directory.layout import (
    CHECKPOINTS,
    EPOCHS,
    FILE_HEADER_SIZE,
    IDENTITY,
    LOCKS,
    SEGMENTS,
    FileHeader,
    Kind,
    unpack_file_header,
)
from batonmq.journal.disk import Disk
from batonmq.journal.format import damage

DIRECTORIES: Final = (EPOCHS, SEGMENTS, CHECKPOINTS, LOCKS)

_FOREIGN_DATA: Final = {
    "ActiveMQ (KahaDB)": re.compile(r"db\.data|db\.redo|db-[0-9]+\.log"),
    "Artemis": re.compile(r"(active|hornet)m?q-.*\.(amq|hq|bindings)|server\.lock"),
}
_FOREIGN_DEPTH: Final = 2  # As in data/kahadb/ and data/journal/, and one more for mKahaDB.

_UNSAFE_OPTIONS: Final = {
    "nfs": (
        "nolock",
        "local_lock=all",
        "local_lock=flock",
        "nocto",
        "soft",
        "softerr",
        "softreval",
    ),
    "cifs": ("nobrl", "cache=loose", "nostrictsync"),
}
_NEEDED_OPTION: Final = {"nfs": "lookupcache=none", "cifs": "actimeo=0"}
_SAME_AS: Final = {"nfs4": "nfs", "smb3": "cifs"}
_UNSAFE_TYPES: Final = ("fuse.s3fs", "fuse.gcsfuse", "fuse.sshfs", "fuse.rclone", "fuse.goofys")

_NEEDS_AN_OPERATOR: Final = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.ENOENT,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EOPNOTSUPP,
)


class Store(Folder):
    """The open directory of a store whose id is known."""

    def __init__(self, disk: Disk, path: str, store_id: str) -> None:
        super().__init__(disk, path)
        self.id = store_id

    def check_present(self) -> None:
        if read_id(self) != self.id:
            raise vanished(self.path)

    def header(self, kind: Kind, name: str, data: bytes | None) -> FileHeader | None:
        """The header in `data`, if it is intact and of this store."""
        header = unpack_file_header(kind, data, self.where(name))
        return header if header and header.store_id == self.id else None


def enter(disk: Disk, path: str, store_id: str) -> Store:
    store = Store(disk, path, store_id)
    try:
        store.check_present()
    except BaseException:
        store.close()
        raise
    return store


def vanished(path: str) -> Unavailable:
    return Unavailable(f"The store has vanished from {path}. Check its mount.")


def read_id(folder: Folder) -> str | None:
    data = folder.read(IDENTITY, FILE_HEADER_SIZE)
    if data is None:
        return None
    header = unpack_file_header(Kind.IDENTITY, data, folder.where(IDENTITY))
    if header is None:
        raise damage(folder.where(IDENTITY, 0), "the store's id does not match its checksum")
    return header.store_id


def find_store(disk: Disk, path: str, *, create: bool) -> str:
    """The id of the store in `path`. With `create`, the store must be fit for a broker."""
    try:
        if create:
            _await_mount(disk, path)
            make_path(disk, path)
        with Folder(disk, path) as folder:
            if create:
                _check_fit(disk, path)
            store_id = _existing_id(folder) or _create(folder, allowed=create)
            if create:
                folder.sync_directory()  # The store's creator may have died before it could.
            return store_id
    except OSError as error:
        if error.errno not in _NEEDS_AN_OPERATOR:
            raise unavailable(path, error) from error
        raise StoreError(
            f"Cannot use {path} as a store: {error.strerror}. Check the path and its permissions."
        ) from error


def _await_mount(disk: Disk, path: str) -> None:
    """A store made under a share that failed to mount would be a second history."""
    if missing := disk.missing_mount(path):
        raise Unavailable(
            f"The store {path} belongs on {missing[0]}, which is not mounted. "
            f"Mount it, or take it out of {missing[1]}."
        )


def _check_fit(disk: Disk, path: str) -> None:
    if not disk.is_writable(path):
        raise StoreError(
            f"The store {path} is not writable. Let this user write there, or change store.url."
        )
    if problem := mount_problem(*disk.mount_of(path)):
        raise StoreError(f"The store {path} could lose messages at a takeover: {problem}.")


def mount_problem(kind: str, options: list[str]) -> str | None:
    kind = _SAME_AS.get(kind, kind)
    if kind in _UNSAFE_TYPES:
        return f"{kind} shares neither locks nor new files at once. Use a disk, NFS or a database"
    if (needed := _NEEDED_OPTION.get(kind)) and needed not in options:
        return f"its {kind.upper()} mount caches lookups. Mount it with {needed}"
    for option in _UNSAFE_OPTIONS.get(kind, ()):
        if option in options:
            return f"its {kind.upper()} mount has the option {option}. Mount it without"
    return None


def _existing_id(folder: Folder) -> str | None:
    # Look in this order: another broker may be creating the store, and it writes the id first.
    used = folder.names(EPOCHS) or folder.names(SEGMENTS)
    store_id = read_id(folder)
    if used and store_id is None:
        raise damage(folder.where(IDENTITY), "the file is missing")
    return store_id


def _create(folder: Folder, *, allowed: bool) -> str:
    _refuse_foreign_data(folder, ".", _FOREIGN_DEPTH)
    if not allowed:
        raise StoreError(f"There is no batonmq store in {folder.path}. Check the path.")
    with suppress(FileExistsError):  # Another broker was first, and its id counts.
        lay_out(folder)
        write_id(folder, folder.disk.unique())
    store_id = read_id(folder)
    if store_id is None:
        raise vanished(folder.path)
    return store_id


def lay_out(folder: Folder) -> None:
    for name in DIRECTORIES:
        folder.make_directory(name)
    folder.sync_directory()


def restore_directories(folder: Folder) -> None:
    """Some ways of copying a store leave out its empty directories."""
    if not all(map(folder.has, DIRECTORIES)):
        lay_out(folder)


def write_id(folder: Folder, store_id: str) -> None:
    folder.publish(IDENTITY, [FileHeader(Kind.IDENTITY, store_id).pack()], exclusive=True)


def _refuse_foreign_data(folder: Folder, directory: str, depth: int) -> None:
    for name in folder.names(directory):
        for product, pattern in _FOREIGN_DATA.items():
            if pattern.fullmatch(name.rpartition("/")[2]):
                raise StoreError(
                    f"{folder.path} holds {product} data ({name}), which batonmq cannot read. "
                    "Point store.url at a new directory, and move the messages with "
                    "`batonmq migrate`."
                )
        if depth:
            with suppress(NotADirectoryError, PermissionError):
                _refuse_foreign_data(folder, name, depth - 1)
