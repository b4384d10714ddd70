"""What `/api/v1/status` says."""

import heapq
from typing import Any, Final

from batonmq import __version__
from batonmq.core.backlog import IN_MEMORY
from batonmq.core.broker import Broker
from batonmq.core.claims import describe_cursors
from batonmq.core.state import State
from batonmq.ha.replication.journal import ReplicatedJournal
from batonmq.network.network import Network
from batonmq.network.report import bridges_of, groups_of
from batonmq.server.node import Node

MAX_LISTED: Final = 100  # Destinations, those that hold the most first.


def status_of(node: Node, connections: int, *, detailed: bool) -> dict[str, Any]:
    """Anyone may see the summary. Names of destinations are in the details."""
    board, engine = node.board, node.engine
    broker = engine.broker if engine else None
    state = broker.state if broker else node.roles.follower.state
    holder = node.me if engine else board.master
    backlogs = [q.backlog for q in broker.destinations.queues.values()] if broker else None
    held = backlogs or state.backlogs.values()
    status: dict[str, Any] = {
        "name": node.config.name,
        "role": board.role,
        "epoch": board.epoch,
        "reason": board.reason,
        "lag": board.lag,
        "ready": board.ready,
        "version": __version__,
        "master": holder and {"name": holder.name, "admin": holder.admin, "host": holder.host},
        "connections": connections,
        "messages": sum(backlog.count for backlog in held),
        "non_persistent_messages": sum(backlog.in_memory for backlog in held),
        "replayed_at_takeover": node.replayed_at_takeover if engine else None,
        "store": {
            "limit": int(node.config.store.limit),
            "used": engine and engine.upkeep.size,
            "live": sum(size for segment, size in state.usage.items() if segment != IN_MEMORY),
            "full": broker and broker.room.shortage,
            "trouble": node.progress and node.progress.trouble,
        },
    }
    if isinstance(node.journal, ReplicatedJournal):
        status["replication"] = node.journal.replica.status()
    if detailed:
        status["destinations"] = _destinations(state, broker)
        status["cursors"] = describe_cursors(state)
        status["bridges"] = bridges_of(broker.shared(Network)) if broker else []
        status["network"] = groups_of(broker.shared(Network)) if broker else []
        status["unreachable"] = dict(node.bridges.troubles) if node.bridges else {}
    return status


def _destinations(state: State, broker: Broker | None) -> list[dict[str, Any]]:
    queues = broker.destinations.queues if broker else {}
    backlogs = state.backlogs | {key: queue.backlog for key, queue in queues.items()}
    return [
        {
            "name": key,
            "messages": backlog.count,
            "bytes": backlog.size,
            "non_persistent": backlog.in_memory,
            "consumers": len(queues[key].dispatcher.consumers) if key in queues else 0,
        }
        for key, backlog in heapq.nlargest(MAX_LISTED, backlogs.items(), lambda each: each[1].size)
    ]
