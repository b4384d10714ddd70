"""What a replicated pair costs, and whether a standby that catches up stops the master."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

from bench.framework import Result
from tests.support.replicas import add_replicas, destroy, start_in_sync, wait_until_in_sync
from tests.support.stompload import Stompload, stompload

LOADING_TIME = 900
PRODUCERS = {"producers": 16, "consumers": 16, "window": 1, "size": 1024, "idle": 60}
LEASE_MS = 3000


def rate(broker, seconds):
    return stompload(broker.ports["stomp"], seconds=seconds, **PRODUCERS)["msgs_per_s"]


def confirm_times(broker, is_done):
    """When each of a run of synchronous sends was confirmed."""
    send = b"SEND\ndestination:/queue/probe\npersistent:true\nreceipt:1\n\nprobe\0"
    times = []
    with socket.create_connection(broker.address("stomp"), timeout=60) as connection:
        connection.sendall(b"CONNECT\naccept-version:1.2\nhost:bench\n\n\0")
        connection.recv(1000)
        while len(times) < 2 or not is_done():
            connection.sendall(send)
            assert b"RECEIPT" in connection.recv(1000)
            times.append(time.monotonic())
    return times


def longest_pause_ms(master, standby):
    """While an empty standby copies the backlog and loads it, under the producers' load."""
    assert standby.stop() == 0
    destroy(standby)
    load = Stompload(master.ports["stomp"], seconds=LOADING_TIME, **PRODUCERS)
    try:
        standby.start()
        with ThreadPoolExecutor(1) as pool:
            caught_up = pool.submit(standby.wait_for, "standby", LOADING_TIME)
            times = confirm_times(master, caught_up.done)
            caught_up.result()
    finally:
        load.process.kill()
        load.process.communicate()
    assert wait_until_in_sync([master, standby])[0] is master
    return 1000 * max(later - earlier for earlier, later in pairwise(times))


def run(bench):
    with bench.group() as alone, bench.group() as pair:
        single = alone.start()
        master, standby = start_in_sync(add_replicas(pair, on_peer_loss="takeover"))
        for broker in (master, single):
            rate(broker, 1)
        samples = bench.alternate(*(partial(rate, b, bench.seconds) for b in (master, single)))
        name = "Replicated pair, 16 synchronous producers"
        yield Result(name, "msg/s", *samples, "batonmq, one broker", at_least=0.5)

        backlog = 50_000 if bench.quick else 1_000_000
        filling = {"produce_only": True, "window": 500, "idle": 60, "timeout": LOADING_TIME}
        stompload(master.ports["stomp"], destination="/queue/backlog.", count=backlog, **filling)
        (pauses,) = bench.alternate(partial(longest_pause_ms, master, standby))
        name = f"Longest pause in confirms while a standby copies {backlog:,}"
        yield Result(name, "ms", pauses, [LEASE_MS], "the lease", at_most=0.25)
