"""The `Journal` of a database."""

import logging
import os
import secrets
from collections.abc import AsyncIterator, Sequence

from batonmq.config.store_urls import parse_database_url
from batonmq.journal.base import Batch, Checkpoint, StoreError, Tail, Writer
from batonmq.journal.sql.checkpoints import list_checkpoints, read_parts
from batonmq.journal.sql.fence import Fence, begin_epoch
from batonmq.journal.sql.head import HeadWatch
from batonmq.journal.sql.reader import Reader
from batonmq.journal.sql.schema import TABLES
from batonmq.journal.sql.session import Session
from batonmq.journal.sql.tables import insert_once
from batonmq.journal.sql.writer import SqlWriter
from batonmq.model.position import ORIGIN, Span

log = logging.getLogger(__name__)


class SqlJournal:
    """`lease` scales the time-outs, so that a dead connection is replaced well within it."""

    def __init__(self, url: str, *, archive: str | None = None, lease: float = 3.0) -> None:
        self._url = parse_database_url(url)
        self._archive = os.path.abspath(archive) if archive else None
        self._session = Session(self._url, lease)
        self._heads = HeadWatch()
        self._reader = Reader(self._session, self._heads)
        self._beginning: Fence | None = None  # An epoch that we may have begun already.

    def __str__(self) -> str:
        return str(self._url)

    @property
    def store_id(self) -> str:
        return self._heads.seen.store if self._heads.seen else ""

    async def open(self, *, create: bool = True) -> None:
        """Without `create` it only reads, so a user who may only SELECT will do."""
        if not self.store_id:
            if create:
                await self._prepare()
            elif not await TABLES.exists(self._session):
                raise StoreError(
                    f"There is no batonmq store in {self._url}. Check the database and the prefix."
                )
        await self._heads.read(self._session)

    async def checkpoints(self) -> list[Checkpoint]:
        await self._heads.read(self._session)
        return list(await list_checkpoints(self._session))

    def read_checkpoint(self, checkpoint: Checkpoint) -> AsyncIterator[bytes]:
        return read_parts(self._session, checkpoint)

    async def follow(self, after: int) -> Tail:
        return await self._reader.tail(after)

    async def read(self, spans: Sequence[Span]) -> list[bytes]:
        return await self._reader.read(spans)

    def read_segment(self, number: int) -> AsyncIterator[Batch]:
        """The checked batches of a kept segment. Raises `LeftBehind` if it was deleted."""
        return self._reader.read_segment(number)

    async def segment_image(self, number: int) -> bytes:
        """A segment's bytes at their offsets, unchecked, with zeros where rows are missing."""
        return await self._reader.segment_image(number)

    async def segments(self) -> dict[int, int]:
        return {number: segment.size for number, segment in (await self._reader.segments()).items()}

    def locate(self, position: int) -> str:
        return self._reader.locate(position)

    async def take_over(self) -> Writer:
        head = await self._heads.read(self._session)
        fence = self._beginning
        if fence is None or (head.epoch >= fence.epoch and head.nonce != fence.nonce):
            fence = self._beginning = Fence(self._heads, head.epoch + 1, secrets.randbits(63))
        head = await begin_epoch(self._session, fence)
        self._beginning = None
        commits, upkeep = self._session.another(), self._session.another()
        return SqlWriter(fence, head, commits, upkeep, self._archive)

    async def close(self) -> None:
        self._session.close()

    async def _prepare(self) -> None:
        head = insert_once("head", 1, secrets.token_hex(16), 0, 0, ORIGIN, 0, ORIGIN, 0, 0)
        await TABLES.ensure(self._session, head)
        await TABLES.check_rights(self._session)
        tables = [self._url.prefix + table for table in TABLES.columns]
        for warning in await self._session.call(lambda c: c.durability_warnings(tables)):
            log.warning("In the database %s, %s.", self._url, warning)
        if self._url.ignored:
            ignored = ", ".join(self._url.ignored)
            log.warning("In the URL of %s, these options have no effect: %s.", self._url, ignored)
