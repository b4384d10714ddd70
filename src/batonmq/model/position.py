"""Positions in a journal: a segment number and a byte offset, in one integer that only grows.

Every kind of journal uses the same arithmetic, so the core knows where a record will lie before
it is written, and all copies of a journal agree on it.
"""

from typing import Final, TypeAlias

SEGMENT_HEADER_SIZE: Final = 64
BATCH_HEADER_SIZE: Final = 64
SEGMENT_SHIFT: Final = 32

ORIGIN: Final = 0  # The end of an empty journal. Segments are numbered from 1.

Span: TypeAlias = tuple[int, int]  # A position and a length, inside one batch.


def segment_of(position: int) -> int:
    return position >> SEGMENT_SHIFT


def offset_of(position: int) -> int:
    return position & ((1 << SEGMENT_SHIFT) - 1)


def segment_start(segment: int) -> int:
    """The position of a segment's first batch."""
    return segment << SEGMENT_SHIFT | SEGMENT_HEADER_SIZE
