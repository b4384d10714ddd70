"""The rules that apply to one destination, gathered from every `[[policy]]` that covers it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from batonmq.config.schema import Policy
from batonmq.model.destination import (
    MAX_NAME_LENGTH,
    QUEUE,
    Destination,
    covers,
    members,
    name_of,
    parse_destination,
)


@dataclass(frozen=True, slots=True)
class Rules:
    max_deliveries: int = 7
    redelivery_delay: float = 0
    redelivery_multiplier: float = 1
    max_redelivery_delay: float = 3600
    dead_letter: str = "ActiveMQ.DLQ"
    dead_letter_expired: bool = True
    dead_letter_non_persistent: bool = False
    expiry_queue: str = ""
    max_size: int = 0
    max_messages: int = 0
    when_full: str = "wait"
    max_pending: int = 0
    slow_consumer: str = "drop_oldest"

    def delay_after(self, deliveries: int) -> float:
        growth = self.redelivery_multiplier ** min(max(deliveries - 1, 0), 64)
        return min(self.redelivery_delay * growth, self.max_redelivery_delay)

    def dead_letter_queue(self, source: str, *, expired: bool = False) -> Destination | None:
        template = (expired and self.expiry_queue) or self.dead_letter
        if not template:
            return None
        # A subscription's topic may be a wildcard, which no queue can be named after.
        name = name_of(source).replace("*", "_").replace(">", "_")
        queue = template.removeprefix(QUEUE).replace("{name}", name)
        return Destination(QUEUE + queue[:MAX_NAME_LENGTH])


class Policies:
    def __init__(self, policies: Sequence[Policy]) -> None:
        patterns = [
            (pattern, policy)
            for policy in policies
            for pattern in members(parse_destination(policy.destination))
        ]
        self._policies = sorted(patterns, key=lambda each: _specificity(each[0]))
        templates = {Rules().dead_letter, *(policy.dead_letter or "" for policy in policies)}
        templates |= {policy.expiry_queue or "" for policy in policies}
        self._dead_letter_names = [each.removeprefix(QUEUE) for each in templates if each]

    def rules_for(self, destination: str) -> Rules:
        settings = {
            field.name: value
            for pattern, policy in self._policies
            if covers(pattern, destination)
            for field in fields(Rules)
            if (value := getattr(policy, field.name)) is not None
        }
        return Rules(**settings)

    def holds_dead_letters(self, queue: str) -> bool:
        name = queue.removeprefix(QUEUE)
        for template in self._dead_letter_names:
            prefix, placeholder, suffix = template.partition("{name}")
            if name == template or (
                placeholder and name.startswith(prefix) and name.endswith(suffix)
            ):
                return True
        return False


def _specificity(pattern: str) -> tuple[int, bool]:
    words = name_of(pattern).split(".")
    return sum(word not in ("*", ">") for word in words), ">" not in words
