"""The queues and topics that exist, and which queues a send reaches."""

from typing import TYPE_CHECKING, Final

from batonmq.core.access import User
from batonmq.core.backlog import Backlog
from batonmq.core.consumer import Selector, selector_for
from batonmq.core.patterns import PatternIndex
from batonmq.core.policies import Rules
from batonmq.core.queue import Filter, Queue
from batonmq.core.records import Declared, Deleted
from batonmq.model.destination import (
    QUEUE,
    TOPIC,
    Destination,
    covers,
    is_temporary,
    is_topic,
    is_wildcard,
    members,
    name_of,
    parse_destination,
)
from batonmq.model.errors import InUse, InvalidDestination, NoRoom, quoted
from batonmq.model.message import Message

if TYPE_CHECKING:
    from batonmq.core.broker import Broker
    from batonmq.core.session import Session

MAX_QUEUES: Final = 100_000  # Subscriptions included.
MAX_LISTED_TOPICS: Final = 100_000  # Others work, but are not listed or announced.
_MAX_CACHED_ROUTES: Final = 50_000


class MissingTemporary(InvalidDestination):
    pass


class Route:
    def __init__(
        self, queues: list[Queue], filtered: bool, limited: bool, topics: list[Destination]
    ) -> None:
        self.queues, self.filtered, self.limited = queues, filtered, limited
        self.topics = topics  # Those it names, whose sends are counted.
        self.writers: set[User] = set()  # Already found to be allowed.
        self.last_writer: User | None = None  # Spares hashing one.

    def targets(self, message: Message, sender: str | None) -> list[Queue]:
        if not self.filtered:
            return self.queues
        return [q for q in self.queues if q.accepts is None or q.accepts(message, sender)]


