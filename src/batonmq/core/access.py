"""Who may read, write or administer a destination, and who may open a bridge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from batonmq.config.patterns import overrides
from batonmq.config.schema import ADMINS, BRIDGES, Acl
from batonmq.model.destination import covers, is_temporary, members, parse_destination
from batonmq.model.errors import NotAllowed, quoted

Action: TypeAlias = Literal["read", "write", "admin"]

EVERYONE: Final = "*"


@dataclass(frozen=True)
class User:
    name: str | None
    groups: frozenset[str]

    def may_act_for(self, owner: str | None) -> bool:
        """Whether it may touch work that `owner` has left with the broker."""
        return owner in (None, self.name) or ADMINS in self.groups


ANONYMOUS: Final = User(None, frozenset({"anonymous"}))


class Access:
    """With no rules all is allowed. With any, only what a rule grants."""

    def __init__(self, rules: Sequence[Acl], *, has_users: bool = False) -> None:
        self._has_users = has_users
        self._rules = [
            (pattern, rule)
            for rule in rules
            for pattern in members(parse_destination(rule.destination))
        ]
        self._exclusive = [(pattern, rule) for pattern, rule in self._rules if rule.exclusive]

    def allows(self, user: User, action: Action, destination: str) -> bool:
        """A wildcard is allowed only if one rule grants everything that it could match."""
        if not self._rules or is_temporary(destination):
            return True
        groups = user.groups | {EVERYONE}
        withheld = [p for p, rule in self._exclusive if groups.isdisjoint(getattr(rule, action))]
        return any(
            not groups.isdisjoint(getattr(rule, action))
            and covers(pattern, destination)
            and not any(overrides(exclusive, pattern, destination) for exclusive in withheld)
            for pattern, rule in self._rules
        )

    def check(self, user: User, action: Action, destination: str) -> None:
        if not self.allows(user, action, destination):
            raise NotAllowed(
                f"{_who(user)} has no {action} right to {quoted(destination)}; "
                f"add one of its groups to `{action}` in an [[acl]] that covers it"
            )

    def check_bridge(self, user: User) -> None:
        """A neighbour is believed about who it is, what it has received and who sent what."""
        if user.name is None:
            allowed = not (self._has_users and self._rules)
        else:
            allowed = not user.groups.isdisjoint((BRIDGES, ADMINS))
        if not allowed:
            raise NotAllowed(
                f"{_who(user)} may not open a bridge; "
                f"give the [[network]] the login of a user in the group {BRIDGES}"
            )


def _who(user: User) -> str:
    return "an anonymous client" if user.name is None else f"user {quoted(user.name)}"
