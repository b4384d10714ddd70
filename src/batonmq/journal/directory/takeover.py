"""Begins an epoch: mark it, then read and sync the old tail, then publish a seal.

The old master syncs, then looks for our marker, then confirms. So either it sees the marker and
confirms nothing, or its batch was whole before we read.
"""

import logging
import os
from contextlib import ExitStack, suppress
from typing import Final

from batonmq.journal.base import Damaged, Deposed
from batonmq.journal.directory import epochs, layout
from batonmq.journal.directory.epochs import Mark, Seal
from batonmq.journal.directory.folder import CREATE_NEW, UNFINISHED
from batonmq.journal.directory.identity import Store, restore_directories
from batonmq.journal.directory.segment import SegmentFile
from batonmq.journal.directory.space import Space
from batonmq.journal.format import damage
from batonmq.model.position import offset_of, segment_of

TORN_FILES_KEPT: Final = 16

log = logging.getLogger(__name__)


def begin_epoch(store: Store, space: Space) -> Seal:
    space.making_room(store, lambda: restore_directories(store))
    epoch = mark(store, space)
    try:
        old = newest_seal(store, epoch)
        seal = old.extended(epoch, find_end(store, old))
        space.making_room(store, lambda: epochs.publish_seal(store, seal))
    except (Damaged, OSError):
        check_fence(store, epoch)  # A later master may have deleted what we were reading.
        store.check_present()
        raise
    check_fence(store, epoch)
    space.making_room(store, lambda: store.touch(layout.head_name(epoch)))
    store.sync_directory(layout.EPOCHS)
    with suppress(OSError):  # The next takeover tries again.
        _tidy(store, seal)
    return seal


def mark(store: Store, space: Space) -> int:
    epoch = epochs.newest_epoch(store) + 1
    try:
        space.making_room(store, lambda: store.touch(layout.marker_name(epoch), CREATE_NEW))
    except FileExistsError:
        raise Deposed(f"Another broker began epoch {epoch} first.") from None
    return epoch


def hold_marker(store: Store, epoch: int) -> int:
    """While this file is open, repair knows that a broker serves, whichever locker it uses."""
    file = store.open(layout.marker_name(epoch), os.O_RDWR)
    with suppress(OSError):  # No locks here. Repair still fences us.
        store.disk.lock(file, shared=False)
    return file


def is_marker_held(store: Store, epoch: int) -> bool:
    with suppress(OSError), store.opened(layout.marker_name(epoch)) as file:
        return not store.disk.lock(file, shared=True)
    return False


def check_fence(store: Store, epoch: int) -> None:
    if store.has(layout.marker_name(epoch + 1)):
        raise superseded(epoch)


def superseded(epoch: int) -> Deposed:
    return Deposed(f"Another broker has begun epoch {epoch + 1}.")


def newest_seal(store: Store, before: int) -> Seal:
    """The one to extend, even if its master has shown no sign of serving: it may be about to."""
    served = epochs.look(store).seal
    if served.epoch >= before:
        raise superseded(before)
    for epoch in range(before - 1, served.epoch, -1):
        if seal := epochs.read_seal(store, epoch):
            return seal
    return served


def find_end(store: Store, seal: Seal) -> Mark:
    """Where the whole batches of `seal`'s own epoch end. They are durable afterwards."""
    head = epochs.read_head(store, seal.epoch) or seal.end
    checkpoints = layout.checkpoint_files(store.names(layout.CHECKPOINTS))
    confirmed = max([head.position, *(c.position for c in checkpoints if c.epoch == seal.epoch)])
    end = seal.end
    with ExitStack() as stack:
        files = [
            stack.enter_context(SegmentFile(store, layout.segment_name(n, seal.epoch), store.id))
            for n in _last_two_segments(store, seal, confirmed)
        ]
        torn: tuple[SegmentFile, int] | None = None
        for file in reversed(files):
            found = _scan(file, head)
            stop = found.position if found else file.start
            if not file.is_blank_from(stop):
                # A batch is begun only once the one before it is confirmed.
                if file is not files[-1] or file.next_header(stop):
                    raise file.damage_at(stop)
                torn = file, stop
            if found:
                end = found
                _make_durable(store, file)
                break
            if file is not files[-1]:
                raise file.damage_at(stop)
        if end.position < confirmed:
            raise _cut_short(store, seal, files, end.position, confirmed)
        if torn:
            _keep_torn(store, *torn)
    return end


