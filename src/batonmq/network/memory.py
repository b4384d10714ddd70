"""What a group remembers of its network across restarts.

Its own bridges, and other groups' bridges and durable subscriptions: enough for a master that has
not heard from anyone yet to keep collecting for remote durable subscribers.
"""

from typing import Final

from msgspec import Struct, msgpack

from batonmq.core.log import Log
from batonmq.model.demand import Interest, Want
from batonmq.model.destination import Destination
from batonmq.wire.link.bridge import Advert, Edge, Terms

MAX_BRIDGES_TO_A_PEER: Final = 32

_NEIGHBOURS: Final = "network.neighbours"
_GROUPS: Final = "network.groups"
_SUBSCRIBERS: Final = "network.subscribers"


class _Group(Struct, array_like=True):
    name: str
    edges: list[Edge]


class Memory:
    def __init__(self, log: Log) -> None:
        self._log = log
        # For each neighbour, the bridges by which messages may go to it.
        self.bridges = {
            group: msgpack.decode(noted, type=dict[str, Terms])
            for group, noted in log.notes(_NEIGHBOURS).items()
        }

    def set_bridge(self, group: str, key: str, terms: Terms | None) -> None:
        bridges = self.bridges.setdefault(group, {})
        if terms is None:
            bridges.pop(key, None)
        else:
            bridges[key] = terms
        if len(bridges) > MAX_BRIDGES_TO_A_PEER:
            del bridges[next(iter(bridges))]
        self._log.note(_NEIGHBOURS, group, msgpack.encode(bridges))

    def set_group(self, group: str, name: str, edges: list[Edge]) -> None:
        all_down = [Edge(edge.to, edge.terms, False) for edge in edges]
        self._log.note(_GROUPS, group, msgpack.encode(_Group(name, all_down)))

    def set_want(self, group: str, want: Want, *, wanted: bool) -> None:
        if want.interest is Interest.DURABLE_SUBSCRIBER:
            self._log.note(_SUBSCRIBERS, f"{group} {want.pattern}", b"" if wanted else None)

    def forget(self, group: str) -> None:
        self.bridges.pop(group, None)
        self._log.note(_NEIGHBOURS, group, None)
        self._log.note(_GROUPS, group, None)

    def adverts(self) -> list[Advert]:
        """Older than any that a live group sends."""
        adverts = {}
        for group, noted in self._log.notes(_GROUPS).items():
            known = msgpack.decode(noted, type=_Group)
            adverts[group] = Advert(group, (0, 0), known.name, True, known.edges, [])
        for key in self._log.notes(_SUBSCRIBERS):
            group, _, pattern = key.partition(" ")
            if group in adverts:
                want = Want(Interest.DURABLE_SUBSCRIBER, Destination(pattern))
                adverts[group].wants.append((want, 1))
        return list(adverts.values())
