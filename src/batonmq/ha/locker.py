"""A locker chooses which broker tries to be master. Safety never rests on it: journals fence."""

from enum import IntEnum, StrEnum
from typing import Protocol, runtime_checkable

from msgspec import Struct


class Holder(Struct, frozen=True):
    """One process. Two brokers may share a name, but never an id."""

    id: str
    name: str
    host: str = ""
    admin: str = ""
    listen: tuple[str, ...] = ()


class LockState(StrEnum):
    NEW = "new"  # Nobody has held it, or no trace is left.
    HELD = "held"
    DIED = "died"  # The holder's process or connection ended.
    EXPIRED = "expired"  # The holder went a whole lease without renewing.
    RELEASED = "released"  # For any standby.
    RELEASED_TO_PREFERRED = "released-to-preferred"
    RESERVED = "reserved"  # The holder stopped, and asked that no standby take over.


class Sighting(Struct, frozen=True):
    state: LockState
    holder: Holder | None = None  # The present one, or else the last.
    term: int = 0  # Changes with each acquisition.


class Offer(IntEnum):
    """What a standby tells the master about itself."""

    NONE = 0
    READY = 1
    PREFERRED = 2


class Locker(Protocol):
    """Built for one `Holder` and one lease. Any call may raise `Unavailable` or `StoreError`."""

    async def observe(self, wait: float) -> Sighting:
        """Look at the lock. While it is held, wait up to `wait` seconds for that to end."""

    async def acquire(self, seen: Sighting) -> bool:
        """Take the lock, unless someone has taken it since `seen`."""

    async def renew(self) -> bool:
        """Start the lease afresh. False if the lock is no longer ours."""

    async def release(self, state: LockState) -> None:
        """Give the lock up if it is ours, leaving `state` for the others to see."""

    async def offer(self, offer: Offer) -> None:
        """Called by a standby several times a lease. An offer lapses with its process."""

    async def best_offer(self) -> Offer:
        """The highest offer that another broker is making now."""

    async def close(self) -> None: ...


@runtime_checkable
class Vetting(Protocol):
    """What a locker adds if its broker's store may lack confirmed messages."""

    async def objection(self, *, has_master: bool) -> str | None:
        """Why this broker could not take over now."""

    def check_promotion(self) -> None:
        """Raises `Refused` if overruling the objection would not let it serve."""

    def overrule(self, promoted: bool) -> None:
        """Whether the next `take_over` is to ignore objections."""
