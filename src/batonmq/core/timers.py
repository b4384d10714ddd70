"""Callbacks that run once enough time has been said to pass."""

import heapq
from collections.abc import Callable


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Timers:
    def __init__(self) -> None:
        self.uptime = 0.0  # Seconds as master. Unlike the date, it never steps.
        self._heap: list[tuple[float, int, Timer]] = []
        self._count = 0
        self._sweep_at = 1024

    def after(self, seconds: float, callback: Callable[[], None]) -> Timer:
        timer = Timer(callback)
        self._count += 1
        heapq.heappush(self._heap, (self.uptime + seconds, self._count, timer))
        if len(self._heap) > self._sweep_at:
            self._heap = sorted(entry for entry in self._heap if entry[2].callback)
            self._sweep_at = 1024 + 2 * len(self._heap)
        return timer

    def run_due(self) -> None:
        while self._heap and self._heap[0][0] < self.uptime:
            callback = heapq.heappop(self._heap)[2].callback
            if callback is not None:
                callback()
