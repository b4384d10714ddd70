"""Takes, reads and returns thousands of a queue's messages at once, without opening any."""

from array import array
from collections.abc import Callable, Iterator
from typing import Final, TypeAlias

from batonmq.core.backlog import GONE, IN_MEMORY, READY, TAKEN, Backlog, Chunk
from batonmq.core.queue import Queue
from batonmq.core.records import Delivered, Stored, encode, header_for
from batonmq.model.position import Span

MAX_PARCEL_BYTES: Final = 4 * 1024 * 1024  # Unless a single message is larger.
MAX_PARCEL_MESSAGES: Final = 4096

Numbers: TypeAlias = "array[int]"


def runs(backlog: Backlog, numbers: Numbers) -> Iterator[tuple[int, Chunk, int, int]]:
    """Those of `numbers` that are still here: a place in it, and a chunk's slice that matches."""
    place = 0
    while place < len(numbers):
        length = 1
        if entry := backlog.find(numbers[place]):
            chunk, index = entry
            gone = chunk.status.find(GONE, index)
            most = min((len(chunk.status) if gone < 0 else gone) - index, len(numbers) - place)
            if chunk.numbers[index + most - 1] == numbers[place + most - 1] and (
                chunk.numbers[index : index + most] == numbers[place : place + most]
            ):
                length = most
            yield place, chunk, index, index + length
        place += length


def mark_taken(backlog: Backlog, numbers: Numbers) -> None:
    for _, chunk, start, stop in runs(backlog, numbers):
        chunk.status[start:stop] = bytes([TAKEN]) * (stop - start)


def take_ready(queue: Queue, limit: int, newest: int) -> Numbers:
    """Take messages in the order of delivery, journal each, and count it as delivered."""
    numbers = array("Q", _take(queue, limit, newest))
    if queue.in_memory:
        for place, number in enumerate(numbers):
            if number in queue.in_memory:
                numbers[place] = _journal(queue, number)
    if queue.cached:
        for number in numbers:
            queue.uncache(number)
    if numbers:
        queue.broker.log.write(Delivered(queue.key, numbers.tolist()))
    return numbers


def _take(queue: Queue, limit: int, newest: int) -> Iterator[int]:
    broker = queue.broker
    to_journal = 0 if broker.room.disk_full else MAX_PARCEL_BYTES
    for chunk in queue.backlog.chunks():
        status, deadlines, index = chunk.status, chunk.deadlines, -1
        while (index := status.find(READY, index + 1)) >= 0 and chunk.numbers[index] <= newest:
            if deadlines is not None and 0 < deadlines[index] <= broker.now:
                continue  # The sweep will expire it.
            if chunk.positions[index] == IN_MEMORY:
                if to_journal > 0:
                    to_journal -= chunk.sizes[index]
                elif broker.room.disk_full:
                    continue
                else:
                    return
            status[index] = TAKEN
            yield chunk.numbers[index]
            limit -= 1
            if not limit:
                return


def _journal(queue: Queue, number: int) -> int:
    """A message kept only in memory would be missing when a batch is replayed after a takeover."""
    message = queue.in_memory.pop(number)
    queue.backlog.remove(number)
    number = queue.broker.store(message, [queue], journal=True)
    queue.enqueued -= 1
    mark_taken(queue.backlog, array("Q", [number]))
    return number


class Parcel:
    """Messages on their way to a reader that decodes journal records itself."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.offsets: list[int] = []
        self.counts: list[int] = []
        self._pieces: list[Span | bytes] = []
        self._size = 0

    @property
    def full(self) -> bool:
        return self._size >= MAX_PARCEL_BYTES or len(self.offsets) >= MAX_PARCEL_MESSAGES

    def add(self, offset: int, chunk: Chunk, start: int, stop: int) -> None:
        """Add a chunk's slice, numbered from `offset`, or as much of it as fits."""
        pieces, count = self._pieces, 0
        places = zip(chunk.positions[start:stop], chunk.sizes[start:stop], strict=True)
        for position, size in places:
            if position == IN_MEMORY:
                number = chunk.numbers[start + count]
                record = encode(Stored(number, [], self._queue.in_memory[number]))
                pieces.append(header_for(record) + record)
            elif pieces and isinstance(last := pieces[-1], tuple) and last[0] + last[1] == position:
                pieces[-1] = last[0], last[1] + size
            else:
                pieces.append((position, size))
            count += 1
            self._size += size
            if self._size >= MAX_PARCEL_BYTES:
                break
        self.offsets += range(offset, offset + count)
        self.counts += chunk.counts[start : start + count]

    def read(self, then: Callable[[list[bytes]], None]) -> None:
        def arrived(records: list[bytes]) -> None:
            read = iter(records)
            then([next(read) if isinstance(piece, tuple) else piece for piece in self._pieces])

        if spans := [piece for piece in self._pieces if isinstance(piece, tuple)]:
            self._queue.broker.reads.request_raw(spans, arrived)
        else:
            arrived([])
