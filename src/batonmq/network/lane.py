"""One consumer of a queue that stands for all remote consumers with the same selector."""

import logging
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from batonmq.core.consumer import Consumer, ConsumerOptions, Delivery, SelectorKey, selector_for
from batonmq.core.dispatch import MAX_PARKED_BYTES
from batonmq.core.queue import MESSAGE_OVERHEAD, Queue
from batonmq.model.destination import Destination
from batonmq.model.errors import Refused
from batonmq.model.message import Message
from batonmq.network.sending import Flow, Sender
from batonmq.wire.link.bridge import Open

if TYPE_CHECKING:
    from batonmq.network.forwarding import Forwarding

log = logging.getLogger(__name__)

_BEHIND_LOCAL_CONSUMERS: Final = -(2**64)
_WAIT_FOR_ALL_CREDIT: Final = 0.1  # Or the first group to answer would take a whole burst.
_MAX_GROUPS: Final = 100_000


@dataclass(eq=False)
class Target:
    """A group that wants these messages, and the neighbour that lies toward it."""

    sender: Sender
    weight: int
    flow: Flow | None = None  # Opened once there is something to send.
    turn: float = 0


@dataclass(frozen=True)
class LaneKey:
    selector: SelectorKey = (None, False)
    pushed: bool = False
    unless_visited: str | None = None  # What keeps `always` from sending a message in circles.


class Lane:
    def __init__(
        self, forwarding: "Forwarding", queue: Queue, destination: Destination, key: LaneKey
    ) -> None:
        self._forwarding, self._queue, self._destination = forwarding, queue, destination
        self._key = key
        self.targets: dict[str, Target] = {}
        self._group_targets: dict[str | None, str] = {}
        # By message group, while its target has no credit, so that other groups can flow past.
        self._waiting: dict[str | None, deque[tuple[Delivery, Message]]] = {}
        self._waiting_size = 0
        self._turn = 0.0
        self._gathering_credit = False
        text, numeric_strings = key.selector
        selector = selector_for(text, numeric_strings)
        if (visited := key.unless_visited) is not None:
            text = f"\0not from {visited}"  # No client can write this, so its cursor is its own.
            selector = lambda message: not message.travel or visited not in message.travel.visited  # noqa: E731
        options = ConsumerOptions(
            selector=text,
            numeric_strings=numeric_strings,
            priority=_BEHIND_LOCAL_CONSUMERS,
            forwards=True,
        )
        self._consumer = Consumer(forwarding.session, self._forward, options, None)
        self._consumer.selector = selector
        queue.dispatcher.add(self._consumer)

    def aim(self, wanted: dict[str, tuple[Sender, int]]) -> None:
        for group, target in list(self.targets.items()):
            sender, target.weight = wanted.get(group, (None, 0))
            if sender is not target.sender or (target.flow and not sender.is_open(target.flow)):
                del self.targets[group]
                if target.flow is not None:
                    target.sender.close(target.flow)
        for group, (sender, weight) in wanted.items():
            self.targets.setdefault(group, Target(sender, weight))
        if not wanted:
            self._waiting.clear()
            self._consumer.close(was_seen=lambda _: False)
        self.refresh()

    def open_flows(self) -> None:
        unopened = [group for group, target in self.targets.items() if target.flow is None]
        for group in unopened:
            self._open(group)
        if len(unopened) > 1:
            self._gathering_credit = True
            self._queue.broker.timers.after(_WAIT_FOR_ALL_CREDIT, self._stop_gathering)

    def spare_credit(self, group: str) -> int:
        """How many more messages could be passed on toward `group` now."""
        if (target := self.targets.get(group)) is None:
            return 0
        flow, queue = target.flow or self._open(group), self._queue
        busy = queue in queue.broker.dirty or queue.dispatcher.is_loading_for(self._consumer)
        return 0 if busy or not self._consumer.credit else max(flow.credit, 0)

    def refresh(self) -> None:
        if self._gathering_credit:
            flows = (target.flow for target in self.targets.values())
            self._gathering_credit = not all(flow and flow.allowed for flow in flows)
        if self._waiting and not self._queue.deleted:
            self._send_waiting()
        self._consumer.credit = 0
        self._consumer.grant(int(not self._gathering_credit and self._may_send()))

    def _stop_gathering(self) -> None:
        self._gathering_credit = False
        self.refresh()

    def _open(self, group: str) -> Flow:
        target = self.targets[group]
        request = Open(0, self._destination, group, self._key.pushed, *self._key.selector)
        target.flow = target.sender.open(request, self.refresh)
        return target.flow

    def _may_send(self) -> bool:
        if self._waiting_size >= MAX_PARKED_BYTES:
            return False
        return any(map(self._is_ready, self.targets.values()))

    def _is_ready(self, target: Target) -> bool:
        if (flow := target.flow) is None or flow.sent >= flow.allowed:
            return False
        if flow.link.congested:
            self._forwarding.congested[self, flow.link] = None
            return False
        return True

    def _forward(self, delivery: Delivery, message: Message) -> None:
        if message.group in self._waiting or not self._send(delivery, message):
            self._waiting.setdefault(message.group, deque()).append((delivery, message))
            self._waiting_size += _size_of(message)
        self._consumer.credit = int(self._may_send())

    def _send_waiting(self) -> None:
        for group, line in list(self._waiting.items()):
            while line and self._send(*line[0]):
                self._waiting_size -= _size_of(line.popleft()[1])
            if not line:
                del self._waiting[group]

    def _send(self, delivery: Delivery, message: Message) -> bool:
        """False if it must wait for the target that has its message group."""
        target = self._choose(message)
        if target is None or target.flow is None:
            return False
        try:
            target.sender.add(target.flow, delivery, message)
        except Refused as refusal:
            log.warning("%s: a message cannot be forwarded: %s", self._queue.key, refusal)
            self._consumer.reject([delivery], str(refusal), keep=True)
            return True
        self._forwarding.gathering[target.sender] = None
        del self._consumer.unacked[delivery.tag]  # The sender answers for it now.
        if message.group_sequence < 0:
            self._group_targets.pop(message.group, None)
        return True

    def _choose(self, message: Message) -> Target | None:
        """Its group's target, else where it was heading, else in turn by number of consumers."""
        targets = self.targets
        if len(targets) == 1 and message.group is None:
            return next(iter(targets.values()))
        if (kept := targets.get(self._group_targets.get(message.group, ""))) is not None:
            return kept if self._is_ready(kept) else None
        open_to = [group for group, target in targets.items() if self._is_ready(target)] or [
            group for group, target in targets.items() if target.flow and target.flow.credit > 0
        ]
        if not open_to:
            return None
        if message.travel is not None and message.travel.heading in open_to:
            chosen = message.travel.heading
        else:
            chosen = min(open_to, key=lambda group: targets[group].turn)
            target = targets[chosen]
            self._turn = max(target.turn, self._turn)  # One that fell behind does not catch up.
            target.turn = self._turn + 1 / target.weight
        if message.group is not None:
            if len(self._group_targets) >= _MAX_GROUPS:
                del self._group_targets[next(iter(self._group_targets))]
            self._group_targets[message.group] = chosen
        return targets[chosen]


def _size_of(message: Message) -> int:
    return len(message.body or b"") + len(message.native) + MESSAGE_OVERHEAD
