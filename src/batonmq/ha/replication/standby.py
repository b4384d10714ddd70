"""Keeps this broker's copy level with whichever peer is master."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Final, NoReturn

from batonmq.ha.replication import decisions
from batonmq.ha.replication.copy import Copy, Pen
from batonmq.ha.replication.frames import (
    Append,
    Card,
    Confirmed,
    Done,
    Follow,
    Grant,
    Inventory,
    Join,
    Leave,
    Survey,
    Synced,
)
from batonmq.ha.replication.install import adopt_checkpoint
from batonmq.ha.replication.link import Link, LinkLost, unexpected
from batonmq.ha.replication.mesh import Mesh, Peer
from batonmq.ha.replication.staging import Staging
from batonmq.ha.tasks import Signal, first_of
from batonmq.journal.base import Damaged, Unavailable
from batonmq.journal.directory.epochs import Mark
from batonmq.model.errors import BatonError, quoted
from batonmq.model.position import segment_of

_MAX_ROUNDS: Final = 20
_LAST_WORDS: Final = 5.0  # Seconds for a stream that is ending, which may hold a `Grant`.
_SMALL_ROUND: Final = 4 << 20  # Bytes. The master buffers what it writes during the last round.


class Standby:
    def __init__(self, copy: Copy, mesh: Mesh, card: Callable[[], Card]) -> None:
        self.staging = Staging(copy)
        self.master: Card | None = None  # While there is a link to it.
        self.confirmed: Mark | None = None  # The master's, as last heard on that link.
        self.is_streaming = self.in_sync = self.has_followed = False
        self.trouble: str | None = None
        self._copy, self._mesh, self._card = copy, mesh, card
        self._turn = asyncio.Lock()
        self._pausers = 0
        self._is_leaving = False
        self._tidied = -1
        self._told = Signal()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Inside, no master is followed, and none hears that another batch is synced."""
        self._pausers += 1
        self._mesh.changed.fire()
        try:
            async with self._turn:
                yield
        finally:
            self._pausers -= 1
            self._mesh.changed.fire()

    async def leave(self) -> None:
        """Before a clean stop: let the master know that it may go on alone."""
        self._is_leaving = True
        self._mesh.changed.fire()
        await self._mesh.changed.until(lambda: self.master is None or not self.is_streaming)

    def describe(self) -> str:
        """Why it is not in sync yet."""
        if self.trouble:
            return f"cannot catch up: {self.trouble}"
        if self.master is None:
            return "connecting to the master"
        staging, who = self.staging, quoted(self.master.name)
        if self.is_streaming or not staging.missing:
            return f"catching up with {who}: applying its last batches"
        copied, total = staging.copied / 1e6, (staging.copied + staging.missing) / 1e6
        return f"catching up with {who}: {copied:,.0f} of {total:,.0f} MB copied"

    async def run(self) -> NoReturn:
        mesh = self._mesh
        while True:
            await mesh.changed.until(self._choose)
            async with self._turn:
                if chosen := self._choose():
                    await self._follow_for_a_while(*chosen)
            if self.trouble or self._choose() == chosen:
                await asyncio.sleep(mesh.pause)

    def _choose(self) -> tuple[Peer, Card] | None:
        mesh, me = self._mesh, self._card()
        if self._pausers or self._is_leaving or me.leading:
            return None
        master = decisions.master_among(me, mesh.cards)
        if master is None:
            return None
        return next(peer for peer in mesh.peers if peer.card is master), master

    async def _follow_for_a_while(self, peer: Peer, master: Card) -> None:
        def must_stop() -> bool:
            best = decisions.master_among(self._card(), self._mesh.cards)
            is_outranked = best and (best.promised, best.copy) > (master.promised, master.copy)
            return bool(self._pausers or is_outranked)

        try:
            await first_of(self._follow(peer, master), self._mesh.changed.until(must_stop))
        except LinkLost:
            self.trouble = None
        except Damaged:
            raise
        except BatonError as error:
            self.trouble = str(error)
            self._mesh.warn(f"cannot follow {quoted(master.name)}: {error}")
        finally:
            self.master = self.confirmed = None
            self.is_streaming = self.in_sync = False
            self._mesh.changed.fire()
        with suppress(Unavailable):
            await self._copy.survey()  # So that the card says how new this copy is.

    async def _follow(self, peer: Peer, master: Card) -> None:
        copy, term = self._copy, master.promised
        stream, now = await self._mesh.dial(peer)
        with stream:
            if (now.holder, now.promised, now.leading) != (master.holder, term, True):
                return
            had = await copy.survey()
            await copy.update(promised=term, has_right=False)
            await stream.ask(Follow(term), Done)
            self.master = master
            files, _ = await self._mesh.dial(peer)
            with files:
                for _ in range(_MAX_ROUNDS):
                    wanted, before = await files.ask(Survey(term), Inventory), self.staging.copied
                    self.confirmed = wanted.confirmed
                    await self.staging.fetch(files, wanted, had)
                    if self.staging.copied - before < _SMALL_ROUND:
                        break
                wanted = await stream.ask(Join(), Inventory)
                if not await self.staging.fetch(files, wanted, had):
                    raise Unavailable("a file is missing from the master's store")
                self.staging.forget()
                await copy.install(wanted, had)
                await self._stream(stream, files, wanted, await copy.resume(wanted))

    async def _stream(self, stream: Link, files: Link, installed: Inventory, pen: Pen) -> None:
        self.is_streaming = self.has_followed = True
        self._copy.newness = self._copy.newness._replace(used=True)
        self.trouble, self.confirmed, self._tidied = None, installed.confirmed, -1
        leaving = self._mesh.changed.until(lambda: self._is_leaving)
        await first_of(self._apply(stream, pen), self._mirror(files, installed, pen), leaving)
        await self._copy.update(has_right=False)
        stream.send(Leave())

    async def _apply(self, stream: Link, pen: Pen) -> NoReturn:
        writer, appender = pen
        stream.send(Synced(appender.confirmed.position, writer.short_of_space))
        while True:
            match await stream.receive():
                case Append(batch):
                    await writer.append(batch)
                case Confirmed(mark, tidied, in_sync):
                    appender.vouched = self.confirmed = mark
                    await writer.announce()
                    self._tidied, self.in_sync = tidied, in_sync
                    self._told.fire()
                case Grant():
                    await self._copy.update(has_right=True)
                    self._mesh.changed.fire()
                    continue
                case frame:
                    raise unexpected(frame)
            stream.send(Synced(appender.confirmed.position, writer.short_of_space))

    async def _mirror(self, files: Link, installed: Inventory, pen: Pen) -> NoReturn:
        """Copy the master's checkpoints and deletions, beside the stream of batches."""
        done = self._tidied
        while True:
            await self._told.next()
            if files.lost:
                await asyncio.sleep(_LAST_WORDS)
                raise files.lost
            if (tidied := self._tidied) == done:
                files.discard_pings()
                continue
            try:
                await self._tidy(files, await files.ask(Survey(installed.term), Inventory), pen)
                done = tidied
            except LinkLost:
                continue
            except Unavailable as error:
                self._mesh.warn(f"space cannot be reclaimed for now: {error}")

    async def _tidy(self, files: Link, wanted: Inventory, pen: Pen) -> None:
        end = wanted.confirmed.position
        await self._told.until(lambda: pen.appender.vouched.position >= end)
        segments, checkpoints = await self._copy.listing(wanted.seal)
        for checkpoint in wanted.checkpoints[:1]:
            if checkpoint not in checkpoints:
                if not await self.staging.fetch_checkpoint(files, wanted, checkpoint):
                    return
                self.staging.forget()
                await self._copy.visit(partial(adopt_checkpoint, checkpoint, wanted.checkpoints))
        await pen.writer.delete(
            [n for n in segments if n < segment_of(end) and n not in wanted.segments]
        )
