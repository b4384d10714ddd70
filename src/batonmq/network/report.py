"""What status says about bridges."""

from collections import Counter
from typing import Any

from batonmq.network.network import Network, direction_of


def bridges_of(network: Network) -> list[dict[str, Any]]:
    """One for each neighbour, and for each group further off that messages are waiting for."""
    held: Counter[str] = Counter()
    for queue, (group, _) in network.forwarding.held.items():
        held[group] += queue.backlog.count
    rows = []
    for group, name in network.known_groups().items():
        links = [link for link in network.links if link.group == group]
        sender = network.senders.get(group)
        if not (sender or held[group] or group in network.memory.bridges):
            continue
        directions = {direction_of(link) for link in links}
        rows.append(
            {
                "group": group,
                "broker": links[0].name if links else name,
                "address": links[0].address if links else None,
                "connected": bool(links),
                "connections": len(links),
                "direction": "both" if len(directions) > 1 else next(iter(directions), None),
                "forwarded": sender.forwarded if sender else 0,
                "received": network.received[group],
                "in_doubt": sender.messages_in_doubt() if sender else 0,
                "held": held[group],
            }
        )
    return rows


def groups_of(network: Network) -> list[dict[str, Any]]:
    """The whole network as this master knows it, its own group included."""
    return [
        {
            "group": group,
            "broker": known.name,
            "own": group == network.topology.me,
            "sends_to": [{"group": edge.to, "up": edge.up} for edge in known.edges],
        }
        for group, known in network.topology.groups.items()
    ]
