"""1 KB messages from a queue to Parquet, on warm local Spark."""

import itertools
import os
import queue
import re
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import stomp

from batonmq.spark.session import Cluster, spark_session
from bench.activemq import ActiveMq
from bench.framework import Result
from tests.support.brokers import HOST
from tests.support.stompload import stompload

MESSAGES = 1_000_000
PEER_SHARE = 5  # ActiveMQ gets a fifth as many, or filling it would take most of the run.
PEER_BATCH = 25_000
PEER_ACK_EVERY = 100
HEAP = "1g"  # Less than the messages, so they cannot be passing through it whole.
MB = 1024 * 1024

_names = itertools.count()


def fill(port, count):
    prefix = f"/queue/spark{next(_names)}."
    options = {"size": 1024, "producers": 16, "window": 256, "idle": 60, "timeout": 900}
    stompload(port, count=count, destination=prefix, produce_only=True, **options)
    return f"{prefix}0"


def checked(spark, lake, count):
    if (found := spark.read.parquet(lake).count()) != count:
        raise AssertionError(f"{lake} has {found} rows of {count}")


def python_memory():
    """Resident in this process, and at its peak in the one that runs the source on the driver."""

    def of(process, field):
        return int(re.search(rf"{field}:\s+(\d+)", (process / "status").read_text())[1]) * 1024

    total = of(Path("/proc/self"), "VmRSS")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, TypeError):
            is_ours = os.getsid(int(process.name)) == os.getsid(0)
            if is_ours and b"streaming_source_runner" in (process / "cmdline").read_bytes():
                total += of(process, "VmHWM")
    return total


def live_heap(spark):
    java = spark.sparkContext._jvm.java.lang
    java.System.gc()
    return java.Runtime.getRuntime().totalMemory() - java.Runtime.getRuntime().freeMemory()


def land(spark, bench, broker, count):
    """Returns the seconds, the driver's megabytes and the directory."""
    name = fill(broker.ports["stomp"], count).removeprefix("/queue/")
    lake, checkpoint = str(bench.scratch()), str(bench.scratch())
    began, python = time.monotonic(), 0
    rows = spark.readStream.format("batonmq").load(url=broker.url, destination=name, cursor=name)
    query = rows.writeStream.trigger(availableNow=True).start(lake, checkpointLocation=checkpoint)
    while not query.awaitTermination(0.5):
        python = max(python, python_memory())
    seconds = time.monotonic() - began
    checked(spark, lake, count)
    return seconds, (python + live_heap(spark)) / MB, lake


def drain_by_hand(spark, bench, peer, count):
    """stomp.py receives while Spark writes the batch before.

    It acknowledges ahead of the write, which a crash would punish: ActiveMQ slows to a trickle
    when a whole batch is left unacknowledged.
    """
    destination, lake = fill(peer.stomp_port, count), str(bench.scratch())
    frames, received = queue.SimpleQueue(), itertools.count(1)

    class Listener(stomp.ConnectionListener):
        def on_message(self, frame):
            frames.put(frame)
            if next(received) % PEER_ACK_EVERY == 0:
                connection.ack(frame.headers["ack"])

    began = time.monotonic()
    connection = stomp.Connection12([(HOST, peer.stomp_port)], auto_decode=False)
    connection.set_listener("", Listener())
    connection.connect(wait=True)
    connection.subscribe(destination, "1", ack="client", headers={"activemq.prefetchSize": 2000})
    for done in range(0, count, PEER_BATCH):
        batch = [frames.get(timeout=60) for _ in range(min(PEER_BATCH, count - done))]
        columns = {"value": [frame.body for frame in batch]}
        for header in ("message-id", "timestamp", "destination"):
            columns[header] = [frame.headers[header] for frame in batch]
        spark.createDataFrame(pa.table(columns)).write.parquet(lake, mode="append")
    seconds = time.monotonic() - began
    connection.disconnect()
    checked(spark, lake, count)
    return seconds


def copy(spark, bench, lake):
    began = time.monotonic()
    spark.read.parquet(lake).write.parquet(str(bench.scratch()), mode="overwrite")
    return time.monotonic() - began


def run(bench):
    count = MESSAGES // 10 if bench.quick else MESSAGES
    tenth, peers = count // 10, count // PEER_SHARE
    with spark_session(Cluster(settings={"spark.driver.memory": HEAP}), "bench") as spark:
        with bench.group() as group:
            master, _ = group.pair()
            copy(spark, bench, land(spark, bench, master, tenth)[2])  # Warms Spark.
            small_seconds, small_memory, _ = land(spark, bench, master, tenth)
            seconds, memory, lake = land(spark, bench, master, count)
        limit = copy(spark, bench, lake)
        with ActiveMq(bench.scratch()) as peer:
            drain_by_hand(spark, bench, peer, peers // 4)
            by_hand = drain_by_hand(spark, bench, peer, peers)
    name, rate = f"Queue to Parquet, {count:,} messages", [count / seconds]
    yield Result(name, "msg/s", rate, [peers / by_hand], "ActiveMQ, stomp.py", at_least=3)
    yield Result(name, "msg/s", rate, [count / limit], "Parquet to Parquet")
    tenth_of_it = "a tenth of the data"
    yield Result(f"{name}: time", "s", [seconds], [small_seconds], tenth_of_it, at_most=12)
    yield Result(
        f"{name}: driver memory", "MB", [memory], [small_memory], tenth_of_it, at_most=1.25
    )
