"""One epoch's right to change the store."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Final

from batonmq.journal.base import Batch, Checkpoint, Deposed
from batonmq.journal.directory import layout
from batonmq.journal.directory.appender import Appender
from batonmq.journal.directory.archive import archive_segment
from batonmq.journal.directory.checkpoints import checkpoint_pieces, list_checkpoints
from batonmq.journal.directory.folder import Folder, make_path, reaching
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.reader import segment_sizes
from batonmq.journal.directory.space import Space
from batonmq.journal.shortcut import Shortcut
from batonmq.model.position import segment_of

CHECKPOINTS_KEPT: Final = 2
_SHORTCUT_BYTES: Final = 256 << 10


class DirectoryWriter:
    """Owns `store`. Commits have a thread to themselves; checkpoints and deletions share one."""

    def __init__(
        self,
        store: Store,
        space: Space,
        appender: Appender,
        archive: str | None,
        shortcut: Shortcut | None = None,
    ) -> None:
        self._shortcut = shortcut
        self._store = store
        self._seal = appender.seal
        self._space = space
        self._appender = appender
        self._archive = archive
        self._commits = store.disk.worker("commits")
        self._upkeep = store.disk.worker("upkeep")
        self._closed: asyncio.Future[None] | None = None

    @property
    def epoch(self) -> int:
        return self._seal.epoch

    @property
    def sealed_end(self) -> int:
        return self._seal.end.position

    @property
    def short_of_space(self) -> bool:
        return self._space.short

    @property
    def steps(self) -> int:
        return self._appender.reached

    async def append(self, batch: Batch) -> None:
        small = len(batch.payload) <= _SHORTCUT_BYTES and batch.position == batch.previous
        await self._commit(partial(self._appender.append, batch), small)

    async def announce(self) -> None:
        await self._commit(partial(self._guarded, self._appender.announce), small=True)

    async def save_checkpoint(self, position: int, parts: Iterator[bytes]) -> None:
        self._check_open()
        if position > self._appender.confirmed.position:
            await self._commits.run(lambda: None)  # Its last batch may be on its way.
        await self._keep_up(partial(self._save, Checkpoint(position, self.epoch), parts))

    async def delete(self, segments: Iterable[int]) -> None:
        await self._keep_up(partial(self._delete, sorted(segments)))

    async def close(self) -> None:
        if self._closed is None:
            self._closed = asyncio.ensure_future(self._close())
        await asyncio.shield(self._closed)

    async def _close(self) -> None:
        await self._commits.run(self._appender.close)
        await self._upkeep.run(self._store.close)
        self._commits.stop()
        self._upkeep.stop()

    async def _commit(self, work: Callable[[], None], small: bool) -> None:
        self._check_open()
        shortcut = self._shortcut
        if small and shortcut is not None and shortcut.is_open and self._commits.is_idle:
            shortcut.run(work)
        else:
            await self._commits.run(work)

    def _check_open(self) -> None:
        if self._closed:
            raise Deposed(f"Epoch {self.epoch} has ended.")

    async def _keep_up(self, work: Callable[[], None]) -> None:
        self._check_open()
        await self._upkeep.run(partial(self._guarded, work))

    def _guarded(self, work: Callable[[], None]) -> None:
        with reaching(self._store.path):
            work()

    def _save(self, checkpoint: Checkpoint, parts: Iterator[bytes]) -> None:
        store = self._store
        self._appender.check_fence()
        if checkpoint.position > self._appender.confirmed.position:
            raise ValueError("A checkpoint may include only confirmed batches.")
        pieces = checkpoint_pieces(store.id, checkpoint, parts)
        try:
            store.publish(layout.checkpoint_name(checkpoint), pieces, attempt=self._making_room)
        finally:
            self._appender.check_fence()  # A later master removes our draft.
        kept = list_checkpoints(store, self._seal)[:CHECKPOINTS_KEPT]
        for old in layout.checkpoint_files(store.names(layout.CHECKPOINTS)):
            if old not in kept and old.epoch <= self.epoch:
                store.remove(layout.checkpoint_name(old))
        self._measure()

    def _measure(self) -> None:
        self._space.stored = sum(segment_sizes(self._store, self._seal).values())

    def _making_room(self, write: Callable[[], None]) -> None:
        self._space.making_room(self._store, write)

    def _delete(self, segments: list[int]) -> None:
        if segments and segments[-1] >= self._first_unfinished():
            raise ValueError(f"Segment {segments[-1]} is not finished.")
        for number in segments:
            self._appender.check_fence()
            if self._archive:
                with reaching(self._archive):
                    if number == segments[0]:
                        make_path(self._store.disk, self._archive)
                    with Folder(self._store.disk, self._archive) as archive:
                        archive_segment(self._store, self._seal, number, archive)
            self._store.remove(self._seal.segment_name(number))
        self._measure()

    def _first_unfinished(self) -> int:
        end = self._appender.confirmed.position
        return segment_of(end) + (end == self.sealed_end)
