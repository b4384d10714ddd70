"""From kill -9 of the master to the new master's first confirm."""

import signal
import time
from functools import partial

from bench.activemq import ActiveMq, first_confirm
from bench.framework import Result
from tests.support.brokers import wait_until
from tests.support.stompload import stompload

SMALL_BACKLOG = 1000
LOADING_TIME = 600


def takeover_ms(group):
    master = group.master()
    (standby,) = (broker for broker in group.members if broker is not master)
    wait_until(lambda: standby.status()["lag"] == 0, "the standby to catch up", LOADING_TIME)
    killed = time.monotonic()
    master.signal(signal.SIGKILL)
    confirmed = first_confirm(standby.ports["stomp"])
    master.wait()
    master.start()
    master.wait_for("standby", LOADING_TIME)
    return (confirmed - killed) * 1000


def cold_start_ms(bench):
    with ActiveMq(bench.scratch()) as peer:
        return peer.cold_start * 1000


def queue_up(group, count):
    port = group.master().ports["stomp"]
    stompload(port, produce_only=True, count=count, window=500, idle=60, timeout=LOADING_TIME)


def run(bench):
    backlog = 20_000 if bench.quick else 1_000_000
    with bench.group() as small, bench.group() as large:
        small.pair()
        queue_up(small, SMALL_BACKLOG)
        ours, cold = bench.alternate(
            partial(takeover_ms, small), partial(cold_start_ms, bench), rounds=2 * bench.rounds - 1
        )
        yield Result("Takeover after kill -9", "ms", ours, cold, "ActiveMQ cold start", at_most=0.1)

        large.pair()
        queue_up(large, backlog)
        (loaded,) = bench.alternate(partial(takeover_ms, large))
        name = f"Takeover with {backlog:,} queued"
        yield Result(name, "ms", loaded, cold, "ActiveMQ cold start", at_most=0.1)
        yield Result(name, "ms", loaded, ours, f"batonmq, {SMALL_BACKLOG:,} queued")
