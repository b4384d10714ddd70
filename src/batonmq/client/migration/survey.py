"""Asks the source which queues it has, and what is still in them."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from batonmq.client.openwire import OpenWire
from batonmq.model.destination import QUEUE, covers, is_wildcard
from batonmq.model.errors import Refused, quoted
from batonmq.wire.openwire import commands as wire

MAX_COUNTED: Final = 400  # ActiveMQ shows a browser no more.

_ADVISORIES: Final = wire.Topic("ActiveMQ.Advisory.Queue")
_ADVISORY_PREFETCH: Final = 2**30  # Beyond the prefetch, ActiveMQ's usual policy drops them.


class Survey:
    """`queues` are those that match `patterns`. It grows as the source announces new ones."""

    def __init__(self, source: OpenWire, patterns: Sequence[str]) -> None:
        self.queues: dict[str, None] = {}
        self._announced = False
        self._searching = False  # The source has no advisories, or keeps them from us.
        self._source = source
        self._patterns = patterns
        self._names = [name for name in patterns if not is_wildcard(QUEUE + name)]

    @property
    def missing(self) -> list[str]:
        return [name for name in self._names if name not in self.queues]

    async def begin(self) -> None:
        with suppress(Refused):
            # Dispatched synchronously, the queues that exist are announced before the answer.
            await self._source.subscribe(_ADVISORIES, self._note, _ADVISORY_PREFETCH)
        if not self._announced:
            self._searching = True
            for pattern in self._patterns:
                # ActiveMQ would make a queue of that name, and copy the topics' messages into it.
                if pattern not in self._names and pattern.startswith(("Consumer.", "*.")):
                    raise Refused(
                        f"the source announces no queues, and {quoted(pattern)} would subscribe "
                        "to its virtual topics; name those queues in full, or give no --destination"
                    )
            self.queues |= dict.fromkeys(self._names)

    async def search(self) -> None:
        """Without advisories, a queue is found by the messages in it."""
        for pattern in self._patterns if self._searching else ():
            if pattern not in self._names:
                try:
                    self.queues |= dict.fromkeys(await self._browse(pattern))
                except Refused as refusal:
                    raise Refused(
                        f"the source announces no queues, and refused to show {quoted(pattern)}: "
                        f"{refusal}; grant that right, or name the queues with --destination"
                    ) from None

    async def count(self, name: str) -> int:
        """A browser also sees what other consumers hold, and groups that belong to them."""
        found = await self._browse(name)
        return found[name] if is_wildcard(QUEUE + name) else found.total()

    async def _browse(self, name: str) -> Counter[str]:
        found: Counter[str] = Counter()
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def see(dispatch: wire.MessageDispatch) -> None:
            if dispatch.message is not None:
                queue = dispatch.destination
                found[(isinstance(queue, wire.Queue) and queue.name) or name] += 1
            if not ended.done() and (dispatch.message is None or found.total() >= MAX_COUNTED):
                ended.set_result(None)

        source = self._source
        browser = await source.subscribe(wire.Queue(name), see, MAX_COUNTED + 1, browser=True)
        await source.until(ended)
        source.unsubscribe(browser)
        return found

    def _note(self, dispatch: wire.MessageDispatch) -> None:
        if dispatch.message is None:
            return
        self._source.acknowledge(
            dispatch.consumer_id, dispatch.destination, dispatch.message.message_id
        )
        news = dispatch.message.data
        if isinstance(news, wire.DestinationInfo) and news.change == wire.DestinationChange.ADD:
            self._announced = True
            name = news.destination.name or ""
            if any(covers(QUEUE + pattern, QUEUE + name) for pattern in self._patterns):
                self.queues[name] = None
