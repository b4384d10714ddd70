"""Keeps the lease for as long as the master is getting its work done."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeVar

from batonmq.config.schema import Ha
from batonmq.ha.locker import Locker
from batonmq.journal.base import Deposed, Unavailable

T = TypeVar("T")

_RETRIES_PER_PERIOD = 5


class Awaiting(Unavailable):
    """The store waits for something that is on its way, and another master would be no sooner."""


class Progress:
    """Tells a store that is slow from one that is stuck. Watches one call at a time."""

    def __init__(self) -> None:
        self._time = asyncio.get_running_loop().time
        self.finished = 0
        self.steps: Callable[[], int] = lambda: 0  # Grows while one long call is advancing.
        self.began: float | None = None
        self.trouble: str | None = None

    async def watch(self, call: Awaitable[T]) -> T:
        if self.began is None:
            self.began = self._time()
        try:
            result = await call
        except Unavailable as error:
            self.trouble = str(error)  # The clock keeps running through the retries.
            if isinstance(error, Awaiting):
                self.began = None
            raise
        self.began = self.trouble = None
        self.finished += 1
        return result

    @property
    def done(self) -> int:
        return self.finished + self.steps()

    def waiting_for(self) -> float:
        return 0 if self.began is None else self._time() - self.began


async def keep_lease(locker: Locker, ha: Ha, progress: Progress) -> NoReturn:
    """Raises `Deposed` when the lock is lost, or has gone a whole lease without renewal.

    Only failed attempts count. After a pause of the whole process, one renewal shows whether
    anyone took over, and if not the clients need never know.
    """
    loop, period = asyncio.get_running_loop(), ha.renewal_period
    done = progress.done
    while True:
        await asyncio.sleep(period)
        give_up = loop.time() + ha.lease - period
        while trouble := await _renew(locker, progress, done, period, give_up):
            if loop.time() >= give_up:
                raise Deposed(f"the lease of {ha.lease:g} s ran out: {trouble}")
            await asyncio.sleep(period / _RETRIES_PER_PERIOD)
        done = progress.done


async def _renew(
    locker: Locker, progress: Progress, done: int, period: float, give_up: float
) -> str | None:
    if progress.done == done and progress.waiting_for() > period:
        return progress.trouble or "the store is not finishing its writes"
    try:
        async with asyncio.timeout_at(max(give_up, asyncio.get_running_loop().time() + period)):
            renewed = await locker.renew()
    except Unavailable as error:
        return str(error)
    except TimeoutError:
        return "the lock is not answering"
    if not renewed:
        raise Deposed("another broker has taken the lock")
    return None
