"""The part of a master that differs with and without an arbiter: whose syncs a confirm needs."""

from collections.abc import Collection, Mapping
from typing import Protocol

from batonmq.ha.replication.feed import Feed


class Rules(Protocol):
    @property
    def in_sync(self) -> Mapping[str, str]:
        """The other copies that are known to be: ids, and their brokers' names."""

    def obstacle(self, synced: Collection[str]) -> str | None:
        """Why a batch that these other copies have synced may not be confirmed."""

    def seat(self, copy: str) -> str:
        """A standby replaces the link of any that had the same seat."""

    def note_cleared(self) -> None:
        """The newest standby has durably given up any right to confirm alone."""

    async def tend(self, feeds: Mapping[str, Feed], awaited: Collection[str]) -> None:
        """Adjust to the standbys, which change meanwhile. `awaited` are expected to join soon."""

    def part(self, feeds: Collection[Feed]) -> None:
        """This master has confirmed its last batch, and wants another to take over."""
