"""The master's next batch. A record is applied as it is written, ahead of being durable."""

from batonmq.core.records import HEADER_SIZE, Noted, Record, encode, header_for
from batonmq.core.state import State
from batonmq.model.position import BATCH_HEADER_SIZE, Span, offset_of, segment_of, segment_start


class Log:
    def __init__(self, state: State, end: int, segment_size: int) -> None:
        self.state = state
        self.segment_size = segment_size
        self.end = end  # Of the last batch that was cut.
        self.size = 0  # Of the payload gathered since.
        self._pieces: list[bytes] = []
        self._position = segment_start(segment_of(end) + 1)

    @property
    def segment(self) -> int:
        """The one that the next batch goes to."""
        return segment_of(self._position)

    def write(self, record: Record) -> Span:
        encoded = encode(record)
        position, size = self._position + BATCH_HEADER_SIZE + self.size, HEADER_SIZE + len(encoded)
        self.state.apply(record, position, size)
        self._pieces += header_for(encoded), encoded
        self.size += size
        return position, size

    def note(self, table: str, key: str, value: bytes | None) -> None:
        """Keep a small fact in `state.notes[table]`, or erase it with None."""
        if self.notes(table).get(key) != value:
            self.write(Noted(table, key, value))

    def notes(self, table: str) -> dict[str, bytes]:
        """For reading only."""
        return self.state.notes.setdefault(table, {})

    def finish_segment(self) -> None:
        """Start the next segment early, unless records already have positions in this one."""
        if not self.size:
            self._position = segment_start(segment_of(self.end) + 1)

    def cut(self) -> tuple[int, int, bytes]:
        """End the batch: its position, the end of the one before, and its payload."""
        position, previous, payload = self._position, self.end, b"".join(self._pieces)
        self._position = self.end = position + BATCH_HEADER_SIZE + self.size
        self._pieces, self.size = [], 0
        if offset_of(self.end) >= self.segment_size:
            self.finish_segment()
        return position, previous, payload
