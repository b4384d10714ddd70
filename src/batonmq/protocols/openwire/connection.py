"""A client that has logged in: its producers, consumers and destinations."""

from collections.abc import Callable
from typing import Any, Final

from batonmq.core.session import Session
from batonmq.model.destination import is_temporary, is_wildcard, members
from batonmq.model.errors import InvalidClientId, NoRoom, ProtocolError, Refused
from batonmq.protocols.openwire import names
from batonmq.protocols.openwire.messages import from_wire
from batonmq.protocols.openwire.replies import Replies
from batonmq.protocols.openwire.subscription import Subscription
from batonmq.protocols.openwire.transactions import Transactions
from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.commands import AckType, Command, JmsMessage

MAX_WINDOWED_PRODUCERS: Final = 100_000

_MESSAGE_OVERHEAD: Final = 1024  # What the client adds when it charges a send to its window.
_CONSUMING_ACKS: Final = frozenset({AckType.STANDARD, AckType.INDIVIDUAL})


class Connection:
    def __init__(self, session: Session, replies: Replies, info: wire.ConnectionInfo) -> None:
        self.id = info.connection_id
        self.session = session
        self._replies = replies
        self._reconnected = info.reconnecting
        self._previous_command = info.command_id
        self._windowed: set[wire.ProducerId] = set()
        self._subscriptions: dict[wire.ConsumerId, Subscription] = {}
        self._transactions = Transactions(
            session, replies, self._subscriptions.values(), info.reconnecting
        )

    def handle(self, command: Command) -> None:
        """Answers the command, now or once there is room. Raises `Refused` instead of answering."""
        try:
            if isinstance(command, JmsMessage):
                self._send(command)
            elif isinstance(command, wire.TransactionInfo):
                self._transactions.step(command, self._previous_command)
            elif action := _ACTIONS.get(type(command)):
                action(self, command)
                self._replies.answer(command)
            else:
                raise ProtocolError(
                    f"{type(command).__name__} is not a client's command; to link to another "
                    "broker, use [[network]] between batonmq brokers"
                )
        finally:
            self._previous_command = command.command_id

    def close_consumers(self, last_delivered: int, session: int | None = None) -> None:
        for key in [key for key in self._subscriptions if session in (None, key.session)]:
            self._subscriptions.pop(key).close(last_delivered)

    def _send(self, sent: JmsMessage) -> None:
        try:
            if sent.transaction_id is None:
                message, identity = from_wire(sent)
                self.session.send(message, self._sent, sent, identity)
                return
            self._transactions.send(sent.transaction_id, sent)
        except Refused as refusal:
            self._sent(sent, refusal)
        else:
            self._sent(sent, None)

    def _sent(self, sent: JmsMessage, refusal: Refused | None) -> None:
        self._replies.answer(sent, refusal)
        if self._windowed and not sent.response_required and sent.producer_id in self._windowed:
            size = _MESSAGE_OVERHEAD + len(sent.content or b"") + len(sent.properties or b"")
            self._replies.write(wire.ProducerAck(0, False, sent.producer_id, size))

    def _acknowledge(self, ack: wire.MessageAck) -> None:
        # One that names nothing held is from before a failover. The message comes again, flagged.
        self._transactions.replaying = False
        subscription = self._subscriptions.get(ack.consumer_id)
        deliveries = subscription.covered_by(ack) if subscription else []
        if subscription and subscription.info.browser:
            return
        if ack.transaction_id is not None and ack.ack_type in _CONSUMING_ACKS:
            self._transactions.acknowledge(ack.transaction_id, ack, subscription, deliveries)
        elif subscription:
            subscription.settle(ack, deliveries)

    def _add_consumer(self, info: wire.ConsumerInfo) -> None:
        if info.consumer_id not in self._subscriptions:
            self._subscriptions[info.consumer_id] = Subscription(self.session, self._replies, info)

    def _control_consumer(self, control: wire.ConsumerControl) -> None:
        if subscription := self._subscriptions.get(control.consumer_id):
            subscription.set_prefetch(control.prefetch)

    def _pull(self, pull: wire.MessagePull) -> None:
        if subscription := self._subscriptions.get(pull.consumer_id):
            subscription.pull(pull.timeout)

    def _add_producer(self, info: wire.ProducerInfo) -> None:
        names.name_of(info.producer_id)
        if info.window > 0:
            if len(self._windowed) >= MAX_WINDOWED_PRODUCERS:
                raise NoRoom(f"this connection has {MAX_WINDOWED_PRODUCERS} producers; close some")
            self._windowed.add(info.producer_id)
            if self._reconnected:  # Or it would wait for ever for what the last master owed it.
                self._replies.write(wire.ProducerAck(0, False, info.producer_id, info.window))
        if info.destination is not None:
            for member in members(names.destination_of(info.destination)):
                if not is_temporary(member) and not is_wildcard(member):
                    self.session.create(member)

    def _change_destination(self, info: wire.DestinationInfo) -> None:
        destination = names.destination_of(info.destination)
        if info.change == wire.DestinationChange.ADD:
            self.session.create(destination)
        elif info.change == wire.DestinationChange.REMOVE:
            self.session.destroy(destination)
        else:
            raise Refused(f"a destination has no operation {info.change}; use a stock client")

    def _unsubscribe(self, info: wire.RemoveSubscriptionInfo) -> None:
        session = self.session
        if info.client_id not in (None, session.client_id):
            raise InvalidClientId("the subscription is another client's; connect with its id")
        session.broker.subscriptions.remove_durable(session, info.subscription or "")

    def _remove(self, info: wire.RemoveInfo) -> None:
        match info.target:
            case wire.ConsumerId() as key if key in self._subscriptions:
                self._subscriptions.pop(key).close(info.last_delivered)
            case wire.ProducerId() as key:
                self._windowed.discard(key)
            case wire.SessionId(value=session):
                self.close_consumers(info.last_delivered, session)
                self._windowed = {key for key in self._windowed if key.session != session}

    def _accept(self, command: Command) -> None:
        """Nothing needs keeping: each consumer's and producer's id names its session."""


_ACTIONS: Final[dict[type[Command], Callable[[Connection, Any], None]]] = {
    wire.ConsumerControl: Connection._control_consumer,
    wire.ConsumerInfo: Connection._add_consumer,
    wire.DestinationInfo: Connection._change_destination,
    wire.MessageAck: Connection._acknowledge,
    wire.MessagePull: Connection._pull,
    wire.ProducerInfo: Connection._add_producer,
    wire.RemoveInfo: Connection._remove,
    wire.RemoveSubscriptionInfo: Connection._unsubscribe,
    wire.SessionInfo: Connection._accept,
}
