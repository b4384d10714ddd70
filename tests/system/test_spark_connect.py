"""The real `batonmq pipeline` command, against a Spark Connect server."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from batonmq.cli.processes import COMMAND
from batonmq.spark.home import home_without_zips
from batonmq.spark.session import SHORT_RUN
from tests.support.brokers import HOST, batonmq, free_port, wait_until
from tests.support.queues import depth
from tests.support.spark import ON_SPARK, send_numbers

pytestmark = ON_SPARK


@pytest.fixture
def home():
    with home_without_zips() as made:
        yield Path(made)


@pytest.fixture
def remote(tmp_path, home):
    port = free_port()
    settings = SHORT_RUN | {
        "spark.connect.grpc.binding.address": HOST,
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.local.dir": tmp_path,
    }
    command = [home / "bin" / "spark-submit", "--master", "local[2]"]
    command += [part for pair in settings.items() for part in ("--conf", "{}={}".format(*pair))]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    environment = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": HOST,
        "PYSPARK_PYTHON": sys.executable,
    }
    server = subprocess.Popen(
        command, env=os.environ | environment, cwd=tmp_path, start_new_session=True
    )

    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    try:
        wait_until(is_listening, "Spark Connect", 300)
        yield f"sc://{HOST}:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_a_pipeline_runs_until_interrupted_and_says_only_its_progress(broker, remote, tmp_path):
    file = tmp_path / "pipeline.toml"
    file.write_text(f"""
        name = "numbers"
        every = "200ms"
        source = {{ url = "{broker.url}", destinations = "orders" }}
        decode.format = "text"
        transform.sql = "SELECT int(body) AS number, timestamp FROM messages"
        sink.path = "lake"
    """)
    send_numbers(broker.url, "orders", range(5))
    command = [*COMMAND, "pipeline", "run", file, "--master", remote]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        try:
            assert job.stdout.readline().startswith("batch 0: 5 messages")
            send_numbers(broker.url, "orders", [5])
            assert ": 1 messages" in job.stdout.readline()
            wait_until(lambda: depth(broker, "queue://orders") == 0, "the tail to be released", 120)
        finally:
            job.terminate()
        assert job.stdout.read() == f"6 messages went to {tmp_path / 'lake'}.\n"
    assert job.returncode == 0
    numbers = pyarrow.parquet.read_table(tmp_path / "lake")["number"].to_pylist()
    assert sorted(numbers) == [*range(6)]

    result = batonmq("pipeline", "audit", broker.config_path, "--master", remote, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("6 messages, none lost and none doubled.\n")
