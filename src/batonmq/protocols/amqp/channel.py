"""An AMQP session, called a channel here to tell it from the core's `Session`.

It numbers deliveries, keeps to the client's window, and passes frames to its links.
"""

from typing import Final

from batonmq.model.errors import NoRoom, Refused, UnknownTransaction
from batonmq.protocols.amqp.connection import Connection
from batonmq.protocols.amqp.errors import HandleInUse, UnattachedHandle
from batonmq.protocols.amqp.incoming import CoordinatorLink, ProducerLink
from batonmq.protocols.amqp.link import Link
from batonmq.protocols.amqp.outgoing import OutgoingLink, Sent
from batonmq.wire.amqp import performatives as amqp
from batonmq.wire.amqp.composite import Composite
from batonmq.wire.amqp.frames import SERIAL_MASK, serial_difference, transfer_head

MAX_LINKS: Final = 20_000  # For one connection.

_OUR_WINDOW: Final = 2**31 - 1  # Link credit alone holds senders back.
_ACCEPTED: Final = amqp.Accepted()
_OUTCOMES: Final = (amqp.Accepted, amqp.Released, amqp.Modified, amqp.Rejected)


class Channel:
    def __init__(self, connection: Connection, number: int, begin: amqp.Begin) -> None:
        self.connection = connection
        self.number = number
        self.window = begin.incoming_window  # Transfer frames that the client can still take.
        self.unsettled: dict[int, Sent] = {}
        self.ended = False
        self._links: dict[int, Link] = {}
        self._frames_in = begin.next_outgoing_id
        self._frames_out = 0
        self._next_delivery_id = 0
        self._unsent: tuple[Sent, memoryview] | None = None  # Cut short by the window.
        self.write(amqp.Begin(number, 0, _OUR_WINDOW, _OUR_WINDOW))

    def on_frame(self, frame: Composite | None, payload: bytes) -> bool:
        """False if it is not a frame that a session deals with."""
        if isinstance(frame, amqp.Transfer):
            self._frames_in += 1
            self._link(frame.handle).on_transfer(frame, payload)
        elif isinstance(frame, amqp.Disposition):
            if frame.role is amqp.RECEIVER:
                self._on_disposition(frame)
        elif isinstance(frame, amqp.Flow):
            self._on_flow(frame)
        elif isinstance(frame, amqp.Attach):
            self._on_attach(frame)
        elif isinstance(frame, amqp.Detach):
            self._link(frame.handle).on_detach(bool(frame.closed))
            del self._links[frame.handle]
            self.connection.link_count -= 1
        else:
            return False
        return True

    def _link(self, handle: int) -> Link:
        try:
            return self._links[handle]
        except KeyError:
            raise UnattachedHandle(f"handle {handle} names no link; attach one first") from None

    def _on_attach(self, attach: amqp.Attach) -> None:
        if attach.handle in self._links:
            raise HandleInUse(f"handle {attach.handle} is in use; detach its link first")
        if self.connection.link_count >= MAX_LINKS:
            raise NoRoom(f"a connection has at most {MAX_LINKS} links; detach some")
        kind: type[Link] = ProducerLink
        if attach.role is amqp.RECEIVER:
            kind = OutgoingLink
        elif isinstance(attach.target, amqp.Coordinator):
            kind = CoordinatorLink
        self.connection.link_count += 1
        link = self._links[attach.handle] = kind(self, attach.handle)
        link.attach(attach)

    def _on_flow(self, flow: amqp.Flow) -> None:
        was_shut = self.window <= 0
        on_their_way = serial_difference(self._frames_out, flow.next_incoming_id or 0)
        self.window = flow.incoming_window - max(on_their_way, 0)
        if self._unsent is not None:
            self._send_frames(*self._unsent)
        if flow.handle is not None:
            if (link := self._link(flow.handle)).attached:
                link.on_flow(flow)
        elif flow.echo:
            self.write_flow()
        if was_shut or self.window <= 0:
            self._offer_credit()

    def _offer_credit(self) -> None:
        for link in self._links.values():
            if isinstance(link, OutgoingLink):
                link.offer_credit()

    def _on_disposition(self, disposition: amqp.Disposition) -> None:
        state, settled = disposition.state, bool(disposition.settled)
        work = None
        if isinstance(state, amqp.TransactionalState):
            try:
                work, state = self.connection.transactions.find(state.txn_id), state.outcome
            except UnknownTransaction:
                state = None  # What it did in that transaction has not happened.
        is_outcome = isinstance(state, _OUTCOMES)
        named = self._unsettled_between(disposition.first, disposition.last)
        if work is not None and is_outcome and not named:
            work.doom(Refused("it settles a delivery that had ended, as when its link detached"))
        for sent in named:
            sent.settled = sent.settled or settled
            if work is not None and is_outcome:
                work.enlist(sent, state)
            elif (is_outcome or settled) and not sent.enlisted:
                sent.link.conclude(sent, state)

    def _unsettled_between(self, first: int, last: int | None) -> list[Sent]:
        unsettled = self.unsettled
        span = 0 if last is None else (last - first) & SERIAL_MASK
        if span >= len(unsettled):  # A range can be four billion wide.
            return [sent for sent in unsettled.values() if (sent.id - first) & SERIAL_MASK <= span]
        ids = range(first, first + span + 1)
        return [sent for each in ids if (sent := unsettled.get(each & SERIAL_MASK))]

    def transfer(self, sent: Sent, payload: bytes) -> None:
        """Only while the window is open."""
        sent.id = self._next_delivery_id
        self._next_delivery_id = (sent.id + 1) & SERIAL_MASK
        if not sent.settled:
            self.unsettled[sent.id] = sent
        if len(payload) <= self.connection.max_payload:
            self._send_frame(sent, payload, False)
        else:
            self._send_frames(sent, memoryview(payload))
        if self.window <= 0:
            self._offer_credit()

    def _send_frames(self, sent: Sent, rest: memoryview) -> None:
        size = self.connection.max_payload
        while rest and self.window > 0:
            self._send_frame(sent, rest[:size], len(rest) > size)
            rest = rest[size:]
        self._unsent = (sent, rest) if rest else None

    def _send_frame(self, sent: Sent, part: bytes | memoryview, more: bool) -> None:
        self.window -= 1
        self._frames_out += 1
        link = sent.link
        head = transfer_head(self.number, link.handle, sent.id, sent.settled, more, len(part))
        self.connection.peer.write(head + part)
        if link.presettled and not more:
            link.conclude(sent, _ACCEPTED)

    def is_sending_on(self, link: Link) -> bool:
        return self._unsent is not None and self._unsent[0].link is link

    def forget_deliveries(self, link: Link) -> None:
        if self.is_sending_on(link):
            self._unsent = None
        self.unsettled = {
            key: sent for key, sent in self.unsettled.items() if sent.link is not link
        }

    def write(self, performative: Composite) -> None:
        if not self.ended:  # A send that waited for room can outlive its session.
            self.connection.write(self.number, performative)

    def write_flow(
        self,
        handle: int | None = None,
        delivery_count: int | None = None,
        credit: int | None = None,
        drain: bool | None = None,
    ) -> None:
        frames_in, frames_out = self._frames_in & SERIAL_MASK, self._frames_out & SERIAL_MASK
        window = (frames_in, _OUR_WINDOW, frames_out, _OUR_WINDOW)
        self.write(amqp.Flow(*window, handle, delivery_count, credit, None, drain))

    def stop(self) -> None:
        self.unsettled = {}
        for link in self._links.values():
            if link.attached:
                link.stop()
        self.connection.link_count -= len(self._links)
        self._links = {}

    def end(self) -> None:
        self.stop()
        self.write(amqp.End())
        self.ended = True
