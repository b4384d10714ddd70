"""What the stream and the browse share: cutting a range into tasks, and reading one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql.datasource import InputPartition

from batonmq.spark.source.caller import Address, Caller
from batonmq.spark.source.columns import batch_of
from batonmq.spark.source.options import Options
from batonmq.wire.link.spark import Browse, Fetch, Records

SPLIT_OPTIONS: Final = ("minPartitions", "maxRecordsPerPartition")
DEFAULT_PARTITION_SIZE: Final = 125_000
_WORTH_A_TASK: Final = 10_000
_USUAL_PARTITIONS: Final = 2


class Splitting:
    def __init__(self, options: Options) -> None:
        self._least = options.count("minPartitions", 0)
        self._most = options.count("maxRecordsPerPartition", DEFAULT_PARTITION_SIZE)

    def size_for(self, total: int) -> int:
        """How many of `total` messages go to one task."""
        least = self._least or min(total // _WORTH_A_TASK + 1, _USUAL_PARTITIONS)
        return max(-(-total // max(least, -(-total // self._most))), 1)


@dataclass
class Share(InputPartition):
    """One task's work."""

    url: int  # Its place among the URLs, which hold no password this way.
    store: str
    requests: list[Fetch] | list[Browse]


def read_share(addresses: list[Address], share: InputPartition) -> Iterator[pa.RecordBatch]:
    if not isinstance(share, Share):  # Spark makes up a blank one when there are none.
        return
    with Caller(addresses[share.url], share.store) as caller:
        for request in share.requests:
            caller.send(request)
            more = True
            while more:
                records = caller.receive(Records)
                if more := records.resume < request.stop:
                    caller.send(replace(request, start=records.resume))  # Read while we decode.
                if records.offsets:
                    yield batch_of(records, share.store)
