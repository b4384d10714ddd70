"""The blocking half of a commit: write, then sync, then check the fence. One thread runs it."""

from contextlib import suppress
from functools import partial
from typing import Final

from batonmq.journal.base import Batch, Deposed
from batonmq.journal.directory import layout
from batonmq.journal.directory.epochs import Mark, Seal, pack_head
from batonmq.journal.directory.folder import CREATE, unavailable
from batonmq.journal.directory.identity import Store, vanished
from batonmq.journal.directory.segment import segment_header
from batonmq.journal.directory.space import Space, is_full
from batonmq.journal.directory.takeover import hold_marker, superseded
from batonmq.journal.format import pack_header
from batonmq.model.position import BATCH_HEADER_SIZE, offset_of, segment_of, segment_start

_SLICE: Final = 16 << 20
_MIN_ZEROS: Final = 4096
_MAX_ZEROS: Final = 1 << 20
_SMALL_BATCH: Final = 64 << 10  # Beyond it, writing twice costs more than the metadata does.


class Appender:
    def __init__(self, store: Store, seal: Seal, space: Space) -> None:
        self.seal = seal
        self.confirmed = seal.end
        self.reached = 0  # The furthest position synced within a huge batch.
        self._store = store
        self._disk = store.disk
        self._space = space
        self._epoch = seal.epoch
        self._next_marker = layout.marker_name(seal.epoch + 1)
        self._marker_path = store.where(layout.marker_name(seal.epoch))
        self._marker = store.inode(layout.marker_name(seal.epoch))
        self._in_use = hold_marker(store, seal.epoch)
        self._deposed: str | None = None
        self._announced: Mark | None = None
        self._segment = segment_of(seal.end.position)
        self._file: int | None = None
        self._file_is_new = False
        self._written = 0  # Where batches end in the file, confirmed or not.
        self._length = 0  # Where the zeros after them end.

    def append(self, batch: Batch) -> None:
        if self._deposed:
            raise Deposed(self._deposed)
        if batch.end == self.confirmed.position:
            return  # The caller gave up waiting, and asks again.
        self._check_order(batch)
        try:
            if segment_of(batch.position) != self._segment:
                self._roll()
            self._write(batch)
            self._sync()
            self.check_fence()
        except OSError as error:
            raise unavailable(self._store.path, error) from error
        self.confirmed = Mark(batch.end, batch.records)

    def announce(self) -> None:
        self.check_fence()
        self._write_head()
        self._space.check(self._store)

    def check_fence(self) -> None:
        """Safe on any thread."""
        if not self._deposed and self._store.has(self._next_marker):
            self._deposed = str(superseded(self._epoch))
        if self._deposed:
            raise Deposed(self._deposed)
        # What we write through our handles is worth nothing if the path leads elsewhere.
        if self._disk.inode(None, self._marker_path) != self._marker or self._marker is None:
            raise vanished(self._store.path)

    def close(self) -> None:
        with suppress(OSError, Deposed):
            if not self._deposed and not self._store.has(self._next_marker):
                self._write_head()
        self._finish_segment()
        self._disk.close(self._in_use)
        self._deposed = self._deposed or f"Epoch {self._epoch} has ended."

    def _check_order(self, batch: Batch) -> None:
        end = self.confirmed.position
        continues = batch.position == end and self._file is not None
        rolls = batch.position == segment_start(segment_of(end) + 1)
        fits = segment_of(batch.end) == segment_of(batch.position)
        if (
            (batch.previous, batch.epoch) != (end, self._epoch)
            or not (continues or rolls)
            or not fits
        ):
            raise ValueError(f"A batch at {batch.position:#x} cannot follow {end:#x}.")

    def _roll(self) -> None:
        self.check_fence()
        name = layout.segment_name(self._segment + 1, self._epoch)
        file = self._space.making_room(self._store, lambda: self._store.open(name, CREATE))
        self._finish_segment()
        self._segment += 1
        self._file, self._file_is_new, self._written, self._length = file, True, 0, 0

    def _finish_segment(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # Never less than was written: a seal may include it.
                self._disk.truncate(self._file, self._written)
            self._disk.close(self._file)
            self._file = None

    def _write(self, batch: Batch) -> None:
        assert self._file is not None
        end = offset_of(batch.end)
        if self._written < end:
            try:
                self._write_slices(self._file, batch)
            except OSError as error:
                if is_full(error):  # Half a batch must not take the room that a takeover needs.
                    self._disk.truncate(self._file, self._length)
                raise
            self._written = end
        if end > self._length:
            self._length = end
            if len(batch.payload) <= _SMALL_BATCH and not self._space.short:
                self._write_zeros(self._file, min(_MAX_ZEROS, max(_MIN_ZEROS, end)))

    def _write_slices(self, file: int, batch: Batch) -> None:
        """A huge batch is synced as it goes, or one long sync would look like a hung disk."""
        offset, payload = offset_of(batch.position), batch.payload
        pieces = [pack_header(batch), payload[:_SLICE]]
        if batch.position == segment_start(self._segment):
            offset = 0
            pieces.insert(0, segment_header(self._store.id, self._segment, self._epoch))
        self._space.making_room(self._store, partial(self._disk.write, file, offset, pieces))
        for done in range(_SLICE, len(payload), _SLICE):
            self._sync()
            position = batch.position + BATCH_HEADER_SIZE + done
            self.reached = max(self.reached, position)
            write = partial(
                self._disk.write, file, offset_of(position), [payload[done : done + _SLICE]]
            )
            self._space.making_room(self._store, write)

    def _write_zeros(self, file: int, size: int) -> None:
        """Later batches then overwrite, so that their syncs need not record a new length."""
        try:
            self._disk.write(file, self._length, [bytes(size)])
            self._length += size
        except OSError:
            self._disk.truncate(file, self._length)

    def _sync(self) -> None:
        assert self._file is not None
        try:
            self._disk.sync(self._file)
            if self._file_is_new:
                self._store.sync_directory(layout.SEGMENTS)
                self._file_is_new = False
        except OSError as error:
            # The kernel may have dropped the pages, and a second sync would report success.
            self._deposed = f"A sync in {self._store.path} failed: {error.strerror}."
            with suppress(OSError):
                self._space.relieve(self._store, error)  # For the next master.
            raise Deposed(self._deposed) from error

    def _write_head(self) -> None:
        if self._announced == self.confirmed:
            return
        head = [pack_head(self._store.id, self._epoch, self.confirmed)]
        with self._store.opened(layout.head_name(self._epoch), CREATE) as file:
            try:
                self._space.making_room(self._store, lambda: self._disk.write(file, 0, head))
                self._announced = self.confirmed
            except OSError as error:
                if not is_full(error):
                    raise
