"""Brokers as child processes on loopback, for the demo, the tests and the benchmarks."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import tomlkit

from batonmq.cli.admin_client import AdminClient, AdminUnreachable
from batonmq.model.errors import BatonError

HOST: Final = "127.0.0.1"
COMMAND: Final = (sys.executable, "-m", "batonmq")
PATIENCE: Final = 60.0

# Below the ports the system hands to outgoing connections: a standby's port stays closed for a
# long time, and one of those could take it meanwhile.
_PORTS: Final = range(20_000, 32_000)
_MAX_CLAIMS: Final = 200
_claims: deque[socket.socket] = deque()


def free_port() -> int:
    """An unused TCP port that no other caller, in any process, is given for the time being."""
    for port in random.SystemRandom().sample(_PORTS, 500):
        claim = socket.socket(type=socket.SOCK_DGRAM)  # Holding the UDP twin is the reservation.
        try:
            claim.bind((HOST, port))
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MAX_CLAIMS:
            _claims.popleft().close()
        return port
    raise BatonError(f"no free port on {HOST} from {_PORTS.start} to {_PORTS.stop}; free some")


class BrokerProcess:
    """One broker's file, log and process. It can be started again, on the same ports."""

    def __init__(self, directory: Path, settings: Mapping[str, Any]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.settings = dict(settings)
        self.name: str = settings["name"]
        self.admin = AdminClient(settings["admin"])
        self.config_path = directory / "batonmq.toml"
        self.log_path = directory / "broker.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.write_config()

    def write_config(self) -> None:
        self.config_path.write_text(tomlkit.dumps(self.settings), encoding="utf-8")

    def start(self, env: Mapping[str, str] | None = None, prefix: Sequence[str] = ()) -> None:
        """Returns at once. `prefix` is a command that execs the broker, such as `prlimit`."""
        if self.running:
            raise BatonError(f"broker {self.name} is already running")
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*prefix, *COMMAND, "run", str(self.config_path)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
            )

    @property
    def _started(self) -> subprocess.Popen[bytes]:
        if self.process is None:
            raise BatonError(f"broker {self.name} was never started")
        return self.process

    @property
    def pid(self) -> int:
        return self._started.pid

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def log(self) -> str:
        """All that it has printed, over all its starts."""
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def status(self, timeout: float = 10) -> dict[str, Any]:
        return self.admin.call("GET", "/api/v1/status", timeout)

    def is_ready_as(self, role: str, timeout: float = 2) -> bool:
        try:
            status = self.status(timeout)
        except AdminUnreachable:
            return False
        return bool(status["role"] == role and status["ready"])

    def wait_for(self, role: str, timeout: float = PATIENCE) -> None:
        """Wait until it is a serving "master", or a "standby" that could take over now."""
        deadline = time.monotonic() + timeout
        while not self.is_ready_as(role):
            if not self.running or time.monotonic() > deadline:
                what = f"is not {role} after {timeout:g}s" if self.running else "has ended"
                raise BatonError(f"broker {self.name} {what}. Its log ends:\n{self.log()[-3000:]}")
            time.sleep(0.03)

    def signal(self, number: int) -> None:
        self._started.send_signal(number)

    def wait(self, timeout: float = PATIENCE) -> int:
        """Wait for the process to end, and return its exit status."""
        return self._started.wait(timeout)

    def kill(self) -> None:
        if self.running:
            self.signal(signal.SIGKILL)
            self.wait()

    def stop(self, timeout: float = PATIENCE) -> int:
        self.signal(signal.SIGTERM)
        return self.wait(timeout)
