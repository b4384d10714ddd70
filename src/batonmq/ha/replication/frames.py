"""What the brokers of a replicated group say to each other, over the link protocol."""

from typing import Final

from batonmq.ha.locker import Holder, LockState, Offer
from batonmq.ha.replication.history import History, Newness, Term, history_of
from batonmq.journal.base import Batch, Checkpoint
from batonmq.journal.directory.epochs import Mark, Seal
from batonmq.wire.link.framing import Frame, decoder_for


class Challenge(Frame, tag=10):
    nonce: str


class Proof(Frame, tag=11):
    """The caller's comes first, so that a stranger gets nothing to test guesses against."""

    nonce: str
    digest: bytes


class Card(Frame, tag=12):
    """How a broker stands. It follows each `Proof`, and is repeated after `Watch`."""

    holder: Holder
    group: str
    copy: str
    rules: str  # `on_peer_loss`, or "arbiter".
    promised: Term
    newness: Newness
    leading: bool = False  # In the term `promised`.
    has_right: bool = False
    preferred: bool = False
    has_listeners: bool = True
    defers: bool = False  # It keeps the role free for the last master.
    offer: Offer = Offer.NONE
    parting: LockState | None = None  # How it left the role, if nobody has led since.

    @property
    def name(self) -> str:
        return self.holder.name


class Watch(Frame, tag=13):
    pass


class Ballot(Frame, tag=14):
    """Asks the other broker of a pair to let the caller lead. Answered by `Done`."""

    term: Term
    newness: Newness


class Done(Frame, tag=15):
    pass


class Follow(Frame, tag=16):
    """The caller has promised `term` and holds no right. Answered by `Done`."""

    term: Term


class Survey(Frame, tag=17):
    term: Term


class Join(Frame, tag=18):
    """Answered by an `Inventory` that holds until the first `Synced`, and all later batches."""


class Inventory(Frame, tag=19):
    """What the master's store holds."""

    group: str
    term: Term
    nonces: dict[int, str]
    seal: Seal
    confirmed: Mark
    written: int  # Beyond `confirmed` while a batch is in flight.
    segments: dict[int, int]
    checkpoints: list[Checkpoint]  # Newest first.

    @property
    def history(self) -> History:
        return history_of(self.seal, self.written, self.nonces)


class FetchSegment(Frame, tag=20):
    term: Term
    number: int
    offset: int
    size: int


class FetchCheckpoint(Frame, tag=21):
    term: Term
    checkpoint: Checkpoint
    index: int
    offset: int


class Pieces(Frame, tag=22):
    """None at all if the file has been deleted."""

    pieces: list[bytes] | None
    next_offset: int | None = None  # Of a checkpoint that goes on.


class Append(Frame, tag=23):
    """Answered by `Synced`."""

    batch: Batch


class Confirmed(Frame, tag=24):
    """Answered by `Synced`."""

    mark: Mark
    tidied: int  # Changes when the master has saved a checkpoint or deleted segments.
    in_sync: bool


class Synced(Frame, tag=25):
    end: int
    short_of_space: bool


class Grant(Frame, tag=26):
    """The right to confirm alone, which the sender has given up."""


class Leave(Frame, tag=27):
    """A standby that is stopping gives the right back."""


class Spare(Frame, tag=28):
    """From a broker with no port: the other may use this connection as if it had dialled it."""


class Recall(Frame, tag=29):
    """Takes a `Spare` into use. Answered by a `Card`."""


DECODER: Final = decoder_for(
    Challenge
    | Proof
    | Card
    | Watch
    | Ballot
    | Done
    | Follow
    | Survey
    | Join
    | Inventory
    | FetchSegment
    | FetchCheckpoint
    | Pieces
    | Append
    | Confirmed
    | Synced
    | Grant
    | Leave
    | Spare
    | Recall
)
