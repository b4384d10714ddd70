"""The columns that a sink takes, and how they become rows for the broker."""

from collections.abc import Iterator
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import StructType

from batonmq.model.errors import Refused
from batonmq.model.values import Value
from batonmq.spark.source.columns import MALFORMED
from batonmq.spark.source.header_types import typed
from batonmq.spark.source.options import WrongOption
from batonmq.wire.link.spark import MAX_PART_ROWS, Row

MAX_PART_BYTES: Final = 512 * 1024  # Of bodies, unless a single one is larger.

_TEXT: Final = ("string",)
_TEXT_MAP: Final = ("map<string,string>",)
_TYPES: Final = {
    "value": ("binary", "string"),
    "key": ("binary", "string"),
    "destination": _TEXT,
    "headers": _TEXT_MAP,
    "headerTypes": _TEXT_MAP,
    "bodyType": _TEXT,
    "contentType": _TEXT,
    "type": _TEXT,
    "correlationId": _TEXT,
    "replyTo": _TEXT,
    "priority": ("int", "tinyint", "smallint", "bigint"),
    "expiration": ("timestamp",),
}
SINK_COLUMNS: Final = tuple(_TYPES)


class RowMaker:
    """Other columns are passed over, so that what was read can be written as it is."""

    def __init__(self, schema: StructType, destination: str | None) -> None:
        self._destination = destination
        self._places: dict[str, int] = {}
        names = {name.lower(): name for name in _TYPES}
        for place, field in enumerate(schema.fields):
            name, found = names.get(field.name.lower()), field.dataType.simpleString()
            if name is None or (found == "void" and name != "value"):
                continue
            if found not in _TYPES[name]:
                raise WrongOption(f"column {name} is {found}; cast it to {_TYPES[name][0]}")
            self._places[name] = place
        if "value" not in self._places:
            raise WrongOption(
                "writing needs a column named value; add one, such as to_json(struct(*)) AS value"
            )
        if destination is None and "destination" not in self._places:
            raise WrongOption("writing needs a destination; give the option or a column so named")
        is_text = schema.fields[self._places["value"]].dataType.simpleString() == "string"
        self._body_type = "text" if is_text else "bytes"

    def parts(self, batch: pa.RecordBatch) -> Iterator[list[Row]]:
        part: list[Row] = []
        size = 0
        for row in self._rows(batch):
            if part and (
                len(part) == MAX_PART_ROWS or size + len(row.body or b"") > MAX_PART_BYTES
            ):
                yield part
                part, size = [], 0
            part.append(row)
            size += len(row.body or b"")
        if part:
            yield part

    def _rows(self, batch: pa.RecordBatch) -> Iterator[Row]:
        def column(name: str, kind: pa.DataType | None = None) -> list[Any]:
            if name not in self._places:
                return [None] * batch.num_rows
            found = batch.column(self._places[name])
            if name == "expiration":
                found = pc.divide(found.cast(pa.int64()), 1000)
            try:
                return list((found if kind is None else found.cast(kind)).to_pylist())
            except (pa.ArrowInvalid, UnicodeDecodeError):
                raise Refused(f"a {name} is not UTF-8 text; write it with base64()") from None

        destinations = [self._destination] * batch.num_rows
        if self._destination is None and None in (destinations := column("destination")):
            raise Refused("a row's destination is null; give each row one, or give the option")
        return map(
            Row,
            destinations,
            column("value", pa.large_binary()),
            ["bytes" if t == MALFORMED else t or self._body_type for t in column("bodyType")],
            map(_properties, column("headers"), column("headerTypes")),
            column("key", pa.string()),
            column("correlationId"),
            column("replyTo"),
            column("priority"),
            column("expiration"),
            column("type"),
            column("contentType"),
        )


def _properties(
    headers: list[tuple[str, str | None]] | None, types: list[tuple[str, str]] | None
) -> dict[str, Value]:
    properties: dict[str, Value] = dict(headers or ())
    for name, kind in types or ():
        if (text := properties.get(name)) is not None:
            properties[name] = typed(name, text, kind)
    return properties
