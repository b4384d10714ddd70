"""Messages on `ActiveMQ.Advisory.*` topics that announce destinations and consumers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from batonmq.core.consumer import Consumer
from batonmq.core.queue import Filter, Queue
from batonmq.model.destination import (
    QUEUE,
    TEMP_QUEUE,
    TEMP_TOPIC,
    TOPIC,
    Destination,
    covers,
    is_topic,
    kind_of,
    members,
    name_of,
)
from batonmq.model.message import Advisory, BodyKind, Message
from batonmq.model.values import Int, Value

if TYPE_CHECKING:
    from batonmq.core.broker import Broker
    from batonmq.core.session import Session

_PREFIX: Final = TOPIC + "ActiveMQ.Advisory."
_TOPICS: Final = {
    QUEUE: Destination(_PREFIX + "Queue"),
    TOPIC: Destination(_PREFIX + "Topic"),
    TEMP_QUEUE: Destination(_PREFIX + "TempQueue"),
    TEMP_TOPIC: Destination(_PREFIX + "TempTopic"),
}
_TEMPORARY_TOPICS: Final = (_TOPICS[TEMP_QUEUE], _TOPICS[TEMP_TOPIC])


def is_advisory(destination: str) -> bool:
    return destination.startswith(_PREFIX)


class Advisories:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker

    def destination(self, destination: Destination, *, added: bool) -> None:
        if not is_advisory(destination):
            self._announce(_TOPICS[kind_of(destination)], Advisory(added, destination))

    def consumer(self, consumer: Consumer, *, added: bool) -> None:
        for topic, advisory in _about(consumer, added):
            self._announce(topic, advisory)

    def replay(self, queue: Queue) -> None:
        """Tell a new subscriber of what already exists."""
        wanted = [topic for topic in queue.topics if is_advisory(topic)]
        if not wanted:
            return
        destinations = self._broker.destinations
        existing = list(destinations.temporary)
        consumers: list[Consumer] = []
        if not set(wanted).issubset(_TEMPORARY_TOPICS):  # Every JMS connection asks for just those.
            existing += (q.destination for q in destinations.queues.values() if q.destination)
            existing += (topic for topic in destinations.topics if not is_advisory(topic))
            consumers = list(self._broker.subscriptions.consumers)
        news = [(_TOPICS[kind_of(each)], Advisory(True, each)) for each in dict.fromkeys(existing)]
        news += (each for consumer in consumers for each in _about(consumer, True))
        for topic, advisory in news:
            if any(covers(pattern, topic) for pattern in wanted):
                self._send(topic, advisory, [queue])

    def guarded(self, session: "Session", accepts: Filter | None) -> Filter:
        """Let through only advisories about destinations that the session's user may use."""

        def allowed(message: Message, sender: str | None) -> bool:
            access, user = self._broker.access, session.user
            visible = all(access.allows(user, "read", m) for m in members(message.destination))
            if not visible and message.advisory is not None:
                visible = all(
                    access.allows(user, "read", about) or access.allows(user, "write", about)
                    for about in members(message.advisory.destination)
                )
            return visible and (accepts is None or accepts(message, sender))

        return allowed

    def _announce(self, topic: Destination, advisory: Advisory) -> None:
        if queues := self._broker.destinations.subscribers(topic):
            # A subscriber to `>` wants applications' messages, not the broker's own.
            self._send(topic, advisory, [q for q in queues if any(map(is_advisory, q.topics))])

    def _send(self, topic: Destination, advisory: Advisory, queues: list[Queue]) -> None:
        broker = self._broker
        properties: dict[str, Value] = {"originBrokerName": broker.config.name}
        if advisory.consumer_id is not None:
            properties["consumerCount"] = Int(broker.subscriptions.counts[advisory.destination])
        message = Message(
            topic, kind=BodyKind.NONE, type="Advisory", properties=properties, advisory=advisory
        )
        broker.stamp(message)
        broker.store(message, [q for q in queues if q.accepts is None or q.accepts(message, None)])


def _about(consumer: Consumer, added: bool) -> Iterator[tuple[Destination, Advisory]]:
    destination, options = consumer.destination, consumer.options
    if destination is None or is_advisory(destination) or options.browse:
        return
    kind = "Topic" if is_topic(destination) else "Queue"
    name = "&sbquo;".join(map(name_of, members(destination)))  # As ActiveMQ writes the commas.
    topic = Destination(f"{_PREFIX}Consumer.{kind}.{name}")
    yield topic, Advisory(added, destination, options.id, options.selector)
