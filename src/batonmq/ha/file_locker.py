"""The lock of a shared directory: the kernel tells of a crash, and a heartbeat of a freeze."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple, TypeVar

from msgspec.structs import replace

from batonmq.ha import lock_files
from batonmq.ha.lock_files import Glimpse, Note
from batonmq.ha.locker import Holder, LockState, Offer, Sighting
from batonmq.journal.base import Unavailable
from batonmq.journal.directory.folder import Folder, reaching
from batonmq.journal.directory.identity import vanished
from batonmq.journal.directory.layout import IDENTITY
from batonmq.journal.directory.space import Space
from batonmq.journal.disk import Disk

T = TypeVar("T")

_LOOKS_PER_LEASE: Final = 10


class _Grip(NamedTuple):
    """A file that we keep locked."""

    name: str
    inode: int | None
    file: int


class FileLocker:
    def __init__(
        self, path: str, holder: Holder, lease: float, *, disk: Disk | None = None
    ) -> None:
        self._path = os.path.abspath(path)
        self._disk = disk or Disk()
        self._lease = lease
        self._closed = False

        # Only the `holding` thread touches these.
        self._holding = self._disk.worker("lock")
        self._note = Note(holder=holder, lease=lease)
        self._term = 0
        self._held: _Grip | None = None

        # Only the `offering` thread touches these.
        self._offering = self._disk.worker("offer")
        self._offer = Offer.NONE
        self._offered: _Grip | None = None

        self._last = Glimpse()
        self._unchanged_since: float | None = None
        self._watch: tuple[tuple[int, int | None], asyncio.Future[bool]] | None = None

    async def observe(self, wait: float) -> Sighting:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        while True:
            sighting = await self._look()
            left = deadline - loop.time()
            if sighting.state is not LockState.HELD or left <= 0:
                return sighting
            await self._wait_for_unlock(min(left, self._lease / _LOOKS_PER_LEASE))

    async def acquire(self, seen: Sighting) -> bool:
        taken = await self._holding.run(self._visit(partial(self._acquire, seen.term + 1)))
        if taken:
            await self._offering.run(self._withdraw)
        return taken

    async def renew(self) -> bool:
        return await self._holding.run(self._visit(self._renew))

    async def release(self, state: LockState) -> None:
        await self._holding.run(partial(self._release, state))

    async def offer(self, offer: Offer) -> None:
        await self._offering.run(self._visit(partial(self._make_offer, offer)))

    async def best_offer(self) -> Offer:
        return await self._offering.run(self._visit(self._best_offer))

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        done = [self._holding.run(self._let_go), self._offering.run(self._withdraw)]
        self._holding.stop()
        self._offering.stop()
        await asyncio.wait(done, timeout=self._lease)
        self._disk.stop_idle_threads()

    def _visit(self, work: Callable[[Folder], T]) -> Callable[[], T]:
        def visit() -> T:
            with reaching(self._path), Folder(self._disk, self._path) as folder:
                if not folder.has(IDENTITY):
                    raise vanished(self._path)
                return work(folder)

        if self._closed:
            raise Unavailable(f"The lock of {self._path} has been closed.")
        return visit

    async def _look(self) -> Sighting:
        loop = asyncio.get_running_loop()
        asked_at = loop.time()  # If we are the slow one, the holder is not to blame.
        try:
            seen = await self._disk.run(self._visit(lock_files.glimpse))
        except Unavailable:
            self._unchanged_since = None  # The holder may have been cut off as well.
            raise
        if seen != self._last or self._unchanged_since is None:
            self._last, self._unchanged_since = seen, loop.time()
        note = seen.note or Note()
        if seen.term == 0:
            state = LockState.NEW
        elif note.state is not LockState.HELD:
            state = note.state
        elif not seen.is_locked:
            state = LockState.DIED
        elif asked_at - self._unchanged_since >= (note.lease or self._lease):
            state = LockState.EXPIRED
        else:
            state = LockState.HELD
        return Sighting(state, note.holder, seen.term)

    async def _wait_for_unlock(self, timeout: float) -> None:
        lock = self._last.term, self._last.inode
        if self._watch is None or self._watch[0] != lock:
            # A wait for a lock cannot be cancelled, so one thread serves the whole term.
            watcher = self._disk.worker("lock-watch")
            self._watch = lock, watcher.run(partial(self._block_on, self._last.term))
            watcher.stop()
        unlocked = self._watch[1]
        await asyncio.wait([unlocked], timeout=timeout)
        if unlocked.done():
            self._watch = None
            if not unlocked.result():
                await asyncio.sleep(timeout)

    def _block_on(self, term: int) -> bool:
        with (
            suppress(OSError),
            Folder(self._disk, self._path) as folder,
            folder.opened(lock_files.lock_name(term)) as file,
        ):
            return self._disk.lock(file, shared=True, wait=True)
        return False

    def _acquire(self, term: int, folder: Folder) -> bool:
        file = lock_files.begin_term(folder, term, self._note)
        if file is None:
            return False
        self._let_go()
        name = lock_files.lock_name(term)
        try:
            self._term, self._held = term, _Grip(name, folder.inode(name), file)
        except OSError:
            self._disk.close(file)
            raise
        return True

    def _renew(self, folder: Folder) -> bool:
        held = self._held
        if held is None:
            return False
        if lock_files.newest_term(folder) != self._term or folder.inode(held.name) != held.inode:
            self._let_go()
            return False
        self._note = replace(self._note, beat=self._note.beat + 1)
        note = [self._note.pack()]
        Space(quiet=True).making_room(folder, lambda: self._disk.write(held.file, 0, note))
        self._disk.sync(held.file)  # Or other hosts would not see it.
        return True

    def _release(self, state: LockState) -> None:
        if self._held:
            with suppress(OSError):  # The others then see a death, and take over all the same.
                self._disk.write(self._held.file, 0, [replace(self._note, state=state).pack()])
            self._let_go()

    def _let_go(self) -> None:
        if self._held:
            self._disk.close(self._held.file)
            self._held = None

    def _make_offer(self, offer: Offer, folder: Folder) -> None:
        name = lock_files.offer_name(lock_files.newest_term(folder), offer)
        inode = folder.inode(name)
        self._offer = offer
        old = self._offered
        if old and (old.name, old.inode) == (name, inode):
            return
        self._offered = None
        try:
            if inode is not None:
                self._offered = _Grip(name, inode, folder.open(name))
                self._lock_offer(self._offered.file)
        finally:
            if old:
                self._disk.close(old.file)

    def _lock_offer(self, file: int) -> None:
        locked = False
        try:
            locked = self._disk.lock(file, shared=True)
        finally:
            if not locked:  # The master is looking just now. The next call tries again.
                self._disk.close(file)
                self._offered = None

    def _withdraw(self) -> None:
        self._offer = Offer.NONE
        if self._offered:
            self._disk.close(self._offered.file)
            self._offered = None

    def _best_offer(self, folder: Folder) -> Offer:
        own, term = self._offer, lock_files.newest_term(folder)
        self._withdraw()  # Or we would find our own.
        offers = (
            o for o in (Offer.PREFERRED, Offer.READY) if lock_files.is_offered(folder, term, o)
        )
        best = next(offers, Offer.NONE)
        if own:
            self._make_offer(own, folder)
        return best
