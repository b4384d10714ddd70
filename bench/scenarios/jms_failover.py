"""The longest wait between two confirmed sends of the Java client, at kill -9 of the master."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

from bench.framework import Result
from tests.support.brokers import HOST, free_port
from tests.support.ledger import Ledger
from tests.support.stompload import ROOT

LOCK_RETRY_MS = 100
SECONDS_BEFORE_KILL = 3
SECONDS_AFTER_KILL = 6


def send_gap_ms(ports, master_pid):
    urls = ",".join(f"tcp://{HOST}:{port}" for port in ports)
    url = f"failover:({urls})?randomize=false&maxReconnectDelay=50"
    with Ledger(url, seconds=SECONDS_BEFORE_KILL + SECONDS_AFTER_KILL) as ledger:
        time.sleep(SECONDS_BEFORE_KILL)
        os.kill(master_pid, signal.SIGKILL)
        report = ledger.report()
    if report["lost"] or not report["recovered"]:
        raise RuntimeError(f"the failover did not succeed: {report}")
    return report["longest_send_gap_ms"]


def ours(bench):
    with bench.group() as group:
        master, standby = group.pair()
        return send_gap_ms([master.port, standby.port], master.pid)


def theirs(bench):
    ports = [free_port(), free_port()]
    command = [ROOT / "tools" / "activemq-pair", bench.scratch(), *ports, LOCK_RETRY_MS]
    pids = [int(pid) for pid in subprocess.check_output(list(map(str, command))).split()]
    try:
        return send_gap_ms(ports, pids[0])
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def run(bench):
    samples = bench.alternate(partial(ours, bench), partial(theirs, bench))
    yield Result("Java client's send gap at kill -9", "ms", *samples, at_most=1 / 3)
