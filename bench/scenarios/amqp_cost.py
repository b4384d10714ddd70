"""The broker's CPU time for one persistent 1 KB message in and out, by AMQP and by STOMP."""

import os
import subprocess
from functools import partial
from pathlib import Path

from bench.framework import Result
from tests.support.node import node_modules
from tests.support.stompload import stompload

SIZE, PAIRS, WINDOW = 1024, 4, 256


def cpu_seconds(broker):
    """User and system time, of all its threads."""
    fields = Path(f"/proc/{broker.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def by_amqp(broker, seconds):
    script = Path(__file__).parents[1] / "amqpload.js"
    command = ["node", script, *map(str, (broker.port, seconds, SIZE, PAIRS, WINDOW))]
    environment = os.environ | {"NODE_PATH": str(node_modules())}
    return int(subprocess.check_output(command, env=environment, timeout=seconds + 120))


def by_stomp(broker, seconds):
    workload = {"producers": PAIRS, "consumers": PAIRS, "window": WINDOW, "size": SIZE}
    return stompload(broker.port, seconds=seconds, idle=60, **workload)["received"]


def microseconds_each(load, broker, seconds):
    before = cpu_seconds(broker)
    messages = load(broker, seconds)
    return 1e6 * (cpu_seconds(broker) - before) / messages


def run(bench):
    with bench.group() as group:
        broker = group.start()
        loads = by_amqp, by_stomp
        for load in loads:
            load(broker, 1)
        measures = (partial(microseconds_each, load, broker, bench.seconds) for load in loads)
        name = f"AMQP, CPU time a message, {PAIRS} producers, {WINDOW} in flight each"
        yield Result(name, "µs", *bench.alternate(*measures), against="our STOMP")
