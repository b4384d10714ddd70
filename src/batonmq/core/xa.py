"""XA branches. A prepared one outlives its connection and its master.

Its sends wait in an internal queue and the messages it acknowledged stay taken, until someone
commits it or rolls it back.
"""

from typing import TYPE_CHECKING, Final

from msgspec import Struct, msgpack

from batonmq.core.backlog import TAKEN
from batonmq.core.identities import digest_of
from batonmq.core.queue import Queue
from batonmq.core.records import Cause, Identity
from batonmq.core.room import Done
from batonmq.core.transaction import Transaction
from batonmq.model.errors import NotAllowed, UnknownTransaction, quoted
from batonmq.model.message import Message

if TYPE_CHECKING:
    from batonmq.core.broker import Broker
    from batonmq.core.session import Session

_PREPARED: Final = "prepared"
_PREPARED_QUEUE: Final = "internal://prepared"


class _Branch(Struct, array_like=True):
    sends: list[tuple[int, Identity | None]]  # Numbers in the internal queue.
    acks: list[tuple[str, int]]
    sender: str
    user: str | None


class Branches:
    """An `xid` is any text that the protocol can turn back into its own kind of id."""

    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._open: dict[str, Transaction] = {}
        self._deliveries: dict[str, Transaction] = {}  # Of branches prepared on this master.
        self._committing: dict[str, list[tuple[Done, object]]] = {}

    def resume(self) -> None:
        for xid in self._broker.log.notes(_PREPARED):
            for queue, number in self._acks(self._branch(xid)):
                if entry := queue.backlog.find(number):
                    entry[0].status[entry[1]] = TAKEN

    def begin(self, session: "Session", xid: str) -> Transaction:
        """Start a branch, or join it: several connections may work on one."""
        if (transaction := self.find(xid)) is None:
            transaction = self._open[xid] = session.begin()
        self._check_user(session, transaction.session.user.name, xid)
        return transaction

    def find(self, xid: str) -> Transaction | None:
        """The branch, if it is open and not yet prepared."""
        transaction = self._open.get(xid)
        if transaction is None or transaction not in transaction.session.transactions:
            self._open.pop(xid, None)
            return None
        return transaction

    def forget_ended(self) -> None:
        for xid in list(self._open):
            self.find(xid)

    def prepared(self, session: "Session") -> list[str]:
        """The branches in doubt that this session's user may finish."""
        xids = self._broker.log.notes(_PREPARED)
        return [xid for xid in xids if session.user.may_act_for(self._branch(xid).user)]

    def is_prepared(self, xid: str) -> bool:
        return xid in self._broker.log.notes(_PREPARED)

    def was_committed(self, xid: str) -> bool:
        """Within the duplicate window. Lets a handler answer a commit that is sent again."""
        return _commit_identity(xid) in self._broker.state.identities

    def prepare(self, session: "Session", xid: str, done: Done, token: object = None) -> None:
        """Waits for room, as a commit does. A refusal means that the branch was rolled back."""
        if self.is_prepared(xid):
            done(token, None)
            return
        transaction = self._require_open(session, xid)
        session.finish(transaction, lambda: self._prepare(xid, transaction), done, token)

    def commit(self, session: "Session", xid: str, done: Done, token: object = None) -> None:
        """In one phase if the branch is open, else in the second. Raises if it is unknown."""
        if not self.is_prepared(xid):
            transaction = self._require_open(session, xid)
            del self._open[xid]

            def apply() -> None:
                # An id may be reused for new work, so only its sends' own ids mark a replay.
                transaction.apply()
                self._broker.remember(_commit_identity(xid))

            session.finish(transaction, apply, done, token)
            return
        branch = self._branch(xid)
        self._check_user(session, branch.user, xid)
        waiting = self._committing.setdefault(xid, [])
        waiting.append((done, token))
        if len(waiting) > 1:
            return
        held = self._broker.destinations.internal(_PREPARED_QUEUE)
        numbers = [number for number, _ in branch.sends if held.backlog.find(number)]
        messages: dict[int, Message] = {}

        def arrived(number: int, message: Message) -> None:
            messages[number] = message
            if len(messages) == len(numbers):
                self._commit(xid, branch, held, messages)

        if numbers:
            held.fetch(numbers, arrived)
        else:
            self._commit(xid, branch, held, messages)

    def rollback(self, session: "Session", xid: str) -> None:
        if not self.is_prepared(xid):
            self._require_open(session, xid).rollback()
            del self._open[xid]
            return
        if xid in self._committing:
            raise UnknownTransaction(f"branch {quoted(xid)} is being committed")
        broker, branch = self._broker, self._branch(xid)
        self._check_user(session, branch.user, xid)
        held = broker.destinations.internal(_PREPARED_QUEUE)
        held.remove([number for number, _ in branch.sends], Cause.DISCARDED)
        broker.log.note(_PREPARED, xid, None)
        if (deliveries := self._deliveries.pop(xid, None)) is not None:
            deliveries.rollback()
        else:
            for queue, number in self._acks(branch):
                queue.put_back(number)

    def _prepare(self, xid: str, transaction: Transaction) -> None:
        broker, session = self._broker, transaction.session
        held = [broker.destinations.internal(_PREPARED_QUEUE)]
        sends = [
            (broker.store(message, held, deadline=0, journal=True), identity)
            for message, identity in transaction.sends
        ]
        # Numbers of messages kept only in memory mean nothing to the next master.
        acks = [
            (delivery.queue.key, delivery.number)
            for delivery in transaction.acks
            if delivery.queue.durable and delivery.number not in delivery.queue.in_memory
        ]
        branch = _Branch(sends, acks, session.sender, session.user.name)
        broker.log.note(_PREPARED, xid, msgpack.encode(branch))
        deliveries = self._deliveries[xid] = Transaction(session)
        deliveries.acks = transaction.acks
        self._open.pop(xid, None)
        transaction.end()

    def _commit(self, xid: str, branch: _Branch, held: Queue, messages: dict[int, Message]) -> None:
        broker = self._broker
        for number, identity in branch.sends:
            if number in messages:
                broker.publish_if_new(messages[number], branch.sender, identity)
        held.remove(list(messages), Cause.RELEASED)
        if (deliveries := self._deliveries.pop(xid, None)) is not None:
            deliveries.apply()
        else:
            for queue, number in self._acks(branch):
                queue.acknowledge(number)
        broker.log.note(_PREPARED, xid, None)
        broker.remember(_commit_identity(xid))
        for done, token in self._committing.pop(xid):
            done(token, None)

    def _branch(self, xid: str) -> _Branch:
        return msgpack.decode(self._broker.log.notes(_PREPARED)[xid], type=_Branch)

    def _acks(self, branch: _Branch) -> list[tuple[Queue, int]]:
        queues = self._broker.destinations.queues
        return [(queues[key], number) for key, number in branch.acks if key in queues]

    def _require_open(self, session: "Session", xid: str) -> Transaction:
        if (transaction := self.find(xid)) is None:
            raise UnknownTransaction(f"branch {quoted(xid)} has ended or was never begun")
        self._check_user(session, transaction.session.user.name, xid)
        return transaction

    def _check_user(self, session: "Session", owner: str | None, xid: str) -> None:
        if not session.user.may_act_for(owner):
            raise NotAllowed(f"branch {quoted(xid)} is another user's; log in as it or an admin")


def _commit_identity(xid: str) -> bytes:
    return digest_of("xa", xid)
