"""A batch read of a store or an archive: one task for each segment."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

from batonmq.core.backlog import NEVER
from batonmq.core.records import UnreadableRecord
from batonmq.journal.format import damage
from batonmq.model.destination import KINDS, covers, members, parse_destination
from batonmq.model.message import Message
from batonmq.model.position import segment_of, segment_start
from batonmq.spark.source.events import (
    EVENTS,
    EVENTS_WITH_BODIES,
    MISSING,
    Event,
    events_of,
    table_of,
)
from batonmq.spark.source.history import History
from batonmq.spark.source.options import Options, WrongOption

_OPTIONS: Final = (
    "path",
    "url",
    "archive",
    "bodies",
    "destination",
    "startingTimestamp",
    "endingTimestamp",
    "endingPosition",
)
_ROWS_PER_BATCH: Final = 20_000


@dataclass
class Segment(InputPartition):
    history: History
    store: str
    number: int
    follows: int  # The last one before it that is kept, or 0.
    end: int


class JournalReader(DataSourceReader):
    def __init__(self, given: Mapping[str, str]) -> None:
        options = Options(given, "batonmq-journal", _OPTIONS)
        if (place := options.get("url") or options.get("path")) is None:
            raise WrongOption('batonmq-journal needs one store or archive; call .load("DIR")')
        self._place, self._archive = place, options.get("archive")
        self.schema = EVENTS_WITH_BODIES if options.flag("bodies", False) else EVENTS
        self._since = options.time("startingTimestamp", 0)
        self._until = options.time("endingTimestamp", NEVER)
        self._end = options.count("endingPosition", 0)
        destination = options.get("destination")
        self._patterns = members(parse_destination(destination)) if destination else None

    def partitions(self) -> list[Segment]:
        history = History.at(self._place)
        if self._archive is not None:
            history = History(history.url, self._archive)
        extent = asyncio.run(history.extent())
        end = min(self._end, extent.reach) or extent.end
        numbers = [number for number in extent.segments if segment_start(number) < end]
        return [
            Segment(history, extent.store, number, before, end)
            for before, number in zip([0, *numbers], numbers, strict=False)
        ]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        if not isinstance(partition, Segment):  # Spark makes up a blank one when there are none.
            return
        store, number = partition.store, partition.number
        batches = asyncio.run(partition.history.batches(store, number))
        events = []
        if batches is None or partition.follows + 1 < number:
            events.append(Event(segment_start(number - (batches is not None)), 0, MISSING))
        for batch in batches or ():
            if batch.end > partition.end or not self._since <= batch.time < self._until:
                continue
            try:
                events += events_of(batch, self._wants)
            except UnreadableRecord as error:
                where = f"Segment {segment_of(error.position)} of store {store}"
                raise damage(where, str(error)) from None
            if len(events) >= _ROWS_PER_BATCH:
                yield table_of(events, store, self.schema)
                events = []
        if events:
            yield table_of(events, store, self.schema)

    def _wants(self, queue: str | None, message: Message | None) -> bool:
        """A subscription's copy of a message goes by the topic that it was sent to."""
        if self._patterns is None:
            return True
        if queue is not None and queue.startswith(KINDS):
            names: list[str] = [queue]
        else:
            names = [] if message is None else list(members(message.destination))
        return any(covers(pattern, name) for pattern in self._patterns for name in names)
