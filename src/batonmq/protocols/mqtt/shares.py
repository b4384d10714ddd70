"""Shared subscriptions: one durable queue each, for as long as any session is a member."""

from typing import Final

from batonmq.core.broker import Broker
from batonmq.core.queue import Queue
from batonmq.model.destination import Destination, members
from batonmq.model.message import Message
from batonmq.protocols.mqtt.topics import matches, pattern_of

QUEUE_PREFIX: Final = "mqtt-share://"
# Clean sessions end with the master. Their share keeps collecting while they find the new one.
GRACE: Final = 60


class Shares:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._members: dict[str, set[str]] = {}
        for key in list(broker.destinations.queues):
            if key.startswith(QUEUE_PREFIX):
                self.queue("$share/" + key.removeprefix(QUEUE_PREFIX))
        self._inherited = list(self._members)
        if self._inherited:
            broker.timers.after(GRACE, self._end_grace)

    def join(self, text: str, client_id: str) -> None:
        self.queue(text)
        self._members[text].add(client_id)

    def leave(self, text: str, client_id: str) -> None:
        self._members[text].discard(client_id)
        self._remove_if_unused(text)

    def queue(self, text: str) -> Queue:
        broker = self._broker
        queue = broker.destinations.internal(_key_of(text))
        self._members.setdefault(text, set())
        if not queue.topics:
            pattern = pattern_of(text)

            def accepts(message: Message, _sender: str | None) -> bool:
                wanted = message.persistent or bool(queue.dispatcher.consumers)
                return wanted and source_in(message, pattern) is not None

            queue.rules = broker.policies.rules_for(pattern)
            broker.destinations.feed(queue, [pattern], accepts)
        return queue

    def _end_grace(self) -> None:
        inherited, self._inherited = self._inherited, []
        for text in inherited:
            self._remove_if_unused(text)

    def _remove_if_unused(self, text: str) -> None:
        if not self._members[text] and text not in self._inherited:
            del self._members[text]
            if queue := self._broker.destinations.queues.get(_key_of(text)):
                self._broker.destinations.delete(queue)


def source_in(message: Message, pattern: str) -> Destination | None:
    return next((each for each in members(message.destination) if matches(pattern, each)), None)


def _key_of(text: str) -> str:
    return QUEUE_PREFIX + text.removeprefix("$share/")
