"""With an arbiter: one compare-and-set value holds the epoch and the in-sync set."""

import logging
from collections.abc import Collection, Mapping
from typing import Final, Protocol

import msgspec
from msgspec.structs import replace

from batonmq.ha.replication import decisions
from batonmq.ha.replication.decisions import Membership
from batonmq.ha.replication.feed import Feed
from batonmq.journal.base import Deposed, StoreError, Unavailable
from batonmq.model.errors import quoted
from batonmq.model.values import UNDECODABLE

VERSION: Final = 1

log = logging.getLogger(__name__)


class Register(Protocol):
    """A value that outlives every lease. After `Unavailable`, a swap may yet happen."""

    async def read(self) -> tuple[int, bytes]:
        """A revision that every change raises, and the value. Both are empty at first."""

    async def swap(self, revision: int, value: bytes) -> bool:
        """True only if the value had that revision, and is now replaced."""

    async def close(self) -> None: ...


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    membership: Membership


async def read_membership(register: Register) -> tuple[int, Membership | None]:
    revision, value = await register.read()
    if not value:
        return revision, None
    try:
        version = msgspec.json.decode(value, type=_Versioned).version
        if version == VERSION:
            return revision, msgspec.json.decode(value, type=_Stored).membership
    except UNDECODABLE:
        raise StoreError(
            f"{register} was not written by batonmq; delete it, and start every broker"
        ) from None
    raise StoreError(
        f"{register} has version {version}, and this batonmq knows only version {VERSION}; "
        "upgrade batonmq"
    )


async def write_membership(register: Register, revision: int, membership: Membership) -> None:
    if not await register.swap(revision, msgspec.json.encode(_Stored(VERSION, membership))):
        raise Unavailable("the in-sync set was changed meanwhile")


class InSyncSet:
    """The `Rules` of a master that has written `membership`."""

    def __init__(
        self, register: Register, membership: Membership, me: str, min_copies: int
    ) -> None:
        self._register, self._me, self._min_copies = register, me, min_copies
        self.in_sync: dict[str, str] = {}
        self._is_in_doubt = False
        self._settle(membership)

    def obstacle(self, synced: Collection[str]) -> str | None:
        for copy, name in self._required.items():
            if copy not in synced:
                return f"waiting for {quoted(name)}, which is in the in-sync set"
        return None

    def seat(self, copy: str) -> str:
        return copy

    def note_cleared(self) -> None:
        pass

    def part(self, feeds: Collection[Feed]) -> None:
        pass

    async def tend(self, feeds: Mapping[str, Feed], awaited: Collection[str]) -> None:
        mine = self._membership
        level = {self._me: mine.members[self._me]}
        level |= {feed.copy: feed.name for feed in feeds.values() if feed.is_level}
        members = decisions.next_members(mine.members, level, awaited, self._min_copies)
        if members == mine.members and not self._is_in_doubt:
            return
        self._is_in_doubt = True
        self.in_sync = {copy: name for copy, name in self.in_sync.items() if copy in members}
        self._require(members)
        await self._write(replace(mine, members=members))
        if members != mine.members:
            log.info("the in-sync copies are now %s", ", ".join(map(quoted, members.values())))

    def _require(self, members: dict[str, str]) -> None:
        """From before a swap until one is known to have happened, either set may be in force."""
        self._required |= self._others(members)

    async def _write(self, membership: Membership) -> None:
        revision, found = await read_membership(self._register)
        if found is None or found.nonce != membership.nonce:
            raise Deposed("another broker has begun a later epoch")
        await write_membership(self._register, revision, membership)
        self._settle(membership)

    def _settle(self, membership: Membership) -> None:
        self._membership, self._is_in_doubt = membership, False
        self.in_sync = self._others(membership.members)
        self._required = dict(self.in_sync)

    def _others(self, members: dict[str, str]) -> dict[str, str]:
        return {copy: name for copy, name in members.items() if copy != self._me}
