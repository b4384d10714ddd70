"""A journal's records as a table of events."""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

import pyarrow as pa

from batonmq.core.records import (
    Cause,
    Copied,
    Deleted,
    Delivered,
    EpochBegan,
    Record,
    Removed,
    Stored,
    read_records,
)
from batonmq.journal.base import Batch
from batonmq.model.message import Message
from batonmq.model.position import BATCH_HEADER_SIZE
from batonmq.spark.source.columns import CONTENT, TIME, content_columns, times

EVENTS: Final = pa.schema(
    {
        "store": pa.string(),
        "position": pa.int64(),
        "time": TIME,
        "event": pa.string(),
        "destination": pa.string(),
        "number": pa.int64(),
        "peer": pa.string(),
        "messageId": pa.string(),
        "timestamp": TIME,
        "sentTo": pa.string(),
        "originalDestination": pa.string(),
        "persistent": pa.bool_(),
        "size": pa.int32(),
    }
)
EVENTS_WITH_BODIES: Final = pa.schema([*EVENTS, *CONTENT])

REMOVALS: Final = {cause: cause.name.lower().replace("_", "-") for cause in Cause}
MISSING: Final = "missing"  # A segment that is no longer kept. Its position is the segment's.


class Event(NamedTuple):
    position: int
    time: int
    event: str
    destination: str | None = None
    number: int | None = None
    peer: str | None = None
    message: Message | None = None
    size: int | None = None


def events_of(batch: Batch, wanted: Callable[[str | None, Message | None], bool]) -> list[Event]:
    records = read_records(batch.payload, batch.position + BATCH_HEADER_SIZE)
    return [
        event
        for record, position, size in records
        for event in _events(record, position, size, batch.time, wanted)
    ]


def _events(
    record: Record,
    position: int,
    size: int,
    time: int,
    wanted: Callable[[str | None, Message | None], bool],
) -> Iterator[Event]:
    if isinstance(record, Stored | Copied):
        name, peer = ("enqueued", record.source) if isinstance(record, Stored) else ("copied", None)
        queues: list[str | None] = [*record.queues] or [None]  # A group may only pass it on.
        for queue in queues:
            if wanted(queue, record.message):
                yield Event(position, time, name, queue, record.number, peer, record.message, size)
    elif isinstance(record, Delivered) and wanted(record.queue, None):
        for number in record.numbers:
            yield Event(position, time, "delivered", record.queue, number)
    elif isinstance(record, Removed) and wanted(record.queue, None):
        for number in record.numbers:
            yield Event(position, time, REMOVALS[record.cause], record.queue, number, record.peer)
    elif isinstance(record, Deleted) and wanted(record.queue, None):
        yield Event(position, time, "deleted", record.queue)
    elif isinstance(record, EpochBegan):
        record.check_version()


def table_of(events: list[Event], store: str, schema: pa.Schema) -> pa.RecordBatch:
    positions, moments, names, queues, numbers, peers, carried, sizes = zip(*events, strict=True)
    messages = [message for message in carried if message is not None]
    count = iter(range(len(messages)))
    places = pa.array([message and next(count) for message in carried], pa.int32())
    about = {
        "messageId": [message.id for message in messages],
        "timestamp": times([message.timestamp for message in messages]),
        "persistent": [message.persistent for message in messages],
        "sentTo": [message.destination for message in messages],
        "originalDestination": [message.original_destination for message in messages],
    }
    if "value" in schema.names:
        about |= content_columns(messages)
    columns = {
        name: pa.array(values, schema.field(name).type).take(places)
        for name, values in about.items()
    } | {
        "store": pa.repeat(store, len(events)),
        "position": positions,
        "time": times(moments),
        "event": names,
        "destination": queues,
        "number": numbers,
        "peer": peers,
        "size": sizes,
    }
    return pa.RecordBatch.from_pydict(columns, schema)
