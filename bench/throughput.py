"""One workload on batonmq alone, on batonmq with its standby, and on ActiveMQ, taking turns."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from bench.activemq import ActiveMq
from bench.framework import Result


@dataclass(frozen=True)
class Contender:
    pid: int
    stomp_port: int
    openwire_port: int


@dataclass(frozen=True)
class Reports:
    """The load tool's report of each round."""

    alone: list[dict]
    paired: list[dict]
    peer: list[dict]

    def result(self, name, key, unit, **target):
        ours, theirs = ([report[key] for report in each] for each in (self.alone, self.peer))
        return Result(name, unit, ours, theirs, **target)

    def rates(self, name, at_least=None):
        rate = self.result(name, "msgs_per_s", "msg/s", at_least=at_least)
        yield rate
        if self.paired:
            paired = [report["msgs_per_s"] for report in self.paired]
            yield Result(f"{name}, with a standby", "msg/s", paired, rate.theirs)
        yield self.result(f"{name}: CPU for each", "cpu_us_per_msg", "µs")


@contextmanager
def contenders(bench):
    """Yields `measure(load)`, where `load(contender, seconds)` returns a load tool's report."""
    with bench.group() as single, bench.group() as pair, ActiveMq(bench.scratch()) as activemq:
        alone, paired = (
            Contender(broker.pid, broker.ports["stomp"], broker.port)
            for broker in (single.start(), pair.pair()[0])
        )
        peer = Contender(activemq.pid, activemq.stomp_port, activemq.openwire_port)
        warmups = iter([bench.warmup])

        def measure(load, *, with_standby=True):
            load(peer, next(warmups, max(bench.warmup // 4, 1)))
            chosen = (alone, paired, peer) if with_standby else (alone, peer)
            ours, *middle, theirs = bench.alternate(
                *(partial(load, each, bench.seconds / 2) for each in chosen),
                rounds=2 * bench.rounds - 1,  # The host's speed wanders, so turns are short.
            )
            return Reports(ours, middle[0] if middle else [], theirs)

        yield measure
