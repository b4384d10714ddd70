"""The `Journal` of a directory. Each call finds the store afresh, so a lost mount may come back."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from typing import TypeVar

from batonmq.journal.base import Batch, Checkpoint, Damaged, LeftBehind, Tail, Writer
from batonmq.journal.directory import epochs, takeover
from batonmq.journal.directory.appender import Appender
from batonmq.journal.directory.checkpoints import list_checkpoints, read_parts
from batonmq.journal.directory.epochs import Seal, View
from batonmq.journal.directory.folder import reaching
from batonmq.journal.directory.identity import Store, enter, find_store
from batonmq.journal.directory.layout import FILE_HEADER_SIZE, segment_name
from batonmq.journal.directory.reader import (
    READ_BUDGET,
    gone,
    read_on,
    read_spans,
    read_tail,
    segment_sizes,
)
from batonmq.journal.directory.segment import segment_header
from batonmq.journal.directory.space import Space
from batonmq.journal.directory.writer import DirectoryWriter
from batonmq.journal.disk import Disk
from batonmq.journal.format import damage
from batonmq.journal.shortcut import LOCAL_FILE_SYSTEMS, Shortcut
from batonmq.model.position import Span, offset_of, segment_of, segment_start

T = TypeVar("T")


def _is_local(store: Store) -> bool:
    return store.disk.mount_of(store.path)[0] in LOCAL_FILE_SYSTEMS


class DirectoryJournal:
    def __init__(
        self,
        path: str,
        *,
        archive: str | None = None,
        disk: Disk | None = None,
        shortcut: Shortcut | None = None,
    ) -> None:
        self._shortcut = shortcut
        self.path = os.path.abspath(path)
        self._archive = os.path.abspath(archive) if archive else None
        self._disk = disk or Disk()
        self._store_id = ""
        self._view: View | None = None
        self._led: Appender | None = None  # Of the last epoch that this broker began.

    @property
    def store_id(self) -> str:
        return self._store_id

    async def open(self, *, create: bool = True) -> None:
        """Without `create` it only reads, so a read-only mount will do."""
        if self._store_id:
            await self.visit(lambda store: None)
        else:
            find = partial(find_store, self._disk, self.path, create=create)
            self._store_id = await self._disk.run(find)

    async def checkpoints(self) -> list[Checkpoint]:
        return await self.visit(lambda store: list_checkpoints(store, self._look(store).seal))

    async def read_checkpoint(self, checkpoint: Checkpoint) -> AsyncIterator[bytes]:
        index = 0
        offset: int | None = FILE_HEADER_SIZE
        while offset is not None:
            parts, offset = await self.visit(
                partial(
                    read_parts,
                    checkpoint=checkpoint,
                    index=index,
                    offset=offset,
                    budget=READ_BUDGET,
                )
            )
            index += len(parts)
            for part in parts:
                yield part

    async def follow(self, after: int) -> Tail:
        return await self.visit(lambda store: read_tail(store, self._look(store), after))

    async def read(self, spans: Sequence[Span]) -> list[bytes]:
        return await self._disk.run(
            lambda: self._read_as_master(spans) or self._visit(partial(self._read, spans))
        )

    async def segments(self) -> dict[int, int]:
        return await self.visit(lambda store: segment_sizes(store, self._look(store).seal))

    async def read_segment(self, number: int) -> AsyncIterator[Batch]:
        """What a takeover would keep of one segment now, so perhaps one batch yet unconfirmed."""
        position, epoch = segment_start(number), None
        while batches := await self.visit(partial(self._read_on, position, epoch)):
            position, epoch = batches[-1].end, batches[-1].epoch
            for batch in batches:
                yield batch

    def locate(self, position: int) -> str:
        name = (self._view.seal if self._view else Seal()).segment_name(segment_of(position))
        return f"{os.path.join(self.path, name)} at offset {offset_of(position)}"

    async def take_over(self) -> Writer:
        is_local = self._shortcut is not None and bool(await self.visit(_is_local))
        shortcut = self._shortcut if is_local else None
        return DirectoryWriter(*await self._disk.run(self._take_over), self._archive, shortcut)

    async def close(self) -> None:
        self._disk.stop_idle_threads()

    async def visit(self, work: Callable[[Store], T]) -> T:
        """Run blocking `work` on the open store, off the loop."""
        return await self._disk.run(partial(self._visit, work))

    def _visit(self, work: Callable[[Store], T]) -> T:
        with reaching(self.path), enter(self._disk, self.path, self._store_id) as store:
            try:
                return work(store)
            except (Damaged, LeftBehind):
                store.check_present()  # A store that is being removed is not a damaged one.
                raise

    def _look(self, store: Store) -> View:
        view = epochs.look(store, self._view)
        if self._view is None or view.seal.epoch >= self._view.seal.epoch:
            self._view = view
        return view

    def _read_on(self, position: int, epoch: int | None, store: Store) -> list[Batch]:
        seal = self._look(store).seal
        if epoch not in (None, seal.owner(segment_of(position))[0]):
            raise LeftBehind(f"A takeover has replaced the segment of {self.locate(position)}.")
        return read_on(store, seal, position)

    def _read_as_master(self, spans: Sequence[Span]) -> list[bytes] | None:
        """Half the system calls, since a master knows its files. Any surprise goes the long way."""
        led = self._led
        if led is None or not spans or max(spans)[0] >= led.confirmed.position:
            return None
        found: list[bytes] = []
        with suppress(OSError):
            for number, neighbours in groupby(spans, _segment_of_span):
                epoch, _ = led.seal.owner(number)
                file = self._disk.open(None, f"{self.path}/{segment_name(number, epoch)}")
                try:
                    header = self._disk.read(file, 0, FILE_HEADER_SIZE)
                    if header == segment_header(self._store_id, number, epoch):
                        found += read_spans(self._disk, file, list(neighbours))
                finally:
                    self._disk.close(file)
        return found if list(map(len, found)) == [size for _, size in spans] else None

    def _read(self, spans: Sequence[Span], store: Store) -> list[bytes]:
        seal = self._look(store).seal
        found: list[bytes] = []
        for number, neighbours in groupby(spans, _segment_of_span):
            try:
                with store.opened(seal.segment_name(number)) as file:
                    found += read_spans(self._disk, file, list(neighbours))
            except FileNotFoundError:
                raise gone(store, seal, number) from None
        for (position, size), data in zip(spans, found, strict=True):
            if len(data) < size:
                raise damage(self.locate(position), "the file ends before this record does")
        return found

    def _take_over(self) -> tuple[Store, Space, Appender]:
        with reaching(self.path):
            store, space = enter(self._disk, self.path, self._store_id), Space()
            with ExitStack() as on_failure:
                on_failure.enter_context(store)
                seal = takeover.begin_epoch(store, space)
                self._view = View(seal, seal.epoch)
                appender = Appender(store, seal, space)
                on_failure.callback(appender.close)
                appender.announce()
                on_failure.pop_all()
            self._led = appender
            return store, space, appender


def _segment_of_span(span: Span) -> int:
    return segment_of(span[0])
