"""Writes a whole new directory store. It has no id, and so is no store, until it is complete."""

import shutil
from collections.abc import Iterable
from typing import Final, NamedTuple, Self

from batonmq.journal.base import Batch, Checkpoint, StoreError
from batonmq.journal.directory import layout
from batonmq.journal.directory.checkpoints import checkpoint_pieces
from batonmq.journal.directory.epochs import Seal, publish_seal
from batonmq.journal.directory.folder import CREATE_NEW, make_path
from batonmq.journal.directory.identity import DIRECTORIES, Store, lay_out, write_id
from batonmq.journal.directory.segment import segment_header
from batonmq.journal.disk import Disk
from batonmq.journal.format import pack_header
from batonmq.model.position import segment_of, segment_start

_BUFFER_SIZE: Final = 1 << 20


class _End(NamedTuple):
    epoch: int
    position: int
    records: int


class StoreBuilder:
    def __init__(self, disk: Disk, path: str, store_id: str) -> None:
        make_path(disk, path)
        self._disk = disk
        self._store = Store(disk, path, store_id)
        if self._store.names() not in ([], ["lost+found"]):
            self._store.close()
            raise StoreError(f"{path} is not empty. Name a new directory.")
        lay_out(self._store)
        self._ends: dict[int, _End] = {}
        self._checkpoint: Checkpoint | None = None
        self._file: int | None = None
        self._offset = 0
        self._buffer = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._file is not None:
            self._disk.close(self._file)
        if failure:  # It was empty, so all that it holds is ours.
            for name in DIRECTORIES:
                shutil.rmtree(self._store.where(name), ignore_errors=True)
        self._store.close()

    def add(self, batch: Batch) -> None:
        """Add a segment's first batch, which replaces any earlier copy of it, or its next."""
        number = segment_of(batch.position)
        if batch.position == segment_start(number):
            self.drop(number)
            self._file = self._store.open(layout.segment_name(number, batch.epoch), CREATE_NEW)
            self._offset = 0
            self._buffer += segment_header(self._store.id, number, batch.epoch)
        self._buffer += pack_header(batch)
        self._buffer += batch.payload
        self._ends[number] = _End(batch.epoch, batch.end, batch.records)
        if len(self._buffer) >= _BUFFER_SIZE:
            self._flush()

    def drop(self, number: int) -> None:
        self._finish_segment()
        if end := self._ends.pop(number, None):
            self._store.remove(layout.segment_name(number, end.epoch))

    def set_checkpoint(self, checkpoint: Checkpoint, parts: Iterable[bytes]) -> None:
        if self._checkpoint:
            self._store.remove(layout.checkpoint_name(self._checkpoint))
        self._checkpoint = checkpoint
        pieces = checkpoint_pieces(self._store.id, checkpoint, parts)
        self._store.publish(layout.checkpoint_name(checkpoint), pieces)

    def finish(self) -> None:
        """Seal all that was added, in an epoch of its own."""
        self._finish_segment()
        ends = [self._ends[number] for number in sorted(self._ends)]
        by_epoch = {end.epoch: end.position for end in ends}
        epoch = max([0, *by_epoch, self._checkpoint.epoch if self._checkpoint else 0]) + 1
        self._store.sync_directory(layout.SEGMENTS)
        self._store.touch(layout.marker_name(epoch))
        self._store.touch(layout.head_name(epoch))
        records = ends[-1].records if ends else 0
        publish_seal(self._store, Seal(epoch, tuple(by_epoch.items()), records))
        write_id(self._store, self._store.id)

    def _flush(self) -> None:
        assert self._file is not None
        self._disk.write(self._file, self._offset, [bytes(self._buffer)])
        self._offset += len(self._buffer)
        self._buffer.clear()

    def _finish_segment(self) -> None:
        if self._file is not None:
            self._flush()
            self._disk.sync(self._file)
            self._disk.close(self._file)
            self._file = None
