"""An activemq.xml's policies, virtual destinations and predefined destinations."""

from typing import Any, Final

from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.patterns import overlap
from batonmq.config.units import format_duration
from batonmq.model.destination import (
    QUEUE,
    TEMP_QUEUE,
    TEMP_TOPIC,
    TOPIC,
    covers,
    members,
    parse_destination,
)
from batonmq.model.errors import BatonError

EVERYTHING: Final = (f"{QUEUE}>", f"{TOPIC}>")

_KINDS: Final = {"queue": QUEUE, "topic": TOPIC, "tempqueue": TEMP_QUEUE, "temptopic": TEMP_TOPIC}
_TOPIC_PREFETCH: Final = 32767
_POLICY_DEFAULTS: Final = {
    "dead_letter": "ActiveMQ.DLQ",
    "dead_letter_expired": True,
    "dead_letter_non_persistent": False,
    "max_pending": 0,
}


def patterns_in(parent: Node) -> list[str]:
    """From `queue="a,b"`, `tempQueue="true"`, `<topic physicalName="c"/>` and the like."""
    found: list[str] = []
    for node in parent.all(*_KINDS):
        name = node.value() if node.text else node.get("physicalName", "name")
        if node.key.startswith("temp"):
            name = None if (name or "").lower() == "false" else ">"
        elif name is None and not node.text and not node.children:
            node.error("names no destination; give it a name")
        found += _parsed(name, _KINDS[node.key], node)
    return found


def _parsed(name: str | None, kind: str, origin: Node) -> list[str]:
    try:
        return list(members(parse_destination(name, kind))) if name else []
    except BatonError as error:
        origin.error(error)
        return []


def read_destinations(broker: Node, draft: Draft) -> None:
    _read_policies(broker, draft)
    if plugin := broker.one("redeliveryPlugin"):
        _read_redelivery(plugin, draft)
    for node in broker.all("destinations"):
        for destination in patterns_in(node):
            draft.add("destinations", destination, node)
    interceptors = broker.all("virtualDestinationInterceptor")
    if not broker.flag("useVirtualTopics", True) or interceptors:
        draft.set("virtual_topics", [])
    for interceptor in interceptors:
        for node in interceptor.all("virtualTopic"):
            virtual = {
                "topic": node.get("name") or ">",
                "prefix": node.get("prefix") or "Consumer.*.",
            }
            draft.add("virtual_topics", virtual, node)
        for node in interceptor.all("compositeQueue", "compositeTopic"):
            _read_composite(node, draft)


def _read_composite(node: Node, draft: Draft) -> None:
    kind = QUEUE if node.key == "compositequeue" else TOPIC
    targets = [pattern for each in node.all("forwardTo") for pattern in patterns_in(each)]
    keep = not node.flag("forwardOnly", True)
    for source in _parsed(node.require("name"), kind, node):
        others = [target for target in targets if target != source]
        forward = {"destination": source, "to": others, "keep": keep or source in targets}
        draft.add("forward", forward, node)


def _read_policies(broker: Node, draft: Draft) -> None:
    policies: dict[str, tuple[Node, dict[str, Any]]] = {}
    for entry in broker.all("policyEntry"):
        pending = _pending_limit(entry)
        strategy = entry.one(
            "individualDeadLetterStrategy", "sharedDeadLetterStrategy", "discarding"
        )
        for pattern in patterns_in(entry) or EVERYTHING:
            settings = _dead_letters(strategy, pattern) if strategy else {}
            if pending is not None and pattern.startswith((TOPIC, TEMP_TOPIC)):
                settings["max_pending"] = pending
            policies.setdefault(pattern, (entry, {}))[1].update(settings)
    for pattern, (entry, settings) in policies.items():
        # ActiveMQ takes one whole entry, where batonmq would fill its gaps from wider ones.
        inherited = {
            key: _POLICY_DEFAULTS[key]
            for other, (_, theirs) in policies.items()
            if overlap(other, pattern) and not covers(pattern, other)
            for key in theirs
        }
        if inherited or settings:
            draft.add("policy", {"destination": pattern, **inherited, **settings}, entry)


def _pending_limit(entry: Node) -> int | None:
    if constant := entry.one("constantPendingMessageLimitStrategy"):
        return max(constant.number("limit") or 0, 0)
    if rate := entry.one("prefetchRatePendingMessageLimitStrategy"):
        prefetch = entry.number("topicPrefetch") or _TOPIC_PREFETCH
        return int(prefetch * (rate.factor("multiplier") or 0.5))
    return None


def _dead_letters(strategy: Node, pattern: str) -> dict[str, Any]:
    if strategy.key == "discarding":
        return {"dead_letter": ""}
    if strategy.key == "shareddeadletterstrategy":
        named = [each for node in strategy.all("deadLetterQueue") for each in _queues_in(node)]
        queue = named[0].removeprefix(QUEUE) if named else _POLICY_DEFAULTS["dead_letter"]
    else:
        templates = {}
        for kind in ("Queue", "Topic"):
            given = strategy.peek(f"{kind}Prefix")
            prefix = strategy.get(f"{kind}Prefix") or ("" if given else f"ActiveMQ.DLQ.{kind}.")
            templates[kind] = f"{prefix}{{name}}{strategy.get(f'{kind}Suffix') or ''}"
        queue = templates["Topic" if pattern.startswith((TOPIC, TEMP_TOPIC)) else "Queue"]
    return {
        "dead_letter": queue,
        "dead_letter_expired": strategy.flag("processExpired", True),
        "dead_letter_non_persistent": strategy.flag("processNonPersistent"),
    }


def _queues_in(node: Node) -> list[str]:
    return _parsed(node.value(), QUEUE, node) or patterns_in(node)


def _read_redelivery(plugin: Node, draft: Draft) -> None:
    plugin.warn(
        "its counts and delays apply to each message that a consumer gives back; one that a JMS "
        "client gives up on, by its own redelivery policy, is dead-lettered at once"
    )
    discards = not plugin.flag("sendToDlqIfMaxRetriesExceeded", True)
    for node in plugin.all("redeliveryPolicy"):
        retries = node.number("maximumRedeliveries")
        first, later = node.seconds("initialRedeliveryDelay"), node.seconds("redeliveryDelay")
        multiplier, longest = (
            node.factor("backOffMultiplier"),
            node.seconds("maximumRedeliveryDelay"),
        )
        settings = {
            "max_deliveries": 7 if retries is None else retries + 1,
            "redelivery_delay": format_duration(max(later or first or 1, 0)),
            "redelivery_multiplier": multiplier or 5 if node.flag("useExponentialBackOff") else 1,
            "max_redelivery_delay": format_duration(longest) if longest and longest > 0 else None,
            "dead_letter": "" if discards else None,
        }
        for pattern in patterns_in(node) or EVERYTHING:
            draft.add("policy", {"destination": pattern, **settings}, node)
