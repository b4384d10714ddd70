"""One client connection, as the core sees it. Every protocol handler works through this."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, Protocol

from batonmq.core.access import User
from batonmq.core.consumer import Consumer, ConsumerOptions, Receiver, selector_for
from batonmq.core.destinations import MissingTemporary, Route
from batonmq.core.identities import digest_of
from batonmq.core.queue import MESSAGE_OVERHEAD, Queue
from batonmq.core.records import Identity
from batonmq.core.room import MAX_HELD_BYTES, Done, HeldSends
from batonmq.core.schedule import check_schedule, is_scheduled
from batonmq.core.transaction import Transaction
from batonmq.model.destination import Destination, is_temporary, is_topic, is_wildcard, members
from batonmq.model.errors import InvalidDestination, NoRoom, NotAllowed, Refused, RolledBack
from batonmq.model.message import DUPLICATE_ID, MAX_PRIORITY, Message

if TYPE_CHECKING:
    from batonmq.core.broker import Broker

MAX_CONSUMERS: Final = 20_000
MAX_TRANSACTIONS: Final = 10_000
MAX_TEMPORARY: Final = 20_000
# After a takeover, a replier may be back before the owner has made its temporary queue again.
_TEMPORARY_GRACE: Final = 5.0
_MAX_SENT_TO: Final = 256


class Client(Protocol):
    @property
    def congested(self) -> bool:
        """It is behind with reading, so it gets no deliveries until `Session.wake`."""

    def drop(self, reason: str) -> None:
        """End the connection now. The handler's `closed` runs before this returns."""


