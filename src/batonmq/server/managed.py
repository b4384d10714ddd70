"""Shows a node to its admin port."""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Final

from batonmq.admin.shapes import Status
from batonmq.config.schema import Config
from batonmq.core.state import State
from batonmq.ha.locker import Locker, Offer
from batonmq.model.errors import BatonError
from batonmq.server.connection import Connection
from batonmq.server.engine import Engine
from batonmq.server.listeners import Listeners
from batonmq.server.node import Node
from batonmq.server.status import status_of

_OFFER_PERIOD: Final = 0.5  # The lock is asked no more often, and waited for no longer.


class ManagedNode:
    def __init__(self, node: Node, listeners: Listeners, locker: Locker) -> None:
        self._node, self._listeners, self._locker = node, listeners, locker
        self.board = node.board
        self._began = time.monotonic()
        self._asking: asyncio.Task[bool | None] | None = None
        self._asked_at = -math.inf

    @property
    def config(self) -> Config:
        return self._node.config

    @property
    def engine(self) -> Engine | None:
        return self._node.engine

    @property
    def state(self) -> State:
        return self.engine.broker.state if self.engine else self._node.roles.follower.state

    @property
    def uptime(self) -> float:
        return time.monotonic() - self._began

    def clients(self) -> Sequence[Connection]:
        return self._listeners.connections()

    async def status(self, *, detailed: bool) -> Status:
        connections = sum(len(port.connections) for port in self._listeners.ports)
        return await status_of(self._node, connections, detailed=detailed)

    async def standby_is_ready(self) -> bool | None:
        if self.engine is None:
            return None
        now = time.monotonic()
        if self._asking is None or (self._asking.done() and now > self._asked_at + _OFFER_PERIOD):
            self._asking, self._asked_at = asyncio.create_task(self._ask_for_offers()), now
        # Never cancelled: that could cost a database locker the connection its lease rests on.
        done, _ = await asyncio.wait([self._asking], timeout=_OFFER_PERIOD)
        return done.pop().result() if done else None

    async def _ask_for_offers(self) -> bool | None:
        try:
            return await self._locker.best_offer() is not Offer.NONE
        except BatonError:
            return None

    async def hand_over(self) -> None:
        await self._node.roles.hand_over()

    async def promote(self) -> None:
        self._node.roles.promote()
