"""Spark imports every package named `pyspark_*`, and registers its `DefaultSource`."""

from batonmq.spark.source.formats import BrokerSource as DefaultSource

__all__ = ["DefaultSource"]
