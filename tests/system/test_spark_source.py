"""The data source `batonmq` under real Spark."""

import os
import signal
import subprocess
import sys

from batonmq.client import Client
from tests.support import spark_relay
from tests.support.brokers import wait_until
from tests.support.queues import depth, drain
from tests.support.spark import ON_SPARK, numbers_in, refused, send_numbers, shared_session

pytestmark = ON_SPARK
ORDERS = "queue://orders"


def consume_some(url, count):
    with Client(url) as client:
        subscription = client.subscribe("orders", prefetch=1)
        taken = []
        for _ in range(count):
            message = subscription.receive(60)
            assert client.ack(message, wait=True)
            taken.append(int(message.body))
        return taken


def kill_master_during(brokers, marks, batch):
    wait_until((marks / f"reached-{batch}").exists, f"batch {batch}", 200)
    victim = brokers.master()
    victim.kill()
    (marks / f"hold-{batch}").unlink()
    brokers.master()
    victim.start()
    victim.wait_for("standby")


def test_queue_to_parquet_to_queue_is_exactly_once_whatever_is_killed(brokers, tmp_path):
    """The first driver has a cluster of two executor processes. The second is the shared one."""
    brokers.pair()
    url, total = brokers.url, 900
    send_numbers(url, "orders", range(total))

    def has(path):
        assert driver.poll() is None or driver.returncode == -signal.SIGKILL
        return (tmp_path / path).exists()

    reading, writing = tmp_path / "reading", tmp_path / "writing"
    for hold in (reading / "hold-0", reading / "hold-2", reading / "hold-3", writing / "hold-0"):
        hold.parent.mkdir(exist_ok=True)
        hold.touch()

    command = [sys.executable, spark_relay.__file__, url, tmp_path]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    driver = subprocess.Popen(command, start_new_session=True, cwd=tmp_path, env=environment)
    try:
        spark = shared_session()
        wait_until(lambda: has("reading/reached-0"), "the first batch", 400)
        taken = consume_some(url, 100)
        (reading / "hold-0").unlink()
        wait_until(lambda: has("reading/reached-2"), "the third batch", 300)
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()
        (reading / "hold-2").unlink()
    assert {path.name for path in reading.glob("executor-*")} == {"executor-0", "executor-1"}
    assert has("into/offsets/2") and not has("into/commits/2")

    query = spark_relay.into_parquet(spark, url, tmp_path)
    kill_master_during(brokers, reading, 3)
    query.awaitTermination()
    assert depth(brokers.master(), ORDERS) == 0

    query = spark_relay.out_of_parquet(spark, url, tmp_path)
    kill_master_during(brokers, writing, 0)
    query.awaitTermination()
    # As if the driver had died between the sink's commit and its own.
    for last in (tmp_path / "out-of" / "commits").glob("*1*"):
        last.unlink()
    spark_relay.out_of_parquet(spark, url, tmp_path).awaitTermination()

    assert has("reading/retried") and has("writing/retried") and has("out-of/commits/1")
    assert sorted(numbers_in(drain(url, "out")) + taken) == [*range(total)]
    assert depth(brokers.master(), "internal://staged") == 0


def test_a_new_checkpoint_cannot_lose_messages(broker, tmp_path):
    def land(checkpoint, lake, **options):
        reader = shared_session().readStream.format("batonmq")
        rows = reader.load(url=broker.url, destination="orders", cursor="lake", **options)
        writer = rows.writeStream.trigger(availableNow=True)
        where = {"path": str(tmp_path / lake), "checkpointLocation": str(tmp_path / checkpoint)}
        writer.start(**where).awaitTermination()

    send_numbers(broker.url, "orders", range(5))
    land("first", "lake")
    send_numbers(broker.url, "orders", range(5, 55))
    with refused("belongs to a query with another checkpoint"):
        land("second", "lake")
    with refused("old output directory"):
        land("third", "lake", takeOver=True)
    assert depth(broker, ORDERS) == 50
    land("fourth", "new-lake", takeOver=True)
    rows = shared_session().read.parquet(str(tmp_path / "new-lake")).collect()
    assert sorted(int(row.value) for row in rows) == [*range(5, 55)]


def test_what_is_written_is_browsed_with_every_field_and_stays(broker):
    spark = shared_session()
    written = spark.sql("""
        SELECT '{"n":1}' AS value, 'map' AS bodyType, 'g' AS key, 7 AS priority,
            map('total', '12', 'note', 'é') AS headers, map('total', 'int') AS headerTypes,
            'c' AS correlationId, 'queue://r' AS replyTo, 'queue://orders' AS destination,
            't' AS type, 'text/x' AS contentType, TIMESTAMP '2100-01-01' AS expiration
    """)
    written.write.format("batonmq").mode("append").save(url=broker.url)
    send_numbers(broker.url, "orders", range(9))
    browsed = spark.read.format("batonmq").load(url=broker.url, destination="orders")
    [row] = browsed.where("priority = 7").collect()
    as_read = {"value": b'{"n":1}', "key": b"g"}
    assert {name: row[name] for name in written.columns} == written.first().asDict() | as_read
    assert browsed.count() == depth(broker, ORDERS) == 10
    with refused("did you mean destination"):
        spark.read.format("batonmq").load(url=broker.url, destinaton="orders").count()
