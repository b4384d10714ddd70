"""What an audit finds. Times are milliseconds since 1970, and durations are seconds."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Store:
    id: str
    name: str  # Of the brokers that have served it.
    first: int | None  # When its known history begins and ends.
    last: int | None
    complete: bool
    takeovers: list[int]


@dataclass(frozen=True)
class Flow:
    """One queue or subscription of one store."""

    store: str
    destination: str
    enqueued: int
    acknowledged: int
    forwarded: int
    dead_lettered: int
    expired: int
    discarded: int
    waiting: int
    latency: dict[str, float | None]  # From enqueued to acknowledged: p50, p95 and p99.
    depth: dict[str, int]  # p50, p95 and peak, of `depths`.
    depths: list[int]  # At the end of each equal step from `Report.first` to `Report.last`.


@dataclass(frozen=True)
class Fault:
    kind: str  # "lost" or "doubled".
    message_id: str | None
    destination: str | None
    store: str
    peer: str | None
    cause: str


@dataclass(frozen=True)
class Stuck:
    store: str
    destination: str
    messages: int
    since: int | None
    oldest: str | None  # A message id.
    cursors: list[str]  # Those that hold messages and read this destination.


@dataclass(frozen=True)
class Step:
    """Something that happened to the message that was asked about."""

    time: int
    store: str
    destination: str | None
    event: str
    peer: str | None


@dataclass
class Report:
    made: int
    first: int
    last: int
    stores: list[Store]
    messages: int = 0
    hand_overs: int = 0  # That both ends agree on.
    lost: int = 0
    doubled: int = 0
    waiting: int = 0
    faults: list[Fault] = field(default_factory=list)  # The first of each kind.
    stuck: list[Stuck] = field(default_factory=list)
    flows: list[Flow] = field(default_factory=list)
    trace: list[Step] | None = None
    limits: list[str] = field(default_factory=list)  # What the audit could not see.

    @property
    def balanced(self) -> bool:
        return not self.lost and not self.doubled

    def name_of(self, store: str) -> str:
        return next((each.name for each in self.stores if each.id == store), store[:8])
