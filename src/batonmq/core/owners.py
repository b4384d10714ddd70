"""Who may touch work that a user has left with the broker."""

from batonmq.core.access import User


def may_act_for(user: User, owner: str | None) -> bool:
    return owner in (None, user.name) or "admins" in user.groups
