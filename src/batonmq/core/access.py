"""Who may read, write or administer a destination."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from batonmq.config.patterns import overrides
from batonmq.config.schema import Acl
from batonmq.model.destination import covers, is_temporary, members, parse_destination
from batonmq.model.errors import NotAllowed, quoted

Action: TypeAlias = Literal["read", "write", "admin"]

EVERYONE: Final = "*"


@dataclass(frozen=True)
class User:
    name: str | None
    groups: frozenset[str]


ANONYMOUS: Final = User(None, frozenset({"anonymous"}))


class Access:
    """With no rules all is allowed. With any, only what a rule grants."""

    def __init__(self, rules: Sequence[Acl]) -> None:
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
            who = "an anonymous client" if user.name is None else f"user {quoted(user.name)}"
            raise NotAllowed(
                f"{who} has no {action} right to {quoted(destination)}; "
                f"add one of its groups to `{action}` in an [[acl]] that covers it"
            )
