"""Message bodies in OpenWire's encoding, and the fields that only OpenWire has."""

import zlib
from typing import Final, TypeAlias

from batonmq.model.errors import ProtocolError
from batonmq.model.message import BodyKind, Message
from batonmq.model.values import Value
from batonmq.wire.openwire.primitives import decode_map, decode_stream, encode_map, encode_stream
from batonmq.wire.openwire.text import decode_text, encode_text

MAX_INFLATED_SIZE: Final = 100 * 1024 * 1024

Content: TypeAlias = str | bytes | dict[str, Value] | list[Value] | None

# `Message.native` is empty, or this version, a byte of flags and, for a blob, a map of its fields.
_NATIVE_VERSION: Final = 1
_COMPRESSED: Final = 1
_BLOB_TYPES: Final[dict[str, tuple[type, ...]]] = {
    "url": (str, type(None)),
    "mime_type": (str, type(None)),
    "deleted_by_broker": (bool,),
}


def pack_native(compressed: bool, blob: dict[str, Value] | None = None) -> bytes:
    head = bytes([_NATIVE_VERSION, _COMPRESSED if compressed else 0])
    return head + encode_map(blob) if blob else head if compressed else b""


def unpack_native(native: bytes) -> tuple[bool, dict[str, Value] | None]:
    """Whether the body is compressed, and the fields of a blob message."""
    if not native:
        return False, None
    if native[0] != _NATIVE_VERSION:
        raise ProtocolError(
            f"a message has OpenWire fields of version {native[0]}; upgrade batonmq to read it"
        )
    blob = decode_map(native[2:]) if len(native) > 2 else None
    if blob and not all(type(value) in _BLOB_TYPES.get(key, ()) for key, value in blob.items()):
        raise ProtocolError("a blob message has a field of the wrong type; check its sender")
    return bool(int.from_bytes(native[1:2]) & _COMPRESSED), blob


def decode_body(message: Message) -> Content:
    """The body of a message with `Encoding.OPENWIRE`. An object stays opaque bytes."""
    data, kind = message.body, message.kind
    if not data:
        return _empty(kind)
    if unpack_native(message.native)[0]:
        if kind == BodyKind.BYTES:
            # These lead with their length, because the client deflates its whole buffer.
            return _inflate(data[4:])[: int.from_bytes(data[:4])]
        data = _inflate(data)
    match kind:
        case BodyKind.TEXT:
            length = int.from_bytes(data[:4], signed=True)
            if len(data) < 4 + max(length, 0):
                raise ProtocolError("a text body is shorter than it says; check its sender")
            return None if length < 0 else decode_text(data[4 : 4 + length])
        case BodyKind.MAP:
            return decode_map(data)
        case BodyKind.STREAM:
            return decode_stream(data)
    return data


def encode_body(content: Content) -> tuple[BodyKind, bytes | None]:
    if content is None:
        return BodyKind.NONE, None
    if isinstance(content, str):
        data = encode_text(content)
        return BodyKind.TEXT, len(data).to_bytes(4) + data
    if isinstance(content, dict):
        return BodyKind.MAP, encode_map(content)
    if isinstance(content, list):
        return BodyKind.STREAM, encode_stream(content)
    return BodyKind.BYTES, content


def _empty(kind: BodyKind) -> Content:
    empty: dict[BodyKind, Content] = {BodyKind.BYTES: b"", BodyKind.MAP: {}, BodyKind.STREAM: []}
    return empty.get(kind)


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, MAX_INFLATED_SIZE + 1)
    except zlib.error:
        inflated = b""
    if len(inflated) > MAX_INFLATED_SIZE:
        raise ProtocolError(
            f"a compressed body inflates to over {MAX_INFLATED_SIZE} bytes; read it over OpenWire"
        )
    if not inflater.eof:
        raise ProtocolError("a compressed body is damaged; check its sender")
    return inflated
