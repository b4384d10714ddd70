"""A master's link to one standby."""

from collections import deque
from typing import Final

from batonmq.ha.replication.frames import Synced
from batonmq.ha.replication.link import BEATS_PER_LEASE
from batonmq.ha.replication.mesh import Caller
from batonmq.model.errors import ProtocolError

PATIENCE: Final = BEATS_PER_LEASE // 2  # In beats, so that the master's own pauses do not count.
MAX_UNANSWERED: Final = 256 << 20  # Bytes, for a standby that is catching up.
_SLOWEST_RATE: Final = 10 << 20  # Bytes a second. A large batch earns its standby more patience.
_LONGEST_SILENCE: Final = 20.0  # Seconds between the requests of one that is catching up.


class Feed:
    def __init__(self, caller: Caller) -> None:
        self.link, self.copy, self.name = caller.link, caller.card.copy, caller.card.name
        self.has_joined = False  # It is sent every batch.
        self.synced: int | None = None  # Known once it has installed the master's files.
        self.is_level = False  # Nothing is confirmed without it while the link lasts.
        self.short_of_space = False
        self._unanswered: deque[int] = deque()
        self._unanswered_bytes = 0
        self._allowance = 0
        self._beats_owed = 0

    def send(self, frame: bytes) -> None:
        """Anything that the standby answers with `Synced`."""
        self._unanswered.append(len(frame))
        self._unanswered_bytes += len(frame)
        self.link.write(frame)

    def send_batch(self, frame: bytes) -> None:
        # It must gain one frame at each commit. So it becomes level, and confirms never stop.
        self._allowance = max(0, self._allowance - 1)
        self.send(frame)

    def answered(self, answer: Synced, confirmed: int) -> None:
        if not self._unanswered:
            raise ProtocolError("a standby answered what it was not sent")
        self._unanswered_bytes -= self._unanswered.popleft()
        if self.synced is None or len(self._unanswered) < self._allowance:
            self._allowance = len(self._unanswered)
        self.synced, self.short_of_space, self._beats_owed = answer.end, answer.short_of_space, 0
        if answer.end >= confirmed:
            self.is_level, self._allowance = True, 0

    @property
    def holds_up_the_commit(self) -> bool:
        return self.synced is not None and len(self._unanswered) > self._allowance

    @property
    def is_busy(self) -> bool:
        """With work that is bound to take long."""
        return not self.is_level or self._unanswered_bytes > _SLOWEST_RATE // 10

    def note_request(self) -> None:
        if self.synced is None:
            self._beats_owed = 0

    def beat(self, seconds: float) -> str | None:
        """Why the master should wait for it no longer, now that this much more time has passed."""
        if self.synced is None:
            self._beats_owed += 1
            if self._beats_owed * seconds > _LONGEST_SILENCE:
                return "it has stopped catching up"
            return "it cannot keep up" if self._unanswered_bytes > MAX_UNANSWERED else None
        self._beats_owed += bool(self._unanswered)
        patience = PATIENCE + int(self._unanswered_bytes / _SLOWEST_RATE / seconds)
        return "it was too slow to sync" if self._beats_owed >= patience else None
