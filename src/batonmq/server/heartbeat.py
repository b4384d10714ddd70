"""Keeps a quiet connection alive, and notices a silent one."""

import asyncio
from collections.abc import Callable
from typing import Final

_GRACE: Final = 2  # A client may be this many times later than it promised.
_LOOKS_PER_PERIOD: Final = 4


class Heartbeat:
    """Counts looks rather than reading a clock, so a pause of our own blames no client."""

    def __init__(
        self,
        send_every: float,
        expect_every: float,
        send: Callable[[], None],
        listening: Callable[[], bool],
        give_up: Callable[[str], None],
    ) -> None:
        self.heard = self.spoke = True
        self._send_every, self._expect_every = send_every, expect_every
        self._send, self._listening, self._give_up = send, listening, give_up
        self._step = min(each for each in (send_every, expect_every) if each) / _LOOKS_PER_PERIOD
        self._silent = self._quiet = 0.0
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(self._step, self._look)

    def stop(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        self._timer = self._loop.call_later(self._step, self._look)
        self._silent = 0 if self.heard or not self._listening() else self._silent + self._step
        self._quiet = self._step if self.spoke else self._quiet + self._step
        self.heard = self.spoke = False
        if self._expect_every and self._silent >= _GRACE * self._expect_every:
            self._give_up(f"it sent nothing for {self._silent:.1f} s; keep its heart-beats going")
        elif self._send_every and self._quiet >= self._send_every / 2:  # Early, for strict timers.
            self._send()
            self._quiet, self.spoke = 0, False
