"""1 KB MQTT messages at QoS 1, each confirmed, and received in a persistent session."""

from functools import partial

from bench.activemq import ActiveMq
from bench.framework import Result
from tests.support.brokers import free_port
from tests.support.stompload import stompload

PUBLISHERS = 16
WORKLOADS = (
    ("MQTT QoS 1, 16 publishers, 1 in flight each", 2, 1),
    ("MQTT QoS 1, 16 publishers, 20 in flight each", 2, 20),  # As Paho's Python client has.
)


def rate(port, seconds, window):
    """Each publisher has its own topic and subscriber, so ActiveMQ can share syncs among them."""
    report = stompload(
        port,
        mqtt=True,
        destination="load/",
        producers=PUBLISHERS,
        consumers=PUBLISHERS,
        queues=PUBLISHERS,
        window=window,
        seconds=seconds,
        size=1024,
        idle=60,
    )
    return report["msgs_per_s"]


def run(bench):
    peer_port = free_port()
    with bench.group() as group, ActiveMq(bench.scratch(), PEER_MQTT_PORT=str(peer_port)):
        master, _ = group.pair(listen=["mqtt"])  # The hot standby's work is part of the price.
        ports = master.ports["mqtt"], peer_port
        for name, target, window in WORKLOADS:
            rate(ports[0], 1, window)
            rate(ports[1], bench.warmup, window)
            samples = bench.alternate(*(partial(rate, p, bench.seconds, window) for p in ports))
            yield Result(name, "msg/s", *samples, at_least=target)
