"""The identities of recent sends and commits, by which a resend is recognised.

Whatever has been forgotten counts as new: that may double a message, but never loses one.
"""

from bisect import bisect_right
from collections import deque
from typing import Final

from xxhash import xxh3_128_digest

from batonmq.core.records import Identity

MAX_PRODUCERS: Final = 50_000  # At least this many of the most recently active are remembered.
MAX_RUNS: Final = 128  # Runs of consecutive sequence numbers, for each producer.


def digest_of(scope: str, duplicate_id: object) -> bytes:
    return xxh3_128_digest(f"{scope}\0{duplicate_id}".encode(errors="surrogatepass"))


class Identities:
    def __init__(self, window: int) -> None:
        self._window = window
        self._known: set[bytes] = set()
        self.digests: deque[bytes] = deque()
        # Runs are flattened: start, stop, start, stop. Tuples, so a checkpoint can share them.
        self.producers: dict[str, tuple[int, ...]] = {}
        self.idle_producers: dict[str, tuple[int, ...]] = {}

    def __contains__(self, identity: Identity) -> bool:
        if isinstance(identity, bytes):
            return identity in self._known
        producer, sequence = identity
        return bisect_right(self._runs(producer), sequence) % 2 == 1

    def add(self, identity: Identity) -> None:
        if not isinstance(identity, bytes):
            producer, sequence = identity
            self.set_runs(producer, _including(self._runs(producer), sequence))
        elif identity not in self._known:
            self._known.add(identity)
            self.digests.append(identity)
            if len(self.digests) > self._window:
                self._known.remove(self.digests.popleft())

    def set_runs(self, producer: str, runs: tuple[int, ...]) -> None:
        self.producers[producer] = runs
        if len(self.producers) >= MAX_PRODUCERS:
            self.idle_producers, self.producers = self.producers, {}

    def _runs(self, producer: str) -> tuple[int, ...]:
        return self.producers.get(producer) or self.idle_producers.get(producer, ())


def _including(runs: tuple[int, ...], sequence: int) -> tuple[int, ...]:
    if runs and runs[-1] == sequence:
        return (*runs[:-1], sequence + 1)
    place = bisect_right(runs, sequence)
    if place % 2:
        return runs
    before, after = runs[:place], runs[place:]
    before = before[:-1] if before and before[-1] == sequence else (*before, sequence)
    after = after[1:] if after and after[0] == sequence + 1 else (sequence + 1, *after)
    return (before + after)[-2 * MAX_RUNS :]
