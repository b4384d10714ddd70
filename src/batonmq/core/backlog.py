"""What a queue holds, as columns of numbers: under 40 bytes a message, and no object for any."""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import compress
from typing import Final, TypeAlias

from batonmq.model.position import SEGMENT_SHIFT

CHUNK_SIZE: Final = 1024
NEVER: Final = 2**63 - 1
MAX_COUNT: Final = 2**16 - 1
_UPPER_HALF: Final = 1 if sys.byteorder == "little" else 0

IN_MEMORY: Final = 0  # The position, and the segment, of a message that was never journaled.

GONE: Final = 0
READY: Final = 1
TAKEN: Final = 2  # With a consumer, or otherwise spoken for. Only a master knows of this.

# Live bytes in each segment. A message shared by several queues is charged to each in part.
Usage: TypeAlias = dict[int, int]


class Chunk:
    """Up to `CHUNK_SIZE` entries of one priority, in order of number."""

    __slots__ = (
        "counts",
        "deadlines",
        "lent",
        "live",
        "numbers",
        "positions",
        "priority",
        "segments",
        "shares",
        "sizes",
        "soonest",
        "status",
    )

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.numbers = array("Q")
        self.positions = array("Q")
        self.sizes = array("I")
        self.shares = array("I")
        self.counts = array("H")  # Deliveries so far.
        self.deadlines: array[int] | None = None  # Made when the first entry needs it.
        self.status = bytearray()
        self.live = 0
        self.soonest = NEVER  # No ready entry's deadline is earlier.
        self.segments: set[int] = set()  # No entry lies in any other.
        self.lent = False  # A checkpoint may be reading `positions` and `shares`.

    def exact_segments(self) -> set[int]:
        """A position's upper 32 bits are its segment. Slicing them out makes no object for each."""
        segments = array("I", self.positions.tobytes())[_UPPER_HALF::2]
        return set(segments[:1] if segments[1:] == segments[:-1] else segments)

    def squeeze(self) -> None:
        """Forget the entries that are gone. Indexes change."""
        keep = self.status
        self.numbers = array("Q", compress(self.numbers, keep))
        self.positions = array("Q", compress(self.positions, keep))
        self.sizes = array("I", compress(self.sizes, keep))
        self.shares = array("I", compress(self.shares, keep))
        self.counts = array("H", compress(self.counts, keep))
        if self.deadlines is not None:
            self.deadlines = array("q", compress(self.deadlines, keep))
        self.status = keep.replace(b"\0", b"")
        self.lent = False


Entry: TypeAlias = tuple[Chunk, int]  # Good only until the backlog next changes.


class Lane:
    """The chunks of one priority."""

    __slots__ = ("chunks", "firsts", "found", "offered", "priority")

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.chunks: list[Chunk] = []
        self.firsts: list[int] = []  # For each chunk, the first number it ever held.
        # Lookups mostly come in order, so the last one's index is a good guess for the next.
        self.found = self.offered = 0

    def place_of(self, number: int) -> int:
        """Of the only chunk that could hold `number`, or -1."""
        firsts = self.firsts
        if len(firsts) == 1 or (firsts and number < firsts[1]):
            return 0 if number >= firsts[0] else -1
        return bisect_right(firsts, number) - 1

    def next_entry(self, after: int, even_taken: bool = False) -> Entry | None:
        """The first ready entry numbered above `after`."""
        chunks = self.chunks
        for place in range(max(self.place_of(after), 0), len(chunks)):
            chunk, start = chunks[place], self.offered + 1
            size = len(chunk.status)
            if start > size or chunk.numbers[start - 1] != after:
                start = bisect_right(chunk.numbers, after)
            if start == size:
                continue
            index = start if chunk.status[start] == READY else chunk.status.find(READY, start)
            if even_taken:
                taken = chunk.status.find(TAKEN, start, index if index >= 0 else CHUNK_SIZE)
                index = taken if taken >= 0 else index
            if index >= 0:
                self.offered = index
                return chunk, index
        return None


