"""The admin port shares its loop with traffic, so long work gives way every few milliseconds."""

import asyncio
import heapq
import json
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, Final, TypeVar

import msgspec
from aiohttp import web

WORK_SECONDS: Final = 0.002
REST_SECONDS: Final = 0.001  # Real time, as one round trip of a client takes several loop turns.

_RUN_LENGTH: Final = 1000
_WRITE_BYTES: Final = 256 * 1024
_MANY: Final = 100

T = TypeVar("T")


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The broker changes between items: give it a copy of any dict or list of the broker's."""
    rest_at = time.monotonic() + WORK_SECONDS
    for item in items:
        yield item
        if time.monotonic() >= rest_at:
            await asyncio.sleep(REST_SECONDS)
            rest_at = time.monotonic() + WORK_SECONDS


async def sorted_slice(items: list[T], key: Callable[[T], Any], start: int, stop: int) -> list[T]:
    """`sorted(items, key=key)[start:stop]`."""
    starts = paced(range(0, len(items), _RUN_LENGTH))
    runs = [sorted(items[at : at + _RUN_LENGTH], key=key)[:stop] async for at in starts]
    merged = zip(range(min(stop, len(items))), heapq.merge(*runs, key=key), strict=False)
    return [item async for place, item in paced(merged) if place >= start]


def encode_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Java's strings may hold half of a surrogate pair.
        return json.dumps(msgspec.to_builtins(value)).encode()


def json_pieces(value: object) -> Iterator[bytes]:
    """The JSON of `value`, in pieces. The members of a long dict or list must each be small."""
    if isinstance(value, dict):
        opening, closing = b"{", b"}"
        members = ((encode_json(key) + b":", member) for key, member in value.items())
    elif isinstance(value, list):
        opening, closing = b"[", b"]"
        members = ((b"", member) for member in value)
    else:
        yield encode_json(value)
        return
    yield opening
    for place, (label, member) in enumerate(members):
        yield b"," + label if place else label
        yield from [encode_json(member)] if len(value) > _MANY else json_pieces(member)
    yield closing


async def send_pieces(
    request: web.Request, pieces: list[bytes], content_type: str
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type})
    response.content_length = sum(map(len, pieces))
    gathered = bytearray()
    try:
        await response.prepare(request)
        async for piece in paced(pieces if request.method != "HEAD" else ()):
            gathered += piece
            if len(gathered) >= _WRITE_BYTES:
                await response.write(bytes(gathered))
                gathered.clear()
        await response.write_eof(bytes(gathered))
    except ConnectionError:
        pass  # The client has given up.
    return response
