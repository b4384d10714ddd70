"""Runs a pipeline: one stream, whose every batch goes to the sink and the quarantine.

Spark repeats a batch after a crash, so each write replaces, or yields to, that batch's last.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from batonmq.config.errors import ConfigError
from batonmq.model.errors import BatonError
from batonmq.spark.pipeline.decode import decoded, parse_schema
from batonmq.spark.pipeline.spec import Pipeline
from batonmq.spark.session import plain_errors
from batonmq.spark.source.caller import Address
from batonmq.spark.source.columns import MESSAGES, for_spark
from batonmq.spark.source.rows import RowMaker

_POLL_SECONDS: Final = 0.25
_COUNTS: Final = "batonmq"


@dataclass(frozen=True)
class Progress:
    """Of one batch."""

    batch: int
    messages: int
    quarantined: int
    seconds: float


def check_brokers(pipeline: Pipeline) -> None:
    for url in pipeline.source.url:
        Address(url, **pipeline.source.login()).check()
    if pipeline.sink.url is not None:
        Address(pipeline.sink.url, **pipeline.sink.login()).check()


def run_pipeline(
    spark: SparkSession,
    pipeline: Pipeline,
    report: Callable[[Progress], None],
    *,
    once: bool = False,
    take_over: bool = False,
) -> None:
    """Until interrupted, or with `once` until what was there at the start is done."""
    source, schema = pipeline.source, parse_schema(pipeline.decode)
    _rehearse(spark, pipeline, schema)
    messages = spark.readStream.format("batonmq").load(
        url="|".join(source.url),
        destination=",".join(source.destinations),
        cursor=pipeline.name,
        maxOffsetsPerTrigger=source.max_messages,
        takeOver=take_over,
        **source.login(),
    )
    counts = F.count(F.lit(1)).alias("messages"), F.count("reason").alias("quarantined")
    writer = (
        decoded(messages, pipeline.decode.format, schema)
        .observe(_COUNTS, *counts)
        .writeStream.foreachBatch(_Lander(pipeline))
        .option("checkpointLocation", pipeline.checkpoint)
    )
    every = f"{round(pipeline.every * 1000)} milliseconds"
    writer = writer.trigger(availableNow=True) if once else writer.trigger(processingTime=every)
    query, reported, ended = writer.start(), -1, False
    try:
        while not ended:
            time.sleep(_POLL_SECONDS)
            ended = not query.isActive
            if (last := query.lastProgress) is None or last.batchId <= reported:
                continue
            for step in query.recentProgress:
                if step.batchId > reported and (seen := step.observedMetrics.get(_COUNTS)):
                    total, bad = seen.asDict().get("values", seen)  # Spark Connect wraps the row.
                    reported = step.batchId
                    if total:
                        report(Progress(reported, total, bad, step.batchDuration / 1000))
        query.awaitTermination()  # Raises what ended it.
    finally:
        query.stop()


def _rehearse(spark: SparkSession, pipeline: Pipeline, schema: StructType | None) -> None:
    """Find mistakes before any message is claimed."""
    nothing = spark.createDataFrame([], for_spark(MESSAGES))
    try:
        with plain_errors():
            result = _transformed(decoded(nothing, pipeline.decode.format, schema), pipeline)
            if pipeline.sink.path:
                _dated(result).schema  # noqa: B018
            else:
                RowMaker(result.schema, pipeline.sink.destination)
    except BatonError as error:
        raise ConfigError(f"transform.sql: {error}") from None


def _transformed(batch: DataFrame, pipeline: Pipeline) -> DataFrame:
    good = batch.where(F.col("reason").isNull()).drop("reason")
    if pipeline.transform.sql is None:
        return good
    good.createOrReplaceTempView("messages")
    return batch.sparkSession.sql(pipeline.transform.sql)


def _dated(rows: DataFrame) -> DataFrame:
    columns = [name.lower() for name in rows.columns]
    if "batch" in columns:
        raise BatonError("the column name batch is taken; call yours something else")
    if "date" in columns:
        return rows
    if "timestamp" not in columns:
        raise BatonError("Parquet is partitioned by date; select a column named date or timestamp")
    return rows.withColumn("date", F.to_date("timestamp"))


class _Lander:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._query = ""

    def __call__(self, batch: DataFrame, number: int) -> None:
        pipeline, sink = self._pipeline, self._pipeline.sink
        batch.persist()
        try:
            # This reads every row, whatever the SQL goes on to do.
            [(total, bad)] = batch.select(F.count(F.lit(1)), F.count("reason")).collect()
            if not total:
                return
            query = self._query_id(batch.sparkSession)
            label = f"{query[:8]}-{number}"
            if bad:
                rejected = batch.where(F.col("reason").isNotNull()).drop("body")
                _replace_batch(rejected, pipeline.quarantine, label)
            if bad < total and sink.path:
                _replace_batch(_transformed(batch, pipeline), sink.path, label)
            elif bad < total:
                writer = _transformed(batch, pipeline).write.format("batonmq").mode("append")
                writer.options(url=sink.url, destination=sink.destination, **sink.login())
                writer.options(txnAppId=query, txnVersion=number).save()
        finally:
            batch.unpersist()

    def _query_id(self, spark: SparkSession) -> str:
        """New with each checkpoint, whose batch numbers start again."""
        if not self._query:
            lines = spark.read.text(f"{self._pipeline.checkpoint}/metadata").collect()
            self._query = json.loads(lines[0][0])["id"]
        return self._query


def _replace_batch(rows: DataFrame, path: str, label: str) -> None:
    writer = _dated(rows).withColumn("batch", F.lit(f"q{label}")).write.partitionBy("date", "batch")
    writer.option("partitionOverwriteMode", "dynamic").parquet(path, mode="overwrite")