class Backlog:
    __slots__ = ("_usage", "count", "in_memory", "lanes", "size", "soonest")

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self.lanes: list[Lane] = []  # Highest priority first.
        self.count = 0
        self.size = 0
        self.in_memory = 0  # How many would not survive a takeover.
        self.soonest = NEVER

    def add(
        self, number: int, priority: int, position: int, size: int, share: int, deadline: int
    ) -> None:
        """`number` must be above all that this backlog has held."""
        lanes = self.lanes
        lane = lanes[0] if lanes and lanes[0].priority == priority else self._lane(priority)
        if lane.chunks and len(lane.chunks[-1].status) < CHUNK_SIZE:
            chunk = lane.chunks[-1]
        else:
            chunk = Chunk(priority)
            lane.chunks.append(chunk)
            lane.firsts.append(number)
        if deadline:
            if chunk.deadlines is None:
                chunk.deadlines = array("q", bytes(8 * len(chunk.status)))
            self.watch(chunk, deadline)
        if chunk.deadlines is not None:
            chunk.deadlines.append(deadline)
        chunk.numbers.append(number)
        chunk.positions.append(position)
        chunk.sizes.append(size)
        chunk.shares.append(share)
        chunk.counts.append(0)
        chunk.status.append(READY)
        chunk.live += 1
        segment = position >> SEGMENT_SHIFT
        chunk.segments.add(segment)
        self._usage[segment] = self._usage.get(segment, 0) + share
        self.count += 1
        self.size += size
        if position == IN_MEMORY:
            self.in_memory += 1

    def adopt(self, chunk: Chunk) -> None:
        """Append a chunk from a checkpoint, whose entries are all ready and journaled."""
        lane = self._lane(chunk.priority)
        lane.chunks.append(chunk)
        lane.firsts.append(chunk.numbers[0])
        chunk.live = len(chunk.status)
        self.count += chunk.live
        size = sum(chunk.sizes)
        self.size += size
        if len(segments := chunk.exact_segments()) == 1:
            shares = size if chunk.shares == chunk.sizes else sum(chunk.shares)
            self._charge(chunk, segments.pop(), shares)
        else:
            for position, share in zip(chunk.positions, chunk.shares, strict=True):
                self._charge(chunk, position >> SEGMENT_SHIFT, share)
        if chunk.deadlines is not None:
            self.watch(chunk, min(filter(None, chunk.deadlines), default=NEVER))

    def find(self, number: int) -> Entry | None:
        for lane in self.lanes:
            if (place := lane.place_of(number)) < 0:
                continue
            chunk, index = lane.chunks[place], lane.found + 1
            numbers, size = chunk.numbers, len(chunk.status)
            if index >= size or numbers[index] != number:
                index = bisect_left(numbers, number)
                if index == size or numbers[index] != number:
                    continue
            lane.found = index
            if chunk.status[index]:
                return chunk, index
        return None

    def remove(self, number: int) -> None:
        entry = self.find(number)
        if entry is None:
            return
        chunk, index = entry
        position = chunk.positions[index]
        self._usage[position >> SEGMENT_SHIFT] -= chunk.shares[index]
        self.count -= 1
        self.size -= chunk.sizes[index]
        if position == IN_MEMORY:
            self.in_memory -= 1
        chunk.status[index] = GONE
        chunk.live -= 1
        if not chunk.live:
            lane = self._lane(chunk.priority)
            place = lane.place_of(number)
            del lane.chunks[place], lane.firsts[place]
        elif chunk.live * 16 < len(chunk.status):
            chunk.squeeze()  # Or one forgotten message would hold a whole chunk.

    def relocate(self, number: int, position: int, size: int, share: int) -> None:
        entry = self.find(number)
        if entry is None:
            return
        chunk, index = entry
        if chunk.lent:
            chunk.positions, chunk.shares = chunk.positions[:], chunk.shares[:]
            chunk.sizes, chunk.lent = chunk.sizes[:], False
        self._usage[chunk.positions[index] >> SEGMENT_SHIFT] -= chunk.shares[index]
        self._charge(chunk, position >> SEGMENT_SHIFT, share)
        self.size += size - chunk.sizes[index]
        chunk.positions[index], chunk.sizes[index], chunk.shares[index] = position, size, share

    def clear(self) -> None:
        for chunk in self.chunks():
            held = compress(zip(chunk.positions, chunk.shares, strict=True), chunk.status)
            for position, share in held:
                self._usage[position >> SEGMENT_SHIFT] -= share
        self.lanes = []
        self.count = self.size = self.in_memory = 0

    def chunks(self) -> list[Chunk]:
        return [chunk for lane in self.lanes for chunk in lane.chunks]

    def entries(self) -> Iterator[Entry]:
        """All that are not gone, in the order of delivery. Change nothing meanwhile."""
        for chunk in self.chunks():
            for index in compress(range(len(chunk.status)), chunk.status):
                yield chunk, index

    def watch(self, chunk: Chunk, deadline: int) -> None:
        if deadline < chunk.soonest:
            chunk.soonest = deadline
        if deadline < self.soonest:
            self.soonest = deadline

    def take_due(self, now: int, max_chunks: int, even_delivered: bool = True) -> list[int]:
        """Take ready entries whose deadline has come, and return their numbers, earliest first."""
        chunks = self.chunks()
        late = sorted((chunk for chunk in chunks if chunk.soonest <= now), key=lambda c: c.soonest)
        due = []
        for chunk in late[:max_chunks]:
            chunk.soonest = NEVER
            for index, deadline in enumerate(chunk.deadlines or ()):
                if deadline and chunk.status[index] == READY:
                    if chunk.counts[index] and not even_delivered:
                        continue
                    if deadline <= now:
                        chunk.status[index] = TAKEN
                        due.append((deadline, chunk.numbers[index]))
                    elif deadline < chunk.soonest:
                        chunk.soonest = deadline
        self.soonest = min((chunk.soonest for chunk in chunks), default=NEVER)
        return [number for _, number in sorted(due)]

    def _charge(self, chunk: Chunk, segment: int, share: int) -> None:
        chunk.segments.add(segment)
        self._usage[segment] = self._usage.get(segment, 0) + share

    def _lane(self, priority: int) -> Lane:
        for lane in self.lanes:
            if lane.priority == priority:
                return lane
        lane = Lane(priority)
        self.lanes = sorted([*self.lanes, lane], key=lambda each: -each.priority)
        return lane


def share_of(size: int, holders: int) -> int:
    """Never 0, so a segment with no usage is one that nothing refers to."""
    return -(-size // max(holders, 1))
