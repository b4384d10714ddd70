"""Persistent 1 KB messages through ActiveMQ's Java client, confirmed and consumed."""

import json
import subprocess
from functools import partial

from bench.throughput import contenders
from tests.support.brokers import HOST
from tests.support.stompload import ROOT

WORKLOADS = (
    ("JMS, 8 synchronous producers, 2 consumers", {"producers": 8, "consumers": 2}),
    ("JMS, transactions of 100", {"producers": 1, "consumers": 1, "batch": 100}),
)
CLIENT_WARMUP = 2  # Each sample has a new JVM for its client.


def load(workload, broker, seconds):
    options = {
        "url": f"tcp://{HOST}:{broker.openwire_port}",
        "pid": broker.pid,
        "seconds": seconds,
        "warmup": CLIENT_WARMUP,
        "idle": 60,
    }
    command = [ROOT / "tools" / "jmsload"]
    for key, value in (options | workload).items():
        command += [f"--{key}", str(value)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


def run(bench):
    with contenders(bench) as measure:
        for name, workload in WORKLOADS:
            yield from measure(partial(load, workload)).rates(name, 2)
