"""Persistent 1 KB messages through ActiveMQ's Java client, confirmed and consumed."""

import json
import subprocess
from functools import partial

from bench.activemq import ActiveMq
from bench.framework import Result
from tests.support.brokers import HOST
from tests.support.stompload import ROOT

WORKLOADS = (
    ("JMS, 8 synchronous producers, 2 consumers", {"producers": 8, "consumers": 2}),
    ("JMS, transactions of 100", {"producers": 1, "consumers": 1, "batch": 100}),
)
CLIENT_WARMUP = 2  # Each sample has a new JVM for its client.


def rate(port, seconds, workload):
    options = {
        "url": f"tcp://{HOST}:{port}",
        "seconds": seconds,
        "warmup": CLIENT_WARMUP,
        "idle": 60,
    }
    command = [ROOT / "tools" / "jmsload"]
    for key, value in (options | workload).items():
        command += [f"--{key}", str(value)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output)["msgs_per_s"]


def run(bench):
    with bench.group() as group, ActiveMq(bench.scratch()) as peer:
        master, _ = group.pair()  # The hot standby's work is part of the price.
        ports = master.port, peer.openwire_port
        for name, workload in WORKLOADS:
            rate(peer.openwire_port, bench.warmup, workload)
            samples = bench.alternate(*(partial(rate, p, bench.seconds, workload) for p in ports))
            yield Result(name, "msg/s", *samples)
