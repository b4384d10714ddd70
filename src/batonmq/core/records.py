"""Every durable fact, and how a batch's payload holds them.

A payload is a run of records. Each is a 4-byte length, a 4-byte checksum and a MessagePack array
of its tag and fields. Add fields only at the end, with a default, and never reuse a tag.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Annotated, Final, TypeAlias

from msgspec import Meta, Struct, msgpack
from xxhash import xxh3_64_intdigest

from batonmq.model.destination import Destination
from batonmq.model.errors import BatonError, Refused
from batonmq.model.message import Message
from batonmq.model.values import UNDECODABLE, decode_narrow, encode_narrow

RECORDS_VERSION: Final = 1  # Also of the messages and the notes that records hold.

# Checked as a record is read, since a backlog's columns hold nothing else.
_Unsigned: TypeAlias = Annotated[int, Meta(ge=0)]
_Int64: TypeAlias = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]

# A digest of a duplicate id, or a producer's id and its sequence number.
Identity: TypeAlias = bytes | tuple[str, _Int64]


class Cause(IntEnum):
    """Why a message left a queue."""

    ACKNOWLEDGED = 0
    EXPIRED = 1
    DEAD_LETTERED = 2
    DISCARDED = 3  # Purged, replaced, rolled back, or dropped by a policy.
    RELEASED = 4  # It waited in an internal queue, and has now been published.
    FORWARDED = 5  # Another group has confirmed that it holds it.


class _Record(Struct, array_like=True, gc=False):
    pass


class EpochBegan(_Record, tag=1):
    version: int  # Of the records that follow.
    epoch: int
    time: int
    broker: str
    reason: str
    lock: str = ""  # The kind of locker that chose it.

    def check_version(self) -> None:
        if self.version > RECORDS_VERSION:
            raise NewerFormat("record", self.version, RECORDS_VERSION)


class Declared(_Record, tag=2):
    """A queue, a durable subscription (a queue fed by topics) or an internal queue exists."""

    queue: str
    destination: Destination | None = None  # None for an internal queue.
    selector: str | None = None
    numeric_strings: bool = False
    no_local: str | None = None  # The client whose own messages it leaves out.


class Deleted(_Record, tag=3):
    queue: str


class Stored(_Record, tag=4):
    """One copy of a message, which each of `queues` now holds under `number`."""

    number: _Unsigned
    queues: list[str]
    message: Message
    deadline: _Int64 = 0  # When it expires or falls due.
    identity: Identity | None = None
    source: str | None = None  # The store id of the group that forwarded it here.


class Copied(_Record, tag=5):
    """Compaction moved a message here."""

    number: _Unsigned
    queues: list[str]
    message: Message
    deadline: _Int64 = 0  # Only repair needs it.


class Delivered(_Record, tag=6):
    """Durable before any consumer sees them, so a redelivery is always flagged."""

    queue: str
    numbers: list[int]


class Recounted(_Record, tag=7):
    """Delivery counts, corrected once it is known what the application really saw."""

    queue: str
    counts: list[tuple[int, _Unsigned]]  # Number and count.


class Removed(_Record, tag=8):
    queue: str
    numbers: list[int]
    cause: Cause = Cause.ACKNOWLEDGED
    peer: str | None = None  # The store id of the group that they were forwarded to.


class Seen(_Record, tag=9):
    """The identity of a commit, or of a send that stored nothing."""

    identity: Identity


class Noted(_Record, tag=10):
    """A small fact that the owner of `table` interprets. None erases it."""

    table: str
    key: str
    value: bytes | None


class Checkpointing(_Record, tag=11):
    """Gives the checkpoint taken after this batch a position of its own."""


Record: TypeAlias = (
    EpochBegan
    | Declared
    | Deleted
    | Stored
    | Copied
    | Delivered
    | Recounted
    | Removed
    | Seen
    | Noted
    | Checkpointing
)


class UnreadableRecord(BatonError):
    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


class NewerFormat(BatonError):
    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"the store holds {what} format {found}, and this batonmq reads up to {known}; "
            "upgrade batonmq on this host"
        )


_HEADER: Final = struct.Struct("<II")
HEADER_SIZE: Final = _HEADER.size


_encode = msgpack.Encoder(enc_hook=encode_narrow).encode
_decode = msgpack.Decoder(Record, ext_hook=decode_narrow).decode


def encode(value: Record | Message | list[Message]) -> bytes:
    try:
        return _encode(value)
    except (ValueError, OverflowError, RecursionError) as error:
        raise Refused(
            f"the message cannot be stored ({error}); use Unicode text and 64-bit numbers"
        ) from None


def header_for(encoded: bytes) -> bytes:
    return _HEADER.pack(len(encoded), xxh3_64_intdigest(encoded) & 0xFFFFFFFF)


def read_records(payload: bytes, position: int) -> Iterator[tuple[Record, int, int]]:
    """Each record of a payload that lies at `position`, with its own position and size."""
    view, offset = memoryview(payload), 0
    while offset < len(view):
        record, size = _read_record(view, offset, position + offset)
        yield record, position + offset, size
        offset += size


def read_message(data: bytes, position: int) -> Message:
    """The message in the record that was read from `position`."""
    record, _ = _read_record(memoryview(data), 0, position)
    if not isinstance(record, (Stored, Copied)):
        raise UnreadableRecord(position, "the record there holds no message")
    return record.message


def read_messages(data: bytes) -> list[Message]:
    """The messages in a run of records that each hold one."""
    view, offset, messages = memoryview(data), 0, []
    while offset < len(view):
        record, size = _read_record(view, offset, offset)
        if not isinstance(record, (Stored, Copied)):
            raise UnreadableRecord(offset, "the record there holds no message")
        messages.append(record.message)
        offset += size
    return messages


def _read_record(view: memoryview, offset: int, position: int) -> tuple[Record, int]:
    start = offset + HEADER_SIZE
    if start > len(view):
        raise UnreadableRecord(position, "a record is cut short")
    length, checksum = _HEADER.unpack_from(view, offset)
    encoded = view[start : start + length]
    if xxh3_64_intdigest(encoded) & 0xFFFFFFFF != checksum:
        raise UnreadableRecord(position, "a record fails its checksum")
    try:
        return _decode(encoded), HEADER_SIZE + length
    except UNDECODABLE as error:
        raise UnreadableRecord(position, f"a record cannot be decoded ({error})") from None
