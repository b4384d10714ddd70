"""Small commits on the loop's own thread, since a fast disk costs less than two thread switches.

The price is that a disk that hangs freezes the loop. That loses the lease as any freeze does, and
a watchman then sends the clients on their way.
"""

import select
import threading
import time
from collections.abc import Callable
from typing import Final, Protocol

from batonmq.journal.base import Deposed

# A file server is too likely to hang.
LOCAL_FILE_SYSTEMS: Final = frozenset({"ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay", "tmpfs"})
SLOW_SECONDS: Final = 0.001
RETRY_SECONDS: Final = 2.0
_MEMORY: Final = 16  # Calls, over which their times are averaged.
_LOOKS_PER_PATIENCE: Final = 8


class Clients(Protocol):
    def sever(self) -> None:
        """Runs on another thread, while the loop is sure to stand still."""

    def close(self) -> None:
        """Follows on the loop, before it polls: libuv aborts on a severed listener."""


class Shortcut:
    def __init__(self, patience: float, clients: Clients) -> None:
        self._patience, self._clients = patience, clients
        self._typical = 0.0
        self._closed_until = 0.0
        self._guard = threading.Lock()
        self._began: float | None = None
        self._given_up = False
        threading.Thread(target=self._watch, name="batonmq-watchman", daemon=True).start()

    @property
    def is_open(self) -> bool:
        return time.monotonic() >= self._closed_until

    def run(self, function: Callable[[], None]) -> None:
        began = self._began = time.monotonic()
        try:
            function()
        finally:
            with self._guard:
                self._began, given_up, self._given_up = None, self._given_up, False
            self._judge(began, time.monotonic())
            if given_up:
                self._clients.close()
                raise Deposed(f"the disk did not answer for {self._patience:g} s")

    def _judge(self, began: float, now: float) -> None:
        self._typical += (now - began - self._typical) / _MEMORY
        if self._typical > SLOW_SECONDS:
            self._typical, self._closed_until = SLOW_SECONDS, now + RETRY_SECONDS

    def _watch(self) -> None:
        """Counts looks rather than reading a clock, so a pause of the process blames no disk."""
        watched, looks = None, 0
        while True:
            # Unlike time.sleep, this wait is relative, so it works under a shifted clock.
            select.select([], [], [], self._patience / _LOOKS_PER_PATIENCE)
            with self._guard:
                looks = looks + 1 if self._began is not None and self._began == watched else 0
                watched = self._began
                if looks == _LOOKS_PER_PATIENCE:
                    self._given_up = True
                    self._clients.sever()
