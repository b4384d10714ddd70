"""All that the core knows of a network: what its own clients want, and whom to ask for the rest."""

from collections.abc import Iterable
from typing import Protocol

from batonmq.core.advisories import is_advisory
from batonmq.core.consumer import Consumer
from batonmq.core.queue import Queue
from batonmq.model.demand import Interest, Want
from batonmq.model.destination import Destination, is_temporary, is_topic, members


class Beyond(Protocol):
    """The other groups of a network."""

    def outboxes(self, destination: Destination) -> list[Queue]:
        """The queues that carry a topic or a temporary destination to groups that want it."""

    def queue_created(self, queue: Queue) -> None: ...

    def dispatched(self, queues: Iterable[Queue]) -> None:
        """A turn is ending, in which these queues have handed out what they could."""


class Demand:
    def __init__(self) -> None:
        self.counts: dict[Want, int] = {}
        self.changed: dict[Want, None] = {}  # Emptied by whoever passes the changes on.

    def consumer(self, consumer: Consumer, change: int) -> None:
        options = consumer.options
        if consumer.destination is None or options.browse:
            return
        selector, numeric_strings = consumer.selector_key
        for name in members(consumer.destination):
            if not is_topic(name) and not is_temporary(name):
                want = Want(Interest.CONSUMER, name, selector, numeric_strings, options.exclusive)
                self._count(want, change)

    def subscription(self, queue: Queue, change: int) -> None:
        interest = Interest.DURABLE_SUBSCRIBER if queue.durable else Interest.SUBSCRIBER
        if queue.destination is None:  # A virtual topic's queue is in demand as a queue.
            for topic in queue.topics:
                if not is_advisory(topic) and not is_temporary(topic):
                    self._count(Want(interest, topic), change)

    def temporary(self, destination: Destination, change: int) -> None:
        self._count(Want(Interest.OWNER, destination), change)

    def _count(self, want: Want, change: int) -> None:
        if count := self.counts.get(want, 0) + change:
            self.counts[want] = count
        else:
            del self.counts[want]
        self.changed[want] = None
