"""When a standby should try for the lock, and the sentence that says why."""

from dataclasses import dataclass
from typing import Final

from batonmq.config.schema import Ha
from batonmq.ha.locker import Holder, LockState, Sighting
from batonmq.model.errors import quoted

# In leases. A broker that gave the role up, or is not the one it was meant for, lets others try.
_AFTER_LEAVING: Final = 1.0
_BEHIND_PREFERRED: Final = 0.5
_BEHIND_LISTENERS: Final = 0.5
_BESIDE_ANOTHER_LOCKER: Final = 20.0


@dataclass(frozen=True)
class Standing:
    """What a standby knows about itself."""

    me: Holder
    caught_up: bool
    free_for: float  # Seconds since it first saw this lock free.
    quiet_for: float  # Seconds since the journal last moved.
    saw_holder_serve: bool  # It has watched the last holder as master, so it is not its restart.
    overtaken: bool  # The journal has an epoch later than the last one that this process led.
    promoted: bool
    objection: str | None = None  # Why its copy of the journal may not serve.
    has_listeners: bool = True


@dataclass(frozen=True)
class Decision:
    acquire: bool
    reason: str
    mistake: bool = False


def decide(seen: Sighting, standing: Standing, ha: Ha) -> Decision:
    holder = seen.holder
    who = "the last master" if holder is None else quoted(holder.name)
    mine = holder is not None and holder.id == standing.me.id
    if seen.state is LockState.HELD and not mine:
        return Decision(False, standing.objection or f"{who} is the master")
    if standing.objection and not standing.promoted:
        return Decision(False, standing.objection)
    if not standing.caught_up:
        return Decision(False, "reading the journal")
    if standing.promoted:
        return Decision(True, "an operator promoted it")
    if mine and standing.overtaken and standing.quiet_for < _BESIDE_ANOTHER_LOCKER * ha.lease:
        reason = (
            "another broker took the store over without taking this lock; "
            "give every broker of the group the same ha.lock"
        )
        return Decision(False, reason, mistake=True)
    if mine:
        if standing.free_for < _AFTER_LEAVING * ha.lease:
            return Decision(False, "leaving the lock to another broker")
        return Decision(True, "no other broker took the role")
    if not standing.has_listeners and standing.free_for < _BEHIND_LISTENERS * ha.lease:
        return Decision(False, "leaving the lock to a broker that has listeners")
    match seen.state:
        case LockState.RESERVED:
            if holder and holder.name == standing.me.name and not standing.saw_holder_serve:
                return Decision(True, "it has restarted, and the role was kept for it")
            reason = "stopped with ha.failover_on_shutdown off; start it, or run `batonmq promote`"
            return Decision(False, f"{who} {reason}")
        case LockState.RELEASED_TO_PREFERRED if ha.preferred:
            return Decision(True, f"{who} gave the role back to the preferred broker")
        case LockState.RELEASED_TO_PREFERRED:
            if standing.free_for < _BEHIND_PREFERRED * ha.lease:
                return Decision(False, "leaving the lock to the preferred broker")
            return Decision(True, "the preferred broker did not take the role")
        case LockState.RELEASED:
            return Decision(True, f"{who} handed the role over")
        case LockState.DIED:
            return Decision(True, f"{who} died")
        case LockState.EXPIRED:
            return Decision(True, f"{who} did not renew its lease of {ha.lease:g} s")
    return Decision(True, "no other broker holds the lock")
