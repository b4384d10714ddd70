"""What a stream keeps in Spark's checkpoint: its owner token, and one range for each group."""

from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Self

from batonmq.model.errors import BatonError

OFFSETS_VERSION: Final = 1
INITIAL: Final = {"version": OFFSETS_VERSION}


class Range(NamedTuple):
    incarnation: str
    start: int
    stop: int


@dataclass(frozen=True)
class Offset:
    """It names its own batch, so a replay needs nothing else."""

    owner: str | None
    ranges: dict[str, Range]  # By store id.

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        if (version := stored.get("version")) != OFFSETS_VERSION:
            raise BatonError(
                f"the checkpoint has offsets of version {version}, and this batonmq reads version "
                f"{OFFSETS_VERSION}; upgrade batonmq, or check that it is this query's checkpoint"
            )
        ranges = {}
        for store in stored.keys() - {"version", "owner"}:
            incarnation, start, stop = stored[store].split()
            ranges[store] = Range(incarnation, int(start), int(stop))
        return cls(stored.get("owner"), ranges)

    def stored(self) -> dict[str, Any]:
        """Spark compares offsets as text, so the order is fixed."""
        ranges = {store: " ".join(map(str, each)) for store, each in sorted(self.ranges.items())}
        return INITIAL | {"owner": self.owner} | ranges
