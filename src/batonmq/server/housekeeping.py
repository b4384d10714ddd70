"""Carries out the checkpoints, compactions and deletions that the core's upkeep asks for."""

import asyncio
import logging
from collections.abc import Iterator
from typing import Final, NoReturn

from batonmq.core.records import Checkpointing
from batonmq.core.snapshot import take_snapshot
from batonmq.core.upkeep import Survivor
from batonmq.journal.base import Unavailable
from batonmq.model.message import Message
from batonmq.server.engine import Engine

log = logging.getLogger(__name__)

PERIOD: Final = 0.5
_PERIOD_WHEN_FULL: Final = 0.05


async def keep_house(engine: Engine) -> NoReturn:
    upkeep, room = engine.upkeep, engine.broker.room
    confirmed, trouble = 0, None
    while True:
        await asyncio.sleep(_PERIOD_WHEN_FULL if room.shortage and not trouble else PERIOD)
        if confirmed == engine.confirmed or room.shortage:
            upkeep.finish_idle_segment()
        confirmed = engine.confirmed
        try:
            await _one_round(engine)
            trouble = None
        except Unavailable as error:
            if str(error) != trouble:
                log.warning("space cannot be reclaimed for now: %s", error)
            trouble = str(error)


async def _one_round(engine: Engine) -> None:
    upkeep = engine.upkeep
    for segment in upkeep.worth_compacting():
        for group in upkeep.survivors(segment):
            await (_copy_forward(engine, group) if group else asyncio.sleep(0))
    await _delete_dead(engine)
    if upkeep.wants_checkpoint():
        await _checkpoint(engine)
        await _delete_dead(engine)


async def _copy_forward(engine: Engine, group: list[Survivor]) -> None:
    copied = asyncio.Event()

    def arrived(messages: list[Message]) -> None:
        engine.upkeep.copy(group, messages)
        copied.set()

    engine.wake()
    engine.broker.reads.request([survivor.span for survivor in group], arrived)
    await copied.wait()
    await engine.durable()


async def _delete_dead(engine: Engine) -> None:
    if dead := engine.upkeep.deletable():
        await engine.durable()  # What emptied them must not be undone by a crash.
        await engine.writer.delete(dead)
        engine.wake()
        engine.upkeep.deleted(dead)


async def _checkpoint(engine: Engine) -> None:
    broker = engine.broker
    taken: list[tuple[int, Iterator[bytes]]] = []
    broker.log.write(Checkpointing())
    await engine.durable(lambda: taken.append((broker.log.end, take_snapshot(broker.state))))
    position, parts = taken[0]
    await engine.writer.save_checkpoint(position, parts)
    engine.upkeep.checkpointed(position)
