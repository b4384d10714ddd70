"""Beginning an epoch, and the check that every change within it must pass."""

from batonmq.journal.base import Deposed, Unavailable
from batonmq.journal.sql.driver import Statement
from batonmq.journal.sql.head import Head, HeadWatch
from batonmq.journal.sql.session import Session
from batonmq.journal.sql.tables import insert_if_guarded


class Fence:
    def __init__(self, heads: HeadWatch, epoch: int, nonce: int) -> None:
        self.heads = heads
        self.epoch = epoch
        self.nonce = nonce
        self._ended: str | None = None

    def end(self, why: str) -> None:
        self._ended = self._ended or why

    def check_open(self) -> None:
        if self._ended:
            raise Deposed(self._ended)

    async def check(self, session: Session) -> Head:
        self.check_open()
        head = await self.heads.read(session)
        if head.nonce != self.nonce:
            self.end(f"Another broker has begun epoch {head.epoch}.")
        self.check_open()
        return head

    async def write(self, session: Session, *changes: Statement) -> None:
        """Make changes that are harmless to repeat, if the epoch is still ours."""
        self.check_open()
        # The counter makes MySQL count the row as changed.
        guard = "UPDATE {prefix}head SET touches = touches + 1 WHERE id = 1 AND nonce = $1"
        if not await session.write((guard, [self.nonce]), *changes, repeat=True):
            await self.check(session)
            raise refused(session)


async def begin_epoch(session: Session, fence: Fence) -> Head:
    """Safe to repeat with the same `fence` after `Unavailable`."""
    table = f"{session.url.prefix}head"
    await session.call(lambda connection: connection.end_stalled_writers(table))
    await session.write(
        (
            "UPDATE {prefix}head SET epoch = epoch + 1, nonce = $1 WHERE id = 1 AND epoch = $2",
            [fence.nonce, fence.epoch - 1],
        ),
        insert_if_guarded("epochs", fence.epoch, fence.nonce, None),
    )
    head = await fence.check(session)
    end = head.confirmed
    # What lies beyond is the start of a large batch that its master never finished. The guard
    # fails on a copy of this request that arrives late, when it would delete our own batches.
    sealed = await session.write(
        (
            "UPDATE {prefix}head SET written = confirmed, touches = touches + 1 "
            "WHERE id = 1 AND nonce = $1 AND touches = $2",
            [fence.nonce, head.touches],
        ),
        ("DELETE FROM {prefix}batches WHERE at >= $1 AND {guarded}", [end]),
        (
            "UPDATE {prefix}epochs SET sealed_end = $1 "
            "WHERE epoch < $2 AND sealed_end IS NULL AND {guarded}",
            [end, fence.epoch],
        ),
    )
    if not sealed:
        await fence.check(session)
        raise refused(session)
    return head._replace(written=end)


def refused(session: Session) -> Unavailable:
    return Unavailable(f"the database {session.url} did not apply a change to its head row")
