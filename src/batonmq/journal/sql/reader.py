"""Reads the confirmed history. Its rows never change, so no two reads need one snapshot."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Final, NamedTuple

from batonmq.journal.base import Batch, LeftBehind, Tail
from batonmq.journal.format import damage, unpack_header
from batonmq.journal.sql.checkpoints import list_checkpoints
from batonmq.journal.sql.driver import Row
from batonmq.journal.sql.head import HeadWatch
from batonmq.journal.sql.schema import READ_BUDGET
from batonmq.journal.sql.session import Session
from batonmq.model.errors import BatonError
from batonmq.model.position import (
    BATCH_HEADER_SIZE,
    ORIGIN,
    SEGMENT_SHIFT,
    Span,
    offset_of,
    segment_of,
    segment_start,
)

_READS_PER_TAIL: Final = 32
_RANGES_PER_QUERY: Final = 32
_MAX_GAP: Final = 2 << 10  # Fetching this much more is cheaper than another range.


class Segment(NamedTuple):
    epoch: int
    size: int


class Reader:
    def __init__(self, session: Session, heads: HeadWatch) -> None:
        self._session = session
        self._heads = heads

    def locate(self, position: int) -> str:
        url = self._session.url
        return (
            f"{url}, table {url.prefix}batches, at {position} "
            f"(segment {segment_of(position)}, offset {offset_of(position)})"
        )

    async def segments(self) -> dict[int, Segment]:
        end = (await self._heads.read(self._session)).confirmed
        rows = await self._session.query(
            "SELECT number, epoch, size FROM {prefix}segments "
            "WHERE number <= $1 AND dropped = 0 ORDER BY number",
            segment_of(end),
        )
        return {number: Segment(epoch, size or offset_of(end)) for number, epoch, size in rows}

    async def tail(self, after: int) -> Tail:
        head = await self._heads.read(self._session)
        if after > head.confirmed:
            raise LeftBehind(f"The journal ends before {self.locate(after)}.")
        batches: list[Batch] = []
        size = 0
        for _ in range(_READS_PER_TAIL):
            if after == head.confirmed or size >= READ_BUDGET:
                break
            found = await self._batches_at(after, head.confirmed) if after != ORIGIN else []
            if not found:
                found = await self._batches_at(segment_start(segment_of(after) + 1), head.confirmed)
            if not found or found[0].previous != after:
                raise await self._break_after(after)
            batches += found
            after = found[-1].end
            size += after - found[0].position
        return Tail(batches, after == head.confirmed, head.epoch, head.records)

    async def read_segment(self, number: int) -> AsyncIterator[Batch]:
        segment = (await self.segments()).get(number)
        if segment is None:
            raise await self._gone(number)
        position, end = segment_start(number), number << SEGMENT_SHIFT | segment.size
        while position < end:
            batches = await self._batches_at(position, end)
            if not batches:
                raise await self._missing(position)
            for batch in batches:
                yield batch
            position = batches[-1].end

    async def segment_image(self, number: int) -> bytes:
        segment = (await self.segments()).get(number)
        image = bytearray(segment.size if segment else 0)
        first = number << SEGMENT_SHIFT
        for start in range(first, first + len(image), READ_BUDGET):
            for at, data in await self._rows(start, first + len(image)):
                image[at - first : at - first + len(data)] = data
        return bytes(image)

    async def read(self, spans: Sequence[Span]) -> list[bytes]:
        ranges = _merge(spans)
        found = await self._fetch(ranges)
        starts = [start for start, _ in ranges]
        result = []
        for position, size in spans:
            index = bisect_right(starts, position) - 1
            skip = position - starts[index]
            result.append(found[index][skip : skip + size])
        return result

    async def _rows(self, start: int, limit: int) -> Sequence[Row]:
        return await self._session.query(
            "SELECT at, data FROM {prefix}batches WHERE at >= $1 AND at < $2 ORDER BY at",
            start,
            min(start + READ_BUDGET, limit),
        )

    async def _batches_at(self, start: int, limit: int) -> list[Batch]:
        """Whole batches from exactly `start`, within its segment and below `limit`."""
        data = _unbroken(await self._rows(start, limit), start)
        batches: list[Batch] = []
        position = start
        while (offset := position - start) < len(data):
            header = unpack_header(data[offset : offset + BATCH_HEADER_SIZE])
            batch = None
            if header and header.position == position and header.end <= limit:
                payload = data[offset + BATCH_HEADER_SIZE : header.end - start]
                if len(payload) < header.size:
                    if batches:
                        break
                    [rest] = await self._fetch([(start + len(data), header.end)])
                    payload += rest
                batch = header.with_payload(payload)
            if batch is None:
                if batches:
                    break  # The next call reports it, once what comes before has been used.
                raise damage(self.locate(position), "a confirmed batch does not match its checksum")
            batches.append(batch)
            position = batch.end
        return batches

    async def _fetch(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes from each start to its stop. The server cuts off the rest of each row."""
        pieces: list[list[bytes]] = [[] for _ in ranges]
        for request in _requests(ranges):
            bounds = [bound for _, start, stop in request for bound in (start, stop)]
            parts: list[list[Row]] = [[] for _ in request]
            for part, *row in await self._session.query(_fetch_sql(len(request)), *bounds):
                parts[part].append(row)
            for (index, start, stop), rows in zip(request, parts, strict=True):
                data = _unbroken(sorted(rows, key=itemgetter(0)), start)
                if len(data) < stop - start:
                    raise await self._missing(start + len(data))
                pieces[index].append(data)
        return [b"".join(data) for data in pieces]

    async def _break_after(self, end: int) -> BatonError:
        number = segment_of(end)
        if end != ORIGIN:
            segment = (await self.segments()).get(number)
            if segment is None or offset_of(end) < segment.size:
                return await self._missing(end)
            if offset_of(end) > segment.size:
                return LeftBehind(f"The journal was sealed before {self.locate(end)}.")
        return await self._missing(segment_start(number + 1))

    async def _missing(self, position: int) -> BatonError:
        if segment_of(position) in await self.segments():
            return damage(self.locate(position), "a confirmed row is missing or cut short")
        return await self._gone(segment_of(position))

    async def _gone(self, number: int) -> BatonError:
        where = self.locate(segment_start(number))
        checkpoints = await list_checkpoints(self._session)
        if any(segment_of(checkpoint.position) >= number for checkpoint in checkpoints):
            return LeftBehind(f"{where} has been deleted.")
        return damage(where, "the segment is missing, and no checkpoint covers it")


