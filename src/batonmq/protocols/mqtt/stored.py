"""How MQTT's own state is written: a version byte, then MessagePack."""

from typing import Final, TypeVar

from msgspec import msgpack

from batonmq.core.records import NewerFormat
from batonmq.model.errors import BatonError, quoted
from batonmq.model.values import UNDECODABLE

VERSION: Final = 1

T = TypeVar("T")


def pack(value: object) -> bytes:
    return VERSION.to_bytes() + msgpack.encode(value)


def unpack(data: bytes, kind: type[T]) -> T:
    if data and data[0] > VERSION:
        raise NewerFormat("MQTT", data[0], VERSION)
    try:
        return msgpack.decode(data[1:], type=kind)
    except UNDECODABLE as error:
        raise BatonError(f"what is stored for MQTT is malformed: {quoted(error)}") from None


def key_for(client_id: str, item: object) -> str:
    return f"{client_id}\0{item}"  # No MQTT string holds U+0000.


def split_key(key: str) -> tuple[str, str]:
    client_id, _, item = key.partition("\0")
    return client_id, item
