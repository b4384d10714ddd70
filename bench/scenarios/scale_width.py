"""10,000 idle connections, 10,000 destinations, and a topic with 1,000 subscribers."""

import resource
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from bench.activemq import ActiveMq
from bench.framework import Result
from bench.scale import LOAD, Stomp, resident_bytes, send_frame, sizes, watching, worst_stall
from bench.scenarios.takeover import takeover_ms
from tests.support.stompload import stompload

ROOMY = ["stomp?maximumConnections=20000"]
BURST = 20  # Messages published before their deliveries are collected.
FLOOD = 1000


def rate(bench, group):
    port = group.master().ports["stomp"]
    return stompload(port, **LOAD, seconds=bench.seconds / 2)["msgs_per_s"]


@contextmanager
def connected(port, count):
    with ExitStack() as stack:
        yield [stack.enter_context(Stomp(port)) for _ in range(count)]


def costs(bench, name, crowded, plain, grown):
    yield Result(f"{name}: memory", "MB", [grown[1] / 2**20], [grown[0] / 2**20], "with none")
    with watching(crowded) as waits, watching(plain):
        samples = bench.alternate(partial(rate, bench, crowded), partial(rate, bench, plain))
    yield Result(f"{name}: a busy queue beside them", "msg/s", *samples, "with none", at_least=0.8)
    yield from worst_stall(name, waits)


def idle_connections(bench, count, crowded, plain):
    master = crowded.master()
    before = resident_bytes(master)
    with connected(master.ports["stomp"], count) as clients:
        grown = before, resident_bytes(master)
        yield from costs(bench, f"{count:,} idle connections", crowded, plain, grown)
        for client in clients:  # Each is still served.
            client.commit()


def destinations(bench, count, crowded, plain):
    master, name = crowded.master(), f"{count:,} queues"
    before = resident_bytes(master)
    with Stomp(master.ports["stomp"]) as client:
        for number in range(count):
            client.socket.sendall(send_frame(f"/queue/wide.{number}"))
        client.commit()
    yield from costs(bench, name, crowded, plain, (before, resident_bytes(master)))
    samples = bench.alternate(partial(takeover_ms, crowded), partial(takeover_ms, plain))
    yield Result(f"{name}: takeover", "ms", *samples, "with none")
    assert crowded.master().status()["messages"] >= count


def deliveries_per_s(port, count, seconds, burst=BURST):
    with connected(port, count) as subscribers, Stomp(port) as publisher:
        for subscriber in subscribers:
            subscriber.socket.sendall(b"SUBSCRIBE\nid:0\ndestination:/topic/all\nreceipt:s\n\n\0")
            subscriber.expect(b"RECEIPT\n")
        began, published = time.monotonic(), 0
        while time.monotonic() < began + seconds:
            publisher.socket.sendall(send_frame("/topic/all", "receipt:p\n") * burst)
            publisher.expect(b"RECEIPT\n", burst)
            for subscriber in subscribers:
                subscriber.expect(b"MESSAGE\n", burst)
            published += burst
        return published * count / (time.monotonic() - began)


def topics(bench):
    with bench.group() as group, ActiveMq(bench.scratch()) as peer:
        master, _ = group.pair(listen=ROOMY)
        deliveries_per_s(peer.stomp_port, 100, bench.warmup / 2)
        for count in sizes(bench, 1000, quick=20):
            ours, theirs = (
                partial(deliveries_per_s, port, count, bench.seconds / 2)
                for port in (master.ports["stomp"], peer.stomp_port)
            )
            name = f"A topic with {count:,} subscribers"
            with watching(group) as waits:
                samples = bench.alternate(ours, theirs)
            yield Result(name, "deliveries/s", *samples)
            yield from worst_stall(name, waits)
            with watching(group) as waits:
                deliveries_per_s(master.ports["stomp"], count, 0.001, FLOOD)
            yield from worst_stall(f"{name}, {FLOOD:,} messages at once", waits)


def run(bench):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for crowd in (idle_connections, destinations):
        for count in sizes(bench, 10_000, quick=200):
            with bench.group() as crowded, bench.group() as plain:
                crowded.pair(listen=ROOMY)
                plain.pair()
                yield from crowd(bench, count, crowded, plain)
    yield from topics(bench)
