"""The files of a `FileLocker`, and the blocking steps on them.

Each term has a lock file, which is locked before it appears, and one file for each kind of offer.
"""

import os
import re
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec

from batonmq.ha.locker import Holder, LockState, Offer
from batonmq.journal.base import Unavailable
from batonmq.journal.directory.folder import UNFINISHED, Folder
from batonmq.journal.directory.layout import LOCKS
from batonmq.journal.directory.space import Space
from batonmq.journal.format import FORMAT_VERSION, check_version, checksummed, is_intact

_OF_A_TERM: Final = re.compile(rf"{LOCKS}/([0-9]{{10}})\.(.*)")
_MAX_NOTE_SIZE: Final = 64 << 10
_STATE_WIDTH: Final = max(map(len, LockState))


class Note(msgspec.Struct, frozen=True):
    """What a lock file says."""

    version: int = FORMAT_VERSION
    state: LockState = LockState.HELD
    holder: Holder | None = None
    lease: float = 0.0
    beat: int = 0

    def pack(self) -> bytes:
        # Padded so that it never shrinks, as it is overwritten in place.
        padding = b" " * (_STATE_WIDTH - len(self.state))
        return checksummed(msgspec.json.encode(self) + padding + b"\n")


class _Versioned(msgspec.Struct):
    version: int


class Glimpse(NamedTuple):
    term: int = 0
    inode: int | None = None
    is_locked: bool = False
    note: Note | None = None  # None if it is being written, or was lost.


def lock_name(term: int) -> str:
    return f"{LOCKS}/{term:010}.lock"


def offer_name(term: int, offer: Offer) -> str:
    return f"{LOCKS}/{term:010}.{offer.name.lower()}"


def newest_term(folder: Folder) -> int:
    found = map(_OF_A_TERM.fullmatch, folder.names(LOCKS))
    term = max((int(name[1]) for name in found if name and name[2] == "lock"), default=0)
    while folder.has(lock_name(term + 1)):  # A listing may be cached; lookups are not.
        term += 1
    return term


def glimpse(folder: Folder) -> Glimpse:
    while term := newest_term(folder):
        name = lock_name(term)
        try:
            with folder.opened(name) as file:
                # In this order, since a holder writes its last note and then lets go.
                is_locked = not folder.disk.lock(file, shared=True)
                data = _read_note(folder, file)
        except FileNotFoundError:
            if newest_term(folder) == term:
                raise
            continue  # The next holder has pruned it.
        return Glimpse(term, folder.inode(name), is_locked, _unpack(data, folder.where(name)))
    return Glimpse()


def _read_note(folder: Folder, file: int) -> bytes:
    try:
        return folder.disk.read(file, 0, _MAX_NOTE_SIZE)
    except PermissionError:  # It opened, so the lock is mandatory.
        raise Unavailable(
            f"The master's heartbeat in {folder.path} cannot be read while it is locked, as on "
            "SMB. Give every broker of the group an ha.lock in etcd or a database."
        ) from None


def _unpack(data: bytes, where: str) -> Note | None:
    if not is_intact(data):
        return None
    text = data[: data.find(b"\n")]
    with suppress(msgspec.MsgspecError):
        check_version(msgspec.json.decode(text, type=_Versioned).version, where)
        return msgspec.json.decode(text, type=Note)
    return None


def begin_term(folder: Folder, term: int, note: Note) -> int | None:
    """The locked file of `term`, or None if that is not the next term."""
    if newest_term(folder) != term - 1:
        return None
    file = Space(quiet=True).making_room(folder, lambda: _publish(folder, term, note))
    if file is None:
        return None
    try:
        if newest_term(folder) == term:  # Or else we were slow, and reused a pruned name.
            _prune(folder, term)
            return file
    except BaseException:
        folder.disk.close(file)
        raise
    folder.disk.close(file)
    return None


def _publish(folder: Folder, term: int, note: Note) -> int | None:
    disk = folder.disk
    folder.make_directory(LOCKS)
    for offer in (Offer.READY, Offer.PREFERRED):
        folder.touch(offer_name(term, offer))
    with folder.drafting(lock_name(term)) as (draft, _):
        file = None
        try:
            file = folder.open(draft, os.O_RDWR)
            disk.lock(file, shared=False)
            disk.write(file, 0, [note.pack()])
            disk.link(folder.handle, draft, folder.handle, lock_name(term))
        except OSError as error:
            if file is not None:
                disk.close(file)
            if isinstance(error, FileExistsError | FileNotFoundError):  # Beaten, or pruned.
                return None
            raise
        return file


def _prune(folder: Folder, term: int) -> None:
    for name in folder.names(LOCKS):
        found = _OF_A_TERM.fullmatch(name)
        if found and int(found[1]) < term + name.endswith(UNFINISHED):
            with suppress(OSError):
                folder.remove(name)


def is_offered(folder: Folder, term: int, offer: Offer) -> bool:
    with suppress(FileNotFoundError), folder.opened(offer_name(term, offer), os.O_RDWR) as file:
        # Another broker that is looking holds it too, but exclusively.
        lock = folder.disk.lock
        return (
            not lock(file, shared=False)
            and lock(file, shared=True)
            and not lock(file, shared=False)
        )
    return False
