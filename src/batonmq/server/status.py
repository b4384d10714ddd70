"""What `/api/v1/status` says."""

import heapq
from typing import Final

from msgspec import convert

from batonmq import __version__
from batonmq.admin import shapes
from batonmq.admin.pacing import paced
from batonmq.core.backlog import IN_MEMORY, Backlog
from batonmq.core.broker import Broker
from batonmq.core.claims import describe_cursors
from batonmq.core.state import State
from batonmq.ha.replication.journal import ReplicatedJournal
from batonmq.network.network import Network
from batonmq.network.report import bridges_of, groups_of
from batonmq.server.node import Node

MAX_LISTED: Final = 100  # Destinations, those that hold the most first.
_SLICE: Final = 1000


async def status_of(node: Node, connections: int, *, detailed: bool) -> shapes.Status:
    """Anyone may see the summary. Names of destinations are in the details."""
    messages, non_persistent, largest = await _survey(node, detailed)
    board, engine = node.board, node.engine
    broker, state = _broker_and_state(node)
    holder = node.me if engine else board.master
    status = shapes.Status(
        name=node.config.name,
        role=board.role,
        epoch=board.epoch,
        reason=board.reason,
        lag=board.lag,
        ready=board.ready,
        version=__version__,
        master=shapes.MasterAddress(holder.name, holder.admin, holder.host) if holder else None,
        connections=connections,
        messages=messages,
        non_persistent_messages=non_persistent,
        replayed_at_takeover=node.replayed_at_takeover if engine else None,
        store=shapes.StoreStatus(
            limit=int(node.config.store.limit),
            used=engine.upkeep.size if engine else None,
            live=sum(size for segment, size in state.usage.items() if segment != IN_MEMORY),
            full=broker.room.shortage if broker else None,
            trouble=node.progress.trouble if node.progress else None,
        ),
    )
    if isinstance(node.journal, ReplicatedJournal):
        status.replication = node.journal.replica.status()
    if detailed:
        network = broker.shared(Network) if broker else None
        status.destinations = [_describe(key, backlog, broker) for key, backlog in largest]
        status.cursors = convert(describe_cursors(state), list[shapes.CursorInfo])
        status.bridges = convert(bridges_of(network) if network else [], list[shapes.Bridge])
        status.network = convert(groups_of(network) if network else [], list[shapes.Group])
        status.unreachable = dict(node.bridges.troubles) if node.bridges else {}
    return status


def _broker_and_state(node: Node) -> tuple[Broker | None, State]:
    broker = node.engine.broker if node.engine else None
    return broker, broker.state if broker else node.roles.follower.state


async def _survey(node: Node, detailed: bool) -> tuple[int, int, list[tuple[str, Backlog]]]:
    """How many messages there are, how many of them only in memory, and who holds the most."""
    broker, state = _broker_and_state(node)
    queues = broker.destinations.queues if broker else {}
    keys = list(queues or state.backlogs)
    messages = non_persistent = 0
    largest: list[tuple[str, Backlog]] = []
    async for start in paced(range(0, len(keys), _SLICE)):
        held = [
            (key, queues[key].backlog if key in queues else state.backlogs[key])
            for key in keys[start : start + _SLICE]
            if key in queues or key in state.backlogs
        ]
        messages += sum(backlog.count for _, backlog in held)
        non_persistent += sum(backlog.in_memory for _, backlog in held)
        if detailed:
            largest = heapq.nlargest(MAX_LISTED, largest + held, lambda each: each[1].size)
    return messages, non_persistent, largest


def _describe(key: str, backlog: Backlog, broker: Broker | None) -> shapes.Backlog:
    queue = broker.destinations.queues.get(key) if broker else None
    consumers = len(queue.dispatcher.consumers) if queue else 0
    return shapes.Backlog(key, backlog.count, backlog.size, backlog.in_memory, consumers)
