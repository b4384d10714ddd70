"""Spark imports every package named `pyspark_*`, and registers its `DefaultSource`."""

from batonmq.spark.source.formats import JournalSource as DefaultSource

__all__ = ["DefaultSource"]
