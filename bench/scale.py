"""What the scale scenarios share: their sizes, a bulk loader, and gauges read from outside."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from threading import Event

from bench.framework import Result
from tests.support.brokers import HOST, wait_until

PATIENCE = 3600
BODY_SIZE = 100  # Small bodies put the most messages in a segment, a batch and a replay.
LOAD = {"size": BODY_SIZE, "window": 500, "idle": 120, "timeout": PATIENCE}  # For stompload.
STALL_AIM_MS = 50
_PROBE_PERIOD = 0.005
_TRANSACTION_SIZE = 1000


def sizes(bench, full, quick):
    return [quick] if bench.quick else [full // 10, full]


def resident_bytes(broker):
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) * 1024


def disk_bytes(directory):
    total = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def wait_for_standby(group):
    master = group.master()
    (standby,) = (broker for broker in group.members if broker is not master)
    wait_until(lambda: standby.status()["lag"] == 0, "the standby to catch up", PATIENCE)


def loop_cpu_ms(broker):
    return int(Path(f"/proc/{broker.pid}/schedstat").read_text().split()[0]) / 1e6


@contextmanager
def watching(group):
    """Yields a list that gathers how long the master's loop took to answer, and ran meanwhile.

    A request that needs no commit is made every few milliseconds, so the longest answer is the
    worst stall, to within that period. Any change of master meanwhile is a failure.
    """
    master, waits, done = group.master(), [], Event()
    epoch = master.status()["epoch"]

    def probe():
        connection = HTTPConnection(HOST, master.admin_port, timeout=60)
        connection.connect()
        while not (waits and done.wait(_PROBE_PERIOD)):
            began, ran = time.monotonic(), loop_cpu_ms(master)
            connection.request("GET", "/health/live")
            connection.getresponse().read()
            waits.append(((time.monotonic() - began) * 1000, loop_cpu_ms(master) - ran))
        connection.close()

    with ThreadPoolExecutor(1) as threads:
        probing = threads.submit(probe)
        try:
            yield waits
        finally:
            done.set()
        probing.result()
    status = master.status()
    if (status["role"], status["epoch"]) != ("master", epoch):
        raise AssertionError(f"there was a false takeover:\n{group.logs()}")


def worst_stall(name, waits):
    """The second figure leaves out waiting for a core, and for the broker's other threads."""
    waited, ran = zip(*waits, strict=True)
    yield Result(f"{name}: worst stall", "ms", [max(waited)], [STALL_AIM_MS], "the aim")
    yield Result(f"{name}: most CPU in a stall", "ms", [max(ran)], [STALL_AIM_MS], "the aim")


class Stomp:
    """A bare connection, cheap enough to open by the ten thousand."""

    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), 600)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(b"CONNECT\naccept-version:1.2\nhost:/\n\n\0")
        self.expect(b"CONNECTED\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def expect(self, marker, count=1):
        """Read until `marker` has come `count` times."""
        rest = b""
        while count > 0:
            data = self.socket.recv(1 << 16)
            if not data:
                raise ConnectionResetError(f"the broker hung up after {rest!r}")
            data = rest + data
            count -= data.count(marker)
            rest = data[1 - len(marker) :]

    def commit(self, frames=b""):
        """Send `frames`, which belong to the transaction `t`, and wait for its receipt."""
        begin, end = b"BEGIN\ntransaction:t\n\n\0", b"COMMIT\ntransaction:t\nreceipt:t\n\n\0"
        self.socket.sendall(begin + frames + end)
        self.expect(b"RECEIPT\n")


def send_frame(destination, headers=""):
    head = f"SEND\ndestination:{destination}\npersistent:true\n{headers}\n"
    return head.encode() + b"x" * BODY_SIZE + b"\0"


def fill(port, count):
    """Queue messages in transactions, which is the fastest way into ActiveMQ."""
    frame = send_frame("/queue/backlog", "transaction:t\n")
    with Stomp(port) as client:
        for done in range(0, count, _TRANSACTION_SIZE):
            client.commit(frame * min(_TRANSACTION_SIZE, count - done))
