"""Checkpoint files: a header, the framed parts, and a frame that says there are no more."""

from collections.abc import Iterable, Iterator

from batonmq.journal.base import Checkpoint, LeftBehind
from batonmq.journal.directory import layout
from batonmq.journal.directory.epochs import Seal
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.layout import FILE_HEADER_SIZE, FileHeader, Kind
from batonmq.journal.format import (
    PART_HEADER_SIZE,
    damage,
    frame_size,
    pack_end,
    pack_part,
    unpack_part,
)


def list_checkpoints(store: Store, seal: Seal) -> list[Checkpoint]:
    """Those in the history, newest first."""
    found = layout.checkpoint_files(store.names(layout.CHECKPOINTS))
    return [checkpoint for checkpoint in reversed(found) if seal.includes(checkpoint)]


def checkpoint_pieces(
    store_id: str, checkpoint: Checkpoint, parts: Iterable[bytes]
) -> Iterator[bytes]:
    yield _header(store_id, checkpoint).pack()
    count = 0
    for part in parts:
        yield pack_part(count, part)
        count += 1
    yield pack_end(count)


def read_parts(
    store: Store, checkpoint: Checkpoint, index: int, offset: int, budget: int
) -> tuple[list[bytes], int | None]:
    """About `budget` bytes of parts, and the offset to go on from unless they were the last."""
    name, disk = layout.checkpoint_name(checkpoint), store.disk
    if not store.has(name):
        raise LeftBehind(f"{store.where(name)} has been replaced by a newer checkpoint.")
    with store.opened(name) as file:
        header = store.header(Kind.CHECKPOINT, name, disk.read(file, 0, FILE_HEADER_SIZE))
        if header != _header(store.id, checkpoint):
            raise damage(store.where(name, 0), "the checkpoint's header is wrong")
        length, stop = disk.length(file), offset + budget
        parts: list[bytes] = []
        while offset < stop:
            size = frame_size(disk.read(file, offset, PART_HEADER_SIZE))
            frame = disk.read(file, offset, size) if offset + size <= length else b""
            part = unpack_part(index + len(parts), frame, store.where(name, offset))
            if part is None:
                return parts, None
            parts.append(part)
            offset += size
        return parts, offset


def _header(store_id: str, checkpoint: Checkpoint) -> FileHeader:
    return FileHeader(Kind.CHECKPOINT, store_id, checkpoint.epoch, checkpoint.position)
