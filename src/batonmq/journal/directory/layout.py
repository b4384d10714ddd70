"""The names of a store's files, and the header that each of them starts with."""

import re
import struct
from enum import Enum
from typing import Final, NamedTuple

from batonmq.journal.base import Checkpoint
from batonmq.journal.format import FORMAT_VERSION, check_version, checksummed, is_intact
from batonmq.model.position import SEGMENT_SHIFT, offset_of, segment_of

IDENTITY: Final = "batonmq.store"
BALLAST: Final = "ballast"
REPLICA_STATE: Final = "replica.state"  # Only in one copy of a replicated journal.
EPOCHS: Final = "epochs"
SEGMENTS: Final = "segments"
CHECKPOINTS: Final = "checkpoints"
TORN: Final = "torn"
LOCKS: Final = "locks"

FILE_HEADER_SIZE: Final = 64

# Magic, kind, version, checksum algorithm, store id, epoch, position, records. Later versions must
# keep the version and the checksum where they are, or they would look like damage.
_HEADER: Final = struct.Struct("<7scI4s16sQQQ")
_MAGIC: Final = b"BATONMQ"

_EPOCH_FILE: Final = re.compile(rf"{EPOCHS}/([0-9]{{10}})\.(begun|seal|head)")
_SEGMENT: Final = re.compile(r"(?:.*/)?([0-9]{10})-([0-9]{10})\.seg")
_CHECKPOINT: Final = re.compile(rf"{CHECKPOINTS}/([0-9]{{10}})-([0-9]{{10}})-([0-9]{{10}})\.ckpt")


class Kind(Enum):
    IDENTITY = b"I"
    SEGMENT = b"S"
    SEAL = b"E"
    HEAD = b"H"
    CHECKPOINT = b"C"


class FileHeader(NamedTuple):
    kind: Kind
    store_id: str
    epoch: int = 0
    position: int = 0
    records: int = 0

    def pack(self) -> bytes:
        store_id = bytes.fromhex(self.store_id)
        numbers = self.epoch, self.position, self.records
        return checksummed(
            _HEADER.pack(_MAGIC, self.kind.value, FORMAT_VERSION, b"xxh3", store_id, *numbers)
        )


def unpack_file_header(kind: Kind, data: bytes | None, where: str) -> FileHeader | None:
    """None unless `data` starts with an intact header of that kind."""
    data = (data or b"")[:FILE_HEADER_SIZE]
    if len(data) < FILE_HEADER_SIZE or not is_intact(data):
        return None
    magic, found, version, _, store_id, *numbers = _HEADER.unpack_from(data)
    if (magic, found) != (_MAGIC, kind.value):
        return None
    check_version(version, where)
    return FileHeader(kind, store_id.hex(), *numbers)


def marker_name(epoch: int) -> str:
    return f"{EPOCHS}/{epoch:010}.begun"


def seal_name(epoch: int) -> str:
    return f"{EPOCHS}/{epoch:010}.seal"


def head_name(epoch: int) -> str:
    return f"{EPOCHS}/{epoch:010}.head"


def segment_name(number: int, epoch: int) -> str:
    return f"{SEGMENTS}/{number:010}-{epoch:010}.seg"


def checkpoint_name(checkpoint: Checkpoint) -> str:
    segment, offset = segment_of(checkpoint.position), offset_of(checkpoint.position)
    return f"{CHECKPOINTS}/{segment:010}-{offset:010}-{checkpoint.epoch:010}.ckpt"


def epoch_files(names: list[str]) -> list[tuple[int, str]]:
    """The epoch and the suffix of each marker, seal and head among `names`."""
    return [(int(found[1]), found[2]) for found in map(_EPOCH_FILE.fullmatch, names) if found]


def segment_files(names: list[str]) -> list[tuple[int, int]]:
    """The number and the epoch of each segment among `names`."""
    return [(int(found[1]), int(found[2])) for found in map(_SEGMENT.fullmatch, names) if found]


def checkpoint_files(names: list[str]) -> list[Checkpoint]:
    return [
        Checkpoint(int(found[1]) << SEGMENT_SHIFT | int(found[2]), int(found[3]))
        for found in map(_CHECKPOINT.fullmatch, names)
        if found
    ]
