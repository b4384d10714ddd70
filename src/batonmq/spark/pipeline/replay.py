"""Publishes again what the lake or a journal remembers."""

import os
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from batonmq.config.store_urls import is_database_url
from batonmq.journal.base import StoreError
from batonmq.model.destination import covers, members, parse_destination
from batonmq.model.errors import BatonError
from batonmq.spark.source.events import MISSING
from batonmq.spark.source.history import History
from batonmq.spark.source.rows import SINK_COLUMNS


@dataclass(frozen=True)
class Choice:
    destination: str | None = None
    since: int | None = None  # Milliseconds since 1970.
    until: int | None = None
    where: str | None = None


@dataclass(frozen=True)
class Share:
    """What was chosen of one destination."""

    destination: str
    messages: int
    first: int | None
    last: int | None


class Replay:
    def __init__(self, spark: SparkSession, place: str, choice: Choice) -> None:
        self.incomplete = False  # Segments of the journal are gone.
        history = _history_at(place)
        rows = self._from_journal(spark, history) if history else _from_lake(spark, place)
        self._rows = _chosen(rows, choice).persist()

    def shares(self) -> list[Share]:
        sent = F.unix_millis("timestamp")
        groups = self._rows.groupBy("destination").agg(F.count(F.lit(1)), F.min(sent), F.max(sent))
        return [Share(*row) for row in groups.orderBy("destination").collect()]

    def publish(self, options: dict[str, str]) -> None:
        """All or nothing, in the order in which they were first sent."""
        rows = self._rows
        rows = rows.orderBy("timestamp", *{"offset"}.intersection(rows.columns))
        rows = rows.select([name for name in SINK_COLUMNS if name in rows.columns])
        if "headers" in rows.columns:
            rows = rows.withColumn("headers", F.map_filter("headers", _is_kept))
        rows.drop("expiration").write.format("batonmq").mode("append").options(**options).save()

    def _from_journal(self, spark: SparkSession, history: History) -> DataFrame:
        reader = spark.read.format("batonmq-journal").options(**history.options())
        self.incomplete = not reader.load().where(F.col("event") == MISSING).isEmpty()
        queue = F.col("destination")
        is_topics = F.col("sentTo").contains("topic://") & ~queue.startswith("internal://")
        return (
            reader.load(bodies=True)
            .where(F.col("event").isin("enqueued", "copied"))
            # A topic's message is sent once, however many subscriptions it went to.
            .withColumn(
                "destination",
                F.when(is_topics, F.col("sentTo")).when(queue.startswith("queue://"), queue),
            )
            .where(queue.isNotNull())
            .withColumnRenamed("number", "offset")
            .dropDuplicates(["destination", "messageId", "timestamp"])
        )


def _history_at(place: str) -> History | None:
    if "://" in place and not is_database_url(place):
        return None
    try:
        return History.at(place)
    except StoreError:
        if not os.path.isdir(place):
            raise
        return None


def _from_lake(spark: SparkSession, place: str) -> DataFrame:
    rows = spark.read.parquet(place if "://" in place else os.path.abspath(place), mergeSchema=True)
    if lacking := [n for n in ("value", "destination", "timestamp") if n not in rows.columns]:
        raise BatonError(
            f"these Parquet files have no column {' or '.join(lacking)}; keep value, destination "
            "and timestamp in the pipeline's SQL, or replay from the store's archive"
        )
    return rows


def _chosen(rows: DataFrame, choice: Choice) -> DataFrame:
    sent = F.col("timestamp")
    if choice.since is not None:
        rows = rows.where(sent >= F.timestamp_millis(F.lit(choice.since)))
    if choice.until is not None:
        rows = rows.where(sent < F.timestamp_millis(F.lit(choice.until)))
    if choice.destination is not None:
        patterns = members(parse_destination(choice.destination))
        names = [name for (name,) in rows.select("destination").distinct().collect() if name]
        wanted = [
            name
            for name in names
            if any(covers(p, one) for p in patterns for one in members(parse_destination(name)))
        ]
        rows = rows.where(F.col("destination").isin(wanted))
    return rows if choice.where is None else rows.where(choice.where)


def _is_kept(name: Column, _: Column) -> Column:
    """These would make the broker hold a message back again."""
    return ~name.startswith("AMQ_SCHEDULED_")
