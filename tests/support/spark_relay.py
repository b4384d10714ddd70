"""Two queries, queue to Parquet and Parquet to queue. As a program, it runs them on a cluster."""

import sys
import time
from pathlib import Path

import pyspark

from batonmq.spark.session import SHORT_RUN, Cluster, spark_session

BATCH_SIZE = 150


def failing_once(rows, marks):
    """One task fails after passing its rows on. Batch N waits while the file `hold-N` exists."""

    def relay(batches):
        yield from batches
        Path(marks, f"executor-{Path.cwd().name}").touch()
        task = pyspark.TaskContext.get()
        batch = task.getLocalProperty("streaming.sql.batchId")
        if task.partitionId() == task.attemptNumber() == 0 and batch == "0":
            Path(marks, "retried").touch()
            raise RuntimeError("a planted failure")
        Path(marks, f"reached-{batch}").touch()
        while Path(marks, f"hold-{batch}").exists():
            time.sleep(0.05)

    return rows.mapInArrow(relay, rows.schema)


def into_parquet(spark, url, directory):
    options = {"maxOffsetsPerTrigger": BATCH_SIZE, "minPartitions": 2}
    rows = spark.readStream.format("batonmq").load(
        url=url, destination="orders", cursor="lake", **options
    )
    writer = failing_once(rows, f"{directory}/reading").writeStream.trigger(availableNow=True)
    return writer.start(f"{directory}/lake", checkpointLocation=f"{directory}/into")


def out_of_parquet(spark, url, directory):
    lake = f"{directory}/lake"
    reader = spark.readStream.schema(spark.read.parquet(lake).schema)
    rows = reader.option("maxFilesPerTrigger", 8).parquet(lake)
    writer = failing_once(rows, f"{directory}/writing").writeStream.trigger(availableNow=True)
    return writer.start(
        format="batonmq", url=url, destination="out", checkpointLocation=f"{directory}/out-of"
    )


if __name__ == "__main__":
    url, directory = sys.argv[1:]
    settings = SHORT_RUN | {
        "spark.executor.extraJavaOptions": SHORT_RUN["spark.driver.extraJavaOptions"],
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
        "spark.cores.max": "2",
    }
    with spark_session(
        Cluster("local-cluster[2,1,1024]", settings, verbose=True), "relay"
    ) as spark:
        into_parquet(spark, url, directory).awaitTermination()
