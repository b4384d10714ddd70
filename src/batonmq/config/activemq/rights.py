"""Rights that batonmq asks for, and ActiveMQ does not."""

from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.patterns import overlap, overrides
from batonmq.config.schema import VirtualTopic
from batonmq.model.destination import QUEUE, TOPIC, covers, name_of
from batonmq.model.errors import quoted


def without_right(draft: Draft, right: str, target: str, groups: list[str]) -> list[str]:
    rules = [(p, rule) for rule in draft.entries("acl") for p in rule["destination"].split(",")]
    exclusive = [pattern for pattern, rule in rules if rule.get("exclusive")]
    granted = {
        group
        for pattern, rule in rules
        if covers(pattern, target)
        if not any(other != pattern and overrides(other, pattern, target) for other in exclusive)
        for group in rule.get(right, ())
    }
    return [] if "*" in granted else [group for group in groups if group not in granted]


def grant_onward_writes(draft: Draft, origin: Node) -> None:
    """A send needs the right to every queue that it reaches, not only to what it names."""
    stock = {"topic": VirtualTopic().topic, "prefix": VirtualTopic().prefix}
    for rule in draft.entries("acl"):
        for pattern in rule["destination"].split(","):
            for virtual in draft.tables.get("virtual_topics", [stock]):
                topics = overlap(pattern, TOPIC + virtual["topic"].removeprefix(TOPIC))
                if topics and not topics.startswith(f"{TOPIC}ActiveMQ.Advisory"):
                    queues = f"{QUEUE}{virtual['prefix'].removesuffix('.')}.{name_of(topics)}"
                    _grant(draft, topics, queues, rule.get("write", []), origin)
            for forward in draft.entries("forward"):
                for source in forward["destination"].split(","):
                    for target in forward["to"] if (sent := overlap(pattern, source)) else ():
                        _grant(draft, sent or source, target, rule.get("write", []), origin)


def _grant(draft: Draft, source: str, target: str, groups: list[str], origin: Node) -> None:
    senders = [group for group in groups if not without_right(draft, "write", source, [group])]
    if writers := without_right(draft, "write", target, senders):
        exclusive = (rule for rule in draft.entries("acl") if rule.get("exclusive"))
        own = next((r for r in exclusive if target in r["destination"].split(",")), None)
        if own is not None:
            own["write"] = [*own["write"], *writers]
        else:
            draft.add("acl", {"destination": target, "write": writers}, origin)
        origin.warn(
            f"{quoted(', '.join(writers))} may also write to {quoted(target)}, since a send to "
            f"{quoted(source)} needs the right to each queue that it reaches"
        )
