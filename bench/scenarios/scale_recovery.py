"""The wait for the first confirm after kill -9 on a long backlog: a restart, and a takeover."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.activemq import ActiveMq, first_confirm
from bench.framework import Result
from bench.scale import fill, sizes
from bench.scenarios.takeover import takeover_ms


def load_ours(broker, count):
    broker.start()
    broker.wait_for("master", 600)
    fill(broker.ports["stomp"], count)
    broker.kill()  # At once, so that it has no quiet moment to prepare in.


def load_theirs(directory, count):
    with ActiveMq(directory) as peer:
        fill(peer.stomp_port, count)


def ours_s(broker, count):
    started = time.monotonic()
    broker.start()
    seconds = first_confirm(broker.ports["stomp"]) - started
    assert broker.status()["messages"] > count
    broker.kill()
    return seconds


def theirs_s(directory):
    with ActiveMq(directory) as peer:
        return peer.cold_start


def takeovers(bench, loaded):
    for broker, role in zip(loaded.members, ("master", "standby"), strict=True):
        broker.start()
        broker.wait_for(role, 600)
    with bench.group() as empty:
        empty.pair()
        samples = bench.alternate(
            partial(takeover_ms, loaded), partial(takeover_ms, empty), rounds=2 * bench.rounds - 1
        )
    loaded.close()
    return samples


def run(bench):
    with bench.group() as group:
        broker, directory, held = group.add("a"), bench.scratch(), 0
        group.add("b")
        for count in sizes(bench, 10_000_000, quick=20_000):
            with ThreadPoolExecutor(1) as threads:
                loading = threads.submit(load_theirs, directory, count - held)
                load_ours(broker, count - held)
                loading.result()
            held, name = count, f"{count:,} queued"
            samples = bench.alternate(partial(ours_s, broker, count), partial(theirs_s, directory))
            yield Result(f"{name}: cold start", "s", *samples, at_most=1)
            samples = takeovers(bench, group)
            yield Result(f"{name}: takeover", "ms", *samples, "an empty store", at_most=2)
