"""STOMP messages, each confirmed, received and acknowledged: persistent and 1 KB unless said."""

from functools import partial

from bench.throughput import contenders
from tests.support.stompload import stompload

ONE = {"producers": 1, "consumers": 1, "window": 1}
SIXTEEN = {"producers": 16, "consumers": 4, "window": 1}
PIPELINED = {"producers": 4, "consumers": 4, "queues": 4, "window": 256}
STEADY_RATE = 1000
OTHERS = (
    ("non-persistent", {"non_persistent": True}),
    ("100 B", {"size": 100}),
    ("100 KB", {"size": 100 * 1024, "window": 16, "prefetch": 100}),
)


def load(workload, broker, seconds):
    return stompload(broker.stomp_port, pid=broker.pid, seconds=seconds, idle=60, **workload)


def run(bench):
    with contenders(bench) as measure:
        yield from measure(partial(load, SIXTEEN)).rates("STOMP, 16 synchronous producers", 2)
        yield from measure(partial(load, ONE)).rates("STOMP, 1 synchronous producer", 1.3)
        pipelined = measure(partial(load, PIPELINED))
        yield from pipelined.rates("STOMP, 4 producers, 256 in flight each", 5)
        yield pipelined.result("Resident memory under that load", "rss_mb", "MB", at_most=1 / 3)

        steady = measure(partial(load, SIXTEEN | {"rate": STEADY_RATE}), with_standby=False)
        for what, key in (("confirm", "confirm_p99_us"), ("delivery", "e2e_p99_us")):
            yield steady.result(f"p99 to {what} at {STEADY_RATE:,} msg/s", key, "µs", at_most=1)
        for name, changes in OTHERS:
            reports = measure(partial(load, PIPELINED | changes), with_standby=False)
            yield from reports.rates(f"STOMP, 4 pipelined producers, {name}")
