"""A batch read: what queues hold, left where it is."""

from collections.abc import Iterator, Mapping
from typing import Final

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

from batonmq.model.destination import parse_destination
from batonmq.spark.source.caller import CONNECTION_OPTIONS, Caller, addresses_of
from batonmq.spark.source.options import Options
from batonmq.spark.source.reading import SPLIT_OPTIONS, Share, Splitting, read_share
from batonmq.wire.link.spark import Browse, Stretches, Survey

_OPTIONS: Final = (*CONNECTION_OPTIONS, *SPLIT_OPTIONS, "destination")


class BrowseReader(DataSourceReader):
    # No `pushFilters`: Spark reuses the filtered reader for later, unfiltered queries.

    def __init__(self, given: Mapping[str, str]) -> None:
        options = Options(given, "a batch read", _OPTIONS)
        self._addresses = addresses_of(options)
        self._destination = parse_destination(options.required("destination", "orders"))
        self._splitting = Splitting(options)

    def partitions(self) -> list[Share]:
        surveys: dict[str, tuple[int, list[tuple[Browse, int]]]] = {}
        for place, address in enumerate(self._addresses):
            with Caller(address) as caller:
                found = caller.call(Survey(self._destination), Stretches)
                surveys[caller.group] = place, found.stretches
        shares = []
        for store, (place, stretches) in surveys.items():
            size, room = self._splitting.size_for(sum(count for _, count in stretches)), 0
            for stretch, count in stretches:
                if room <= 0:
                    requests: list[Browse] = []
                    shares.append(Share(place, store, requests))
                    room = size
                requests.append(stretch)
                room -= count
        return shares

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return read_share(self._addresses, partition)
