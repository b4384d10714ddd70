"""A connection's local transactions, by the ids that AMQP knows them by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from batonmq.core.session import Session
from batonmq.core.transaction import Transaction
from batonmq.model.errors import BatonError, Refused, UnknownTransaction
from batonmq.wire.amqp import performatives as amqp

if TYPE_CHECKING:
    from batonmq.protocols.amqp.outgoing import Sent


@dataclass(eq=False)
class Work:
    transaction: Transaction
    coordinator: object
    outcomes: dict["Sent", object] = field(default_factory=dict)
    half_sent: set[object] = field(default_factory=set)  # Links, whether or not still attached.

    def enlist(self, sent: "Sent", outcome: object) -> None:
        """Only an acceptance is the core's business before the commit."""
        if sent.enlisted:
            if sent not in self.outcomes:
                self.doom(Refused("it settles a delivery that another transaction has settled"))
            return
        sent.enlisted = True
        self.outcomes[sent] = outcome
        if isinstance(outcome, amqp.Accepted):
            self.transaction.acknowledge(sent.delivery.consumer, [sent.delivery])

    def doom(self, error: BatonError) -> None:
        """A step has failed, so the rest must not commit without it."""
        self.transaction.failure = self.transaction.failure or Refused(str(error))

    def ended(self, committed: bool) -> None:
        for sent, outcome in self.outcomes.items():
            sent.enlisted = False
            if committed:
                sent.link.conclude(sent, outcome)
            elif sent.settled:  # Else the client still holds it, and will say what becomes of it.
                sent.link.conclude(sent, None)


class Transactions:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[bytes, Work] = {}

    def declare(self, coordinator: object) -> bytes:
        broker = self._session.broker
        # With the epoch in it, an id from before a takeover never names a new transaction.
        txn_id = f"{broker.epoch}-{broker.next_tag()}".encode()
        self._open[txn_id] = Work(self._session.begin(), coordinator)
        return txn_id

    def find(self, txn_id: bytes) -> Work:
        if txn_id not in self._open:
            raise UnknownTransaction(
                "the transaction is not open on this connection; declare one and repeat the work"
            )
        return self._open[txn_id]

    def note_send(self, state: object, link: object, *, has_ended: bool) -> None:
        """Keep track of a delivery from its first frame, if `state` puts it in a transaction."""
        if isinstance(state, amqp.TransactionalState) and (work := self._open.get(state.txn_id)):
            (work.half_sent.discard if has_ended else work.half_sent.add)(link)

    def commit(self, txn_id: bytes, then: Callable[[Refused | None], None]) -> None:
        def done(work: Work, refusal: Refused | None) -> None:
            work.ended(committed=refusal is None)
            then(refusal)

        work = self._take(txn_id)
        if work.half_sent:
            work.doom(Refused("one of its messages is incomplete, or came on a link that failed"))
        self._session.commit(work.transaction, done, work)

    def roll_back(self, txn_id: bytes) -> None:
        work = self._take(txn_id)
        work.transaction.rollback()
        work.ended(committed=False)

    def abandon(self, coordinator: object) -> None:
        for txn_id, work in list(self._open.items()):
            if work.coordinator is coordinator:
                self.roll_back(txn_id)

    def _take(self, txn_id: bytes) -> Work:
        self.find(txn_id)
        return self._open.pop(txn_id)
