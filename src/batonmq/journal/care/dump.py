"""A store's records, in order, as plain values for a person or for JSON."""

import base64
from collections.abc import AsyncGenerator, Iterator
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from batonmq.core.records import EpochBegan, Record, UnreadableRecord, read_records
from batonmq.journal.base import Batch, Damaged, LeftBehind
from batonmq.journal.care.source import Segments
from batonmq.journal.format import damage
from batonmq.model.message import Message
from batonmq.model.position import BATCH_HEADER_SIZE, offset_of, segment_of


async def dump(
    source: Segments, *, segment: int | None = None, queue: str | None = None, bodies: bool = False
) -> AsyncGenerator[dict[str, Any] | Damaged, None]:
    """Damage ends one segment, and is yielded in its place."""
    await source.open(create=False)
    for number in sorted(await source.segments()):
        if segment not in (None, number):
            continue
        try:
            async for batch in source.read_segment(number):
                for row in rows_of(batch, queue, bodies):
                    yield row
        except LeftBehind:
            continue
        except UnreadableRecord as error:
            yield damage(source.locate(error.position), str(error))
        except Damaged as error:
            yield error


def rows_of(batch: Batch, queue: str | None, bodies: bool) -> Iterator[dict[str, Any]]:
    for record, position, _ in read_records(batch.payload, batch.position + BATCH_HEADER_SIZE):
        if isinstance(record, EpochBegan):
            record.check_version()
        if queue is None or _concerns(record, queue):
            place = {"segment": segment_of(position), "offset": offset_of(position)}
            head = {"epoch": batch.epoch, "time": batch.time, "record": type(record).__name__}
            yield place | head | _plain(record, bodies)


def _concerns(record: Record, queue: str) -> bool:
    queues = getattr(record, "queues", [getattr(record, "queue", None)])
    return queue in queues or f"queue://{queue}" in queues


def _plain(value: object, bodies: bool) -> Any:
    if isinstance(value, Message):
        blank = asdict(Message(value.destination)) | {"destination": None, "kind": None}
        fields = {name: given for name, given in asdict(value).items() if given != blank[name]}
        if not bodies:
            fields.pop("body", None)
            fields.pop("native", None)
        return _plain(fields | {"size": len(value.body or b"")}, bodies)
    if isinstance(value, Struct):
        return _plain(asdict(value), bodies)
    if isinstance(value, dict):
        return {str(key): _plain(item, bodies) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, bodies) for item in value]
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value
