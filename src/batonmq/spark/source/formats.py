"""What Spark registers. Every session imports this, so the rest is imported on first use."""

from pyspark.sql.datasource import (
    DataSource,
    DataSourceReader,
    DataSourceStreamReader,
    DataSourceStreamWriter,
    DataSourceWriter,
)
from pyspark.sql.types import StructType


class BrokerSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "batonmq"

    def schema(self) -> StructType:
        from batonmq.spark.source.columns import MESSAGES, for_spark

        return for_spark(MESSAGES)

    def reader(self, schema: StructType) -> DataSourceReader:
        from batonmq.spark.source.browse import BrowseReader

        self._check(schema)
        return BrowseReader(self.options)

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        from batonmq.spark.source.stream import StreamReader

        self._check(schema)
        return StreamReader(self.options)

    def writer(self, schema: StructType, overwrite: bool) -> DataSourceWriter:
        from batonmq.spark.source.sink import BatchWriter

        return BatchWriter(self.options, schema, overwrite)

    def streamWriter(self, schema: StructType, overwrite: bool) -> DataSourceStreamWriter:
        from batonmq.spark.source.sink import StreamWriter

        return StreamWriter(self.options, schema)

    def _check(self, schema: StructType) -> None:
        from batonmq.spark.source.columns import check_own_schema

        check_own_schema(schema, self.schema())


class JournalSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "batonmq-journal"

    def schema(self) -> StructType:
        from batonmq.spark.source.columns import for_spark
        from batonmq.spark.source.journal import JournalReader

        return for_spark(JournalReader(self.options).schema)

    def reader(self, schema: StructType) -> DataSourceReader:
        from batonmq.spark.source.columns import check_own_schema
        from batonmq.spark.source.journal import JournalReader

        check_own_schema(schema, self.schema())
        return JournalReader(self.options)
