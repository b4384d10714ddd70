"""What all uses of the link protocol share.

The caller sends `OPENING`, which ends in the version. After it, each frame in either direction is
a 4-byte big-endian length and a MessagePack array of a tag and fields. Add fields only at the end,
with a default. On a client port the caller's first frame is `Hello`; any frame may be `Failure`.
"""

from typing import Any, Final

import msgspec
from msgspec import Struct, msgpack

from batonmq.model import errors
from batonmq.model.errors import BatonError, ProtocolError
from batonmq.model.values import decode_narrow, encode_narrow

LINK_VERSION: Final = 1
MAGIC: Final = b"BATONMQ"
OPENING: Final = MAGIC + bytes([LINK_VERSION])

_ERRORS: Final = {
    kind.__name__: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, BatonError)
}


class Frame(Struct, array_like=True):
    """Tags below 10 are shared. Each service numbers its own from 10."""


class Hello(Frame, tag=1):
    service: str
    user: str | None = None
    password: str | None = None


class Welcome(Frame, tag=2):
    name: str
    group: str  # The store id.
    epoch: int
    max_frame_size: int
    logged_in: bool = False  # As a named user.


class Failure(Frame, tag=3):
    """The last frame of a connection."""

    kind: str
    message: str

    @classmethod
    def of(cls, error: BatonError) -> "Failure":
        kinds = (kind.__name__ for kind in type(error).__mro__ if kind in _ERRORS.values())
        return cls(next(kinds), str(error))

    def error(self) -> BatonError:
        text = "".join(each if each.isprintable() else " " for each in self.message[:2000])
        return _ERRORS.get(self.kind, BatonError)(text)


class Ping(Frame, tag=4):
    """Keeps a quiet connection alive. Never answered."""


_encode = msgpack.Encoder(enc_hook=encode_narrow).encode


def encode_frame(frame: Frame) -> bytes:
    encoded = _encode(frame)
    return len(encoded).to_bytes(4, "big") + encoded


def decoder_for(frames: Any) -> "msgpack.Decoder[Any]":
    """For a union of a service's frames. Build it once."""
    return msgpack.Decoder(frames | Failure | Ping, ext_hook=decode_narrow)


class LinkReader:
    """`decoder` and `max_frame_size` may be changed between frames."""

    def __init__(
        self, decoder: "msgpack.Decoder[Any]", max_frame_size: int, *, called: bool
    ) -> None:
        self.decoder = decoder
        self.max_frame_size = max_frame_size
        self._opened = not called
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_frame(self) -> Frame | None:
        buffer = self._buffer
        if not (self._opened or self._open()) or len(buffer) < 4:
            return None
        size = int.from_bytes(buffer[:4], "big")
        if size > self.max_frame_size:
            raise ProtocolError(
                f"a link frame of {size} bytes exceeds the limit of {self.max_frame_size}; check "
                "that both ends are batonmq, or raise wireFormat.maxFrameSize on the listener"
            )
        if len(buffer) < 4 + size:
            return None
        encoded = buffer[4 : 4 + size]
        del buffer[: 4 + size]
        try:
            frame: Frame = self.decoder.decode(encoded)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ProtocolError(f"a link frame is malformed: {errors.quoted(error)}") from None
        return frame

    def _open(self) -> bool:
        opening = bytes(self._buffer[: len(OPENING)])
        if not MAGIC.startswith(opening[: len(MAGIC)]):
            raise ProtocolError("the caller does not speak batonmq's link protocol; check the port")
        if len(opening) < len(OPENING):
            return False
        if opening != OPENING:
            raise ProtocolError(
                f"the caller speaks link version {opening[-1]} and this batonmq version "
                f"{LINK_VERSION}; upgrade the older of the two"
            )
        del self._buffer[: len(OPENING)]
        self._opened = True
        return True
