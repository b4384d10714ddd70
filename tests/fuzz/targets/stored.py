"""What is read back from a store. Checksums are made to match, or they would stop every input."""

from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import msgspec

from batonmq.core import records
from batonmq.core.snapshot import UnreadablePart, restore_part, take_snapshot
from batonmq.core.state import State
from batonmq.ha import lock_files
from batonmq.ha.locker import Holder
from batonmq.ha.replication import arbiter, record
from batonmq.ha.replication.decisions import Membership
from batonmq.ha.replication.frames import Inventory
from batonmq.ha.replication.history import Term
from batonmq.journal.base import Batch, Checkpoint, StoreError
from batonmq.journal.care import dump
from batonmq.journal.care.scavenge import scavenge
from batonmq.journal.directory import epochs, layout
from batonmq.journal.directory.segment import segment_header
from batonmq.journal.format import checksummed, pack_batch, pack_part
from batonmq.model.errors import BatonError
from batonmq.model.position import segment_start
from batonmq.spark.source.offsets import Offset, Range
from tests.fuzz import seeds
from tests.fuzz.registry import target

BREAK = b"\xc1\xc1"  # Between records or parts. MessagePack never uses this byte.
QUEUE, STORE_ID, START = "queue://q", "ab" * 16, segment_start(1)
SEAL = epochs.Seal(2, ((1, START + 99),), 1)
INVENTORY = Inventory(
    *(STORE_ID, Term(0, 2), {1: "x"}, SEAL, SEAL.end, START + 99, {1: 163}),
    [Checkpoint(START + 99, 1)],
)


def history():
    plain, *others = seeds.messages()
    yield [
        records.EpochBegan(1, 1, 1, "a", "it was first"),
        records.Declared(QUEUE, QUEUE, "a = 1"),
        records.Stored(1, [QUEUE], plain, 5, ("producer", 1), "there"),
        records.Stored(2, [QUEUE], others[0], 0, b"digest"),
        records.Delivered(QUEUE, [1]),
        records.Recounted(QUEUE, [(1, 3)]),
        records.Noted("table", "key", b"value"),
    ]
    yield [
        records.Declared(QUEUE),
        records.Stored(1, [QUEUE], others[-1]),
        records.Copied(1, [QUEUE], others[-1]),
        records.Removed(QUEUE, [1], records.Cause.FORWARDED, "there"),
        records.Seen(b"digest"),
        records.Deleted(QUEUE),
        records.Checkpointing(),
    ]


def payload_of(encoded):
    return b"".join(records.header_for(each) + each for each in encoded)


def record_seeds():
    return [BREAK.join(map(records.encode, batch)) for batch in history()]


@target(record_seeds, records.UnreadableRecord, records.NewerFormat)
def journal_records(data):
    state, payload = State(), payload_of(data.split(BREAK))
    state.apply_batch(payload, START)
    list(take_snapshot(state))
    list(dump.rows_of(Batch(START, 0, 1, 1, 1, payload), None, bodies=True))


def checkpoint_seeds():
    state = State()
    state.apply_batch(payload_of(map(records.encode, next(history()))), START)
    return [BREAK.join(take_snapshot(state))]


@target(checkpoint_seeds, UnreadablePart, records.NewerFormat)
def checkpoint_parts(data):
    state = State()
    for part in data.split(BREAK):
        restore_part(state, part)
    list(take_snapshot(state))
    for backlog in state.backlogs.values():
        backlog.take_due(10, 10)
        for number in [chunk.numbers[at] for chunk, at in backlog.entries()]:
            backlog.remove(number)


def segment_seeds():
    image, position, previous = segment_header(STORE_ID, 1, 1), START, 0
    for each in history():
        batch = Batch(position, previous, 1, 1, 1, payload_of(map(records.encode, each)))
        image, position, previous = image + pack_batch(batch), batch.end, batch.end
    return [image]


@target(segment_seeds, StoreError)
def damaged_segments(data):
    """Here checksums are left as they fall. Repair must never find what was not written."""
    found = {repr(each[0]) for find in scavenge(data, 1) for each in find.records}
    assert found <= _written()


@cache
def _written():
    return {repr(each) for batch in history() for each in batch}


def _folder_holding(content):
    """Stands for a store in which every file has these bytes."""
    folder = SimpleNamespace(read=lambda *_: content, where=lambda name, *_: name)
    folder.header = lambda kind, name, data: layout.unpack_file_header(kind, data, name)
    return folder


def _read_seal(data):
    head = layout.FileHeader(layout.Kind.SEAL, STORE_ID, 2).pack()
    epochs.read_seal(_folder_holding(head + pack_part(0, data)), 2).owner(1)


def _read_membership(data):
    async def read():
        return 1, data

    with suppress(StopIteration):  # It never waits, so it needs no loop.
        arbiter.read_membership(SimpleNamespace(read=read)).send(None)


def _read_offset(data):
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # Spark's to refuse.
        stored = msgspec.json.decode(data, type=dict)
        return Offset.parse(stored)


SMALL_VALUES = [
    lambda data: record.read_record(_folder_holding(checksummed(data))),
    lambda data: lock_files._unpack(checksummed(data), "the lock"),
    _read_seal,
    _read_membership,
    _read_offset,
]


def small_value_seeds():
    values = [
        msgspec.json.encode(record.Record(1, "copy", nonces={1: "x"}, installing=INVENTORY)),
        lock_files.Note(holder=Holder("id", "a")).pack()[:-8],
        bytes(16),
        msgspec.json.encode({"version": 1, "membership": Membership("g", 1, "x", {"c": "a"})}),
        msgspec.json.encode(Offset("owner", {STORE_ID: Range("1.2", 0, 5)}).stored()),
    ]
    return [bytes([kind]) + value for kind, value in enumerate(values)]


@target(small_value_seeds, BatonError)
def small_stored_values(data):
    if data:
        SMALL_VALUES[data[0] % len(SMALL_VALUES)](data[1:])
