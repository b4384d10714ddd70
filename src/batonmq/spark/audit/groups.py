"""Fixes the moment at which each group is audited, and learns what it held then."""

from array import array
from dataclasses import dataclass
from itertools import compress
from typing import cast

import pyarrow as pa

from batonmq.core.state import State
from batonmq.ha.follower import Follower
from batonmq.journal.base import Journal
from batonmq.model.errors import BatonError
from batonmq.spark.source.history import History

_NO_DUPLICATE_WINDOW = 1


@dataclass(frozen=True)
class Group:
    id: str
    history: History
    end: int  # Events before it are judged.
    reach: int  # Those from `end` to here only explain what another group did.
    state: State | None  # At `end`. An archive alone has none.

    def held(self) -> pa.Table:
        """The `destination` and `number` of every message that it held."""
        queues, numbers = [pa.array([], pa.string())], array("q")
        for queue, backlog in self.state.backlogs.items() if self.state else ():
            queues.append(pa.repeat(queue, backlog.count))
            for chunk in backlog.chunks():
                numbers.extend(compress(chunk.numbers, chunk.status))
        column = pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
        return pa.table({"destination": pa.concat_arrays(queues), "number": column})


async def find_groups(histories: list[History]) -> list[Group]:
    """Every `reach` is taken after every `end`.

    A receiver stores a message before its sender lets go, so however busy the groups are, what
    left one before its `end` lies within the `reach` of the other.
    """
    merged: dict[str, History] = {}
    for history in histories:
        store = (await history.extent()).store
        merged[store] = _joined(merged.get(store, history), history, store)
    moments = {store: await _now(history) for store, history in merged.items()}
    groups = []
    for store, history in merged.items():
        (end, state), extent = moments[store], await history.extent()
        groups.append(Group(store, history, end if state else extent.end, extent.reach, state))
    return groups


def _joined(one: History, other: History, store: str) -> History:
    for mine, theirs in ((one.url, other.url), (one.archive, other.archive)):
        if mine and theirs and mine != theirs:
            raise BatonError(f"two copies of store {store} are named; give the master's only")
    return History(one.url or other.url, one.archive or other.archive)


async def _now(history: History) -> tuple[int, State | None]:
    if history.url is None:
        return 0, None
    async with history.opened() as source:
        follower = Follower(cast(Journal, source), _NO_DUPLICATE_WINDOW)
        while not follower.caught_up:
            await follower.advance()
    return follower.position, follower.state
