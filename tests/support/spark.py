"""One Spark session for all tests, and a stand-in for the order in which Spark calls a source."""

import atexit
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest import mock

import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyspark.sql.datasource import InputPartition
from pyspark.sql.types import StructType

from batonmq.cli.main import main
from batonmq.client import Client
from batonmq.spark.session import SHORT_RUN, Cluster, plain_errors, spark_session
from batonmq.spark.source.sink import BatchWriter
from batonmq.spark.source.stream import StreamReader

ON_SPARK = [pytest.mark.xdist_group("spark"), pytest.mark.timeout(600)]


@cache
def shared_session():
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(spark_session(Cluster("local[2,3]", SHORT_RUN), "tests"))


def pipeline_command(*arguments):
    """`batonmq pipeline ...` in this process, on the shared session."""

    @contextmanager
    def borrowed(*_):
        with plain_errors():
            yield shared_session()

    shared_session()
    with mock.patch("batonmq.spark.session.spark_session", borrowed), mock.patch("signal.signal"):
        return CliRunner().invoke(main, ["pipeline", *map(str, arguments)], catch_exceptions=False)


def send_numbers(url, destination, numbers, login=None, **options):
    with Client(url, **login or {}) as client:
        for number in numbers:
            client.send(destination, str(number), wait=False, **options)
        client.flush()


def numbers_in(messages):
    return [int(m["value"] if isinstance(m, dict) else m.body) for m in messages]


def rows_of(reader, partitions):
    partitions = partitions or [InputPartition(None)]  # As Spark does.
    return [row for part in partitions for batch in reader.read(part) for row in batch.to_pylist()]


class Driver:
    """Calls a reader as Spark does, one step at a time. Dropping it is a kill -9.

    `checkpoint` is the list of offsets that Spark has logged, and outlives the driver.
    """

    def __init__(self, url, checkpoint, **options):
        self.options = {"url": url, "destination": "orders", "cursor": "lake"} | options
        self.reader = StreamReader(self.options)
        self.checkpoint = checkpoint

    def _offset(self, back):
        offsets = [self.reader.initialOffset(), *self.checkpoint]
        return offsets[-back]

    def claim(self):
        return self.reader.latestOffset(self._offset(1), self.reader.getDefaultReadLimit())

    def log(self):
        """False if there is no new batch."""
        if (offset := self.claim()) == self._offset(1):
            return False
        self.checkpoint.append(offset)
        return True

    def commit_previous(self):
        if len(self.checkpoint) > 1:
            self.reader.commit(self._offset(2))

    def read(self):
        partitions = self.reader.partitions(self._offset(2), self._offset(1))
        return rows_of(StreamReader(self.options), partitions)

    def batch(self):
        if not self.log():
            return None
        self.commit_previous()
        return self.read()

    def run(self):
        """Every row until the stream is idle."""
        return [row for rows in iter(self.batch, None) for row in rows]


class Tasks:
    """Calls a batch writer as Spark does."""

    def __init__(self, url, **options):
        schema = StructType().add("value", "string")
        self.writer = BatchWriter({"url": url, "destination": "out"} | options, schema, False)

    def stage(self, numbers):
        return self.writer.write(iter([pa.record_batch({"value": list(map(str, numbers))})]))


@contextmanager
def refused(words):
    """Spark wraps an error in its own, so only the words can be checked."""
    with pytest.raises(Exception, match=words):
        yield
