"""The master's view of the state, and the path that every message takes into it.

Whoever drives it sets the time, lets handlers call their sessions, then calls `run`. It commits
what `log` has gathered before releasing anything the handlers wrote, and serves `reads`.
"""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from batonmq.config.schema import Config
from batonmq.core.access import Access, User
from batonmq.core.advisories import Advisories
from batonmq.core.backlog import IN_MEMORY, NEVER, share_of
from batonmq.core.consumer import Consumer
from batonmq.core.dead_letters import DeadLetters
from batonmq.core.demand import Beyond, Demand
from batonmq.core.destinations import Destinations, MissingTemporary, Route
from batonmq.core.log import Log
from batonmq.core.policies import Policies
from batonmq.core.queue import MESSAGE_OVERHEAD, Queue
from batonmq.core.reads import Reads
from batonmq.core.records import Identity, Seen, Stored, encode
from batonmq.core.redelivery import Redelivery
from batonmq.core.room import Room
from batonmq.core.schedule import SCHEDULE_QUEUE, Schedule, is_scheduled
from batonmq.core.session import Client, Session
from batonmq.core.subscriptions import Subscriptions
from batonmq.core.timers import Timers
from batonmq.core.xa import Branches
from batonmq.model.destination import MAX_NAME_LENGTH
from batonmq.model.errors import InvalidClientId, NotAllowed, quoted
from batonmq.model.message import Message

TURN_DELIVERIES: Final = 4000  # For all queues together, so that the loop is soon free again.
MAX_FANNED_OUT: Final = 16_000  # Several turns' worth, so that a subscriber gets several a write.
_SWEEP_CHUNKS: Final = 4  # For each queue and tick.
_MAX_SWEEP_READS: Final = 64

T = TypeVar("T")


