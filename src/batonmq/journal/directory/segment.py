"""Reads the batches of one segment file, in a store or in an archive."""

from collections.abc import Iterator
from typing import Final, Self

from batonmq.journal.base import Batch, Damaged
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.layout import (
    FILE_HEADER_SIZE,
    FileHeader,
    Kind,
    segment_files,
    unpack_file_header,
)
from batonmq.journal.format import BATCH_MAGIC, BatchHeader, damage, unpack_header
from batonmq.model.position import BATCH_HEADER_SIZE, offset_of, segment_start

_FIRST_WINDOW: Final = 4096  # A follower that is caught up finds nothing, many times a second.
_WINDOW: Final = 1 << 20


def segment_header(store_id: str, number: int, epoch: int) -> bytes:
    return FileHeader(Kind.SEGMENT, store_id, epoch, segment_start(number)).pack()


class SegmentFile:
    """Its writer may be half way through a batch, so the caller judges what is damage."""

    def __init__(self, folder: Folder, name: str, store_id: str) -> None:
        [(self.number, self.epoch)] = segment_files([name])
        self.start = segment_start(self.number)
        self.name = name
        self._folder = folder
        self._disk = folder.disk
        self._header = segment_header(store_id, self.number, self.epoch)
        self._header_seen = False
        self._window = b""
        self._window_offset = 0
        self._window_size = _FIRST_WINDOW
        self._file = folder.open(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._disk.close(self._file)

    def sync(self) -> None:
        self._disk.sync(self._file)

    def end_of_file(self) -> int:
        return self.start - FILE_HEADER_SIZE + self._disk.length(self._file)

    def forget(self, position: int) -> None:
        """Read afresh from `position` on, past our buffer and the kernel's."""
        self._window = b""
        self._disk.drop_cache(self._file, offset_of(position))

    def has_header(self) -> bool:
        if not self._header_seen:
            found = self._disk.read(self._file, 0, FILE_HEADER_SIZE)
            self._header_seen = found == self._header
            if not self._header_seen:  # A newer format is refused, and not taken for damage.
                unpack_file_header(Kind.SEGMENT, found, self._folder.where(self.name))
        return self._header_seen

    def bytes_at(self, position: int, size: int) -> bytes:
        offset = offset_of(position)
        start = offset - self._window_offset
        if start < 0 or start + size > len(self._window):
            if size >= _WINDOW:
                return self._disk.read(self._file, offset, size)
            self._window = self._disk.read(self._file, offset, size + self._window_size)
            self._window_offset, start = offset, 0
            self._window_size = min(self._window_size * 8, _WINDOW)
        return self._window[start : start + size]

    def header_at(self, position: int) -> BatchHeader | None:
        header = unpack_header(self.bytes_at(position, BATCH_HEADER_SIZE))
        if header and header.position == position and header.epoch == self.epoch:
            return header
        return None

    def load(self, header: BatchHeader) -> Batch | None:
        return header.with_payload(self.bytes_at(header.position + BATCH_HEADER_SIZE, header.size))

    def batches(self, position: int) -> Iterator[Batch]:
        """The whole batches from `position` up to the first that is not."""
        while (header := self.header_at(position)) and (batch := self.load(header)):
            yield batch
            position = batch.end

    def next_header(self, after: int) -> BatchHeader | None:
        """Search for the first intact header beyond a place where no whole batch is."""
        if header := self.header_at(after):  # Skip its payload, which a client chose.
            after = header.end - 1
        for position in range(after + 1, self.end_of_file(), _WINDOW):
            data = self.bytes_at(position, _WINDOW + len(BATCH_MAGIC) - 1)
            index = -1
            while (index := data.find(BATCH_MAGIC, index + 1)) >= 0:
                if header := self.header_at(position + index):
                    return header
        return None

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        for position in range(start, end, _WINDOW):
            yield self.bytes_at(position, min(_WINDOW, end - position))

    def is_blank_from(self, position: int) -> bool:
        return all(
            chunk == bytes(len(chunk)) for chunk in self.chunks(position, self.end_of_file())
        )

    def where(self, position: int) -> str:
        return self._folder.where(self.name, offset_of(position))

    def damage_at(self, position: int) -> Damaged:
        """The error for a place that must hold a whole batch, and does not."""
        if not self.has_header():
            return damage(self._folder.where(self.name, 0), "the segment's header is wrong")
        header, end = self.header_at(position), self.end_of_file()
        if (header.end if header else position + BATCH_HEADER_SIZE) > end:
            return damage(self.where(end), "the file ends before its confirmed batches do")
        return damage(self.where(position), "a confirmed batch does not match its checksum")
