"""Finds every intact batch in a damaged segment, and every intact record in a damaged batch."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Final, NamedTuple

from batonmq.core.records import HEADER_SIZE, Record, UnreadableRecord, read_records
from batonmq.journal.format import BATCH_MAGIC, BatchHeader, unpack_header
from batonmq.model.position import BATCH_HEADER_SIZE, SEGMENT_HEADER_SIZE, segment_start

_ARRAY_AND_TAG: Final = re.compile(rb"(?=[\x91-\x9f][\x01-\x7f])")  # How a record begins.


class Find(NamedTuple):
    """What is left of one batch, or of a stretch in which no batch header is."""

    position: int
    header: BatchHeader | None
    records: list[tuple[Record, int, int]]  # Each with its position and size.
    holes: list[tuple[int, int]]  # The position and size of what could not be read.


def scavenge(image: bytes, number: int) -> Iterator[Find]:
    base = segment_start(number) - SEGMENT_HEADER_SIZE
    offset, used = SEGMENT_HEADER_SIZE, len(image.rstrip(b"\0"))
    while offset < used:
        header = _header_at(image, base, offset)
        end = header.end - base if header else _next_header(image, base, offset, used)
        yield Find(base + offset, header, *_records(image, base, offset + BATCH_HEADER_SIZE, end))
        offset = end


def _header_at(image: bytes, base: int, offset: int) -> BatchHeader | None:
    header = unpack_header(image[offset : offset + BATCH_HEADER_SIZE])
    return header if header and header.position == base + offset else None


def _next_header(image: bytes, base: int, offset: int, otherwise: int) -> int:
    while (offset := image.find(BATCH_MAGIC, offset + 1)) >= 0:
        if _header_at(image, base, offset):
            return offset
    return otherwise


def _records(
    image: bytes, base: int, offset: int, end: int
) -> tuple[list[tuple[Record, int, int]], list[tuple[int, int]]]:
    records, holes = [], []
    if offset > end:
        holes.append((base + offset - BATCH_HEADER_SIZE, end - offset + BATCH_HEADER_SIZE))
    while offset < end:
        if found := _record_at(image, base, offset):
            records.append(found)
            offset += found[2]
        else:
            resumed = _next_record(image, base, offset, end)
            holes.append((base + offset, resumed - offset))
            offset = resumed
    return records, holes


def _end_of_record(image: bytes, offset: int) -> int:
    return offset + HEADER_SIZE + int.from_bytes(image[offset : offset + 4], "little")


def _record_at(image: bytes, base: int, offset: int) -> tuple[Record, int, int] | None:
    end = _end_of_record(image, offset)
    if end <= len(image):
        with suppress(UnreadableRecord):
            return next(read_records(image[offset:end], base + offset))
    return None


def _next_record(image: bytes, base: int, offset: int, end: int) -> int:
    # Trust the length if we can: a search would look inside a body, which a client chose.
    following = _end_of_record(image, offset)
    if following == end or (following < end and _record_at(image, base, following)):
        return following
    for match in _ARRAY_AND_TAG.finditer(image, offset + HEADER_SIZE + 1, end):
        if _record_at(image, base, match.start() - HEADER_SIZE):
            return match.start() - HEADER_SIZE
    return end
