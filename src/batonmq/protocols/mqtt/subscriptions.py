"""A session's subscriptions, and the queues that collect messages for them.

All unshared subscriptions of a session feed one queue, so a message that matches several comes
once, in order, at the highest of their QoS levels.
"""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Final

from msgspec import Struct

from batonmq.core.broker import Broker
from batonmq.core.queue import Queue
from batonmq.model.destination import Destination, is_wildcard, members
from batonmq.model.errors import NoRoom
from batonmq.model.message import Message
from batonmq.protocols.mqtt.messages import as_replayed
from batonmq.protocols.mqtt.retained import Retained
from batonmq.protocols.mqtt.shares import Shares
from batonmq.protocols.mqtt.stored import key_for, pack
from batonmq.protocols.mqtt.topics import is_shared, matches, pattern_of
from batonmq.wire.mqtt.packets import Filter

MAX_SUBSCRIPTIONS: Final = 2000
TABLE: Final = "mqtt.subscriptions"
QUEUE_PREFIX: Final = "mqtt-session://"

_MAX_CACHED_MATCHES: Final = 128
_REPLAY_BATCH: Final = 500  # Retained messages handed to one session at a time.
_REPLAY_BYTES: Final = 8 * 1024 * 1024


class Subscription(Struct, array_like=True, frozen=True):
    text: str
    qos: int
    no_local: bool = False
    retain_as_published: bool = False
    identifier: int = 0


class Match(Struct, frozen=True):
    """What the subscriptions that match a message ask for, taken together."""

    source: Destination
    qos: int
    no_local: bool = False
    retain_as_published: bool = False
    identifiers: list[int] = []

    @classmethod
    def of(cls, source: Destination, matching: list[Subscription]) -> "Match":
        return cls(
            source,
            max(each.qos for each in matching),
            all(each.no_local for each in matching),
            any(each.retain_as_published for each in matching),
            [each.identifier for each in matching if each.identifier],
        )


class Subscriptions:
    def __init__(self, broker: Broker, client_id: str, stored: bool) -> None:
        self._broker = broker
        self._client_id = client_id
        self._stored = stored
        self.online = False
        self.queue: Queue | None = broker.destinations.queues.get(QUEUE_PREFIX + client_id)
        self.by_text: dict[str, Subscription] = {}
        self._by_pattern: dict[Destination, Subscription] = {}  # The unshared ones.
        self._wildcards: dict[Destination, None] = {}
        self._matches: dict[Destination, Match | None] = {}
        self._owed: dict[str, int] = {}  # Retained messages yet to be sent, and at what QoS.

    def restore(self, subscriptions: list[Subscription]) -> None:
        for subscription in subscriptions:
            self._index(subscription)
        self.refresh()

    def add(self, wanted: Filter, identifier: int) -> int:
        """Returns the QoS granted. The caller checks the right to read, and then refreshes."""
        text, is_new = wanted.text, wanted.text not in self.by_text
        if is_new and len(self.by_text) >= MAX_SUBSCRIPTIONS:
            raise NoRoom(f"this session has {MAX_SUBSCRIPTIONS} subscriptions; use wildcards")
        # A member that leaves passes its messages to another, so sharing is at least once.
        qos = min(wanted.qos, 1) if is_shared(text) else wanted.qos
        subscription = Subscription(
            text, qos, wanted.no_local, wanted.retain_as_published, identifier
        )
        self._index(subscription)
        self._note(text, pack(subscription))
        if not is_shared(text) and wanted.retain_handling <= is_new:
            retained = self._broker.shared(Retained).matching(pattern_of(text))
            self._owe(dict.fromkeys(retained, qos))
        return qos

    def remove(self, text: str) -> bool:
        """The caller refreshes."""
        if self.by_text.pop(text, None) is None:
            return False
        self._note(text, None)
        if is_shared(text):
            self._broker.shared(Shares).leave(text, self._client_id)
        else:
            pattern = pattern_of(text)
            del self._by_pattern[pattern]
            self._wildcards.pop(pattern, None)
        return True

    def clear(self) -> None:
        for text in list(self.by_text):
            self.remove(text)
        self._owed.clear()
        if self.queue is not None:
            self._broker.destinations.delete(self.queue)

    def refresh(self) -> None:
        """Make the queue collect what is subscribed to now."""
        self._matches.clear()
        patterns = list(self._by_pattern)
        if not patterns and (self.queue is None or self.queue.deleted):
            return
        queue = self._open_queue()
        if patterns == queue.topics:
            return  # Feeding makes the broker work out all its routes again.
        if patterns:  # A resend that was delayed would be overtaken, which MQTT forbids.
            queue.rules = replace(self._broker.policies.rules_for(patterns[0]), redelivery_delay=0)
        self._broker.destinations.feed(queue, patterns, self._accepts)

    def match(self, destination: Destination) -> Match | None:
        try:
            return self._matches[destination]
        except KeyError:
            if len(self._matches) >= _MAX_CACHED_MATCHES:
                self._matches.clear()
            found = self._matches[destination] = self._find_match(destination)
            return found

    def _find_match(self, destination: Destination) -> Match | None:
        for source in members(destination):
            patterns = [each for each in self._wildcards if matches(each, source)]
            if source in self._by_pattern:
                patterns.append(source)
            if patterns:
                return Match.of(source, [self._by_pattern[each] for each in patterns])
        return None

    def _accepts(self, message: Message, sender: str | None) -> bool:
        match = self.match(message.destination)
        if match is None or (match.no_local and sender == self._client_id):
            return False
        return self.online or (message.persistent and match.qos > 0)

    def _index(self, subscription: Subscription) -> None:
        text = subscription.text
        if is_shared(text):
            self._broker.shared(Shares).join(text, self._client_id)
        else:
            self._open_queue()
            pattern = pattern_of(text)
            self._by_pattern[pattern] = subscription
            if is_wildcard(pattern):
                self._wildcards[pattern] = None
        self.by_text[text] = subscription

    def _open_queue(self) -> Queue:
        if self.queue is None or self.queue.deleted:  # Removing a topic removes its subscribers.
            destinations, key = self._broker.destinations, QUEUE_PREFIX + self._client_id
            self.queue = (
                destinations.internal(key) if self._stored else destinations.transient(key, key)
            )
        self.queue.expires_after_delivery = False
        return self.queue

    def _note(self, text: str, value: bytes | None) -> None:
        if self._stored:
            self._broker.log.note(TABLE, key_for(self._client_id, text), value)

    def _owe(self, retained: dict[str, int]) -> None:
        idle = not self._owed
        self._owed |= retained
        if idle:
            self._replay()

    def _replay(self) -> None:
        """Hand over retained messages no faster than the client takes them."""
        queue = self.queue
        if not self._owed or queue is None or queue.deleted:
            self._owed.clear()
            return
        if queue.backlog.count < _REPLAY_BATCH and queue.backlog.size < _REPLAY_BYTES:
            batch = dict(islice(self._owed.items(), _REPLAY_BATCH))
            for destination in batch:
                del self._owed[destination]
            self._broker.shared(Retained).fetch(list(batch), partial(self._deliver, queue, batch))
        if self._owed:
            self._broker.timers.after(0 if self.online else 1, self._replay)

    def _deliver(self, queue: Queue, levels: dict[str, int], message: Message) -> None:
        if not queue.deleted:
            self._broker.store(as_replayed(message, levels[message.destination]), [queue])
