"""What every group has advertised, and the paths that follow from it.

Each group floods its own bridges and demand, so all come to hold the same picture and choose
paths that agree. A bridge that is down stays in the picture, marked so.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from batonmq.core.patterns import PatternIndex
from batonmq.model.demand import Interest, Want
from batonmq.model.destination import Destination, covers, is_temporary, is_wildcard
from batonmq.model.errors import ProtocolError
from batonmq.wire.link.bridge import Advert, Edge, Terms, Version

MAX_GROUPS: Final = 1000
MAX_WANTS: Final = 500_000  # For one group.
MAX_EDGES: Final = 4000

Paths: TypeAlias = dict[str, str]  # For each group that can reach a target, its next hop.


@dataclass
class Known:
    name: str
    version: Version = (0, 0)
    edges: list[Edge] = field(default_factory=list)
    wants: dict[Want, int] = field(default_factory=dict)


def lets_through(terms: Terms, destination: Destination) -> bool:
    if is_temporary(destination):  # Or a request could cross and its reply could not.
        return True
    if any(covers(pattern, destination) for pattern in terms.exclude):
        return False
    return not terms.include or any(covers(p, destination) for p in terms.include + terms.always)


def is_always_forwarded(terms: Terms, destination: Destination) -> bool:
    always = any(covers(pattern, destination) for pattern in terms.always)
    return always and lets_through(terms, destination)


class Topology:
    def __init__(self, me: str) -> None:
        self.me = me
        self.groups: dict[str, Known] = {}
        # Other groups' wants, by pattern.
        self.exact: dict[Destination, dict[tuple[str, Want], None]] = {}
        self.wildcards: dict[Destination, dict[tuple[str, Want], None]] = {}
        self._patterns: PatternIndex[Destination] = PatternIndex()  # The keys of `wildcards`.
        self._filters: list[Terms] = []
        self._inbound: dict[str, list[tuple[str, Edge]]] = {}
        self._paths: dict[object, Paths] = {}

    def is_news(self, advert: Advert) -> bool:
        known = self.groups.get(advert.origin)
        if known is not None and advert.version <= known.version:
            return False
        epoch, count = advert.version
        if not advert.whole and (known is None or known.version != (epoch, count - 1)):
            raise ProtocolError("its news of the network has a gap; the bridge will start afresh")
        if known is None and len(self.groups) >= MAX_GROUPS:
            raise ProtocolError(f"the network has over {MAX_GROUPS} groups; release dead ones")
        wants = len(advert.wants) + (0 if advert.whole or known is None else len(known.wants))
        if wants > MAX_WANTS or len(advert.edges or ()) > MAX_EDGES:
            raise ProtocolError(f"a group wants over {MAX_WANTS} destinations; use wildcards")
        return True

    def apply(self, advert: Advert) -> tuple[bool, list[Want]]:
        """Returns whether its bridges changed, and which of its wants did."""
        known = self.groups.setdefault(advert.origin, Known(advert.name))
        known.name, known.version = advert.name, advert.version
        wants = (dict.fromkeys(known.wants, 0) if advert.whole else {}) | dict(advert.wants)
        changed = [want for want, count in wants.items() if known.wants.get(want, 0) != count]
        for want in changed:
            self._set(advert.origin, known, want, wants[want])
        rewired = advert.edges is not None and advert.edges != known.edges
        if advert.edges is not None and rewired:
            known.edges = advert.edges
            self._rewire()
        return rewired, changed

    def forget(self, group: str) -> list[Want]:
        _, changed = self.apply(Advert(group, (0, 0), "", True, [], []))
        del self.groups[group]
        return changed

    def advert_of(self, origin: str) -> Advert:
        known = self.groups[origin]
        wants = list(known.wants.items())
        return Advert(origin, known.version, known.name, True, known.edges, wants)

    def wanting(self, destination: Destination) -> list[tuple[str, Want, int]]:
        """The other groups' wants that cover a destination, and how many clients share each."""
        found = list(self.exact.get(destination, ()))
        for pattern in self._patterns.covering(destination):
            found += self.wildcards[pattern]
        return [(group, want, self.groups[group].wants[want]) for group, want in found]

    def next_hop(self, target: str, destination: Destination, *, any_ttl: bool) -> str | None:
        """Over bridges that are up."""
        return self._paths_to(target, destination, True, any_ttl).get(self.me)

    def joins(self, origin: str, target: str, destination: Destination) -> bool:
        """Over all bridges, whether up or down, and not through this group."""
        return origin in self._paths_to(target, destination, False, False)

    def ways_to(self, target: str, destination: Destination) -> list[str]:
        """Every neighbour by which messages could ever go."""
        onward = self._paths_to(target, destination, False, True)
        return [e.to for e in self.groups[self.me].edges if e.to == target or e.to in onward]

    def is_served(self, group: str, want: Want, destination: Destination) -> bool:
        """Durable subscribers and owners are worth keeping messages for while they are cut off."""
        if want.interest in (Interest.CONSUMER, Interest.SUBSCRIBER):
            return self.next_hop(group, destination, any_ttl=False) is not None
        return self.joins(self.me, group, destination)

    def _paths_to(self, target: str, destination: Destination, up: bool, any_ttl: bool) -> Paths:
        closed = frozenset(t for t in self._filters if not lets_through(t, destination))
        key = target, closed, up, any_ttl
        if key not in self._paths:
            paths, frontier = {}, deque([(target, 0)])
            while frontier:
                group, distance = frontier.popleft()
                for source, edge in self._inbound.get(group, ()):
                    usable = (edge.up or not up) and (any_ttl or distance < edge.terms.ttl)
                    if usable and source != target and source not in paths:
                        if edge.terms in closed:
                            continue
                        paths[source] = group
                        if source != self.me:  # A neighbour's way back through here is no way.
                            frontier.append((source, distance + 1))
            self._paths[key] = paths
        return self._paths[key]

    def _set(self, group: str, known: Known, want: Want, count: int) -> None:
        if count > 0:
            known.wants[want] = count
        elif known.wants.pop(want, None) is None:
            return
        if group == self.me:
            return
        index = self.wildcards if is_wildcard(want.pattern) else self.exact
        if count > 0:
            index.setdefault(want.pattern, {})[group, want] = None
            if index is self.wildcards:
                self._patterns.add(want.pattern, want.pattern)
        else:
            del index[want.pattern][group, want]
            if not index[want.pattern]:
                del index[want.pattern]
                if index is self.wildcards:
                    self._patterns.remove(want.pattern, want.pattern)

    def _rewire(self) -> None:
        self._paths, self._inbound = {}, {}
        filters: dict[Terms, None] = {}
        for group in sorted(self.groups):
            for edge in self.groups[group].edges:
                self._inbound.setdefault(edge.to, []).append((group, edge))
                if edge.terms.include or edge.terms.exclude:
                    filters[edge.terms] = None
        self._filters = list(filters)
