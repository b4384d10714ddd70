"""Reads the confirmed history while a master may be extending it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final, Self

from batonmq.journal.base import Batch, LeftBehind, Tail
from batonmq.journal.directory import layout
from batonmq.journal.directory.checkpoints import list_checkpoints
from batonmq.journal.directory.epochs import Seal, View, read_head
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.segment import SegmentFile
from batonmq.journal.disk import Disk
from batonmq.journal.format import BatchHeader, damage
from batonmq.model.errors import BatonError
from batonmq.model.position import ORIGIN, Span, offset_of, segment_of

READ_BUDGET: Final = 2 << 20
_OPEN_FILES: Final = 4
_MAX_GAP: Final = 16 << 10  # Reading this much more is cheaper than another system call.


class Reader:
    def __init__(self, store: Store, seal: Seal) -> None:
        self._store = store
        self._seal = seal
        self._files: dict[int, SegmentFile] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_files()

    def tail(self, after: int, newest_epoch: int) -> Tail:
        # The head is read before the batches, so that all it vouches for is there to be read.
        head = read_head(self._store, self._seal.epoch)
        known = head or self._seal.end
        batches: list[Batch] = []
        size = 0
        header = self._header_after(after, known.position)
        while header and size < READ_BUDGET:
            following = self._header_after(header.end, known.position)
            if following is None and header.end > known.position:
                header = None  # Only the start of the next batch would prove this one confirmed.
                break
            batches.append(self._load(header))
            size += header.end - header.position
            header = following
        records = max(known.records, batches[-1].records if batches else 0)
        is_counted = head is not None or bool(batches and not header) or after <= known.position
        return Tail(batches, header is None, newest_epoch, records if is_counted else None)

    def _header_after(self, end: int, known: int) -> BatchHeader | None:
        header = self._find_after(end)
        if header.previous == end if header else end >= known:
            return header
        # Something confirmed follows `end`. We may have looked while it was being written.
        for file in self._files.values():
            file.forget(end if file.number == segment_of(end) else file.start)
        header = self._find_after(end)
        if header and header.previous == end:
            return header
        raise self._break_after(end, header.previous if header else known)

    def _find_after(self, end: int) -> BatchHeader | None:
        number = segment_of(end)
        _, sealed_end = self._seal.owner(number)
        if sealed_end is not None and end > sealed_end:
            raise LeftBehind(f"The journal was sealed before {self._where(end)}.")
        file = self._file(number) if end not in (ORIGIN, sealed_end) else None
        if file and file.has_header() and (header := file.header_at(end)):
            return header
        file = self._file(number + 1)
        return file.header_at(file.start) if file and file.has_header() else None

    def _break_after(self, end: int, confirmed: int) -> BatonError:
        number = segment_of(end)
        if end not in (ORIGIN, self._seal.owner(number)[1]):
            file = self._file(number)
            if file is None:
                return gone(self._store, self._seal, number)
            if segment_of(confirmed) == number or not file.is_blank_from(end):
                return file.damage_at(end)
        file = self._file(number + 1)
        return file.damage_at(file.start) if file else gone(self._store, self._seal, number + 1)

    def _load(self, header: BatchHeader) -> Batch:
        number = segment_of(header.position)
        file = self._file(number)
        if file is None:
            raise gone(self._store, self._seal, number)
        if batch := file.load(header):
            return batch
        file.forget(header.position)
        if batch := file.load(header):
            return batch
        raise file.damage_at(header.position)

    def _file(self, number: int) -> SegmentFile | None:
        if number not in self._files:
            try:
                file = SegmentFile(self._store, self._seal.segment_name(number), self._store.id)
            except FileNotFoundError:
                return None
            if len(self._files) == _OPEN_FILES:
                self._files.pop(min(self._files)).close()
            self._files[number] = file
        return self._files[number]

    def _close_files(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _where(self, position: int) -> str:
        return self._store.where(self._seal.segment_name(segment_of(position)), offset_of(position))


def read_tail(store: Store, view: View, after: int) -> Tail:
    with Reader(store, view.seal) as reader:
        return reader.tail(after, view.newest_epoch)


def read_on(store: Store, seal: Seal, position: int) -> list[Batch]:
    """Some whole batches from `position`, or none at the end of its segment."""
    number = segment_of(position)
    _, sealed_end = seal.owner(number)
    if sealed_end is not None and position >= sealed_end:
        return []
    try:
        file = SegmentFile(store, seal.segment_name(number), store.id)
    except FileNotFoundError:
        if sealed_end is None:  # What was listed may have been an old master's, and left out.
            raise LeftBehind(f"There is no {store.where(seal.segment_name(number))}.") from None
        raise gone(store, seal, number) from None
    with file:
        if batches := _some_batches(file, position, sealed_end):
            return batches
        if not _must_go_on(store, seal, file, position):
            return []
        file.forget(position)  # We may have looked while it was being written.
        if batches := _some_batches(file, position, sealed_end):
            return batches
        raise file.damage_at(position)


def _some_batches(file: SegmentFile, position: int, sealed_end: int | None) -> list[Batch]:
    batches: list[Batch] = []
    for batch in file.batches(position) if file.has_header() else ():
        batches.append(batch)
        if batch.end == sealed_end or batch.end - position >= READ_BUDGET:
            break
    return batches


def _must_go_on(store: Store, seal: Seal, file: SegmentFile, position: int) -> bool:
    """Whether a confirmed batch starts at `position`, by the word of anything else."""
    known = seal.owner(file.number)[1] or (read_head(store, seal.epoch) or seal.end).position
    if segment_of(known) == file.number and known > position:
        return True
    is_finished = segment_of(known) > file.number
    next_name = layout.segment_name(file.number + 1, file.epoch)
    with suppress(FileNotFoundError), SegmentFile(store, next_name, store.id) as following:
        if header := following.header_at(following.start):
            return header.previous > position
    if is_finished:
        return position == file.start or not file.is_blank_from(position)
    return file.next_header(position) is not None


def gone(store: Store, seal: Seal, number: int) -> BatonError:
    """The error for a missing segment: only one that a checkpoint covers may have been deleted."""
    where = store.where(seal.segment_name(number))
    if any(segment_of(found.position) >= number for found in list_checkpoints(store, seal)):
        return LeftBehind(f"{where} has been deleted.")
    return damage(where, "the file is missing, and no checkpoint covers it")


def segment_sizes(store: Store, seal: Seal) -> dict[int, int]:
    sizes = {}
    for number, epoch in layout.segment_files(store.names(layout.SEGMENTS)):
        owner, end = seal.owner(number)
        if epoch == owner and (size := store.size(layout.segment_name(number, epoch))) is not None:
            sizes[number] = offset_of(end) if end and segment_of(end) == number else size
    return sizes


def read_spans(disk: Disk, file: int, spans: Sequence[Span]) -> list[bytes]:
    """Spans of one file. Neighbours are read together. One may come back short."""
    found: list[bytes] = []
    while len(found) < len(spans):
        first = last = len(found)
        start, size = spans[first]
        end = start + size
        while last + 1 < len(spans) and 0 <= spans[last + 1][0] - end <= _MAX_GAP:
            last += 1
            end = spans[last][0] + spans[last][1]
        data = disk.read(file, offset_of(start), end - start)
        found += [data[at - start : at - start + size] for at, size in spans[first : last + 1]]
    return found
