"""This broker's own store. One thread changes it, so a cancelled call ends before the next."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

from msgspec.structs import replace

from batonmq.ha.replication import install
from batonmq.ha.replication.appender import CopyAppender
from batonmq.ha.replication.frames import Inventory
from batonmq.ha.replication.history import (
    History,
    Newness,
    Term,
    common_end,
    history_of,
    newness_of,
)
from batonmq.ha.replication.record import VERSION, Record, read_record, write_record
from batonmq.journal.base import Checkpoint, StoreError
from batonmq.journal.directory import DirectoryJournal, takeover
from batonmq.journal.directory.checkpoints import list_checkpoints
from batonmq.journal.directory.epochs import Mark, Seal, newest_epoch
from batonmq.journal.directory.folder import CREATE, reaching
from batonmq.journal.directory.identity import Store, enter, find_store
from batonmq.journal.directory.reader import segment_sizes
from batonmq.journal.directory.space import Space
from batonmq.journal.directory.writer import DirectoryWriter
from batonmq.journal.disk import Disk
from batonmq.model.position import ORIGIN

T = TypeVar("T")

_IN_USE: Final = "replica.lock"
_DISOWNED: Final = -1  # As `promotions`, it ranks a copy below every other that holds anything.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Contents:
    seal: Seal
    end: Mark
    history: History
    segments: dict[int, int]
    checkpoints: list[Checkpoint]


class Pen(NamedTuple):
    writer: DirectoryWriter
    appender: CopyAppender


class Copy:
    def __init__(self, path: str, archive: str | None, disk: Disk) -> None:
        self.path, self.disk = os.path.abspath(path), disk
        self.group = ""
        self.record = Record(VERSION, "")
        self.newness = Newness()  # As last seen: a writer takes the store further.
        self.last_epoch = 0  # Likewise.
        self.installs = 0  # Raised before each change that readers must not see half of.
        self.rewound_to: int | None = None  # Batches after it were set aside. Readers clear it.
        self.shortcut = ORIGIN  # The checkpoint that was installed. Likewise.
        self._archive = archive
        self._thread = disk.worker("copy")
        self._in_use: int | None = None
        self._is_saved = False  # After a failed write, the file may hold either record.
        self._pen: Pen | None = None

    async def open(self, *, keeps_right: bool) -> None:
        self.group = await self._thread.run(partial(find_store, self.disk, self.path, create=True))
        await self.visit(partial(self._open, keeps_right))

    async def visit(self, work: Callable[[Store], T]) -> T:
        return await self._thread.run(partial(self._visit, work))

    async def update(self, **changes: Any) -> None:
        """Returns once the changed record is durable."""
        await self.visit(lambda store: self._save(store, replace(self.record, **changes)))

    async def survey(self) -> Contents:
        """End all writing, and see how far it got. What is found is durable."""
        await self._drop_pen()
        return await self.visit(self._survey)

    async def read(self, work: Callable[[Store], T]) -> T:
        """Like `visit`, for work that changes nothing and need not wait its turn."""
        return await self.disk.run(partial(self._enter, work))

    async def listing(self, seal: Seal) -> tuple[dict[int, int], list[Checkpoint]]:
        return await self.read(lambda s: (segment_sizes(s, seal), list_checkpoints(s, seal)))

    async def reader(self) -> tuple[DirectoryJournal, int]:
        """A journal that may be trusted for as long as `installs` is the number returned."""
        installs = self.installs
        await self.visit(lambda store: None)  # Waits for an install, or finishes one that failed.
        journal = DirectoryJournal(self.path, disk=self.disk)
        await journal.open(create=False)
        return journal, installs

    async def install(self, wanted: Inventory, had: Contents) -> None:
        common = common_end(had.history, wanted.history)
        self.installs += 1
        if common < had.end.position and (self.rewound_to is None or common < self.rewound_to):
            self.rewound_to = common
        self.shortcut = wanted.checkpoints[0].position if wanted.checkpoints else ORIGIN
        await self.visit(partial(self._install, wanted, had, common))

    async def resume(self, installed: Inventory) -> Pen:
        """For a standby to append the master's next batches."""
        return await self._thread.run(
            partial(self._take_pen, lambda store, space: installed.seal, installed.confirmed)
        )

    async def begin(self, had: Contents, term: Term, nonce: str) -> Pen:
        nonces = {reign.epoch: reign.nonce for reign in had.history} | {term.epoch: nonce}
        return await self._thread.run(partial(self._take_pen, partial(self._begin, term, nonces)))

    async def close(self) -> None:
        await self._drop_pen()
        if self._in_use is not None:
            await self._thread.run(partial(self.disk.close, self._in_use))
        self._thread.stop()

    async def _drop_pen(self) -> None:
        await self._thread.run(lambda: None)  # A cancelled call may yet take one.
        if pen := self._pen:
            await pen.writer.close()
            if self._pen is pen:
                self._pen = None

    def _visit(self, work: Callable[[Store], T]) -> T:
        with reaching(self.path):
            if self.record.installing:
                self._finish_installing(self.record.installing)
        return self._enter(work)

    def _enter(self, work: Callable[[Store], T]) -> T:
        with reaching(self.path), enter(self.disk, self.path, self.group) as store:
            return work(store)

    def _open(self, keeps_right: bool, store: Store) -> None:
        self._claim(store)
        found = read_record(store)
        self.record = found or Record(VERSION, self.disk.unique())
        self._visit(partial(self._adopt, found, keeps_right))

    def _claim(self, store: Store) -> None:
        if self._in_use is None:
            self._in_use = store.open(_IN_USE, CREATE)
        if not self.disk.lock(self._in_use, shared=False):
            raise _in_use(self.path)

    def _adopt(self, found: Record | None, keeps_right: bool, store: Store) -> None:
        """Account for what was done to the store while it was not part of a group."""
        record, epoch = self.record, newest_epoch(store)
        strange = [reign.epoch for reign in self._survey(store).history if not reign.nonce]
        if found and strange:
            log.warning(
                "%s was written to without [replication], so it counts as a new copy that may "
                "be stale",
                self.path,
            )
            record = Record(
                VERSION, self.disk.unique(), record.promised, _DISOWNED, nonces=record.nonces
            )
            record = replace(record, promised=max(record.promised, Term(0, epoch)))
        nonces = record.nonces | {epoch: self.disk.unique() for epoch in strange}
        record = replace(record, nonces=nonces, has_right=record.has_right and keeps_right)
        if record != self.record or found is None:
            self._save(store, record)
        self._survey(store)
        install.clear_incoming(store)

    def _save(self, store: Store, record: Record) -> None:
        if record != self.record or not self._is_saved:
            self._is_saved = False
            Space().making_room(store, lambda: write_record(store, record))
            self.record, self._is_saved = record, True

    def _survey(self, store: Store) -> Contents:
        self.last_epoch = newest_epoch(store)
        if takeover.is_marker_held(store, self.last_epoch):
            raise _in_use(self.path)
        seal = takeover.newest_seal(store, self.last_epoch + 1)
        end = takeover.find_end(store, seal)
        install.trim_torn(store, seal, end.position)
        history = history_of(seal, end.position, self.record.nonces)
        self.newness = newness_of(history, self.record.promotions)
        return Contents(
            seal, end, history, segment_sizes(store, seal), list_checkpoints(store, seal)
        )

    def _install(self, wanted: Inventory, had: Contents, common: int, store: Store) -> None:
        if common < had.end.position:
            forsaken = self.record.promotions != wanted.term.promotions
            install.set_aside(store, had.seal, common, had.end.position, forsaken=forsaken)
        store.sync_directory(install.INCOMING)
        record = replace(
            self.record,
            installing=wanted,
            nonces=wanted.nonces,
            promotions=wanted.term.promotions,
            paired=True,
        )
        try:
            self._save(store, record)
        finally:
            self.record = record  # It may be on disk, so there is no way back.
        self._finish_installing(wanted)

    def _finish_installing(self, wanted: Inventory) -> None:
        with Store(self.disk, self.path, wanted.group) as store:
            self._save(store, self.record)
            install.install(store, wanted)
            self.group = wanted.group
            history = history_of(wanted.seal, wanted.confirmed.position, wanted.nonces)
            self.newness = newness_of(history, self.record.promotions)
            self._save(store, replace(self.record, installing=None))
            install.clear_incoming(store)

    def _begin(self, term: Term, nonces: dict[int, str], store: Store, space: Space) -> Seal:
        record = self.record
        self._save(store, replace(record, promised=term, promotions=term.promotions, nonces=nonces))
        install.mark_epochs(store, term.epoch - 1)
        seal = takeover.begin_epoch(store, space)
        assert seal.epoch == term.epoch, "a term is chosen beyond every marker"
        return seal

    def _take_pen(self, prepare: Callable[[Store, Space], Seal], end: Mark | None = None) -> Pen:
        with reaching(self.path), ExitStack() as on_failure:
            store = on_failure.enter_context(enter(self.disk, self.path, self.group))
            space = Space()
            appender = CopyAppender(store, prepare(store, space), space)
            on_failure.callback(appender.close)
            appender.resume(end or appender.seal.end)
            appender.announce()
            self._pen = Pen(DirectoryWriter(store, space, appender, self._archive), appender)
            on_failure.pop_all()
            return self._pen


def _in_use(path: str) -> StoreError:
    return StoreError(
        f"another broker is using the store {path}; with [replication], give each broker a "
        "store.url of its own"
    )
