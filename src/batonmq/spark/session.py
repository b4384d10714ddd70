"""Starts Spark for a command, without its noise, and turns its errors into one line."""

import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Final

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from batonmq.model.errors import BatonError
from batonmq.model.uri import hide_secrets
from batonmq.spark.home import SPARK_IS_BUNDLED, home_without_zips
from batonmq.spark.java import check_java

# For a job that is over before Java's optimising compiler has paid for itself.
SHORT_RUN: Final = {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}

_SETTINGS: Final = {
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}
_LOCAL_SETTINGS: Final = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
}
_LOGGERS: Final = ("py4j", "SQLQueryContextLogger", "DataFrameQueryContextLogger")
_OUR_ERROR = re.compile(r"^(?:[ |]*|.*: )batonmq\.[\w.]+: (.+)$", re.MULTILINE)
_SPARK_ERROR = re.compile(r"\[[A-Z_.]{5,}\] .+")
_JAVA_ERROR = re.compile(r"\b[\w.]+(?:Exception|Error): (.+)")
_MAX_LINE: Final = 600


@dataclass(frozen=True)
class Cluster:
    master: str = "local[*]"  # Any master URL, or sc://HOST:PORT for Spark Connect.
    settings: Mapping[str, str] = field(default_factory=dict)
    verbose: bool = False


@contextmanager
def spark_session(cluster: Cluster, name: str) -> Iterator[SparkSession]:
    """Spark's errors inside the `with` become `BatonError`s."""
    with ExitStack() as stack:
        log = None if cluster.verbose else stack.enter_context(tempfile.TemporaryFile())
        if log is not None:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            for logger in _LOGGERS:
                logging.getLogger(logger).disabled = True
        try:
            spark = _start(cluster, name, log, stack)
        except (PySparkException, Py4JError) as error:
            if log is not None:
                log.seek(0)
            said = "" if log is None else log.read(100_000).decode(errors="replace")
            # If the JVM has exited, only its own last words say why.
            cause = explain(said if _JAVA_ERROR.search(said) else str(error))
            raise BatonError(f"Spark did not start: {cause}; check --master and --conf") from None
        try:
            with plain_errors():
                yield spark
        finally:
            with suppress(PySparkException, Py4JError, OSError):
                spark.stop()


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JError) as error:
        raise BatonError(explain(str(error))) from None


def explain(text: str) -> str:
    """The cause, out of pages of Java and Python stack traces."""
    if ours := _OUR_ERROR.findall(text):
        return str(ours[-1])
    causes = _SPARK_ERROR.findall(text) or _JAVA_ERROR.findall(text) or text.strip().splitlines()
    cause = hide_secrets(causes[-1] if causes else "it gave no reason")
    return f"{cause.partition(' SQLSTATE:')[0][:_MAX_LINE]} (--verbose shows Spark's log)"


def _start(cluster: Cluster, name: str, log: IO[bytes] | None, stack: ExitStack) -> SparkSession:
    builder, settings = SparkSession.Builder().appName(name), dict(_SETTINGS)
    if cluster.master.startswith("sc://"):
        del settings["spark.ui.showConsoleProgress"]  # The server has decided that.
        builder = builder.remote(cluster.master)
        return builder.config(map={**settings, **cluster.settings}).getOrCreate()
    check_java()
    starting = ExitStack()
    if cluster.master.startswith("local"):
        settings |= _LOCAL_SETTINGS
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        if "spark.local.dir" not in cluster.settings:
            scratch = tempfile.TemporaryDirectory(prefix="spark-", ignore_cleanup_errors=True)
            settings["spark.local.dir"] = path = stack.enter_context(scratch)
            settings["spark.driver.defaultJavaOptions"] = f'"-Djava.io.tmpdir={path}"'
        python = os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        if SPARK_IS_BUNDLED and python == sys.executable and "SPARK_HOME" not in os.environ:
            os.environ["SPARK_HOME"] = stack.enter_context(home_without_zips())
            starting.callback(os.environ.pop, "SPARK_HOME")
    # The data source runs in a process of its own on the driver, which must have batonmq too.
    os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
    builder = builder.master(cluster.master).config(map={**settings, **cluster.settings})
    with starting, _children_writing_to(log):
        spark = builder.getOrCreate()
    if log is not None:
        spark.sparkContext.setLogLevel("OFF")
    return spark


@contextmanager
def _children_writing_to(log: IO[bytes] | None) -> Iterator[None]:
    """The JVM inherits our output when it starts, and keeps what it got."""
    if log is None:
        yield
        return
    sys.stdout.flush()
    saved = {number: os.dup(number) for number in (1, 2)}
    try:
        for number in saved:
            os.dup2(log.fileno(), number)
        yield
    finally:
        for number, copy in saved.items():
            os.dup2(copy, number)
            os.close(copy)
