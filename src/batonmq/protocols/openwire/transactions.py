"""A connection's transactions, local and XA.

On a new connection a failover client replays each unfinished transaction's begin, sends, end,
prepare and second-phase commit, but never its acknowledgements. It does not replay a one-phase
commit that went unanswered: it tells the application that it rolled back, whatever happened.
"""

from collections.abc import Collection

from batonmq.core.advisories import is_advisory
from batonmq.core.consumer import Delivery
from batonmq.core.records import Identity
from batonmq.core.session import Session
from batonmq.core.transaction import Transaction
from batonmq.model.errors import Refused, RolledBack, UnknownTransaction
from batonmq.protocols.openwire.messages import from_wire
from batonmq.protocols.openwire.names import MAX_ID_LENGTH
from batonmq.protocols.openwire.replies import Replies
from batonmq.protocols.openwire.subscription import Subscription
from batonmq.protocols.openwire.xa import XaResource
from batonmq.wire.openwire.commands import (
    JmsMessage,
    LocalTransactionId,
    MessageAck,
    TransactionId,
    TransactionInfo,
    TransactionStep,
    XaTransactionId,
)


class _Trail:
    """What has arrived of a transaction that may have begun on a socket that died."""

    def __init__(self, last_command: int) -> None:
        self.last_command = last_command
        self.sessions: set[int] = set()  # Of its producers.


class Transactions:
    def __init__(
        self,
        session: Session,
        replies: Replies,
        subscriptions: Collection[Subscription],
        reconnected: bool,
    ) -> None:
        self.replaying = reconnected  # Until an acknowledgement shows that the replay is over.
        self._session = session
        self._replies = replies
        self._subscriptions = subscriptions
        self._xa = XaResource(session, replies, reconnected)
        self._local: dict[LocalTransactionId, Transaction] = {}
        self._trails: dict[TransactionId, _Trail] = {}

    def send(self, key: TransactionId, sent: JmsMessage) -> None:
        if (transaction := self._find(key)) is None:
            if isinstance(key, XaTransactionId) and self._xa.is_echo(key):
                return
            raise UnknownTransaction("a message names a transaction that is not open; begin one")
        try:
            message, identity = from_wire(sent)
            transaction.send(message, identity)
        except Refused as refusal:
            transaction.failure = transaction.failure or refusal
            raise
        if self._trails and (trail := self._trails.get(key)) and sent.message_id.producer:
            trail.last_command = sent.command_id
            trail.sessions.add(sent.message_id.producer.session)

    def acknowledge(
        self,
        key: TransactionId,
        ack: MessageAck,
        subscription: Subscription | None,
        deliveries: list[Delivery],
    ) -> None:
        if (transaction := self._find(key)) is None:
            return
        held = len(deliveries)
        if subscription is not None:
            transaction.acknowledge(subscription.consumer, deliveries)
            if isinstance(key, XaTransactionId):
                # Until a branch finishes, the consumer's later ranges span its messages too.
                if subscription.branch and self._xa.is_unfinished(subscription.branch[0]):
                    held += subscription.branch[1]
                subscription.branch = key, min(held, ack.count)
        if held < ack.count:
            # Another consumer may have it, or the last master may have committed it. Either way,
            # keeping this transaction's sends would do the work twice.
            transaction.failure = transaction.failure or RolledBack(
                "it acknowledges a message that its consumer does not hold, as after a failover"
            )

    def step(self, info: TransactionInfo, previous_command: int) -> None:
        key, step = info.transaction_id, info.step
        if step == TransactionStep.RECOVER:
            self._xa.recover(info)
            return
        if key is None:
            raise UnknownTransaction("a transaction command has no id; use a stock client")
        if step != TransactionStep.BEGIN and (trail := self._trails.pop(key, None)):
            self._fail_if_acks_were_lost(key, trail, info.command_id, previous_command)
        if isinstance(key, XaTransactionId):
            self._xa.step(key, info)
        else:
            self._step_local(key, info)
        if step == TransactionStep.BEGIN and self.replaying and self._find(key):
            self._trails[key] = _Trail(info.command_id)

    def _find(self, key: TransactionId) -> Transaction | None:
        return self._xa.find(key) if isinstance(key, XaTransactionId) else self._local.get(key)

    def _step_local(self, key: LocalTransactionId, info: TransactionInfo) -> None:
        match info.step:
            case TransactionStep.BEGIN:
                if key not in self._local:
                    self._local[key] = self._session.begin()
            case TransactionStep.ROLLBACK:
                if transaction := self._local.pop(key, None):
                    transaction.rollback()
            case TransactionStep.COMMIT_ONE_PHASE:
                identity = _commit_identity(key)
                if transaction := self._local.pop(key, None):
                    self._session.commit(transaction, self._committed, info, identity)
                    return
                if identity is None or identity not in self._session.broker.state.identities:
                    raise UnknownTransaction(
                        "the transaction is not open here, so its outcome is unknown; "
                        "check for its messages before repeating it"
                    )
            case _:
                raise Refused(f"a local transaction has no step {info.step}; use an XA session")
        self._replies.answer(info)

    def _committed(self, info: TransactionInfo, refusal: Refused | None) -> None:
        error = refusal and RolledBack(f"the transaction was rolled back: {refusal}")
        self._replies.answer(info, error)

    def _fail_if_acks_were_lost(
        self, key: TransactionId, trail: _Trail, command: int, previous_command: int
    ) -> None:
        """Acknowledgements come just before the end, so a gap in the numbering may be them."""
        transaction = self._find(key)
        if not transaction or transaction.acks:
            return
        if command - 1 in (trail.last_command, previous_command):
            return
        if any(
            not is_advisory(each.consumer.destination or "")
            and (not trail.sessions or each.info.consumer_id.session in trail.sessions)
            for each in self._subscriptions
        ):
            transaction.failure = transaction.failure or RolledBack(
                "its acknowledgements may have been lost in a failover"
            )


def _commit_identity(key: LocalTransactionId) -> Identity | None:
    """Transactions are numbered for each connection, so they are remembered as a producer is."""
    owner = key.connection and key.connection.value
    if not owner or len(owner) > MAX_ID_LENGTH or not 0 <= key.value < 2**62:
        return None
    return f"{owner} commits", key.value
