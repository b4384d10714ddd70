"""Keeps room for acknowledgements, checkpoints and takeovers on a disk that fills up."""

import errno
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeVar

from batonmq.journal.directory.folder import CREATE, Folder
from batonmq.journal.directory.layout import BALLAST

T = TypeVar("T")

MAX_RESERVE: Final = 64 << 20
_SMALL_BALLAST: Final = 2 << 20
_SMALLEST_PIECE: Final = 32 << 10

log = logging.getLogger(__name__)


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class Space:
    """Free space that runs low stops producers. The ballast is for when others fill the disk.

    It is let go a little at a time, since whoever filled the disk may take what we do not use.
    """

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self.short = False
        # The ballast follows the journal's size, as the needs of checkpoints and compaction do.
        self.stored: int | None = None

    def making_room(self, folder: Folder, write: Callable[[], T]) -> T:
        """Repeat `write` while it finds the disk full and there is ballast left."""
        while True:
            try:
                return write()
            except OSError as error:
                if not self.relieve(folder, error):
                    raise

    def relieve(self, folder: Folder, error: OSError) -> bool:
        """Whether `error` was for a full disk, and some room has now been made."""
        if not is_full(error):
            return False
        self._set_short(folder, True)
        return _release_some_ballast(folder)

    def check(self, folder: Folder) -> None:
        free, total = folder.disk.space(folder.handle)
        if total == 0:  # This file system does not say.
            free = total = 8 * MAX_RESERVE
        reserve = min(MAX_RESERVE, total // 8)
        held = folder.size(BALLAST) or 0
        wanted = max(min(reserve // 2, _SMALL_BALLAST), min(reserve, (self.stored or 0) // 4))
        missing = max(0, wanted - held)
        # More is asked for ending a shortage than for starting one, or it would flap.
        if free - missing < reserve + (reserve // 4 if self.short else 0):
            if free < reserve // 16 and not self.short:
                _release_some_ballast(folder)  # NFS would tell us only by failing a sync.
            self._set_short(folder, True)
        else:
            if self.stored is not None and held > 2 * wanted:
                _cut_ballast(folder, wanted)
            self._set_short(folder, missing > 0 and not _grow_ballast(folder, held, missing))

    def _set_short(self, folder: Folder, short: bool) -> None:
        if short and not self.short and not self._quiet:
            log.warning("The disk of %s is nearly full. Producers wait for room.", folder.path)
        elif self.short and not short:
            log.info("The disk of %s has room again.", folder.path)
        self.short = short


def _release_some_ballast(folder: Folder) -> bool:
    held = folder.size(BALLAST)
    if not held:
        return False
    _cut_ballast(folder, max(0, held - max(held // 8, _SMALLEST_PIECE)))
    return True


def _cut_ballast(folder: Folder, size: int) -> None:
    with folder.opened(BALLAST, os.O_RDWR) as file:
        folder.disk.truncate(file, size)


def _grow_ballast(folder: Folder, held: int, more: int) -> bool:
    try:
        with folder.opened(BALLAST, CREATE) as file:
            folder.disk.allocate(file, held, more)
    except OSError as error:
        if not is_full(error):
            raise
        with suppress(OSError):
            _cut_ballast(folder, held)
        return False
    return True
