"""Keeps a state level with a journal: the work of recovery and of a hot standby alike."""

import logging

from batonmq.core.records import UnreadableRecord
from batonmq.core.state import State
from batonmq.journal.base import Damaged, Journal, LeftBehind
from batonmq.journal.care.source import restore
from batonmq.model.position import ORIGIN

log = logging.getLogger(__name__)


class Rewritten(LeftBehind):
    """The store was replaced under its reader, so being left behind again is no sign of damage."""


def damage_at(journal: Journal, error: UnreadableRecord) -> Damaged:
    return Damaged(
        f"{journal.locate(error.position)} is damaged: {error}; "
        "restore a backup, or run `batonmq journal repair`"
    )


class Follower:
    """Each call may be cancelled: the state and the position only ever change together."""

    def __init__(self, journal: Journal, duplicate_window: int) -> None:
        self._journal = journal
        self._duplicate_window = duplicate_window
        self.state = State(duplicate_window)
        self.position = ORIGIN
        self.epoch = 0
        self.lag: int | None = None
        self.caught_up = False
        self.replayed = 0  # Records applied from batches rather than from a checkpoint.
        self._loaded = False
        self._left_behind_at: int | None = None
        self._checkpoint_damage: Damaged | None = None

    async def advance(self) -> None:
        """Apply the next stretch of confirmed batches."""
        try:
            if not self._loaded:
                await self._load_checkpoint()
            tail = await self._journal.follow(self.position)
        except LeftBehind as behind:
            self._start_over(behind)
            return
        except Damaged as damage:
            raise self._checkpoint_damage or damage from None
        before = self.state.records
        for batch in tail.batches:
            try:
                self.state.apply_batch(batch.payload, batch.position)
            except UnreadableRecord as error:
                raise damage_at(self._journal, error) from None
            self.position = batch.end
        self.replayed += self.state.records - before
        self.epoch, self.caught_up = tail.epoch, tail.caught_up
        self.lag = None if tail.records is None else max(tail.records - self.state.records, 0)
        if tail.caught_up:
            self.lag, self._left_behind_at, self._checkpoint_damage = self.lag or 0, None, None

    def _start_over(self, behind: LeftBehind) -> None:
        if isinstance(behind, Rewritten):
            self._left_behind_at = None
        elif self._loaded:
            if self._left_behind_at == self.position:  # Loading again brought us no further.
                raise self._checkpoint_damage or Damaged(
                    f"{behind}, and no checkpoint covers it; "
                    "restore a backup, or run `batonmq journal repair`"
                )
            self._left_behind_at = self.position
        self._loaded, self.caught_up, self.lag = False, False, None

    async def _load_checkpoint(self) -> None:
        state, position = State(self._duplicate_window), ORIGIN
        for checkpoint in await self._journal.checkpoints():
            try:
                await restore(self._journal, checkpoint, state)
            except Damaged as damage:
                log.error("%s; trying an earlier starting point", damage)
                self._checkpoint_damage = self._checkpoint_damage or damage
                state = State(self._duplicate_window)
            else:
                position = checkpoint.position
                break
        self.state, self.position, self._loaded = state, position, True
