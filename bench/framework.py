"""What a scenario is given, and what it gives back."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.support.brokers import Group


@dataclass(frozen=True)
class Result:
    """The samples of one measurement. A target is set on batonmq's median over the other's."""

    name: str
    unit: str
    ours: list[float]
    theirs: list[float]
    against: str = "ActiveMQ"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self):
        return median(self.ours) / median(self.theirs)

    @property
    def target(self):
        if self.at_least is not None:
            return f">= {self.at_least:g}"
        return "" if self.at_most is None else f"<= {self.at_most:g}"

    @property
    def missed(self):
        too_low = self.at_least is not None and self.ratio < self.at_least
        return too_low or (self.at_most is not None and self.ratio > self.at_most)


@dataclass(frozen=True)
class Bench:
    directory: Path  # Removed after the scenario.
    quick: bool  # A short trial of the scenario itself, whose figures mean little.

    @property
    def rounds(self):
        return 1 if self.quick else 3

    @property
    def seconds(self):
        """How long one sample of a rate should take."""
        return 1 if self.quick else 5

    @property
    def warmup(self):
        """How long a JVM needs under load before it runs at its best."""
        return 1 if self.quick else 20

    def scratch(self):
        return Path(tempfile.mkdtemp(dir=self.directory))

    def group(self):
        return Group(self.scratch())

    def alternate(self, *measures, rounds=None):
        """One list of samples for each function. They take turns, so drift hits all alike."""
        samples = [[] for _ in measures]
        for _ in range(rounds or self.rounds):
            for measure, taken in zip(measures, samples, strict=True):
                taken.append(measure())
        return samples
