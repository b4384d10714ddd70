"""Appends to one copy among several, where synced does not yet mean confirmed."""

import os
from contextlib import suppress

from batonmq.journal.directory import layout
from batonmq.journal.directory.appender import Appender
from batonmq.journal.directory.epochs import Mark, Seal, pack_head
from batonmq.journal.directory.folder import CREATE
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.space import Space
from batonmq.model.position import offset_of, segment_of


class CopyAppender(Appender):
    """Readers of the directory are told only of `vouched`, which the whole group has."""

    def __init__(self, store: Store, seal: Seal, space: Space) -> None:
        super().__init__(store, seal, space)
        self.vouched = seal.end

    def resume(self, end: Mark) -> None:
        """Go on from part of the way through the epoch, as a standby that has caught up does."""
        if end != self.seal.end:
            self._segment = segment_of(end.position)
            self._file = self._store.open(self.seal.segment_name(self._segment), os.O_RDWR)
            self._written = self._length = offset_of(end.position)
            self._disk.truncate(self._file, self._length)
            self._disk.sync(self._file)
            self.confirmed = self.vouched = end

    def _write_head(self) -> None:
        vouched = self.vouched
        if self._announced != vouched:
            name = layout.head_name(self._epoch)
            with suppress(OSError), self._store.opened(name, CREATE) as file:  # It is only a hint.
                self._disk.write(file, 0, [pack_head(self._store.id, self._epoch, vouched)])
                self._announced = vouched
