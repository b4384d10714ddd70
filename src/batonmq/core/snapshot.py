"""The state as the parts of a checkpoint, and back.

`take_snapshot` copies only what deliveries change and borrows the rest, so the loop barely
pauses. The parts are encoded later, on any thread, while the state moves on.
"""

import sys
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, TypeAlias, TypeVar

from msgspec import Struct, msgpack

from batonmq.core.backlog import CHUNK_SIZE, GONE, IN_MEMORY, READY, TAKEN, Chunk
from batonmq.core.identities import Identities
from batonmq.core.records import Declared, EpochBegan, NewerFormat
from batonmq.core.state import State
from batonmq.model.errors import BatonError, quoted
from batonmq.model.values import UNDECODABLE

SNAPSHOT_VERSION: Final = 1
_ITEMS_PER_PART: Final = 4096
_UNTAKE: Final = bytes.maketrans(bytes([TAKEN]), bytes([READY]))
# Most chunks of a long backlog look like this, and need no copy.
_ALL_READY: Final = bytes([READY]) * CHUNK_SIZE
_UNDELIVERED: Final = array("H", [0]) * CHUNK_SIZE

T = TypeVar("T")


class UnreadablePart(BatonError):
    pass


class _Part(Struct, array_like=True):
    pass


class _Version(_Part, tag=0):
    version: int


class _Totals(_Part, tag=1):
    last_number: int
    records: int
    takeovers: list[EpochBegan]


class _Queues(_Part, tag=2):
    declared: list[Declared]


class _Entries(_Part, tag=3):
    """One chunk. Columns are little-endian."""

    queue: str
    priority: int
    status: bytes
    numbers: bytes
    positions: bytes
    sizes: bytes
    shares: bytes
    counts: bytes
    deadlines: bytes | None


class _Notes(_Part, tag=4):
    table: str
    notes: list[tuple[str, bytes]]


class _Digests(_Part, tag=5):
    digests: list[bytes]


class _Producers(_Part, tag=6):
    runs: list[tuple[str, tuple[int, ...]]]


class _Borrowed(Struct, gc=False):
    """A chunk as it was. Its columns may since have grown beyond `status`."""

    queue: str
    priority: int
    status: bytes
    numbers: "array[int]"
    positions: "array[int]"
    sizes: "array[int]"
    shares: "array[int]"
    counts: "array[int]"
    deadlines: "array[int] | None"


_AnyPart: TypeAlias = _Version | _Totals | _Queues | _Entries | _Notes | _Digests | _Producers
_decode = msgpack.Decoder(_AnyPart).decode


def take_snapshot(state: State) -> Iterator[bytes]:
    totals = _Totals(state.last_number, state.records, list(state.takeovers))
    declared = list(state.declared.values())
    chunks = [
        _borrow(queue, chunk)
        for queue, backlog in state.backlogs.items()
        for chunk in backlog.chunks()
    ]
    notes = {table: entries.copy() for table, entries in state.notes.items()}
    identities = _identity_parts(state.identities)

    def parts() -> Iterator[_AnyPart]:
        yield _Version(SNAPSHOT_VERSION)
        yield totals
        yield from map(_Queues, _in_parts(declared))
        for table, entries in notes.items():
            yield from (_Notes(table, some) for some in _in_parts(entries.items()))
        yield from identities
        yield from map(_entries, chunks)

    return map(msgpack.encode, parts())


def estimated_size(state: State) -> int:
    messages = sum(backlog.count for backlog in state.backlogs.values())
    others = len(state.declared) + sum(map(len, state.notes.values()))
    identities = state.identities
    producers = len(identities.producers) + len(identities.idle_producers)
    return 27 * messages + 100 * (others + producers) + 18 * len(identities.digests)


def restore_part(state: State, encoded: bytes) -> None:
    """Feed a new state each part in turn."""
    try:
        _restore(state, _decode(encoded))
    except (*UNDECODABLE, KeyError, ValueError) as error:
        raise UnreadablePart(f"a part cannot be decoded ({quoted(error)})") from None


def _restore(state: State, part: _AnyPart) -> None:
    if isinstance(part, _Entries):
        chunk = _restore_chunk(part)
        if chunk.status:
            state.backlogs[part.queue].adopt(chunk)
    elif isinstance(part, _Version):
        if part.version > SNAPSHOT_VERSION:
            raise NewerFormat("checkpoint", part.version, SNAPSHOT_VERSION)
    elif isinstance(part, _Totals):
        state.last_number, state.records = part.last_number, part.records
        for began in part.takeovers:  # Its own record is never read again.
            began.check_version()
        state.takeovers.extend(part.takeovers)
    elif isinstance(part, _Queues):
        for declared in part.declared:
            state.declare(declared)
    elif isinstance(part, _Notes):
        state.notes.setdefault(part.table, {}).update(part.notes)
    elif isinstance(part, _Digests):
        for digest in part.digests:
            state.identities.add(digest)
    else:
        for producer, runs in part.runs:
            state.identities.set_runs(producer, runs)


def _identity_parts(identities: Identities) -> Iterator[_AnyPart]:
    digests = list(identities.digests)
    generations = identities.idle_producers, identities.producers.copy()

    def parts() -> Iterator[_AnyPart]:
        yield from map(_Digests, _in_parts(digests))
        for producers in generations:
            yield from map(_Producers, _in_parts(producers.items()))

    return parts()


def _borrow(queue: str, chunk: Chunk) -> _Borrowed:
    # The other columns only grow, unless the chunk first copies them because it is lent.
    chunk.lent = True
    return _Borrowed(
        queue,
        chunk.priority,
        _ALL_READY if chunk.status == _ALL_READY else bytes(chunk.status),
        chunk.numbers,
        chunk.positions,
        chunk.sizes,
        chunk.shares,
        _UNDELIVERED if chunk.counts == _UNDELIVERED else chunk.counts[:],
        chunk.deadlines,
    )


def _entries(chunk: _Borrowed) -> _Entries:
    def pack(column: "array[int]") -> bytes:
        return _little_endian(column[: len(chunk.status)]).tobytes()

    return _Entries(
        chunk.queue,
        chunk.priority,
        chunk.status.translate(_UNTAKE),
        pack(chunk.numbers),
        pack(chunk.positions),
        pack(chunk.sizes),
        pack(chunk.shares),
        pack(chunk.counts),
        None if chunk.deadlines is None else pack(chunk.deadlines),
    )


def _restore_chunk(part: _Entries) -> Chunk:
    chunk = Chunk(part.priority)
    chunk.status = bytearray(part.status)
    chunk.numbers = _little_endian(array("Q", part.numbers))
    chunk.positions = _little_endian(array("Q", part.positions))
    chunk.sizes = _little_endian(array("I", part.sizes))
    chunk.shares = _little_endian(array("I", part.shares))
    chunk.counts = _little_endian(array("H", part.counts))
    if part.deadlines is not None:
        chunk.deadlines = _little_endian(array("q", part.deadlines))
    columns = chunk.numbers, chunk.positions, chunk.sizes, chunk.shares, chunk.counts
    lengths = {len(each) for each in (*columns, chunk.deadlines) if each is not None}
    if lengths != {len(chunk.status)}:
        raise ValueError("its columns differ in length")
    if IN_MEMORY in chunk.exact_segments():
        for index, position in enumerate(chunk.positions):
            if position == IN_MEMORY:
                chunk.status[index] = GONE
    if GONE in chunk.status:
        chunk.squeeze()
    return chunk


def _little_endian(column: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        column.byteswap()
    return column


def _in_parts(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while some := list(islice(remaining, _ITEMS_PER_PART)):
        yield some
