"""Links on which the client sends: messages, or requests to the transaction coordinator."""

from typing import TYPE_CHECKING, Final

from batonmq.model.destination import Destination
from batonmq.model.errors import BatonError, Refused, RolledBack
from batonmq.protocols.amqp.errors import IllegalState, NoCredit, TooLarge, Unsupported, describe
from batonmq.protocols.amqp.link import Link
from batonmq.wire.amqp import performatives as amqp
from batonmq.wire.amqp.composite import Composite, symbol_set
from batonmq.wire.amqp.frames import SERIAL_MASK
from batonmq.wire.amqp.inbound import parse_message, parse_request
from batonmq.wire.amqp.types import ULong

if TYPE_CHECKING:
    from batonmq.protocols.amqp.channel import Channel

CREDIT: Final = 1000  # Messages that a link may have on their way, or waiting for room.


class IncomingLink(Link):
    """Joins frames into deliveries, and gives credit back as they are dealt with."""

    def __init__(self, channel: "Channel", handle: int) -> None:
        super().__init__(channel, handle)
        self._max_size = self.connection.peer.listener.max_frame_size
        self._first: amqp.Transfer | None = None  # Of a delivery that is not complete.
        self._parts = bytearray()
        self._credit_owed = 0
        self._takes_rejections = True

    def open(self, theirs: amqp.Attach, ours: amqp.Attach) -> None:
        self.delivery_count = theirs.initial_delivery_count or 0
        if theirs.source and (outcomes := symbol_set(theirs.source.outcomes)):
            self._takes_rejections = "amqp:rejected:list" in outcomes
        ours.rcv_settle_mode, ours.source = amqp.SETTLE_FIRST, theirs.source
        ours.max_message_size = ULong(self._max_size)
        ours.target = self.open_target(theirs.target)

    def open_target(self, target: object) -> Composite:
        raise NotImplementedError

    def receive(self, transfer: amqp.Transfer, payload: bytes) -> None:
        """Must lead to one call of `settle` or `done`."""
        raise NotImplementedError

    def opened(self) -> None:
        self.credit = CREDIT
        self.write_flow()

    def on_transfer(self, transfer: amqp.Transfer, payload: bytes) -> None:
        if transfer.state is not None:
            self.connection.transactions.note_send(transfer.state, self, has_ended=False)
        if not self.attached:
            return
        if self._first is None:
            if transfer.delivery_id is None:
                raise IllegalState("a delivery's first transfer has no id; check the client")
            if self.credit <= 0:
                self.fail(NoCredit("a message came without credit; wait for a flow frame"))
                return
            self.credit -= 1
            self.delivery_count = (self.delivery_count + 1) & SERIAL_MASK
            if not (transfer.more or transfer.aborted):
                self._end_delivery(transfer, payload)
                return
            self._first = transfer
        self._add_part(self._first, transfer, payload)

    def _add_part(self, first: amqp.Transfer, transfer: amqp.Transfer, payload: bytes) -> None:
        first.settled, first.state = (
            first.settled or transfer.settled,
            first.state or transfer.state,
        )
        if transfer.aborted:
            self._drop_parts()
            self._end_delivery(first, None)
            return
        size, in_all = len(self._parts), self.connection.unfinished_bytes
        if max(size, in_all - self._max_size) + len(payload) > self._max_size:
            self.fail(
                TooLarge(
                    f"a message exceeds {self._max_size} bytes, or all unfinished ones twice that; "
                    "send less, or raise wireFormat.maxFrameSize on the listener"
                )
            )
            return
        self._parts += payload
        self.connection.unfinished_bytes += len(payload)
        if not transfer.more:
            whole = bytes(self._parts)
            self._drop_parts()
            self._end_delivery(first, whole)

    def _end_delivery(self, first: amqp.Transfer, payload: bytes | None) -> None:
        """There is no payload if the client aborted it."""
        if first.state is not None:
            self.connection.transactions.note_send(first.state, self, has_ended=True)
        if payload is None:
            self._return_credit()
        else:
            self.receive(first, payload)

    def _drop_parts(self) -> None:
        self.connection.unfinished_bytes -= len(self._parts)
        self._first, self._parts = None, bytearray()

    def done(self, transfer: amqp.Transfer, error: BatonError | None) -> None:
        """Accept or reject a delivery. The connection holds the answer until it is durable."""
        if error is None and transfer.state is None:
            if not (transfer.settled or self.channel.ended):
                self.connection.accept(self.channel.number, transfer.delivery_id or 0)
            self._return_credit()
        elif error is not None and (transfer.settled or not self._takes_rejections):
            self.fail(error)  # It would not hear of a rejection, and this is the only other way.
        else:
            outcome = amqp.Accepted() if error is None else amqp.Rejected(describe(error))
            if isinstance(transfer.state, amqp.TransactionalState):
                self.settle(transfer, amqp.TransactionalState(transfer.state.txn_id, outcome))
            else:
                self.settle(transfer, outcome)

    def settle(self, transfer: amqp.Transfer, state: Composite) -> None:
        if not transfer.settled:
            first = transfer.delivery_id or 0
            self.channel.write(amqp.Disposition(amqp.RECEIVER, first, None, True, state))
        self._return_credit()

    def _return_credit(self) -> None:
        self._credit_owed += 1
        if self._credit_owed >= CREDIT // 4 and self.attached:
            self.credit += self._credit_owed
            self._credit_owed = 0
            self.write_flow()

    def stop(self) -> None:
        self._drop_parts()
        super().stop()


class ProducerLink(IncomingLink):
    _destination: Destination | None = None  # None if each message names its own.

    def open_target(self, target: object) -> Composite:
        if target is None:  # How rhea asks for an anonymous link.
            target = amqp.Target()
        if not isinstance(target, amqp.Target):
            raise Unsupported("a link's target is of an unknown type; use a plain target")
        self._destination = self.resolve(target)
        if self._destination is not None:
            self.session.broker.destinations.route(self._destination, self.session.user)
        return target

    def receive(self, transfer: amqp.Transfer, payload: bytes) -> None:
        work = None
        try:
            if isinstance(transfer.state, amqp.TransactionalState):
                work = self.connection.transactions.find(transfer.state.txn_id)
            if transfer.message_format:
                raise Unsupported("the message format is not the standard one; send format 0")
            message = parse_message(payload, self._destination, self.session.broker.now)
            if work is not None:
                work.transaction.send(message)
        except BatonError as error:
            if work is not None:
                work.doom(error)
            self.done(transfer, error)
            return
        if work is None:
            self.session.send(message, self.done, transfer)
        else:
            self.done(transfer, None)


class CoordinatorLink(IncomingLink):
    def open_target(self, target: object) -> Composite:
        return amqp.Coordinator(
            ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"]
        )

    def receive(self, transfer: amqp.Transfer, payload: bytes) -> None:
        def committed(refusal: Refused | None) -> None:
            self.done(transfer, refusal and RolledBack(f"the commit failed: {refusal}"))

        transactions = self.connection.transactions
        try:
            request = parse_request(payload)
            if isinstance(request, amqp.Declare):
                if transfer.settled:
                    raise Refused("a presettled declare can get no id; send it unsettled")
                if request.global_id is not None:
                    raise Unsupported("distributed transactions need OpenWire; use a local one")
                self.settle(transfer, amqp.Declared(transactions.declare(self)))
            elif request.fail:
                transactions.roll_back(request.txn_id)
                self.done(transfer, None)
            else:
                transactions.commit(request.txn_id, committed)
        except BatonError as error:
            self.done(transfer, error)

    def stop(self) -> None:
        self.connection.transactions.abandon(self)
        super().stop()
