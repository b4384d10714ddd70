"""A backlog of persistent 1 KB messages on one broker, consumed from another over a bridge."""

from functools import partial

from bench.activemq import ActiveMq
from bench.framework import Result
from tests.support.networks import to
from tests.support.stompload import stompload


def rate(bench, count, source_port, target_port):
    ledger = bench.scratch() / "ledger"
    load = {"ledger": ledger, "idle": 60, "timeout": 600}
    stompload(source_port, produce_only=True, count=count, producers=4, window=256, **load)
    return stompload(target_port, consume_only=True, **load)["msgs_per_s"]


def run(bench):
    count = 2000 if bench.quick else 20_000
    with (
        bench.group() as near,
        bench.group() as far,
        ActiveMq(bench.scratch(), PEER_NAME="far") as peer_far,
        ActiveMq(bench.scratch(), PEER_BRIDGE_PORT=str(peer_far.openwire_port)) as peer_near,
    ):
        target = far.start("far")
        source = near.start("near", network=[to(target)])
        ours = partial(rate, bench, count, source.ports["stomp"], target.ports["stomp"])
        theirs = partial(rate, bench, count, peer_near.stomp_port, peer_far.stomp_port)
        bench.alternate(ours, theirs, rounds=1 if bench.quick else 2)  # To warm up.
        yield Result("Across a bridge", "msg/s", *bench.alternate(ours, theirs), at_least=3)
