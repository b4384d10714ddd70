"""A broker.xml's addresses, their settings and diverts. Anycast is a queue; multicast, a topic."""

from typing import Any, Final

from batonmq.config.activemq.document import Node
from batonmq.config.activemq.draft import Draft
from batonmq.config.units import format_duration, format_size
from batonmq.model.destination import QUEUE, TOPIC, covers
from batonmq.model.errors import quoted

_MANAGEMENT: Final = ("activemq.management", "activemq.notifications", "$sys.", "$.artemis.")
_ARTEMIS_DEFAULTS: Final = {
    "max_deliveries": 10,
    "dead_letter_expired": False,
    "dead_letter_non_persistent": True,
}


class Addresses:
    def __init__(self, core: Node, draft: Draft) -> None:
        self._draft = draft
        self._wildcards = {"#": ">", "*": "*"}
        self.address_of: dict[str, str] = {}  # For each queue that is not named like its address.
        self._anycast: dict[str, str] = {}  # Each address's queue.
        self._multicast: dict[str, list[str]] = {}
        if wildcards := core.one("wildcard-addresses"):
            any_words, single = wildcards.get("any-words"), wildcards.get("single-word")
            self._wildcards = {any_words or "#": ">", single or "*": "*"}
        for address in core.all("address"):
            self._read_address(address)
        for queue in core.all("queue"):  # As Artemis 1 wrote them.
            if name := queue.require("name"):
                self._add_anycast(queue.get("address") or name, name, queue)
        for divert in core.all("divert"):
            self._read_divert(divert)
        self._read_settings(core)

    def pattern(self, setting: Node) -> str | None:
        """Its `match`, in batonmq's wildcards."""
        match = setting.require("match")
        if match is None:
            return None
        if match.startswith(_MANAGEMENT):
            setting.ignore("there is no management address; use the admin port")
            return None
        words = [self._wildcards.get(word, word) for word in match.split(".")]
        inside = (sign in word for word in words for sign in self._wildcards if len(word) > 1)
        if ">" in words[:-1] or any(inside) or "::" in match or "," in match:
            setting.refuse(
                f"batonmq cannot match {quoted(match)}; name addresses, with * for a whole word "
                "and # only as the last word"
            )
            return None
        return ".".join(words)

    def _read_address(self, address: Node) -> None:
        if (name := address.require("name")) is None:
            return
        for anycast in address.all("anycast"):
            queues = anycast.all("queue")
            if len(queues) > 1:
                anycast.refuse("batonmq does not share out an address among queues; keep one")
            elif queues and (queue := queues[0].require("name")):
                self._add_anycast(name, queue, queues[0])
        for multicast in address.all("multicast"):
            self._draft.add("destinations", TOPIC + name, address)
            subscribers = self._multicast.setdefault(name, [])
            for node in multicast.all("queue"):
                if queue := node.require("name"):
                    subscribers.append(QUEUE + queue)
                    self._add_queue(name, queue, node)
                    node.warn(f"is fed from the topic; read it as the queue {quoted(queue)}")
            if subscribers:
                forward = {"destination": TOPIC + name, "to": subscribers, "keep": True}
                self._draft.add("forward", forward, multicast)

    def _add_anycast(self, address: str, queue: str, origin: Node) -> None:
        self._anycast[address] = queue
        self._add_queue(address, queue, origin)
        if queue != address:
            origin.warn(f"gets what is sent to {quoted(address)}; read it as {quoted(queue)}")
            self._draft.add(
                "forward", {"destination": QUEUE + address, "to": [QUEUE + queue]}, origin
            )

    def _add_queue(self, address: str, queue: str, origin: Node) -> None:
        self._draft.add("destinations", QUEUE + queue, origin)
        if queue != address:
            self.address_of[queue] = address

    def _read_divert(self, divert: Node) -> None:
        source, target = divert.require("address"), divert.require("forwarding-address")
        if source is None or target is None:
            return
        if target in self._multicast and target not in self._anycast:
            return divert.refuse(f"batonmq forwards only to queues; make {quoted(target)} anycast")
        exclusive = divert.flag("exclusive")
        if exclusive and (source in self.address_of.values() or self._multicast.get(source)):
            return divert.refuse(
                "an exclusive divert would starve its address's queues; remove them"
            )
        kinds = [
            kind
            for kind, known in ((QUEUE, self._anycast), (TOPIC, self._multicast))
            if source in known
        ]
        destination = ",".join(kind + source for kind in kinds or (QUEUE, TOPIC))
        to = [QUEUE + self._anycast.get(target, target)]
        self._draft.add(
            "forward", {"destination": destination, "to": to, "keep": not exclusive}, divert
        )

    def _read_settings(self, core: Node) -> None:
        policies: dict[str, tuple[Node, dict[str, Any]]] = {">": (core, dict(_ARTEMIS_DEFAULTS))}
        for setting in core.all("address-setting"):
            if pattern := self.pattern(setting):
                earlier = policies.get(pattern, (setting, {}))[1]
                policies[pattern] = setting, earlier | self._policy(setting)
        for queue, address in self.address_of.items():
            merged: dict[str, Any] = {}
            for pattern in matching(list(policies), address):
                merged |= policies[pattern][1]
            policies.setdefault(queue, (core, merged))
        for pattern, (origin, policy) in policies.items():
            if policy:
                self._draft.add("policy", {"destination": both_kinds(pattern), **policy}, origin)

    def _policy(self, setting: Node) -> dict[str, Any]:
        attempts, expiry = setting.number("max-delivery-attempts"), self._queue(setting, "expiry")
        delay, longest = (
            setting.seconds("redelivery-delay"),
            setting.seconds("max-redelivery-delay"),
        )
        multiplier = setting.factor("redelivery-delay-multiplier")
        if longest is None and delay and (multiplier or 1) > 1:
            longest = 10 * delay
        policy = {
            "max_deliveries": None if attempts is None else max(attempts, 0),
            "redelivery_delay": None if delay is None else format_duration(max(delay, 0)),
            "redelivery_multiplier": multiplier,
            "max_redelivery_delay": format_duration(longest) if longest and longest > 0 else None,
            "dead_letter": self._queue(setting, "dead-letter") or None,
            "dead_letter_expired": None if expiry is None else bool(expiry),
            "expiry_queue": expiry or None,
            **_limits(setting),
        }
        return {key: value for key, value in policy.items() if value is not None}

    def _queue(self, setting: Node, kind: str) -> str | None:
        """The dead-letter or expiry queue; empty if the setting turns it off."""
        if not setting.peek(f"{kind}-address"):
            return None
        address = setting.get(f"{kind}-address")
        if address and setting.flag(f"auto-create-{kind}-resources"):
            stock = (
                "" if setting.peek(f"{kind}-queue-prefix") else {"expiry": "EXP."}.get(kind, "DLQ.")
            )
            prefix, suffix = (setting.get(f"{kind}-queue-{end}") for end in ("prefix", "suffix"))
            return f"{prefix or stock}{{name}}{suffix or ''}"
        return self._anycast.get(address, address) if address else ""


def _limits(setting: Node) -> dict[str, Any]:
    """Under PAGE, the size only says when to go to disk."""
    when_full = (setting.get("address-full-policy") or "").upper()
    if not when_full:
        return {}
    names = "max-size-bytes", "max-size-messages"
    if when_full == "PAGE":
        names = "page-limit-bytes", "page-limit-messages"
        when_full = (setting.get("page-full-policy") or "FAIL").upper()
    size, count = max(setting.size(names[0]) or 0, 0), max(setting.number(names[1]) or 0, 0)
    if when_full == "DROP" and (size or count):
        setting.warn("batonmq never drops a send silently; one to a full address is refused")
    action = None if not (size or count) else "wait" if when_full == "BLOCK" else "refuse"
    return {"max_size": format_size(size), "max_messages": count, "when_full": action}


def both_kinds(pattern: str) -> str:
    return f"{QUEUE}{pattern},{TOPIC}{pattern}"


def matching(patterns: list[str], address: str) -> list[str]:
    """The most exact comes last."""
    found = [pattern for pattern in patterns if covers(QUEUE + pattern, QUEUE + address)]
    return sorted(found, key=lambda p: sum(covers(QUEUE + other, QUEUE + p) for other in found))
