"""Turns a store into a copy of the master's, from files that wait in `incoming/`. All blocking."""

import logging
import os
import re
from contextlib import suppress
from typing import Final

from batonmq.ha.replication.frames import Inventory
from batonmq.journal.base import Checkpoint
from batonmq.journal.directory import layout
from batonmq.journal.directory.epochs import Seal, newest_epoch, pack_head, publish_seal
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.identity import Store, read_id
from batonmq.journal.directory.layout import FileHeader, Kind
from batonmq.journal.directory.reader import segment_sizes
from batonmq.journal.directory.segment import SegmentFile
from batonmq.model.position import offset_of, segment_of

INCOMING: Final = "incoming"
DIVERGED: Final = "diverged"
UNCONFIRMED_KEPT: Final = 8
_FORSAKEN: Final = "-forsaken"  # May hold confirmed messages, so only an operator removes it.
_UNCONFIRMED: Final = re.compile(rf"{DIVERGED}/[0-9]{{10}}-[0-9a-f]{{8}}")

log = logging.getLogger(__name__)


def incoming(name: str) -> str:
    return f"{INCOMING}/{name.rpartition('/')[2]}"


def trim_torn(store: Store, seal: Seal, end: int) -> None:
    """What lies beyond the last whole batch has been reported, and need not be again."""
    store.remove(layout.segment_name(segment_of(end) + 1, seal.epoch))
    if end != seal.end.position:
        name = seal.segment_name(segment_of(end))
        with SegmentFile(store, name, store.id) as segment:
            is_torn = not segment.is_blank_from(end)
        if is_torn:
            with store.opened(name, os.O_RDWR) as file:
                store.disk.truncate(file, offset_of(end))


def set_aside(store: Store, seal: Seal, common: int, end: int, *, forsaken: bool) -> None:
    """Keep the segments that hold anything between `common` and `end`, and leave them in place."""
    numbers = [n for n in segment_sizes(store, seal) if segment_of(common) <= n <= segment_of(end)]
    if any(sealed == common for _, sealed in seal.ends):
        numbers = [n for n in numbers if n > segment_of(common)]
    kept = f"{DIVERGED}/{seal.epoch:010}-{store.disk.unique()[:8]}{_FORSAKEN * forsaken}"
    if not forsaken:
        _prune_diverged(store)
    store.make_directory(DIVERGED)
    store.make_directory(kept)
    for name in map(seal.segment_name, numbers):
        store.disk.link(store.handle, name, store.handle, name.replace(layout.SEGMENTS, kept))
    for directory in (kept, DIVERGED, "."):
        store.sync_directory(directory)
    log.warning(
        "this copy ended in batches that the master lacks, which were never confirmed unless "
        "the master was promoted; they are set aside in %s",
        store.where(kept),
    )


def _prune_diverged(store: Store) -> None:
    """Make room for one more."""
    ours = [name for name in store.names(DIVERGED) if _UNCONFIRMED.fullmatch(name)]
    for directory in ours[: 1 - UNCONFIRMED_KEPT]:
        with suppress(OSError):  # The next time tries again.
            for name in store.names(directory):
                store.remove(name)
            store.disk.remove_directory(store.handle, directory)


def install(store: Store, wanted: Inventory) -> None:
    """Safe to repeat, which finishes what a crash cut short. `store.id` is the master's."""
    segments = [wanted.seal.segment_name(number) for number in wanted.segments]
    checkpoints = [layout.checkpoint_name(each) for each in wanted.checkpoints[:1]]
    arrived = set(store.names(INCOMING))
    for directory, names in ((layout.SEGMENTS, segments), (layout.CHECKPOINTS, checkpoints)):
        for name in names:
            if incoming(name) in arrived:
                _put_in_place(store, name)
        for name in sorted(set(store.names(directory)) - set(names)):
            store.remove(name)
        store.sync_directory(directory)
    _install_epoch(store, wanted)
    if read_id(store) != store.id:
        store.publish(layout.IDENTITY, [FileHeader(Kind.IDENTITY, store.id).pack()])


def adopt_checkpoint(checkpoint: Checkpoint, kept: list[Checkpoint], store: Store) -> None:
    """Add one from `incoming/`, and then drop those that the master has not kept."""
    _put_in_place(store, layout.checkpoint_name(checkpoint))
    store.sync_directory(layout.CHECKPOINTS)
    for old in layout.checkpoint_files(store.names(layout.CHECKPOINTS)):
        if old not in kept:
            store.remove(layout.checkpoint_name(old))
    clear_incoming(store)


def clear_incoming(folder: Folder) -> None:
    folder.make_directory(INCOMING)
    for name in folder.names(INCOMING):
        folder.remove(name)
    folder.sync_directory(INCOMING)
    folder.sync_directory()


def mark_epochs(store: Store, last: int) -> None:
    """Readers count markers up one by one, so there may be no gap."""
    for epoch in range(newest_epoch(store) + 1, last + 1):
        store.touch(layout.marker_name(epoch))


def _put_in_place(store: Store, name: str) -> None:
    # A rename between directories could lose both names to a power failure.
    store.remove(name)
    store.disk.link(store.handle, incoming(name), store.handle, name)


def _install_epoch(store: Store, wanted: Inventory) -> None:
    epoch = wanted.seal.epoch
    mark_epochs(store, epoch)
    store.touch(layout.marker_name(epoch))
    publish_seal(store, wanted.seal)
    store.publish(layout.head_name(epoch), [pack_head(store.id, epoch, wanted.confirmed)])
    for name in store.names(layout.EPOCHS):
        for found, suffix in layout.epoch_files([name]):
            if found > epoch or (found < epoch and suffix != "begun"):
                store.remove(name)
    store.sync_directory(layout.EPOCHS)