class Destinations:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self.queues: dict[str, Queue] = {}
        self.topics: dict[Destination, int] = {}  # Sends to each, under this master.
        self.temporary: dict[Destination, Session | None] = {}  # Owners; None in another group.
        self._fed_by: dict[str, dict[Queue, None]] = {}
        self._fed_by_wildcard: PatternIndex[Queue] = PatternIndex()
        self._routes: dict[Destination, Route] = {}

    def restore(self) -> None:
        for declared in self._broker.state.declared.values():
            self._open_durable(declared)
        for name in map(parse_destination, self._broker.config.destinations):
            if is_topic(name):
                self.mention(name)
            else:
                self.queue(name, unlimited=True)

    def route(
        self, destination: Destination, user: User | None = None, *, unlimited: bool = False
    ) -> Route:
        """Where a send goes, creating queues as needed. With `user`, only if all is allowed."""
        route = self._routes.get(destination)
        if route is not None and user is route.last_writer:
            return route
        if route is None or (user is not None and user not in route.writers):
            if user is not None:
                self._check_write(user, destination)
            route = route or self._find_route(destination, unlimited)
            if user is not None:
                route.writers.add(user)
        if user is not None:
            route.last_writer = user
        return route

    def surviving(self, destination: Destination) -> Destination:
        """A composite without its temporary members that have gone, unless that is all of them."""
        if "," not in destination:
            return destination
        left = [m for m in members(destination) if m in self.temporary or not is_temporary(m)]
        return Destination(",".join(left)) or destination

    def forget_routes(self) -> None:
        self._routes.clear()

    def queue(self, destination: Destination, *, unlimited: bool = False) -> Queue:
        """A named queue, created on first use."""
        queue = self.queues.get(destination)
        if queue is None:
            self.require(destination)
            queue = self.declare(Declared(destination, destination), unlimited=unlimited)
            self._broker.subscriptions.offer(queue)
            self._broker.advisories.destination(destination, added=True)
            if self._broker.beyond is not None:
                self._broker.beyond.queue_created(queue)
        return queue

    def internal(self, key: str) -> Queue:
        """A durable queue that no client can name. Its key must not start like a destination."""
        return self.queues.get(key) or self.declare(Declared(key), unlimited=True)

    def declare(self, declared: Declared, *, unlimited: bool = False) -> Queue:
        if not unlimited:
            self._check_count()
        self._broker.log.write(declared)
        return self._open_durable(declared)

    def transient(self, key: str, policy_of: str, destination: Destination | None = None) -> Queue:
        """A queue that ends with this master."""
        self._check_count()
        broker = self._broker
        rules, backlog = broker.policies.rules_for(policy_of), Backlog(broker.state.usage)
        queue = Queue(broker, key, backlog, rules, durable=False, destination=destination)
        self.queues[key] = queue
        return queue

    def feed(self, queue: Queue, topics: list[Destination], accepts: Filter | None = None) -> None:
        """From now on, `queue` gets one copy of each message sent to any of these patterns."""
        self._broker.demand.subscription(queue, -1)
        for topic in queue.topics:
            if is_wildcard(topic):
                self._fed_by_wildcard.remove(topic, queue)
            else:
                del self._fed_by[topic][queue]
                if not self._fed_by[topic]:
                    del self._fed_by[topic]
        queue.topics, queue.accepts = list(dict.fromkeys(topics)), accepts
        self._broker.demand.subscription(queue, +1)
        for topic in queue.topics:
            if is_wildcard(topic):
                self._fed_by_wildcard.add(topic, queue)
            else:
                self._fed_by.setdefault(topic, {})[queue] = None
        self.forget_routes()

    def subscribers(self, topic: Destination) -> list[Queue]:
        found = self._fed_by.get(topic, {}) | dict.fromkeys(self._fed_by_wildcard.covering(topic))
        if not self._is_virtual(topic):
            return [queue for queue in found if queue.destination is None]
        return list(found)

    def delete(self, queue: Queue) -> None:
        if queue.deleted:
            return
        broker = self._broker
        for consumer in queue.dispatcher.readers():
            queue.dispatcher.remove(consumer)
            consumer.end_browse_if_done()
        queue.write_pending()
        self.feed(queue, [])
        del self.queues[queue.key]
        if queue.durable:
            broker.log.write(Deleted(queue.key))
        else:
            queue.backlog.clear()
        queue.deleted, queue.in_memory = True, {}
        broker.dirty[queue] = None
        broker.room.freed = True

    def mention(self, topic: Destination) -> None:
        """List a topic that a client has used."""
        if (
            topic not in self.topics
            and len(self.topics) < MAX_LISTED_TOPICS
            and not (is_temporary(topic) or is_wildcard(topic))
        ):
            self.topics[topic] = 0
            self._broker.advisories.destination(topic, added=True)

    def add_temporary(self, destination: Destination, owner: "Session") -> None:
        if (self.temporary.get(destination) or owner) is not owner:
            raise InUse(f"{quoted(destination)} belongs to another connection; pick another name")
        if self.temporary.get(destination) is None:
            if not is_topic(destination):
                self.transient(destination, destination, destination)
            self.temporary[destination] = owner
            self.forget_routes()
            self._broker.demand.temporary(destination, +1)
            self._broker.advisories.destination(destination, added=True)

    def set_remote_temporary(self, destination: Destination, *, exists: bool) -> None:
        if self.temporary.get(destination) is None and exists != (destination in self.temporary):
            if exists:
                self.temporary[destination] = None
            else:
                del self.temporary[destination]
            self._broker.advisories.destination(destination, added=exists)

    def require(self, destination: Destination) -> None:
        if is_temporary(destination) and destination not in self.temporary:
            raise MissingTemporary(
                f"temporary destination {quoted(name_of(destination))} does not exist; "
                "it ends with the connection that made it"
            )

    def destroy(self, destination: Destination) -> None:
        """Remove a queue, or a topic with its durable subscriptions, and all that they hold."""
        if is_topic(destination):
            queues = [q for q in self._fed_by.get(destination, ()) if q.destination is None]
        else:
            queues = [self.queues[destination]] if destination in self.queues else []
        for consumer in (each for queue in queues for each in queue.dispatcher.consumers):
            named = consumer.destination or destination
            by_wildcard = not is_topic(destination) and is_wildcard(named)
            if by_wildcard or consumer.options.forwards:
                continue
            raise InUse(f"{quoted(destination)} still has a consumer; close it first")
        for queue in queues:
            if queue.topics in ([destination], []) or queue.destination is not None:
                self.delete(queue)
        existed = bool(queues) or destination in self.topics or destination in self.temporary
        self.topics.pop(destination, None)
        if self.temporary.pop(destination, None) is not None:
            self._broker.demand.temporary(destination, -1)
        self.forget_routes()
        if existed:
            self._broker.advisories.destination(destination, added=False)

    def virtual_topic_of(self, queue: Destination) -> Destination | None:
        """The topic, or pattern, that feeds a queue such as `Consumer.app.VirtualTopic.x`."""
        if not queue.startswith(QUEUE):
            return None
        words = name_of(queue).split(".")
        for virtual in self._broker.config.virtual_topics:
            prefix = virtual.prefix.removesuffix(".")
            length = prefix.count(".") + 1
            head, topic = QUEUE + ".".join(words[:length]), TOPIC + ".".join(words[length:])
            if (
                len(words) > length
                and not is_wildcard(head)
                and covers(QUEUE + prefix, head)
                and covers(TOPIC + virtual.topic.removeprefix(TOPIC), topic)
            ):
                return Destination(topic)
        return None

    def _is_virtual(self, topic: Destination) -> bool:
        virtual_topics = self._broker.config.virtual_topics
        return any(covers(TOPIC + v.topic.removeprefix(TOPIC), topic) for v in virtual_topics)

    def _forwarded(self, destination: Destination) -> list[Destination]:
        """The members of a send, after `[[forward]]`."""
        reached = []
        for member in members(destination):
            rules = [
                rule
                for rule in self._broker.config.forward
                if any(covers(p, member) for p in members(parse_destination(rule.destination)))
            ]
            if is_wildcard(member) or all(rule.keep for rule in rules):
                reached.append(member)
            reached += (parse_destination(target) for rule in rules for target in rule.to)
        return reached

    def _check_write(self, user: User, destination: Destination) -> None:
        for member in dict.fromkeys(members(destination) + self._forwarded(destination)):
            self._broker.access.check(user, "write", member)
            for queue in self.subscribers(member) if is_topic(member) else ():
                if queue.destination is not None:
                    self._broker.access.check(user, "write", queue.destination)

    def _find_route(self, destination: Destination, unlimited: bool) -> Route:
        named = self._forwarded(destination)
        for member in named:
            self.require(member)
            if is_wildcard(member):
                raise InvalidDestination(
                    f"{quoted(member)} is a wildcard, which only a consumer may use; "
                    "send to one name, or to several joined by commas"
                )
        found: dict[Queue, None] = {}
        for member in named:
            if is_topic(member):
                self.mention(member)
                found |= dict.fromkeys(self.subscribers(member))
            elif not is_temporary(member) or self.temporary[member] is not None:
                found[self.queue(member, unlimited=unlimited)] = None
            if self._broker.beyond is not None:
                found |= dict.fromkeys(self._broker.beyond.outboxes(member))
        filtered = any(queue.accepts is not None for queue in found)
        topics = [member for member in named if member in self.topics]
        route = Route(list(found), filtered, any(queue.limited for queue in found), topics)
        if len(self._routes) >= _MAX_CACHED_ROUTES:
            self.forget_routes()
        self._routes[destination] = route
        return route

    def _open_durable(self, declared: Declared) -> Queue:
        broker, key, source = self._broker, declared.queue, declared.destination
        rules = broker.policies.rules_for(members(source)[0]) if source else Rules()
        named = source if source == key else None
        backlog = broker.state.backlogs[key]
        queue = Queue(broker, key, backlog, rules, durable=True, destination=named)
        self.queues[key] = queue
        broker.timed[queue] = None
        if named is not None:
            if topic := self.virtual_topic_of(named):
                self.feed(queue, [topic])
        elif source is not None:
            selector = selector_for(declared.selector, declared.numeric_strings)
            self.feed(queue, members(source), subscription_filter(selector, declared.no_local))
            for topic in members(source):
                self.mention(topic)
        return queue

    def _check_count(self) -> None:
        if len(self.queues) >= MAX_QUEUES:
            raise NoRoom(
                f"the broker has {MAX_QUEUES} queues and subscriptions; remove some unused ones"
            )


def subscription_filter(selector: Selector | None, no_local: str | None) -> Filter | None:
    if selector is None and no_local is None:
        return None

    def accepts(message: Message, sender: str | None) -> bool:
        if no_local is not None and sender == no_local:
            return False
        return selector is None or selector(message)

    return accepts
