"""Runs a lane for each queue, until the source is seen to be empty.

It keeps no state of its own. After a lost connection or a kill, the source delivers again what was
not acknowledged, and the target recognises what it has already stored.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Final

from batonmq.client.errors import ConnectionLost, NotConnected
from batonmq.client.link import SLOW_START
from batonmq.client.migration.lane import Lane, Tally
from batonmq.client.migration.survey import Survey
from batonmq.client.openwire import MAX_INACTIVITY_MS, Endpoint, OpenWire
from batonmq.model.errors import BatonError, InUse, InvalidClientId, Refused, quoted
from batonmq.model.uri import Uri

log = logging.getLogger(__name__)

# The source admits one connection with this id. While an earlier one holds messages, a second
# would move those behind them first.
CLIENT_ID: Final = "batonmq-migrate"
PREDECESSOR_TIMEOUT: Final = 2 * MAX_INACTIVITY_MS / 1000 + 5  # ActiveMQ drops a dead one by then.
MAX_PREFETCH: Final = 500
MIN_PREFETCH: Final = 10
MAX_UNACKNOWLEDGED: Final = 25_000  # For all queues; far within the target's duplicate window.
TICK: Final = 0.2
SEARCH_PERIOD: Final = 2.0
SLOW_TARGET: Final = 10.0
_LANES_AT_ONCE: Final = 32


class Move:
    def __init__(
        self,
        source: Endpoint,
        target: Endpoint,
        patterns: Sequence[str],
        *,
        follow: bool,
        patience: float,
    ) -> None:
        self.tallies: dict[str, Tally] = {}
        self.follow = follow  # Clear it to finish.
        self._source = source
        self._target = target
        self._patterns = patterns
        self._patience = patience
        self._lanes: list[Lane] = []

    @property
    def moved(self) -> int:
        return sum(tally.moved for tally in self.tallies.values())

    async def run(self) -> None:
        """Afterwards, `tallies` say what stayed behind."""
        source_was: Uri | None = None
        target_was: Uri | None = None
        while True:
            async with AsyncExitStack() as leaving:
                target = await _connect("--to", self._target, target_was)
                leaving.callback(target.abort)
                source = await self._connect_to_source(source_was)
                leaving.push_async_callback(source.close)
                leaving.callback(target.abort)  # First: a later confirm could not be acknowledged.
                _check_pair(source, target)
                target.fed_by = source
                if await self._use(source, target):
                    return
                source_was = _lost("source", self._source, source)
                target_was = _lost("target", self._target, target)

    async def _connect_to_source(self, failed: Uri | None) -> OpenWire:
        give_up, warned = time.monotonic() + PREDECESSOR_TIMEOUT, False
        while True:
            try:
                return await _connect("--from", self._source, failed, CLIENT_ID)
            except InvalidClientId:
                if time.monotonic() > give_up:
                    raise InUse("another migrate is reading the source; stop it first") from None
            if not warned:
                log.warning("waiting for the source to drop an earlier migrate's connection")
                warned = True
            await asyncio.sleep(1)

    async def _use(self, source: OpenWire, target: OpenWire) -> bool:
        """False if a connection ended before the work did."""
        work = asyncio.ensure_future(self._work(source, target))
        waits = [work, *(asyncio.ensure_future(end.closed.wait()) for end in (source, target))]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            if not work.done() or isinstance(work.exception(), ConnectionLost):
                return False
            work.result()
            return True
        finally:
            for each in waits:
                each.cancel()
            await asyncio.gather(*waits, return_exceptions=True)

    async def _work(self, source: OpenWire, target: OpenWire) -> None:
        survey, self._lanes = Survey(source, self._patterns), []
        await survey.begin()
        if survey.missing and not self.follow:
            raise Refused(
                f"the source has no queue {quoted(survey.missing[0])}; check --destination"
            )
        searched, busy, warned = -SEARCH_PERIOD, time.monotonic(), False
        while True:
            if time.monotonic() > searched + SEARCH_PERIOD:
                await survey.search()
                searched = time.monotonic()
            before = self._activity(survey)
            await self._open_lanes(survey, source, target)
            await asyncio.sleep(TICK)
            waiting = any(lane.unconfirmed for lane in self._lanes)
            looked = not (self.follow or waiting) and before == self._activity(survey)
            if looked:
                await survey.search()
                await _for_each(self._lanes, lambda lane: _count(lane, survey))
            # Whatever stirred meanwhile makes the count stale. Looking even causes that: it
            # makes ActiveMQ move expired messages to a dead-letter queue.
            if before != self._activity(survey) or (self.follow and not waiting):
                busy, warned = time.monotonic(), False
            elif looked:
                hopeful = any(t.remaining and not t.problem for t in self.tallies.values())
                if not hopeful or time.monotonic() > busy + self._patience:
                    return
            elif time.monotonic() > busy + SLOW_TARGET and not warned:
                log.warning("the target confirms nothing; see whether a queue or its store is full")
                warned = True

    def _activity(self, survey: Survey) -> tuple[int, ...]:
        taken = sum(lane.taken for lane in self._lanes)
        return len(survey.queues), len(self._lanes), taken, self.moved

    async def _open_lanes(self, survey: Survey, source: OpenWire, target: OpenWire) -> None:
        names = list(survey.queues)
        new = [
            Lane(name, self.tallies.setdefault(name, Tally()), source, target)
            for name in names[len(self._lanes) :]
        ]
        self._lanes += new
        share = max(MIN_PREFETCH, min(MAX_PREFETCH, MAX_UNACKNOWLEDGED // max(len(names), 1)))
        await _for_each(new, lambda lane: lane.open(share))


async def _count(lane: Lane, survey: Survey) -> None:
    try:
        lane.found(await survey.count(lane.name))
    except Refused as refusal:
        lane.stop("the source refused to show what remains", refusal)


async def _for_each(lanes: list[Lane], act: Callable[[Lane], Awaitable[None]]) -> None:
    for start in range(0, len(lanes), _LANES_AT_ONCE):
        await asyncio.gather(*map(act, lanes[start : start + _LANES_AT_ONCE]))


async def _connect(
    side: str, endpoint: Endpoint, failed: Uri | None, client_id: str | None = None
) -> OpenWire:
    search = endpoint.search(client_id)
    notice = asyncio.get_running_loop().call_later(
        SLOW_START, lambda: log.warning("%s: waiting for a broker (%s)", side, search.progress)
    )
    try:
        return await search.find(failed)
    except BatonError as error:
        raise type(error)(f"{side}: {error}") from None
    finally:
        notice.cancel()


def _check_pair(source: OpenWire, target: OpenWire) -> None:
    if source.broker_id == target.broker_id:
        raise Refused("--from and --to are the same broker; name the old one, then the new one")
    if not target.is_batonmq:  # No other would recognise a repeat.
        raise Refused(f"{target.uri.address} is not batonmq; are --from and --to swapped?")


def _lost(side: str, endpoint: Endpoint, connection: OpenWire) -> Uri | None:
    if not connection.closed.is_set():
        return None
    problem = f"lost the {side} at {connection.uri.address} ({connection.reason})"
    if not endpoint.policy.attempts:
        raise NotConnected(
            f"{problem}; run migrate again to resume, or give a failover: URL, which reconnects"
        )
    log.warning("%s; reconnecting", problem)
    return connection.uri
