"""A 100 MB message and a compaction, each with a standby that must not take over."""

from bench.scale import LOAD, PATIENCE, sizes, wait_for_standby, watching, worst_stall
from tests.support.brokers import wait_until
from tests.support.stompload import Stompload, stompload


def huge_message(bench, size):
    with bench.group() as group:
        port, ledger = group.pair()[0].ports["stomp"], group.directory / "ledger"
        name = f"A message of {size // 10**6} MB"
        with watching(group) as waits:
            stompload(port, produce_only=True, count=1, size=size, ledger=ledger, idle=60)
            wait_for_standby(group)
        yield from worst_stall(f"{name}, sent", waits)
        with watching(group) as waits:
            stompload(port, consume_only=True, ledger=ledger, idle=60)
        yield from worst_stall(f"{name}, received", waits)


def compaction(bench, count):
    """A fifth of the messages stay, spread among the rest, so no segment empties by itself."""
    with bench.group() as group:
        master, _ = group.pair(store={"limit": "64MB"} if bench.quick else {})
        port, ledger = master.ports["stomp"], group.directory / "ledger"
        kept = LOAD | {"destination": "/queue/kept.", "ledger": ledger}
        first_segment = min((group.store / "segments").iterdir())

        def is_compacted():
            store = master.status()["store"]
            return not first_segment.exists() and store["used"] < 2 * store["live"] + (64 << 20)

        with watching(group) as waits:
            staying = Stompload(port, **kept | {"window": 100}, produce_only=True, count=count // 5)
            stompload(port, **LOAD, count=count - count // 5)
            assert staying.report()["confirmed"] == count // 5
            wait_until(is_compacted, "the compaction", PATIENCE / 10)
        stompload(port, **kept, consume_only=True)
        yield from worst_stall(f"Compacting {count:,} messages to a fifth", waits)


def run(bench):
    for size in sizes(bench, 100_000_000, quick=2_000_000):
        yield from huge_message(bench, size)
    for count in sizes(bench, 3_000_000, quick=60_000):
        yield from compaction(bench, count)
