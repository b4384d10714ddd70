"""How long each queue's oldest message has waited. Only the message itself says when it came."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NamedTuple

from batonmq.admin.managed import Managed, Master, NotMaster
from batonmq.admin.pacing import paced
from batonmq.core.broker import Broker
from batonmq.core.queue import Queue, span_of
from batonmq.core.reads import MAX_READ_BYTES
from batonmq.core.tending import oldest_number
from batonmq.journal.base import Damaged

log = logging.getLogger(__name__)

READ_SECONDS: Final = 1.0  # For one request. The next goes on where it stopped.
_READ_MESSAGES: Final = 128


class _Head(NamedTuple):
    number: int
    since: int
    was_read: bool  # Until then, `since` is when it was first seen at the head.


class Ages:
    def __init__(self, managed: Managed) -> None:
        self._managed = managed
        self._heads: dict[tuple[int, str], _Head] = {}
        self._requests = 0

    async def of(self, keys: Sequence[str]) -> dict[str, float]:
        """Seconds, for those of `keys` that are queues with messages. A standby gives none."""
        self._requests += 1
        try:
            return await self._ages_of(keys)
        finally:
            self._requests -= 1

    async def _ages_of(self, keys: Sequence[str]) -> dict[str, float]:
        if (engine := self._managed.engine) is None:
            return {}
        queues, now, held = engine.broker.destinations.queues, engine.broker.now, []
        self._forget_the_gone(engine.broker)
        async for key in paced(keys):
            queue = queues.get(key)
            if queue is not None and (number := oldest_number(queue.backlog)) is not None:
                if (head := self._heads.get(_id_of(queue))) is None or head.number != number:
                    self._heads[_id_of(queue)] = _Head(number, now, False)
                held.append(queue)
        with suppress(TimeoutError, NotMaster):
            async with asyncio.timeout(READ_SECONDS):
                await self._read(Master(self._managed), held)
        now = int(time.time() * 1000)
        heads = self._heads
        return {q.key: max(now - heads[_id_of(q)].since, 0) / 1000 async for q in paced(held)}

    def _forget_the_gone(self, broker: Broker) -> None:
        """Only while no other request is under way, since that may still want them."""
        queues = broker.destinations.queues
        if self._requests == 1 and len(self._heads) > 2 * len(queues):
            self._heads = {
                (epoch, key): head
                for (epoch, key), head in self._heads.items()
                if epoch == broker.epoch and key in queues
            }

    async def _read(self, master: Master, queues: list[Queue]) -> None:
        wanted: list[tuple[Queue, int]] = []
        size = 0
        async for queue in paced(queues):
            head = self._heads[_id_of(queue)]
            entry = None if head.was_read else queue.backlog.find(head.number)
            if entry and (length := span_of(entry)[1]) <= MAX_READ_BYTES:
                wanted.append((queue, head.number))
                size += length
                if size >= MAX_READ_BYTES or len(wanted) == _READ_MESSAGES:
                    await self._note(master, wanted)
                    wanted, size = [], 0
        await self._note(master, wanted)

    async def _note(self, master: Master, wanted: list[tuple[Queue, int]]) -> None:
        try:
            messages = await master.read_all(wanted)
        except Damaged as damage:
            log.error("%s", damage)
            messages = [None] * len(wanted)
        for (queue, number), message in zip(wanted, messages, strict=True):
            since = message.timestamp if message else self._heads[_id_of(queue)].since
            self._heads[_id_of(queue)] = _Head(number, since, True)


def _id_of(queue: Queue) -> tuple[int, str]:
    """Not a weak reference, which a compiled class does not allow."""
    return queue.broker.epoch, queue.key
