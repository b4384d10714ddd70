"""What the rest of the broker asks of a journal, whatever keeps it."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from batonmq.model.errors import BatonError
from batonmq.model.position import BATCH_HEADER_SIZE, Span


class StoreError(BatonError):
    """The store cannot be used until an operator acts. The broker stops."""


class Damaged(StoreError):
    """Stored bytes are wrong or missing. The message says where."""


class Unavailable(BatonError):
    """The store cannot be reached now. Nothing was decided, and the same call may be repeated."""


class Deposed(BatonError):
    """This writer may never confirm again: a later epoch exists, or a sync failed."""


class LeftBehind(BatonError):
    """What follows a reader's position is gone or was replaced. It must load a checkpoint."""


@dataclass(frozen=True, slots=True)
class Batch:
    """The unit of atomicity: all of its records are kept, or none."""

    position: int  # Either `previous`, or the start of the segment after that of `previous`.
    previous: int  # The end of the batch before, which was confirmed before this was written.
    epoch: int
    records: int  # How many the journal has ever held, this batch's included.
    time: int  # Milliseconds since 1970, on the master's clock.
    payload: bytes

    @property
    def end(self) -> int:
        return self.position + BATCH_HEADER_SIZE + len(self.payload)


@dataclass(frozen=True, slots=True)
class Tail:
    batches: Sequence[Batch]  # Confirmed or sealed, in order, and a few megabytes at most.
    caught_up: bool  # Nothing else was known to be confirmed.
    epoch: int  # The newest that has begun.
    records: int | None  # `Batch.records` of the newest confirmed batch, if that is known.


@dataclass(frozen=True, slots=True)
class Checkpoint:
    position: int  # The end of the last batch that it includes.
    epoch: int


class Writer(Protocol):
    """The right to extend the journal during one epoch. Any call may raise `Deposed`.

    One `append` or `announce` runs at a time. The other calls may overlap them.
    """

    @property
    def epoch(self) -> int: ...

    @property
    def sealed_end(self) -> int:
        """Where earlier epochs end. This epoch's first batch starts the next segment."""

    @property
    def short_of_space(self) -> bool:
        """Only room reserved for acknowledgements is left, so producers must wait."""

    @property
    def steps(self) -> int:
        """Grows while a long `append` is getting on, so that it is not taken for a hang."""

    async def append(self, batch: Batch) -> None:
        """Return once every later master is sure to find the batch."""

    async def announce(self) -> None:
        """Check the fence and the space, and let followers know the last batch is confirmed."""

    async def save_checkpoint(self, position: int, parts: Iterator[bytes]) -> None:
        """Keep `parts` whole or not at all, then drop all checkpoints but the newest two.

        `parts` is safe to consume on another thread. After `Unavailable`, start a new one.
        """

    async def delete(self, segments: Iterable[int]) -> None:
        """Drop finished segments that nothing needs, into the archive if there is one."""

    async def close(self) -> None:
        """Wait for calls under way, even cancelled ones, and free what is held. Never raises."""


class Journal(Protocol):
    """One group's history. Any call may raise `Unavailable` or `StoreError`.

    Only `open` of a new store, `take_over` and the writer ever change anything.
    """

    @property
    def store_id(self) -> str:
        """Names the group for good. Known after `open`."""

    async def open(self) -> None:
        """Find the store, creating it only if this object has never seen it."""

    async def checkpoints(self) -> list[Checkpoint]:
        """Those that are part of the history, newest first."""

    def read_checkpoint(self, checkpoint: Checkpoint) -> AsyncIterator[bytes]:
        """The parts as they were saved. Raises `LeftBehind` if it was dropped meanwhile."""

    async def follow(self, after: int) -> Tail:
        """The batches after the one that ends at `after`. Raises `LeftBehind` if they are gone."""

    async def read(self, spans: Sequence[Span]) -> list[bytes]:
        """Bytes from confirmed batches. The caller checks them against their own checksums."""

    async def segments(self) -> dict[int, int]:
        """The number and size of each segment that is still kept."""

    def locate(self, position: int) -> str:
        """Where an operator finds a position, such as a file and an offset."""

    async def take_over(self) -> Writer:
        """Begin the next epoch and fence all earlier ones. `follow` then reaches their end.

        Raises `Deposed` if another broker began that epoch first.
        """

    async def close(self) -> None: ...
