"""Where one group's history is kept: in its store, in its archive, or in both."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Final, Self, cast

from batonmq.config.load import INSTANCE_FILE, load_config
from batonmq.config.validate import is_url
from batonmq.journal.base import Batch, LeftBehind, StoreError
from batonmq.journal.care.archive import Archive, is_archive
from batonmq.journal.care.source import Source
from batonmq.journal.directory.layout import IDENTITY
from batonmq.journal.stores import open_journal
from batonmq.model.position import ORIGIN, segment_of, segment_start
from batonmq.model.uri import shown

_LOOKS: Final = 10


@dataclass(frozen=True)
class Extent:
    """How far a history went at one moment."""

    store: str  # Its id.
    segments: list[int]  # Those that were kept, in order.
    end: int  # Of what is confirmed or sealed.
    reach: int  # Of what a takeover would keep, which may be one batch more.


@dataclass(frozen=True)
class History:
    url: str | None = field(repr=False)  # Of the store. It may hold a password.
    archive: str | None

    @classmethod
    def at(cls, place: str, defines: dict[str, str] | None = None) -> Self:
        """A store, an archive, a database URL, or a configuration, which names both."""
        if is_url(place) and not place.startswith("file:"):
            return cls(place, None)
        path = os.path.abspath(os.path.expanduser(place.removeprefix("file:")))
        if os.path.isfile(os.path.join(path, IDENTITY)):
            return cls(path, None)
        if os.path.isfile(path) or os.path.isfile(os.path.join(path, INSTANCE_FILE)):
            store = load_config(path, defines).store
            return cls(store.url, store.archive)
        if is_archive(path):
            return cls(None, path)
        raise StoreError(
            f"there is no store, archive or configuration at {shown(place)}; check the path"
        )

    def options(self) -> dict[str, str]:
        """For `batonmq-journal`. Spark hides an option named `url` when it shows a plan."""
        given = {"url": self.url or self.archive, "archive": self.archive}
        return {name: value for name, value in given.items() if value}

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Source]:
        assert self.url is not None
        source = cast(Source, open_journal(self.url))
        try:
            await source.open(create=False)
            yield source
        finally:
            await source.close()

    async def extent(self) -> Extent:
        if self.url is None:
            archive = await self._opened_archive()
            end = segment_start(max(archive.names) + 1)
            return Extent(archive.store_id, list(archive.names), end, end)
        async with self.opened() as source:
            kept, end, reach = await _kept(source)
            # Listed after the store, since a segment is archived before it is deleted.
            archive = await self._opened_archive()
            if archive.names and archive.store_id != source.store_id:
                raise StoreError(f"{self.archive} is the archive of another store; check the path")
            numbers = sorted(n for n in {*kept, *archive.names} if n <= segment_of(reach))
            return Extent(source.store_id, numbers, end, reach)

    async def batches(self, store: str, number: int) -> list[Batch] | None:
        """One segment, or None if it is no longer anywhere."""
        if self.url is not None and number not in Archive(self.archive or "").names:
            async with self.opened() as source:
                with suppress(LeftBehind):
                    return [batch async for batch in source.read_segment(number)]
        if number in (archive := Archive(self.archive or "")).names:
            with suppress(LeftBehind):
                return list(archive.batches(number, store))
        return None

    async def _opened_archive(self) -> Archive:
        archive = Archive(self.archive or "")
        if archive.names:
            await archive.open()
        return archive


async def _kept(source: Source) -> tuple[list[int], int, int]:
    for _ in range(_LOOKS):
        with suppress(LeftBehind):  # The master deleted what we were looking at.
            segments = sorted(await source.segments())
            return segments, *await _ends(source, segments)
    raise StoreError("the end of the journal keeps vanishing; run `batonmq journal verify`")


async def _ends(source: Source, segments: list[int]) -> tuple[int, int]:
    for number in reversed(segments):
        last = None
        async for last in source.read_segment(number):  # noqa: B007
            pass
        if last is not None:
            is_confirmed = bool((await source.follow(last.previous)).batches)
            return last.end if is_confirmed else last.previous, last.end
    return ORIGIN, ORIGIN