class Broker:
    def __init__(self, config: Config, log: Log, group: str, epoch: int, now: int) -> None:
        self.config = config
        self.log = log
        self.state = log.state
        self.group = group  # The store id.
        self.epoch = epoch
        self.id = f"ID:{group[:12]}-{epoch}"
        self.now = now  # Milliseconds since 1970.
        self.sessions: dict[str, Session] = {}  # By `Session.sender`.
        self.dirty: dict[Queue, None] = {}  # Queues with something to hand out or to write.
        self.timed: dict[Queue, None] = {}  # Queues whose messages may have deadlines.
        self.draining: list[tuple[Consumer, Callable[[], None]]] = []
        self.cached_bytes = 0
        self.fanned_out = 0  # Deliveries owed for messages that went to several queues.
        self.demand = Demand()
        self.beyond: Beyond | None = None
        self._tag = self._message_ids = 0
        self._shared: dict[object, Any] = {}

        self.access = Access(config.acl, has_users=bool(config.users))
        self.policies = Policies(config.policy)
        self.timers = Timers()
        self.reads = Reads()
        self.room = Room(self)
        self.advisories = Advisories(self)
        self.destinations = Destinations(self)
        self.subscriptions = Subscriptions(self)
        self.redelivery = Redelivery(self)
        self.dead_letters = DeadLetters(self)
        self.schedule = Schedule(self)
        self.branches = Branches(self)

        self.destinations.restore()
        self.branches.resume()
        self.dead_letters.resume()

    def shared(self, factory: Callable[["Broker"], T]) -> T:
        """What all connections of a protocol share. Made once for each master."""
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        found: T = self._shared[factory]
        return found

    def connect(
        self,
        client: Client,
        user: User,
        client_id: str | None = None,
        *,
        token: str | None = None,
        take_over: bool = False,
    ) -> Session:
        """A client id in use passes to the same user with the same `token`, or with `take_over`."""
        if client_id is not None and not 0 < len(client_id) <= MAX_NAME_LENGTH:
            raise InvalidClientId(f"a client id needs 1 to {MAX_NAME_LENGTH} characters")
        if client_id is not None and (old := self.sessions.get(client_id)) is not None:
            returning = token is not None and token == old.token
            if not (returning or take_over) or old.user.name != user.name:
                raise InvalidClientId(
                    f"client id {quoted(client_id)} is already connected; give each client its own"
                )
            old.client.drop("its client id has connected again")
            old.close()
        session = Session(self, client, user, client_id, token)
        self.sessions[session.sender] = session
        return session

    @property
    def is_behind(self) -> bool:
        return self.fanned_out >= MAX_FANNED_OUT

    def next_tag(self) -> int:
        self._tag += 1
        return self._tag

    def stamp(self, message: Message) -> None:
        if not message.id:
            self._message_ids += 1
            message.id = f"{self.id}:1:1:{self._message_ids}"
        if not message.timestamp:
            message.timestamp = self.now

    def lacking(self, message: Message, route: Route) -> str | None:
        """Why a send must wait. One that stays in memory needs no room in the store."""
        stored = message.persistent or self._memory_is_full()
        return self.room.lacking(route.queues, moving=False, stored=stored)

    def publish_if_new(self, message: Message, sender: str, identity: Identity | None) -> None:
        """For a commit, which can no longer fail. A reply whose requester has left is dropped."""
        if identity is not None and identity in self.state.identities:
            return
        try:
            surviving = self.destinations.surviving(message.destination)
            route = self.destinations.route(surviving, unlimited=True)
        except MissingTemporary:
            return
        self.publish(message, route, sender, identity)

    def publish(
        self,
        message: Message,
        route: Route,
        sender: str | None = None,
        identity: Identity | None = None,
    ) -> None:
        if message.properties and is_scheduled(message):
            self.schedule.add(message, identity)
        else:
            self.store(message, route.targets(message, sender), identity)
            for topic in route.topics:
                if topic in self.destinations.topics:
                    self.destinations.topics[topic] += 1

    def store(
        self,
        message: Message,
        queues: list[Queue],
        identity: Identity | None = None,
        deadline: int | None = None,
        *,
        journal: bool = False,
        source: str | None = None,
    ) -> int:
        """Keep one copy of a message for all of `queues`, and return its number in them.

        It goes to the journal if a durable queue must keep it, if memory is full, or on request.
        One from the group `source` is always journaled if persistent, so the journals balance.
        """
        number = self.state.last_number + 1
        if deadline is None:
            deadline = message.expires
        durable = [queue.key for queue in queues if queue.durable]
        kept = (message.persistent or journal) and (durable or source)
        if kept or (queues and self._memory_is_full()):
            record = Stored(number, durable, message, deadline, identity, source)
            position, size = self.log.write(record)
        else:
            position, size = IN_MEMORY, len(encode(message)) + MESSAGE_OVERHEAD
            self.state.last_number = number
            if identity is not None and message.persistent:
                self.remember(identity)
            elif identity is not None:
                self.state.identities.add(identity)
        if len(queues) > 1:
            self.fanned_out += len(queues)
        for queue in queues:
            queue.enqueued += 1
            if position == IN_MEMORY or not queue.durable:
                share = share_of(size, len(queues))
                queue.backlog.add(number, message.priority, position, size, share, deadline)
            if position == IN_MEMORY:
                queue.in_memory[number] = message
            if deadline:
                self.timed[queue] = None
            if queue.dispatcher.consumers:
                self.dirty[queue] = None
                if position != IN_MEMORY:
                    queue.cache(number, message, size)
        return number

    def remember(self, identity: Identity) -> None:
        self.log.write(Seen(identity))

    def run(self) -> None:
        """End a turn: write acknowledgements, let held sends in and hand out messages.

        The turn and each queue have a budget. Call again soon while `dirty` is not empty.
        """
        for queue in self.dirty:
            queue.write_pending()
        if self.room.freed:
            self.room.retry()
        queues = self._dispatch()
        self.dead_letters.run()
        if self.beyond is not None:
            self.beyond.dispatched(queues)
        if self.draining:
            waiting, self.draining = self.draining, []
            for consumer, then in waiting:
                if consumer.is_drained():
                    then()
                else:
                    self.draining.append((consumer, then))
        for queue in self.dirty:  # A callback may have committed, and a commit is never split.
            queue.write_pending()

    def _dispatch(self) -> dict[Queue, None]:
        """Returns the queues that had their turn. The others are the first in the next."""
        queues, self.dirty = self.dirty, {}
        last_tag = self._tag + TURN_DELIVERIES  # Each delivery takes a tag.
        left: dict[Queue, None] = {}
        for queue in queues:
            if self._tag >= last_tag:
                left[queue] = None
                continue
            if queue.dispatcher.run():
                self.dirty[queue] = None
            elif queue.rules.max_pending:
                self._shed(queue)
            queue.write_pending()
        self.fanned_out = max(self.fanned_out - TURN_DELIVERIES, 0) if left else 0
        if left:
            self.dirty = left | self.dirty
            return {queue: None for queue in queues if queue not in left}
        return queues

    def tick(self) -> None:
        """Do what depends on time alone. Call it every few tens of milliseconds, before `run`."""
        self.timers.run_due()
        self.room.freed = bool(self.room.lines)
        for queue in list(self.timed):
            backlog = queue.backlog
            if backlog.soonest == NEVER or queue.deleted:
                del self.timed[queue]
            elif backlog.soonest <= self.now and len(self.reads.waiting) < _MAX_SWEEP_READS:
                due = backlog.take_due(self.now, _SWEEP_CHUNKS, queue.expires_after_delivery)
                if queue.key == SCHEDULE_QUEUE:
                    self.schedule.fire(queue, due)
                else:
                    self.dead_letters.expire(queue, due)

    def change_rights(self, access: Access, current: Callable[[User], User | None]) -> None:
        """Apply new rules and groups, dropping connections that have lost what they use."""
        self.access = access
        self.destinations.forget_routes()
        for session in [each for each in self.sessions.values() if not each.trusted]:
            try:
                if (user := current(session.user)) is None:
                    raise NotAllowed("its user may no longer log in")
                session.user = user
                if session.check_rights is not None:
                    session.check_rights()
                for consumer in session.consumers:
                    if consumer.destination is not None:
                        self.subscriptions.check_read(session, consumer.destination)
            except NotAllowed as refusal:
                session.client.drop(str(refusal))

    def _memory_is_full(self) -> bool:
        return self.state.usage.get(IN_MEMORY, 0) >= self.config.memory_limit

    def _shed(self, queue: Queue) -> None:
        """Keep a slow subscriber within `max_pending`. Durable queues never lose messages so."""
        consumers = list(queue.dispatcher.consumers)
        if queue.durable or queue.destination is not None:
            return
        unacked = sum(len(consumer.unacked) for consumer in consumers)
        excess = queue.backlog.count - unacked - queue.rules.max_pending
        if excess <= 0 or any(consumer.can_take() for consumer in consumers):
            return
        if queue.rules.slow_consumer == "drop_oldest":
            queue.discard_ready(excess)
        else:
            for consumer in consumers:
                consumer.session.client.drop(
                    f"it fell more than max_pending ({queue.rules.max_pending}) messages behind"
                )
