"""Which files make up the one history: markers begin epochs, and seals end them."""

import struct
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from batonmq.journal.base import Checkpoint
from batonmq.journal.directory import layout
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.layout import FILE_HEADER_SIZE, FileHeader, Kind
from batonmq.journal.format import damage, pack_part, unpack_part
from batonmq.model.position import ORIGIN, segment_of

_END: Final = struct.Struct("<QQ")


class Mark(NamedTuple):
    """The end of a batch, and how many records the journal had held by then."""

    position: int = ORIGIN
    records: int = 0


@dataclass(frozen=True, slots=True)
class Seal:
    """What the master of `epoch` found: where each earlier epoch that wrote anything ends."""

    epoch: int = 0
    ends: tuple[tuple[int, int], ...] = ()  # Epochs and positions, both rising.
    records: int = 0

    @property
    def end(self) -> Mark:
        return Mark(self.ends[-1][1], self.records) if self.ends else Mark()

    def owner(self, segment: int) -> tuple[int, int | None]:
        """The epoch whose file of that number counts, and its end if it has been sealed."""
        index = bisect_left(self.ends, segment, key=lambda end: segment_of(end[1]))
        return self.ends[index] if index < len(self.ends) else (self.epoch, None)

    def segment_name(self, segment: int) -> str:
        return layout.segment_name(segment, self.owner(segment)[0])

    def includes(self, checkpoint: Checkpoint) -> bool:
        epoch, end = self.owner(segment_of(checkpoint.position))
        if checkpoint.position == ORIGIN:
            return True
        return epoch <= checkpoint.epoch and (end is None or checkpoint.position <= end)

    def extended(self, epoch: int, end: Mark) -> "Seal":
        """The seal for `epoch`, given that this one's epoch ends at `end`."""
        if end.position == self.end.position:
            return replace(self, epoch=epoch)
        return Seal(epoch, (*self.ends, (self.epoch, end.position)), end.records)


class View(NamedTuple):
    """What a reader knows.

    A seal counts only once its master has passed the fence, which it shows by creating a file. A
    rival may overlook any other seal, and end the history sooner.
    """

    seal: Seal
    newest_epoch: int


def newest_epoch(store: Store, at_least: int | None = None) -> int:
    if at_least is None:
        at_least = max(layout.epoch_files(store.names(layout.EPOCHS)), default=(0, ""))[0]
    while store.has(layout.marker_name(at_least + 1)):  # A listing may be cached; lookups are not.
        at_least += 1
    return at_least


def look(store: Store, known: View | None = None) -> View:
    newest = newest_epoch(store, known and known.newest_epoch)
    if known and known.seal.epoch == newest:
        return known
    missing = None
    while True:
        epoch = max(_newest_to_serve(store, newest), known.seal.epoch if known else 0)
        if seal := read_seal(store, epoch):
            return View(seal, max(newest, epoch))
        if epoch == missing:  # So no later master has tidied it away.
            raise damage(store.where(layout.seal_name(epoch)), "the file is missing")
        missing, newest = epoch, newest_epoch(store, newest)


def _newest_to_serve(store: Store, newest: int) -> int:
    if store.has(layout.head_name(newest)):
        return newest
    epochs = [epoch for _, epoch in layout.segment_files(store.names(layout.SEGMENTS))]
    epochs += [found.epoch for found in layout.checkpoint_files(store.names(layout.CHECKPOINTS))]
    files = layout.epoch_files(store.names(layout.EPOCHS))
    return max(epochs + [epoch for epoch, suffix in files if suffix == "head"], default=0)


def read_seal(store: Store, epoch: int) -> Seal | None:
    if epoch == 0:
        return Seal()
    name = layout.seal_name(epoch)
    data = store.read(name)
    if data is None:
        return None
    header = store.header(Kind.SEAL, name, data)
    if header is None or header.epoch != epoch:
        raise damage(store.where(name, 0), "the seal's header is wrong")
    ends = unpack_part(0, data[FILE_HEADER_SIZE:], store.where(name, FILE_HEADER_SIZE))
    if ends is None or len(ends) % _END.size:
        raise damage(store.where(name, FILE_HEADER_SIZE), "the seal holds no list of epochs")
    return Seal(epoch, tuple(_END.iter_unpack(ends)), header.records)


def publish_seal(store: Store, seal: Seal) -> None:
    header = FileHeader(Kind.SEAL, store.id, seal.epoch, *seal.end).pack()
    ends = b"".join(_END.pack(*end) for end in seal.ends)
    store.publish(layout.seal_name(seal.epoch), [header + pack_part(0, ends)])


def read_head(store: Store, epoch: int) -> Mark | None:
    """How far an epoch is known to be confirmed. It is a hint: never synced, maybe half written."""
    name = layout.head_name(epoch)
    header = store.header(Kind.HEAD, name, store.read(name, FILE_HEADER_SIZE))
    return Mark(header.position, header.records) if header and header.epoch == epoch else None


def pack_head(store_id: str, epoch: int, confirmed: Mark) -> bytes:
    return FileHeader(Kind.HEAD, store_id, epoch, *confirmed).pack()
