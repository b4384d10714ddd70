"""A streaming read, through a cursor in each group.

Spark calls the offset methods in one process on the driver, and `read` on other copies. It never
commits its last batch, and does not repeat a commit that a crash made it miss.
"""

import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadLimit, ReadMaxRows, SupportsTriggerAvailableNow

from batonmq.model.destination import is_topic, members, parse_destination
from batonmq.spark.source.caller import CONNECTION_OPTIONS, Caller, addresses_of
from batonmq.spark.source.offsets import INITIAL, Offset, Range
from batonmq.spark.source.options import Options, WrongOption
from batonmq.spark.source.reading import SPLIT_OPTIONS, Share, Splitting, read_share
from batonmq.wire.link.spark import MAX_NAME, Attach, Claim, Fetch, Newest, Plan, Release, Standing

DEFAULT_BATCH_SIZE: Final = 500_000
_IDLE_SECONDS: Final = 0.05
_OPTIONS: Final = (
    *CONNECTION_OPTIONS,
    *SPLIT_OPTIONS,
    "destination",
    "cursor",
    "maxOffsetsPerTrigger",
    "failOnDataLoss",
    "takeOver",
)


@dataclass
class _Group:
    url: int
    caller: Caller
    newest: int | None = None  # Where `availableNow` stops.
    attached: Standing | None = None

    @property
    def standing(self) -> Standing:
        assert self.attached is not None
        return self.attached

    def ask(self, request: Attach | Claim | Plan | Release) -> Standing:
        self.attached = self.caller.call(request, Standing)
        return self.attached

    def release(self, upto: int) -> None:
        while self.standing.released < upto:
            self.ask(Release(self.standing.grip, upto))

    def claim(self, upto: int) -> int:
        """The target is absolute, so a repeat claims nothing more."""
        head = None
        while head != self.standing.head and (head is None or self.standing.head < upto):
            head = self.standing.head
            self.ask(Claim(self.standing.grip, upto, self.newest))
        return min(self.standing.head, upto)


class StreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, given: Mapping[str, str]) -> None:
        options = Options(given, "a streaming read", _OPTIONS)
        self._addresses = addresses_of(options)
        self._destination = parse_destination(options.required("destination", "orders"))
        self._cursor = options.required("cursor", "a-name-for-this-query")
        self._limit = options.count("maxOffsetsPerTrigger", DEFAULT_BATCH_SIZE)
        self._skip_lost = not options.flag("failOnDataLoss", True)
        self._take_over = options.flag("takeOver", False)
        self._splitting = Splitting(options)
        self._owner: str | None = None
        if len(self._cursor) > MAX_NAME:
            raise WrongOption(f"cursor is too long; use at most {MAX_NAME} characters")
        if len(self._addresses) > 1 and any(map(is_topic, members(self._destination))):
            raise WrongOption(
                "each group of a network may get a copy of a topic's message; read topics from one"
            )

    def initialOffset(self) -> dict[str, Any]:
        return INITIAL

    def getDefaultReadLimit(self) -> ReadLimit:
        return ReadMaxRows(self._limit)

    def prepareForTriggerAvailableNow(self) -> None:
        for group in self._groups.values():
            group.newest = group.caller.call(Newest(), Newest).number

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        last = self._attach(start)
        room = limit.max_rows if isinstance(limit, ReadMaxRows) else 2**61
        groups = list(self._groups.items())
        first = sum(each.stop for each in last.ranges.values()) % len(groups)
        ranges = dict(last.ranges)
        for place, (store, group) in enumerate(groups[first:] + groups[:first]):
            begin = group.standing.released
            if store in last.ranges:
                group.release(last.ranges[store].start)  # In case a commit was missed.
                begin = last.ranges[store].stop
            end = max(group.claim(begin - (-room // (len(groups) - place))), begin)
            room -= end - begin
            # With nothing new this is an empty batch, once, which makes Spark commit the last.
            ranges[store] = Range(group.standing.grip.incarnation, begin, end)
        if ranges == last.ranges:
            time.sleep(_IDLE_SECONDS)
        return Offset(self._owner, ranges).stored()

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> list[Share]:
        if start == end:  # An offset names its own batch, which would be read a second time.
            return []
        ranges, shares = self._attach(end).ranges, []
        for store, group in self._groups.items():
            if store not in ranges:
                continue
            incarnation, first, stop = ranges[store]
            group.ask(Plan(group.standing.grip, first, stop))
            size = self._splitting.size_for(stop - first)
            for at in range(first, stop, size):
                fetch = Fetch(self._cursor, incarnation, at, min(at + size, stop), self._skip_lost)
                shares.append(Share(group.url, store, [fetch]))
        return shares

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return read_share(self._addresses, partition)

    def commit(self, end: dict[str, Any]) -> None:
        for store, done in self._attach(end).ranges.items():
            if store in self._groups:
                self._groups[store].release(done.stop)

    def stop(self) -> None:
        for group in self.__dict__.pop("_groups", {}).values():
            group.caller.close()

    @cached_property
    def _groups(self) -> dict[str, _Group]:
        """By store id. Not made by the constructor, which also runs where nothing is read."""
        groups: dict[str, _Group] = {}
        for place, address in enumerate(self._addresses):
            caller = Caller(address)
            if groups.setdefault(caller.group, _Group(place, caller)).caller is not caller:
                raise WrongOption(
                    "two of the URLs name one group; join a group's brokers as failover:(a,b)"
                )
        return groups

    def _attach(self, stored: dict[str, Any]) -> Offset:
        offset = Offset.parse(stored)
        self._owner = offset.owner or self._owner or secrets.token_hex(16)
        for store, known in offset.ranges.items():
            if store not in self._groups and known.start < known.stop:
                raise WrongOption(
                    f"the checkpoint has a batch from store {store}, which url does not lead to; "
                    "restore the URL, or use a new checkpoint and a new output directory"
                )
        for store, group in self._groups.items():
            if group.attached is None:
                incarnation = offset.ranges[store].incarnation if store in offset.ranges else None
                cursor, owner = self._cursor, self._owner
                group.ask(Attach(cursor, self._destination, owner, incarnation, self._take_over))
        return offset
