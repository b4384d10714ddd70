"""Joins a consumer to the queues behind the destination it names."""

from collections import Counter
from typing import TYPE_CHECKING, Final
from urllib.parse import quote

from batonmq.core.advisories import is_advisory
from batonmq.core.consumer import Consumer, Selector, selector_for
from batonmq.core.destinations import subscription_filter
from batonmq.core.queue import Queue
from batonmq.core.records import Declared
from batonmq.model.destination import (
    MAX_NAME_LENGTH,
    TOPIC,
    Destination,
    covers,
    is_temporary,
    is_topic,
    is_wildcard,
    members,
)
from batonmq.model.errors import InUse, InvalidClientId, InvalidDestination, quoted

if TYPE_CHECKING:
    from batonmq.core.broker import Broker
    from batonmq.core.session import Session

DURABLE_PREFIX: Final = "subscription://"
_PRIVATE_PREFIX: Final = "subscriber://"


class Subscriptions:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self.consumers: dict[Consumer, None] = {}  # Those that named a destination.
        self.counts: Counter[Destination] = Counter()
        self._wildcards: dict[Consumer, list[Destination]] = {}

    def attach(self, consumer: Consumer, destination: Destination) -> None:
        """Raises `Refused` with the consumer attached to nothing."""
        destinations, options = self._broker.destinations, consumer.options
        named = members(destination)
        self.check_read(consumer.session, destination)
        selector = selector_for(options.selector, options.numeric_strings)
        topics = [member for member in named if is_topic(member)]
        if topics and options.browse:
            raise InvalidDestination("a topic cannot be browsed; browse a queue")
        if options.durable_name is not None and not all(m.startswith(TOPIC) for m in named):
            raise InvalidDestination("a durable subscription needs a topic that is not temporary")
        queues: dict[Queue, None] = {}
        patterns = []
        for member in named:
            if is_topic(member):
                destinations.mention(member)
            elif is_wildcard(member) and destinations.virtual_topic_of(member) is None:
                patterns.append(member)
            else:
                queues[destinations.queue(member)] = None
        if len(topics) < len(named):
            consumer.selector = selector
        if topics:
            queues[self._queue_for(consumer, topics, selector)] = None
        if patterns:
            queues |= {q: None for q in destinations.queues.values() if _covered(q, patterns)}
            if not options.browse:
                self._wildcards[consumer] = patterns
        for queue in queues:
            queue.dispatcher.add(consumer)
        self.consumers[consumer] = None
        self.counts[destination] += 1
        self._broker.demand.consumer(consumer, +1)
        self._broker.advisories.consumer(consumer, added=True)

    def detach(self, consumer: Consumer) -> None:
        self._wildcards.pop(consumer, None)
        for queue in list(consumer.queues):
            queue.dispatcher.remove(consumer)
            if queue.key.startswith(_PRIVATE_PREFIX):
                self._broker.destinations.delete(queue)
        if consumer in self.consumers and consumer.destination is not None:
            del self.consumers[consumer]
            self.counts[consumer.destination] -= 1
            self._broker.demand.consumer(consumer, -1)
            self._broker.advisories.consumer(consumer, added=False)
            if not self.counts[consumer.destination]:
                del self.counts[consumer.destination]

    def offer(self, queue: Queue) -> None:
        """Give a new queue to the wildcard consumers that cover it."""
        for consumer, patterns in self._wildcards.items():
            if _covered(queue, patterns):
                queue.dispatcher.add(consumer)

    def check_read(self, session: "Session", destination: Destination) -> None:
        broker = self._broker
        for member in members(destination):
            if is_temporary(member):
                broker.destinations.require(member)
                if broker.destinations.temporary[member] is not session:
                    raise InvalidDestination(
                        "only the connection that made a temporary destination may consume from it"
                    )
            elif not is_advisory(member):  # Each advisory is checked on its own.
                broker.access.check(session.user, "read", member)

    def durable(self, session: "Session", name: str) -> Declared | None:
        return self._broker.state.declared.get(_durable_key(session, name))

    def remove_durable(self, session: "Session", name: str) -> None:
        declared = self.durable(session, name)
        if declared is None or declared.destination is None:
            raise InvalidDestination(
                f"client {quoted(session.client_id)} has no durable subscription {quoted(name)}"
            )
        self.check_read(session, declared.destination)
        self._broker.destinations.delete(self._unused(declared.queue, name))

    def _queue_for(
        self, consumer: Consumer, topics: list[Destination], selector: Selector | None
    ) -> Queue:
        broker, session, options = self._broker, consumer.session, consumer.options
        no_local = session.sender if options.no_local else None
        if (name := options.durable_name) is None:
            queue = broker.destinations.transient(f"{_PRIVATE_PREFIX}{consumer.served}", topics[0])
            accepts = subscription_filter(selector, no_local)
            if any(map(is_advisory, topics)):
                accepts = broker.advisories.guarded(session, accepts)
            broker.destinations.feed(queue, topics, accepts)
            broker.advisories.replay(queue)
            return queue
        for topic in topics:
            broker.access.check(session.user, "read", topic)
        text = options.selector if selector else None
        key, source = _durable_key(session, name), Destination(",".join(topics))
        if (old := self.durable(session, name)) is not None:
            queue = self._unused(key, name)
            if (old.destination, old.selector, old.no_local) == (source, text, no_local):
                return queue
            self.remove_durable(session, name)  # JMS: a changed subscription starts afresh.
        declared = Declared(key, source, text, options.numeric_strings, no_local)
        return broker.destinations.declare(declared)

    def _unused(self, key: str, name: str) -> Queue:
        queue = self._broker.destinations.queues[key]
        if queue.dispatcher.consumers:
            raise InUse(f"durable subscription {quoted(name)} is in use; close its consumer first")
        return queue


def _covered(queue: Queue, patterns: list[Destination]) -> bool:
    name = queue.destination
    return name is not None and any(covers(pattern, name) for pattern in patterns)


def _durable_key(session: "Session", name: str) -> str:
    if session.client_id is None:
        raise InvalidClientId("a durable subscription needs a client id; set one when connecting")
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InvalidDestination(f"a subscription's name needs 1 to {MAX_NAME_LENGTH} characters")
    return f"{DURABLE_PREFIX}{quote(session.client_id, safe='')}/{quote(name, safe='')}"
