"""How batches and checkpoint parts are framed and checksummed, in every kind of journal."""

import struct
from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from batonmq.journal.base import Batch, Damaged, StoreError
from batonmq.model.position import BATCH_HEADER_SIZE

FORMAT_VERSION: Final = 1
BATCH_MAGIC: Final = b"\xbaBT"
REMEDY: Final = " Restore a backup, or run `batonmq journal repair`."

# Magic, version, payload size, position, previous, epoch, records, time, payload checksum.
_BATCH: Final = struct.Struct("<3sBIQQQQQQ")
_CHECKSUM: Final = struct.Struct("<Q")
_PART: Final = struct.Struct("<IQ")  # Size and checksum.
_NO_MORE_PARTS: Final = 0xFFFFFFFF

PART_HEADER_SIZE: Final = _PART.size


class BatchHeader(NamedTuple):
    size: int  # Of the payload.
    position: int
    previous: int
    epoch: int
    records: int
    time: int
    checksum: int  # Of the payload.

    @property
    def end(self) -> int:
        return self.position + BATCH_HEADER_SIZE + self.size

    def with_payload(self, payload: bytes) -> Batch | None:
        """The whole batch, or None if `payload` is not the one that was written."""
        if len(payload) != self.size or checksum(payload) != self.checksum:
            return None
        return Batch(self.position, self.previous, self.epoch, self.records, self.time, payload)


def checksummed(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(checksum(data))


def is_intact(data: bytes) -> bool:
    """Whether `data` is a result of `checksummed`."""
    return data[-_CHECKSUM.size :] == _CHECKSUM.pack(checksum(data[: -_CHECKSUM.size]))


def check_version(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{what} has format version {version}, and this batonmq reads only up to "
            f"{FORMAT_VERSION}. Upgrade batonmq."
        )


def pack_header(batch: Batch) -> bytes:
    """The 64 bytes that go before `batch.payload`."""
    payload = batch.payload
    return checksummed(
        _BATCH.pack(
            BATCH_MAGIC,
            FORMAT_VERSION,
            len(payload),
            batch.position,
            batch.previous,
            batch.epoch,
            batch.records,
            batch.time,
            checksum(payload),
        )
    )


def unpack_header(data: bytes) -> BatchHeader | None:
    """The header that `data` starts with, or None if there is no intact one."""
    data = data[:BATCH_HEADER_SIZE]
    if len(data) < BATCH_HEADER_SIZE or not data.startswith(BATCH_MAGIC) or not is_intact(data):
        return None
    _, version, *fields = _BATCH.unpack_from(data)
    check_version(version, "A batch in the journal")
    return BatchHeader(*fields)


def pack_batch(batch: Batch) -> bytes:
    return pack_header(batch) + batch.payload


def pack_part(index: int, part: bytes) -> bytes:
    """Frame a checkpoint's part. Its index seeds the checksum, so none can be lost or moved."""
    return _PART.pack(len(part), checksum(part, index)) + part


def pack_end(count: int) -> bytes:
    """The frame after the last of `count` parts, without which a checkpoint is cut short."""
    return _PART.pack(_NO_MORE_PARTS, checksum(b"", count))


def frame_size(start: bytes) -> int:
    """How long the frame is that begins with these `PART_HEADER_SIZE` bytes. Not yet checked."""
    size = int.from_bytes(start[:4], "little")
    return PART_HEADER_SIZE + (0 if size == _NO_MORE_PARTS else size)


def unpack_part(index: int, frame: bytes, where: str) -> bytes | None:
    """The part in a frame, or None for the frame that `pack_end` made."""
    if frame == pack_end(index):
        return None
    part = frame[PART_HEADER_SIZE:]
    if frame[:PART_HEADER_SIZE] != _PART.pack(len(part), checksum(part, index)):
        raise damage(where, f"part {index} is cut short or does not match its checksum")
    return part


def damage(where: str, what: str) -> Damaged:
    return Damaged(f"{where}: {what}.{REMEDY}")
