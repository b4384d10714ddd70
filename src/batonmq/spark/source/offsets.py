"""What a stream keeps in Spark's checkpoint: its owner token, and one range for each group."""

import re
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Self

from batonmq.model.errors import BatonError, quoted

OFFSETS_VERSION: Final = 1
INITIAL: Final = {"version": OFFSETS_VERSION}

_RANGE: Final = re.compile(r"(\S+) ([0-9]{1,19}) ([0-9]{1,19})")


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
            if not (found := _RANGE.fullmatch(str(stored[store]))):
                raise BatonError(
                    f"the checkpoint's offset {quoted(stored[store])} is damaged; restore the "
                    "checkpoint, or start again with a new one and takeOver=true"
                )
            ranges[store] = Range(found[1], int(found[2]), int(found[3]))
        return cls(stored.get("owner"), ranges)

    def stored(self) -> dict[str, Any]:
        """Spark compares offsets as text, so the order is fixed."""
        ranges = {store: " ".join(map(str, each)) for store, each in sorted(self.ranges.items())}
        return INITIAL | {"owner": self.owner} | ranges
