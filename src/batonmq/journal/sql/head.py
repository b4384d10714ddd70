"""Reads the head row, and halts if the database has forgotten something that it confirmed."""

from typing import NamedTuple

from batonmq.journal.base import StoreError
from batonmq.journal.format import damage
from batonmq.journal.sql.session import Session
from batonmq.model.position import offset_of, segment_of


class Head(NamedTuple):
    store: str
    epoch: int
    nonce: int
    confirmed: int
    records: int
    written: int
    touches: int


class HeadWatch:
    """A broker keeps nothing on its own disk, so its memory is the only witness of a rollback."""

    def __init__(self) -> None:
        self.seen: Head | None = None

    async def read(self, session: Session) -> Head:
        seen = self.seen  # What others see while we wait may well be newer than our answer.
        rows = await session.query(
            "SELECT store, epoch, nonce, confirmed, records, written, touches "
            "FROM {prefix}head WHERE id = 1"
        )
        if not rows:
            raise damage(f"{session.url}, table {session.url.prefix}head", "its row is missing")
        head = Head(*rows[0])
        if seen is not None and not await _extends(session, head, seen):
            raise StoreError(
                f"the database {session.url} has gone back in time: this broker saw it confirm "
                f"{_describe(seen)}, and now it holds {_describe(head)}. It was restored from a "
                "backup, or a lagging replica was promoted, so confirmed messages are missing. "
                "Bring back the newer data; starting the brokers again accepts the loss."
            )
        self.note(head)
        return head

    def note(self, head: Head) -> None:
        seen = self.seen
        if seen is None or (head.epoch, head.confirmed) >= (seen.epoch, seen.confirmed):
            self.seen = head


async def _extends(session: Session, head: Head, seen: Head) -> bool:
    if head.store != seen.store or head.epoch < seen.epoch or head.confirmed < seen.confirmed:
        return False
    if head.nonce == seen.nonce or seen.epoch == 0:
        return True
    # A broker that never knew the lost part may have written far beyond it by now.
    rows = await session.query(
        "SELECT nonce, sealed_end FROM {prefix}epochs WHERE epoch = $1", seen.epoch
    )
    return any(
        nonce == seen.nonce and (end is None or end >= seen.confirmed) for nonce, end in rows
    )


def _describe(head: Head) -> str:
    return (
        f"{head.records} records of store {head.store[:8]} (epoch {head.epoch}, "
        f"segment {segment_of(head.confirmed)}, offset {offset_of(head.confirmed)})"
    )
