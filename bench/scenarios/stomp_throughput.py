"""Persistent 1 KB STOMP messages, each confirmed, received and acknowledged."""

from functools import partial

from bench.activemq import ActiveMq
from bench.framework import Result
from tests.support.stompload import stompload

WORKLOADS = (
    ("STOMP, 1 synchronous producer", 1, {"producers": 1, "consumers": 1, "window": 1}),
    ("STOMP, 4 producers, 256 in flight each", 3, {"producers": 4, "consumers": 4, "window": 256}),
)


def rate(port, seconds, workload):
    return stompload(port, seconds=seconds, size=1024, idle=60, **workload)["msgs_per_s"]


def run(bench):
    with bench.group() as group, ActiveMq(bench.scratch()) as peer:
        master, _ = group.pair()  # The hot standby's work is part of the price.
        ports = master.ports["stomp"], peer.stomp_port
        for name, target, workload in WORKLOADS:
            rate(ports[0], 1, workload)
            rate(ports[1], bench.warmup, workload)
            samples = bench.alternate(*(partial(rate, p, bench.seconds, workload) for p in ports))
            yield Result(name, "msg/s", *samples, at_least=target)