class Session:
    def __init__(
        self, broker: "Broker", client: Client, user: User, client_id: str | None, token: str | None
    ) -> None:
        self.broker = broker
        self.client = client
        self.user = user
        self.client_id = client_id
        self.token = token
        self.id = f"{broker.id}:{broker.next_tag()}"  # Unique for good, across takeovers too.
        self.sender = client_id or self.id  # What `no_local` compares.
        self.consumers: dict[Consumer, None] = {}
        self.transactions: dict[Transaction, None] = {}
        self.uncommitted = 0
        self.sent = 0
        self.sent_to: set[Destination] = set()  # For operators; the first few only.
        self.held = HeldSends(broker)
        self.trusted = False  # This broker made the connection, so no login stands behind it.
        self.check_rights: Callable[[], None] | None = None  # For a protocol's own queues.
        self.give_way: Callable[[], None] | None = None  # Stops its input for a turn or more.
        self._temporary: dict[Destination, None] = {}

    @property
    def saturated(self) -> bool:
        """So much waits for room that no more should be read from this client."""
        return self.held.size > MAX_HELD_BYTES

    def send(
        self, message: Message, done: Done, token: object = None, identity: Identity | None = None
    ) -> None:
        """Calls `done` once, now or when there is room. A resend is done without being stored."""
        fanned_out = self.broker.fanned_out
        try:
            identity = self.admit(message, identity)
            waits = message.destination in self.held.by_destination or self._send(message, identity)
        except Refused as refusal:
            done(token, refusal)
            return
        if waits:
            size = len(message.body or b"") + MESSAGE_OVERHEAD * (1 + len(message.properties))
            attempt = partial(self._send, message, identity)
            self.held.submit(message.destination, attempt, done, token, size)
        else:
            done(token, None)
            self._pace(fanned_out)

    def _pace(self, before: int) -> None:
        """One read can bring thousands of sends, and each can be for thousands of subscribers."""
        if self.broker.fanned_out > before and self.broker.is_behind and self.give_way is not None:
            self.give_way()

    def _send(self, message: Message, identity: Identity | None) -> str | None:
        broker = self.broker
        route = self.route_or_wait(message)
        if isinstance(route, str):
            return route
        if identity is not None and identity in broker.state.identities:
            return None
        room = broker.room
        if (route.limited or room.store_full or room.disk_full) and (
            reason := broker.lacking(message, route)
        ):
            return reason
        broker.publish(message, route, self.sender, identity)
        return None

    def admit(self, message: Message, identity: Identity | None) -> Identity | None:
        """Fill in what the broker decides, and return the identity that counts."""
        self.broker.stamp(message)
        self.sent += 1
        if len(self.sent_to) < _MAX_SENT_TO:
            self.sent_to.add(message.destination)
        message.user, message.advisory, message.travel = self.user.name, None, None
        if not 0 <= message.priority <= MAX_PRIORITY:
            message.priority = min(max(message.priority, 0), MAX_PRIORITY)
        if not 0 <= message.expires < 2**62:
            message.expires = 0
        if message.properties:
            if is_scheduled(message):
                check_schedule(message, self.broker.now)
            duplicate_id = message.properties.get(DUPLICATE_ID)
            if duplicate_id is not None and not isinstance(identity, bytes):  # A digest is final.
                return digest_of(message.destination, duplicate_id)
        return identity

    def route_or_wait(self, message: Message) -> Route | str:
        try:
            return self.broker.destinations.route(message.destination, self.user)
        except MissingTemporary as missing:
            if self.broker.epoch > 1 and self.broker.timers.uptime < _TEMPORARY_GRACE:
                return str(missing)
            raise

    def begin(self) -> Transaction:
        _check_limit(len(self.transactions), MAX_TRANSACTIONS, "open transactions")
        transaction = Transaction(self)
        self.transactions[transaction] = None
        return transaction

    def commit(
        self,
        transaction: Transaction,
        done: Done,
        token: object = None,
        identity: Identity | None = None,
    ) -> None:
        """Calls `done` once, now or when there is room. A refusal means that it was rolled back.

        If `identity` has committed before, this is a replay: it is done, and changes nothing.
        """
        if identity is not None and identity in self.broker.state.identities:
            transaction.rollback()
            done(token, None)
            return

        def apply() -> None:
            worth_remembering = bool(transaction.sends or transaction.acks)
            transaction.apply()
            if identity is not None and worth_remembering:
                self.broker.remember(identity)

        fanned_out = self.broker.fanned_out
        self.finish(transaction, apply, done, token)
        self._pace(fanned_out)

    def finish(
        self, transaction: Transaction, action: Callable[[], None], done: Done, token: object
    ) -> None:
        """Run `action` once the transaction's sends have room, or else roll it back."""

        def attempt() -> str | None:
            if transaction not in transaction.session.transactions:
                raise RolledBack("the transaction was rolled back while it waited for room")
            reason = transaction.lacking()
            if reason is None:
                action()
            return reason

        def finished(token: object, refusal: Refused | None) -> None:
            if refusal is not None:
                transaction.rollback()
            done(token, refusal)

        # One that frees room must not wait behind the sends that need it.
        in_line = transaction.sends and not transaction.is_moving()
        key = transaction.sends[0][0].destination if in_line else f"commit {self.broker.next_tag()}"
        self.held.submit(key, attempt, finished, token, MESSAGE_OVERHEAD)

    def subscribe(
        self, destination: Destination, receive: Receiver, options: ConsumerOptions
    ) -> Consumer:
        """The consumer starts with no credit. Deliveries come only between handlers' calls."""
        _check_limit(len(self.consumers), MAX_CONSUMERS, "consumers")
        consumer = Consumer(self, receive, options, destination)
        self.broker.subscriptions.attach(consumer, destination)
        self.consumers[consumer] = None
        if options.browse and not consumer.queues:
            self.broker.timers.after(0, consumer.end_browse_if_done)
        return consumer

    def consume(self, queue: Queue, receive: Receiver, options: ConsumerOptions) -> Consumer:
        """Read a queue that the protocol keeps itself. The caller checks the user's rights."""
        _check_limit(len(self.consumers), MAX_CONSUMERS, "consumers")
        consumer = Consumer(self, receive, options, None)
        consumer.selector = selector_for(options.selector, options.numeric_strings)
        queue.dispatcher.add(consumer)
        self.consumers[consumer] = None
        return consumer

    def create(self, destination: Destination) -> None:
        """A temporary destination belongs to this session, and ends with it."""
        destinations = self.broker.destinations
        for member in members(destination):
            if is_temporary(member):
                if member not in self._temporary:
                    _check_limit(len(self._temporary), MAX_TEMPORARY, "temporary destinations")
                destinations.add_temporary(member, self)
                self._temporary[member] = None
            elif is_wildcard(member):
                raise InvalidDestination("a wildcard cannot be created; name one destination")
            else:
                self.broker.access.check(self.user, "write", member)
                if is_topic(member):
                    destinations.mention(member)
                else:
                    destinations.queue(member)

    def destroy(self, destination: Destination) -> None:
        destinations = self.broker.destinations
        for member in members(destination):
            self.broker.access.check(self.user, "admin", member)
            if destinations.temporary.get(member, self) is not self:
                raise NotAllowed("only the connection that made a temporary destination may end it")
        for member in members(destination):
            destinations.destroy(member)
            self._temporary.pop(member, None)

    def wake(self) -> None:
        """The client is no longer congested."""
        for consumer in self.consumers:
            if consumer.credit > 0:
                consumer.grant(0)

    def close(self) -> None:
        if self.broker.sessions.get(self.sender) is not self:
            return
        del self.broker.sessions[self.sender]
        self.held.abandon()
        if self.transactions:
            for transaction in list(self.transactions):
                transaction.rollback()
            self.broker.branches.forget_ended()
        for consumer in list(self.consumers):
            consumer.close()
        for destination in self._temporary:
            self.broker.destinations.destroy(destination)
        self._temporary = {}


def _check_limit(count: int, limit: int, what: str) -> None:
    if count >= limit:
        raise NoRoom(f"this connection has {limit} {what}; end some, or open another connection")
