"""What the HTTP API takes and gives. Times are milliseconds since 1970, and sizes are bytes."""

from typing import Annotated, Any, Final, Generic, Literal, TypeAlias, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

from batonmq.ha.board import Role
from batonmq.model.message import DEFAULT_PRIORITY, MAX_PRIORITY

MAX_PAGE: Final = 1000
MAX_MESSAGES_PAGE: Final = 200
MAX_BODY_SHOWN: Final = 1024 * 1024

T = TypeVar("T")

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
Kind: TypeAlias = Literal["queue", "topic", "temp-queue", "temp-topic"]
Scalar: TypeAlias = bool | int | float | str | None
Name: TypeAlias = Annotated[
    str, Meta(description="queue://name or topic://name. A bare name is a queue.")
]
Selector: TypeAlias = Annotated[str, Meta(description="A JMS selector.")]


class Error(Struct):
    error: str


class Page(Struct, Generic[T]):
    items: list[T]
    total: int
    next_offset: int | None


class Health(Struct):
    role: Role
    reason: str


class MasterAddress(Struct):
    name: str
    admin: str
    host: str


class StoreStatus(Struct):
    limit: int
    used: int | None
    live: int
    full: str | None
    trouble: str | None


class Backlog(Struct):
    name: str
    messages: int
    bytes: int
    non_persistent: int
    consumers: int


class CursorInfo(Struct):
    """A Spark query's hold on messages."""

    name: str
    destination: str
    user: str | None
    held: int
    held_since: int | None
    released: int


class Bridge(Struct):
    group: str
    broker: str
    address: str | None
    connected: bool
    connections: int
    direction: Literal["in", "out", "both"] | None
    forwarded: int
    received: int
    in_doubt: int
    held: int


class Edge(Struct):
    group: str
    up: bool


class Group(Struct):
    group: str
    broker: str
    own: bool
    sends_to: list[Edge]


class Status(Struct):
    """The keys from `destinations` on are shown only to admins."""

    name: str
    role: Role
    epoch: int
    reason: str
    lag: int | None
    ready: bool
    version: str
    master: MasterAddress | None
    connections: int
    messages: int
    non_persistent_messages: int
    replayed_at_takeover: int | None
    store: StoreStatus
    replication: dict[str, Any] | UnsetType = UNSET
    destinations: list[Backlog] | UnsetType = UNSET
    cursors: list[CursorInfo] | UnsetType = UNSET
    bridges: list[Bridge] | UnsetType = UNSET
    network: list[Group] | UnsetType = UNSET
    unreachable: dict[str, str] | UnsetType = UNSET


class DestinationInfo(Struct, gc=False):
    """Counts of what has passed start with each master. A topic sums its subscriptions."""

    name: str
    kind: Kind
    messages: int = 0
    bytes: int = 0
    non_persistent: int = 0
    in_flight: int = 0
    consumers: int = 0
    producers: int = 0
    enqueued: int = 0
    dequeued: int = 0
    expired: int = 0
    holds_dead_letters: bool = False
    oldest_age_seconds: float | None = None


class Totals(Struct):
    queues: int = 0
    topics: int = 0
    messages: int = 0
    dead_letters: int = 0
    consumers: int = 0
    producers: int = 0
    enqueued: int = 0
    dequeued: int = 0


class Takeover(Struct):
    epoch: int
    time: int
    broker: str
    reason: str


class Problem(Struct):
    level: Literal["warning", "critical"]
    text: str


class Overview(Struct):
    """All that bears on whether the group is healthy, as this broker sees it."""

    now: int
    uptime_seconds: float
    problems: list[Problem]
    standby_ready: bool | None
    store_kind: Literal["directory", "database", "replicated"]
    lock_kind: str
    commits: int
    commit_seconds: float
    totals: Totals
    takeovers: list[Takeover]
    status: Status


class Connection(Struct, gc=False):
    address: str
    protocol: str | None
    listener: str
    user: str | None
    client_id: str | None
    consumers: int
    sent: int
    unacknowledged: int
    congested: bool


class Subscription(Struct, gc=False):
    """A consumer, or a durable subscription with or without one."""

    destination: str
    durable: bool
    active: bool
    client_id: str | None
    name: str | None
    selector: str | None
    queue: str | None  # What to browse to see its messages.
    messages: int
    unacknowledged: int


class MessageInfo(Struct):
    number: int
    id: str
    timestamp: int
    expires: int
    priority: int
    persistent: bool
    deliveries: int
    in_flight: bool
    size: int
    headers: dict[str, str]
    properties: dict[str, Scalar]
    body_kind: str
    body_encoding: Literal["text", "base64"]
    body: str | None
    truncated: bool


class Messages(Struct):
    """A search that ran out of time has a `next`, even if it found nothing."""

    items: list[MessageInfo]
    scanned: int
    next: str | None


class Outcome(Struct):
    """`skipped` matched, but were with a consumer by then or had nowhere to go."""

    count: int
    skipped: int
    remaining: int


class Sent(Struct):
    id: str


class Named(Struct):
    destination: str


class Requeued(Struct):
    requeued: int


class Released(Struct):
    """Messages in doubt were requeued or discarded."""

    group: str
    requeued: int
    discarded: int
    topic_copies_dropped: int


class Request(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Nothing(Request):
    pass


class Paging(Request, kw_only=True):
    search: Annotated[str, Meta(description="Part of a name, in any case.")] = ""
    offset: Count = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


class DestinationPaging(Paging, kw_only=True):
    kind: Kind | None = None
    sort: Literal["name", "messages", "bytes", "consumers", "enqueued", "dequeued"] = "name"


class OneDestination(Request, kw_only=True):
    destination: Name


class OneSubscription(Request, kw_only=True):
    queue: Annotated[str, Meta(description="As in the list of subscriptions.")]


class Match(OneDestination, kw_only=True):
    selector: Selector = ""
    text: Annotated[str, Meta(description="Part of the body, a header or a property.")] = ""


class Browse(Match, kw_only=True):
    after: Annotated[str, Meta(pattern=r"^([0-9]\.[0-9]{1,19})?$", description="A `next`.")] = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_MESSAGES_PAGE)] = 50
    max_body: Annotated[int, Meta(ge=0, le=16 * 1024)] = 1024


class OneMessage(OneDestination, kw_only=True):
    number: Count
    max_body: Annotated[int, Meta(ge=0, le=MAX_BODY_SHOWN)] = 64 * 1024


class Choice(Match, kw_only=True):
    number: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=2**62)] | None = None


class Move(Choice, kw_only=True):
    to: Name


class Send(OneDestination, kw_only=True):
    body: str = ""
    properties: dict[str, Scalar] = {}
    persistent: bool = True
    priority: Annotated[int, Meta(ge=0, le=MAX_PRIORITY)] = DEFAULT_PRIORITY
    ttl_ms: Annotated[int, Meta(ge=0, le=2**52)] = 0
    correlation_id: str | None = None
    reply_to: Name | None = None
    type: str | None = None


class ReleaseGroup(Request, kw_only=True):
    group: str
    discard: bool = False


class DropCursor(Request, kw_only=True):
    name: str
