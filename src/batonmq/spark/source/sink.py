"""Writes: each attempt of a task stages its rows, and the driver publishes those that Spark chose.

Spark builds a new writer for each step of a stream, so the steps share nothing but messages.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import (
    DataSourceArrowWriter,
    DataSourceStreamArrowWriter,
    WriterCommitMessage,
)
from pyspark.sql.types import StructType

from batonmq.client.errors import NotConnected
from batonmq.model.destination import parse_destination
from batonmq.model.errors import BatonError
from batonmq.spark.source.caller import CONNECTION_OPTIONS, Caller, addresses_of
from batonmq.spark.source.options import Options, WrongOption
from batonmq.spark.source.rows import RowMaker
from batonmq.wire.link.spark import MAX_NAME, Discard, Done, Publish, Stage, Write

_OPTIONS: Final = (*CONNECTION_OPTIONS, "destination")
_BATCH_OPTIONS: Final = (*_OPTIONS, "txnAppId", "txnVersion")


@dataclass
class Staged(WriterCommitMessage):
    stage: str
    parts: int
    write: Write | None


class _Sink:
    def __init__(self, options: Options, schema: StructType) -> None:
        self._address, *others = addresses_of(options)
        if others:
            raise WrongOption("a write goes to one group; give one URL")
        destination = options.get("destination")
        self._rows = RowMaker(schema, destination and parse_destination(destination))

    def stage(self, batches: Iterator[pa.RecordBatch], write: Write | None) -> Staged:
        staged = Staged(secrets.token_hex(16), 0, write)
        try:
            with Caller(self._address) as caller:
                for rows in (part for batch in batches for part in self._rows.parts(batch)):
                    if staged.parts:
                        caller.receive(Done)
                    caller.send(Stage(staged.stage, staged.parts, write, rows))
                    staged.parts += 1
                if staged.parts:
                    caller.receive(Done)
        except NotConnected:
            raise
        except Exception:
            self.discard([staged])  # Spark tells `abort` nothing of a task that failed.
            raise
        return staged

    def publish(self, messages: Sequence[Any]) -> None:
        if stages := [(each.stage, each.parts) for each in messages if each.parts]:
            with Caller(self._address) as caller:
                caller.call(Publish(messages[0].write, stages), Done)

    def discard(self, messages: Sequence[Any]) -> None:
        """What this misses, the broker sweeps away later."""
        if stages := [each.stage for each in messages if each is not None and each.parts]:
            with suppress(BatonError), Caller(self._address) as caller:
                caller.call(Discard(stages), Done)


class BatchWriter(DataSourceArrowWriter):
    def __init__(self, given: Mapping[str, str], schema: StructType, overwrite: bool) -> None:
        if overwrite:
            raise WrongOption('a destination cannot be overwritten; use .mode("append")')
        options = Options(given, "a batch write", _BATCH_OPTIONS)
        self._sink = _Sink(options, schema)
        self._write = None
        if options.get("txnAppId") or options.get("txnVersion"):
            series = options.required("txnAppId", "a-name-for-these-writes")
            options.required("txnVersion", "0")
            if len(series) > MAX_NAME:
                raise WrongOption(f"txnAppId is too long; use at most {MAX_NAME} characters")
            self._write = Write(series, options.count("txnVersion", 0, least=0))

    def write(self, iterator: Iterator[pa.RecordBatch]) -> Staged:
        return self._sink.stage(iterator, self._write)

    def commit(self, messages: Sequence[Any]) -> None:
        self._sink.publish(messages)

    def abort(self, messages: Sequence[Any]) -> None:
        self._sink.discard(messages)


class StreamWriter(DataSourceStreamArrowWriter):
    def __init__(self, given: Mapping[str, str], schema: StructType) -> None:
        self._sink = _Sink(Options(given, "a streaming write", _OPTIONS), schema)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> Staged:
        return self._sink.stage(iterator, _this_batch())

    def commit(self, messages: Sequence[Any], batchId: int) -> None:
        self._sink.publish(messages)

    def abort(self, messages: Sequence[Any], batchId: int) -> None:
        self._sink.discard(messages)


def _this_batch() -> Write:
    """The query's id lasts exactly as long as its checkpoint, and so as its batch numbers."""
    task = TaskContext.get()
    query = task and task.getLocalProperty("sql.streaming.queryId")
    batch = task and task.getLocalProperty("streaming.sql.batchId")
    if not query or not batch:
        raise BatonError(
            "this Spark does not tell a task its query and batch, so a replay could double "
            "messages; use foreachBatch with txnAppId and txnVersion"
        )
    return Write(query, int(batch))
