"""A pair on PostgreSQL, against ActiveMQ's JDBC store and lease locker on the same server."""

import random
import time
from functools import partial

from bench.activemq import first_confirm
from bench.activemq_jdbc import LEASE_SECONDS, JdbcActiveMq
from bench.framework import Result
from bench.scenarios.takeover import takeover_ms
from tests.support.databases import PostgreSQL
from tests.support.stompload import stompload

AGAINST = "ActiveMQ, JDBC"
WORKLOADS = (
    ("PostgreSQL, 1 synchronous producer", None, {"producers": 1, "consumers": 1, "window": 1}),
    ("PostgreSQL, 16 synchronous producers", 3, {"producers": 16, "consumers": 4, "window": 1}),
)


def rate(port, seconds, workload):
    return stompload(port, seconds=seconds, idle=60, **workload)["msgs_per_s"]


def peer_takeover_ms(pair):
    master, standby = pair
    # The standby looks once a lease, so the result depends on when in that period the kill comes.
    time.sleep(random.uniform(0, LEASE_SECONDS))
    killed = time.monotonic()
    master.kill()
    confirmed = first_confirm(standby.stomp_port)
    master.start("standby")
    pair.reverse()
    return (confirmed - killed) * 1000


def run(bench):
    with (
        PostgreSQL() as database,
        bench.group() as group,
        JdbcActiveMq(bench.scratch(), database) as first,
        JdbcActiveMq(bench.scratch(), database) as second,
    ):
        master, _ = group.pair(store={"url": database.new_url()})
        first.start("master")
        second.start("standby")
        ports = master.ports["stomp"], first.stomp_port
        for name, target, workload in WORKLOADS:
            rate(ports[0], 1, workload)
            rate(ports[1], bench.warmup, workload)
            samples = bench.alternate(*(partial(rate, p, bench.seconds, workload) for p in ports))
            yield Result(name, "msg/s", *samples, AGAINST, at_least=target)

        samples = bench.alternate(
            partial(takeover_ms, group), partial(peer_takeover_ms, [first, second])
        )
        yield Result("PostgreSQL, takeover after kill -9", "ms", *samples, AGAINST, at_most=0.2)
