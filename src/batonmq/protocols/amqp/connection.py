"""What the sessions and links of one open connection share."""

from batonmq.core.session import Session
from batonmq.model.destination import Destination
from batonmq.protocols.amqp.transactions import Transactions
from batonmq.protocols.base import Peer
from batonmq.wire.amqp.composite import Composite
from batonmq.wire.amqp.frames import TRANSFER_OVERHEAD, acceptance, encode_frame


class Connection:
    def __init__(self, session: Session, peer: Peer, max_frame_size: int) -> None:
        self.session = session
        self.peer = peer
        self.max_payload = max_frame_size - TRANSFER_OVERHEAD  # Of one frame to the client.
        self.transactions = Transactions(session)
        self.settles_what_it_saw = False  # So what it leaves on detaching was only prefetched.
        self.link_count = 0
        self.unfinished_bytes = 0  # Of messages whose last frame has not come.
        self._temporaries = 0
        self._batching = False
        self._channel = self._first = self._last = -1  # The acceptances not yet written.

    def write(self, channel: int, performative: Composite) -> None:
        self._write_acceptances()
        self.peer.write(encode_frame(channel, performative))

    def batch(self) -> None:
        """Until `flush`, consecutive acceptances share one frame."""
        self._batching = True

    def accept(self, channel: int, delivery_id: int) -> None:
        if channel != self._channel or delivery_id != self._last + 1:
            self._write_acceptances()
            self._channel, self._first = channel, delivery_id
        self._last = delivery_id
        if not self._batching:
            self._write_acceptances()

    def flush(self) -> None:
        self._batching = False
        self._write_acceptances()

    def _write_acceptances(self) -> None:
        if self._channel >= 0:
            self.peer.write(acceptance(self._channel, self._first, self._last))
            self._channel = -1

    def create_temporary(self, kind: str) -> Destination:
        self._temporaries += 1
        destination = Destination(f"{kind}{self.session.id}:{self._temporaries}")
        self.session.create(destination)
        return destination
