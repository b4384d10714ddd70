"""A pair holds 10 million messages while as many again pass, and then gives them all up."""

import time
from collections import deque
from functools import partial

from bench.framework import Result
from bench.scale import (
    LOAD,
    disk_bytes,
    resident_bytes,
    sizes,
    wait_for_standby,
    watching,
    worst_stall,
)
from tests.support.stompload import stompload

MB = 1 << 20
NEAR_MB = 32  # How far above its start memory or disk may end: one segment of the journal.
SETTLING_SECONDS = 30


class LoadedQueue:
    """Filled in lots and drained in the same lots, each checked against its own ledger."""

    def __init__(self, group):
        self._group, self.lots, self._made = group, deque(), 0

    def enqueue(self, count):
        self._made += 1
        self.lots.append(self._group.directory / f"lot{self._made}")
        return self._run(produce_only=True, count=count, ledger=self.lots[-1])

    def drain(self):
        return self._run(consume_only=True, leave_foreign=True, ledger=self.lots.popleft())

    def _run(self, **options):
        master = self._group.master()
        report = stompload(master.ports["stomp"], **LOAD, **options, pid=master.pid)
        wait_for_standby(self._group)
        return report


def rates(bench, name, long, short, lot):
    reports = bench.alternate(
        partial(long.enqueue, lot), partial(short.enqueue, lot), long.drain, short.drain
    )
    for work, both in (("enqueue", reports[:2]), ("drain", reports[2:])):
        speed, cpu = (
            [[report[key] for report in each] for each in both]
            for key in ("msgs_per_s", "cpu_us_per_msg")
        )
        yield Result(f"{name}: {work}", "msg/s", *speed, "a short queue", at_least=0.8)
        yield Result(f"{name}: {work}, CPU for each", "µs", *cpu, "a short queue")


def pass_through(name, group, count):
    """The traffic makes the master checkpoint the backlog, again and again."""
    checkpoints = group.store / "checkpoints"
    before = set(checkpoints.glob("*.ckpt"))
    with watching(group) as waits:
        while count > 0 or set(checkpoints.glob("*.ckpt")) <= before:
            port, some = group.master().ports["stomp"], max(count, 100_000)
            count -= stompload(port, **LOAD, count=some, destination="/queue/by.")["received"]
    yield from worst_stall(f"{name}, checkpoints under load", waits)


def footprint(group):
    master = group.master()
    (standby,) = (broker for broker in group.members if broker is not master)
    return {
        "master's memory": resident_bytes(master) / MB,
        "standby's memory": resident_bytes(standby) / MB,
        "disk": disk_bytes(group.store) / MB,
    }


def what_remains(name, group, start):
    give_up = time.monotonic() + SETTLING_SECONDS
    while True:
        end = footprint(group)
        if time.monotonic() > give_up or all(end[key] < start[key] + NEAR_MB / 2 for key in end):
            break
        time.sleep(0.5)
    for key, first in start.items():
        near = round(1 + NEAR_MB / first, 2)
        yield Result(f"{name}: {key}", "MB", [end[key]], [first], "at the start", at_most=near)


def fill_in_lots(bench, queue, count, lot):
    for _ in range(bench.rounds):
        queue.enqueue(lot)
    queue.enqueue(count - bench.rounds * lot)


def measure(bench, count, large, empty):
    name, lot = f"{count:,} queued", min(100_000, count // 10)
    long, start = LoadedQueue(large), footprint(large)
    fill_in_lots(bench, long, count, lot)
    loaded = footprint(large)
    for key in ("master's memory", "standby's memory"):
        each = (loaded[key] - start[key]) * MB / count
        yield Result(f"{name}: {key} for each", "B", [each], [64], "the limit", at_most=1)
    yield from rates(bench, name, long, LoadedQueue(empty), lot)
    yield from pass_through(name, large, count)
    while long.lots:
        long.drain()
    yield from what_remains(f"After {2 * count:,} have passed", large, start)


def run(bench):
    for count in sizes(bench, 10_000_000, quick=50_000):
        with bench.group() as large, bench.group() as empty:
            large.pair()
            empty.pair()
            yield from measure(bench, count, large, empty)
