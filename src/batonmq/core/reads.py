"""Bodies that the core wants from the journal. Whoever drives the core fetches them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from batonmq.core.records import read_message
from batonmq.model.message import Message
from batonmq.model.position import Span, segment_of

MAX_READ_BYTES: Final = 2 * 1024 * 1024  # For one request, unless a single message is larger.
MAX_READ_MESSAGES: Final = 512


@dataclass(eq=False, slots=True)
class Read:
    spans: list[Span]
    then: Callable[[list[bytes]], None]


class Reads:
    def __init__(self) -> None:
        self.waiting: list[Read] = []
        self._running: list[Read] = []

    def request(self, spans: list[Span], then: Callable[[list[Message]], None]) -> None:
        def decode(records: list[bytes]) -> None:
            then([read_message(data, at) for data, (at, _) in zip(records, spans, strict=True)])

        self.request_raw(spans, decode)

    def request_raw(self, spans: list[Span], then: Callable[[list[bytes]], None]) -> None:
        """The bytes as they lie in the journal. Whoever decodes them checks them."""
        self.waiting.append(Read(spans, then))

    def start(self, confirmed: int) -> list[Span]:
        """What to read now: nothing while a read runs, and nothing that is not yet written."""
        if self._running:
            return []
        room, later = 2 * MAX_READ_BYTES, []
        for read in self.waiting:
            if room > 0 and max(read.spans)[0] < confirmed:
                self._running.append(read)
                room -= sum(size for _, size in read.spans)
            else:
                later.append(read)
        self.waiting = later
        return [span for read in self._running for span in read.spans]

    def finish(self, records: list[bytes]) -> None:
        """Hand over what `start` asked for. Raises `UnreadableRecord` on damage."""
        data = iter(records)
        for read in self._running:
            read.then([next(data) for _ in read.spans])
        self._running = []

    def segments(self) -> set[int]:
        """Those that must not be deleted yet, even if their messages have gone meanwhile."""
        reads = self.waiting + self._running
        return {segment_of(position) for read in reads for position, _ in read.spans}
