"""Messages as Arrow columns. This runs on executors, once for every message that is read."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Final

import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from batonmq.core.records import UnreadableRecord, read_messages
from batonmq.model.destination import covers, members
from batonmq.model.errors import BatonError, ProtocolError
from batonmq.model.message import DUPLICATE_ID, BodyKind, Encoding, Message
from batonmq.spark.source.header_types import name_of_type
from batonmq.spark.source.options import WrongOption
from batonmq.wire.bodies import flat_body, flat_text
from batonmq.wire.link.spark import Records

TIME: Final = pa.timestamp("us", "UTC")
TEXT_MAP: Final = pa.map_(pa.string(), pa.string())
MALFORMED: Final = "malformed"  # The `bodyType` of a body that its own protocol cannot read.

# What a message itself says.
CONTENT: Final = pa.schema(
    {
        "key": pa.binary(),
        "value": pa.binary(),
        "headers": TEXT_MAP,
        "headerTypes": TEXT_MAP,
        "bodyType": pa.string(),
        "contentType": pa.string(),
        "type": pa.string(),
        "duplicateId": pa.string(),
        "correlationId": pa.string(),
        "replyTo": pa.string(),
        "priority": pa.int32(),
        "expiration": TIME,
    }
)
_FACTS: Final = pa.schema(
    {
        "offset": pa.int64(),
        "timestamp": TIME,
        "destination": pa.string(),
        "messageId": pa.string(),
        "deliveryCount": pa.int32(),
        "store": pa.string(),
    }
)
MESSAGES: Final = pa.schema([*list(CONTENT)[:2], *_FACTS, *list(CONTENT)[2:]])

_BODY_TYPES: Final = [kind.name.lower() for kind in BodyKind]
_LAST_TIME: Final = 253_402_214_400_000  # In the year 9999, beyond which Python has no dates.


def for_spark(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema)


def check_own_schema(given: StructType, own: StructType) -> None:
    if given.simpleString() != own.simpleString():
        raise WrongOption("this source has its own columns; remove .schema(), and use .select()")


def batch_of(records: Records, store: str) -> pa.RecordBatch:
    try:
        messages = [message for piece in records.pieces for message in read_messages(piece)]
    except UnreadableRecord as error:
        raise BatonError(
            f"store {store} is damaged: {error}; run `batonmq journal verify` on it"
        ) from None
    columns = content_columns(messages) | {
        "offset": records.offsets,
        "timestamp": times([message.timestamp for message in messages]),
        "destination": (
            pa.repeat(records.queue, len(messages))
            if records.queue is not None
            else [_topic_of(message, records.topics) for message in messages]
        ),
        "messageId": [message.id for message in messages],
        "deliveryCount": records.counts,
        "store": pa.repeat(store, len(messages)),
    }
    return pa.RecordBatch.from_pydict(columns, MESSAGES)


def content_columns(messages: Sequence[Message]) -> dict[str, Any]:
    values = [message.body for message in messages]
    body_types = [_BODY_TYPES[message.kind] for message in messages]
    for index, message in enumerate(messages):
        if message.encoding is not Encoding.PLAIN and message.kind is not BodyKind.NONE:
            try:
                values[index] = flat_body(message)[0]
            except ProtocolError:
                body_types[index] = MALFORMED
    properties = [message.properties for message in messages]
    duplicate_ids: list[str | None] = [None] * len(messages)
    for index, each in enumerate(properties):
        if DUPLICATE_ID in each:  # Written back as a header, it would make rows vanish as resends.
            duplicate_ids[index] = flat_text((rest := dict(each)).pop(DUPLICATE_ID))
            properties[index] = rest
    headers, header_types = _header_columns(properties)
    return {
        "key": [message.group for message in messages],
        "value": values,
        "headers": headers,
        "headerTypes": header_types,
        "bodyType": body_types,
        "contentType": [message.content_type for message in messages],
        "type": [message.type for message in messages],
        "duplicateId": duplicate_ids,
        "correlationId": [message.correlation_id for message in messages],
        "replyTo": [message.reply_to for message in messages],
        "priority": [message.priority for message in messages],
        "expiration": times([message.expires for message in messages]),
    }


def times(milliseconds: Sequence[int]) -> pa.Array:
    """0 is null. A client may give any number, and no such message may stop a job."""
    return pa.array(
        [
            (each if each < _LAST_TIME else _LAST_TIME) * 1000 if each > 0 else None
            for each in milliseconds
        ],
        pa.int64(),
    ).cast(TIME)


def _header_columns(properties: list[dict[str, Any]]) -> tuple[pa.Array, pa.Array]:
    names = [name for each in properties for name in each]
    values = [value for each in properties for value in each.values()]
    if all(type(value) is str for value in values):
        types = pa.nulls(len(properties), TEXT_MAP)
    else:
        values = [None if value is None else flat_text(value) for value in values]
        types = pa.array([_types_of(each) for each in properties], TEXT_MAP)
    ends = pa.array(list(accumulate(map(len, properties), initial=0)), pa.int32())
    text = pa.string()
    return pa.MapArray.from_arrays(ends, pa.array(names, text), pa.array(values, text)), types


def _types_of(properties: dict[str, Any]) -> list[tuple[str, str]] | None:
    named = ((name, name_of_type(value)) for name, value in properties.items())
    return [(name, kind) for name, kind in named if kind] or None


def _topic_of(message: Message, topics: list[str]) -> str:
    if "," not in message.destination:
        return message.destination
    named = members(message.destination)
    return next((one for one in named if any(covers(topic, one) for topic in topics)), named[0])
