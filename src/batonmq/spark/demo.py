"""Spark's part in `batonmq demo`. It tells of each step in a line of JSON."""

import asyncio
import json
import os
import sys
from dataclasses import asdict

from pyspark.sql import functions as F

from batonmq.model.errors import BatonError
from batonmq.spark.audit.groups import find_groups
from batonmq.spark.audit.job import audit
from batonmq.spark.audit.tables import verdict
from batonmq.spark.pipeline.job import run_pipeline
from batonmq.spark.pipeline.spec import Pipeline, Sink, Source
from batonmq.spark.session import SHORT_RUN, Cluster, spark_session
from batonmq.spark.source.history import History


def _tell(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def _perform(url: str, queue: str, batch_size: str, directory: str) -> None:
    lake, checkpoint, quarantine, store, archive = (
        os.path.join(directory, name)
        for name in ("lake", "checkpoint", "quarantine", "store", "archive")
    )
    source = Source(url=(url,), destinations=(queue,), max_messages=int(batch_size))
    pipeline = Pipeline(
        name="demo",
        source=source,
        sink=Sink(path=lake),
        checkpoint=checkpoint,
        quarantine=quarantine,
    )
    with spark_session(Cluster(settings=SHORT_RUN), "batonmq demo") as spark:
        _tell(started=True)
        sys.stdin.readline()  # The orders have been sent.
        run_pipeline(spark, pipeline, lambda step: _tell(**asdict(step)), once=True)
        numbers = spark.read.parquet(lake).select(F.col("headers")["number"].alias("number"))
        [(rows, orders)] = numbers.select(F.count(F.lit(1)), F.count_distinct("number")).collect()
        _tell(rows=rows, orders=orders)
        report = audit(spark, asyncio.run(find_groups([History(store, archive)])), measured=False)
        _tell(balanced=report.balanced and not report.limits, verdict=verdict(report))


if __name__ == "__main__":
    try:
        _perform(*sys.argv[1:])
    except BatonError as error:
        _tell(error=str(error))