def _last_two_segments(store: Store, seal: Seal, confirmed: int) -> list[int]:
    """The last may have no whole batch, and then the end is in the one before."""
    base = segment_of(seal.end.position)
    listed = layout.segment_files(store.names(layout.SEGMENTS))
    last = max([base, segment_of(confirmed), *(n for n, epoch in listed if epoch == seal.epoch)])
    while store.has(layout.segment_name(last + 1, seal.epoch)):
        last += 1
    numbers = [n for n in (last - 1, last) if n > base]
    present = [n for n in numbers if store.has(layout.segment_name(n, seal.epoch))]
    if numbers and last not in present:
        raise damage(store.where(layout.segment_name(last, seal.epoch)), "the file is missing")
    return present


def _scan(file: SegmentFile, head: Mark) -> Mark | None:
    end = head if segment_of(head.position) == file.number else None
    start = end.position if end else file.start
    file.forget(start)  # The cache may predate our marker, or hold what a failed sync never wrote.
    if not file.has_header():
        return None
    if start > file.end_of_file():
        raise file.damage_at(start)
    for batch in file.batches(start):
        end = Mark(batch.end, batch.records)
    return end


def _make_durable(store: Store, file: SegmentFile) -> None:
    """The old master may have died before its sync, and a seal must not outlast what it names."""
    file.sync()
    store.sync_directory(layout.SEGMENTS)


def _cut_short(
    store: Store, seal: Seal, files: list[SegmentFile], end: int, confirmed: int
) -> Exception:
    for file in files:
        if file.number == segment_of(confirmed):
            return file.damage_at(max(end, file.start))
    name = layout.segment_name(segment_of(confirmed), seal.epoch)
    return damage(store.where(name), "the file is missing")


def _keep_torn(store: Store, file: SegmentFile, start: int) -> None:
    name = f"{layout.TORN}/{file.number:010}-{file.epoch:010}-{offset_of(start):010}.torn"
    try:
        store.make_directory(layout.TORN)
        store.publish(name, file.chunks(start, file.end_of_file()))
        kept = f"A copy is in {store.where(name)}"
    except OSError as error:
        kept = f"It could not be copied aside: {error.strerror}"
    log.warning("Left out a torn last batch in %s, never confirmed. %s.", file.where(start), kept)


def _tidy(store: Store, seal: Seal) -> None:
    """Clear away what earlier epochs left and nothing will read. Markers stay for ever."""
    names = store.names(layout.EPOCHS)
    drafts = [name for name in names + store.names(layout.CHECKPOINTS) if name.endswith(UNFINISHED)]
    check_fence(store, seal.epoch)  # So those drafts are not a later master's.
    for name in drafts:
        store.remove(name)
    for epoch, suffix in layout.epoch_files(names):
        if epoch < seal.epoch and suffix != "begun":
            store.remove(layout.seal_name(epoch) if suffix == "seal" else layout.head_name(epoch))
    for number, epoch in layout.segment_files(store.names(layout.SEGMENTS)):
        if epoch < seal.epoch and epoch != seal.owner(number)[0]:
            store.make_directory(layout.TORN)
            name = layout.segment_name(number, epoch)
            store.rename(name, name.replace(layout.SEGMENTS, layout.TORN))
    for name in store.names(layout.TORN)[:-TORN_FILES_KEPT]:
        store.remove(name)