def _unbroken(rows: Sequence[Row], start: int) -> bytes:
    """The data of sorted rows, from `start` to the first gap."""
    pieces = []
    for at, data in rows:
        if at != start:
            break
        pieces.append(data)
        start += len(data)
    return b"".join(pieces)


def _merge(spans: Sequence[Span]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for position, size in sorted(spans):
        if ranges and position - ranges[-1][1] <= _MAX_GAP:
            ranges[-1] = (ranges[-1][0], max(ranges[-1][1], position + size))
        else:
            ranges.append((position, position + size))
    return ranges


def _requests(ranges: Sequence[tuple[int, int]]) -> list[list[tuple[int, int, int]]]:
    """Cut and group the ranges so that each reply is small. Parts keep their range's index."""
    requests: list[list[tuple[int, int, int]]] = []
    size = READ_BUDGET
    for index, (first, last) in enumerate(ranges):
        for start in range(first, last, READ_BUDGET):
            if size >= READ_BUDGET or len(requests[-1]) == _RANGES_PER_QUERY:
                requests.append([])
                size = 0
            stop = min(start + READ_BUDGET, last)
            requests[-1].append((index, start, stop))
            size += stop - start
    return requests


@cache
def _fetch_sql(ranges: int) -> str:
    def select(part: int) -> str:
        start, stop = f"${2 * part + 1}", f"${2 * part + 2}"
        first = f"GREATEST(at, {start})"
        # LEAST keeps a row of some earlier segment from overflowing the cast.
        skip = f"CAST(LEAST({first} - at, LENGTH(data)) AS {{int}})"
        return (
            f"SELECT {part}, {first}, "
            f"SUBSTRING(data FROM {skip} + 1 FOR CAST({stop} - {first} AS {{int}})) "
            f"FROM {{prefix}}batches WHERE at < {stop} "
            f"AND at >= (SELECT MAX(at) FROM {{prefix}}batches WHERE at <= {start})"
        )

    return " UNION ALL ".join(map(select, range(ranges)))
