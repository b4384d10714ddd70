"""What the care tools read. None of it changes a store or disturbs its master."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol, TypeAlias

from batonmq.core.snapshot import UnreadablePart, restore_part
from batonmq.core.state import State
from batonmq.journal.base import Batch, Checkpoint, Tail
from batonmq.journal.format import damage
from batonmq.model.position import Span

# What is being done, how many bytes of it are done, and how many there are.
Progress: TypeAlias = Callable[[str, int, int], None]


def no_progress(task: str, done: int, total: int) -> None:
    pass


class Checkpoints(Protocol):
    async def checkpoints(self) -> list[Checkpoint]: ...

    def read_checkpoint(self, checkpoint: Checkpoint) -> AsyncIterator[bytes]: ...

    def locate(self, position: int) -> str: ...


class Segments(Protocol):
    """A store or an archive."""

    async def open(self, *, create: bool = True) -> None: ...

    async def segments(self) -> dict[int, int]: ...

    def read_segment(self, number: int) -> AsyncIterator[Batch]:
        """Its checked batches, in order. Raises `LeftBehind` if it has been deleted."""

    def locate(self, position: int) -> str: ...


class Source(Checkpoints, Segments, Protocol):
    """The reading half of a `Journal`, which can also go through segments one by one."""

    @property
    def store_id(self) -> str: ...

    async def follow(self, after: int) -> Tail: ...

    async def close(self) -> None: ...


class Wreck(Checkpoints, Protocol):
    """A store that may be damaged anywhere."""

    @property
    def store_id(self) -> str: ...

    async def segments(self) -> dict[int, int]: ...

    async def segment_image(self, number: int) -> bytes:
        """Its bytes at their offsets, unchecked."""

    async def read(self, spans: Sequence[Span]) -> list[bytes]: ...


async def restore(
    source: Checkpoints,
    checkpoint: Checkpoint,
    state: State,
    keep: Callable[[bytes], None] | None = None,
) -> None:
    """Load a checkpoint into `state`, which keeps the parts before any damage."""
    async for part in source.read_checkpoint(checkpoint):
        try:
            restore_part(state, part)
        except UnreadablePart as error:
            where = f"The checkpoint of {source.locate(checkpoint.position)}"
            raise damage(where, str(error)) from None
        if keep:
            keep(part)
        await asyncio.sleep(0)  # A standby's loop has other work.
