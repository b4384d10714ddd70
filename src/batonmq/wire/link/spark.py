"""What Spark and a broker say to each other. Each request has one reply, and may be repeated."""

from typing import Annotated, Final

from msgspec import Meta, Struct

from batonmq.model.values import Value
from batonmq.wire.link.framing import Frame, decoder_for

SERVICE: Final = "spark"
MAX_NAME: Final = 200
MAX_PART_ROWS: Final = 1000

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Count = Annotated[int, Meta(ge=0, le=2**62)]


class Grip(Struct, array_like=True, frozen=True):
    """A driver's hold on a cursor."""

    cursor: Name
    incarnation: str  # Differs once the cursor has been dropped and made again.
    fence: int  # Raised by each `Attach`, which stops the driver before.


class Attach(Frame, tag=10):
    cursor: Name
    destination: str
    owner: Name  # Stands for one checkpoint.
    incarnation: str | None  # None unless the checkpoint has read from this cursor.
    take_over: bool


class Claim(Frame, tag=11):
    """Set ready messages aside until the cursor's head is `upto`, or for one turn."""

    grip: Grip
    upto: Count
    newest: Count | None  # Leave messages that came after this `Newest`.


class Plan(Frame, tag=12):
    """The checkpoint holds this range, and Spark is about to read it."""

    grip: Grip
    start: Count
    stop: Count


class Release(Frame, tag=13):
    """Acknowledge what lies below `upto`, or as much as one turn allows."""

    grip: Grip
    upto: Count


class Standing(Frame, tag=14):
    """Answers each of the above."""

    grip: Grip
    released: int
    head: int


class Newest(Frame, tag=15):
    """The number of the last message stored. The request is the same frame."""

    number: int = 0


class Fetch(Frame, tag=16):
    cursor: Name
    incarnation: str
    start: Count
    stop: Count
    skip_lost: bool


class Survey(Frame, tag=17):
    destination: str


class Browse(Frame, tag=18):
    """The messages of one priority whose numbers lie from `start` to below `stop`."""

    queue: str
    priority: int
    start: Count
    stop: Count


class Stretches(Frame, tag=19):
    """Answers `Survey`, in the order of delivery."""

    stretches: list[tuple[Browse, int]]  # And how many messages each has.


class Records(Frame, tag=20):
    """Answers `Fetch` and `Browse` with the first messages of the range, all from one queue."""

    resume: int  # Where the next request starts.
    queue: str | None  # None for a subscription to `topics`.
    topics: list[str]
    offsets: list[int]
    counts: list[int]  # Deliveries so far.
    pieces: list[bytes]  # Runs of journal records, which the broker has not decoded.


class Row(Struct, array_like=True, gc=False):
    destination: str
    body: bytes | None
    body_type: str
    properties: dict[str, Value]
    group: str | None
    correlation_id: str | None
    reply_to: str | None
    priority: int | None
    expires: int | None
    type: str | None
    content_type: str | None


class Write(Struct, array_like=True, frozen=True):
    """One of a series of writes. It is published only if no later one of `series` has been."""

    series: Name
    version: Count


class Stage(Frame, tag=21):
    """Keep rows where no consumer sees them. `stage` is new for each attempt of a task."""

    stage: Name
    part: Count
    write: Write | None
    rows: Annotated[list[Row], Meta(min_length=1, max_length=MAX_PART_ROWS)]


class Publish(Frame, tag=22):
    write: Write | None
    stages: list[tuple[Name, Count]]  # And how many parts each has.


class Discard(Frame, tag=23):
    stages: list[Name]


class Done(Frame, tag=24):
    """Answers `Stage`, `Publish` and `Discard`."""


REQUESTS: Final = decoder_for(
    Attach | Claim | Plan | Release | Newest | Fetch | Survey | Browse | Stage | Publish | Discard
)
REPLIES: Final = Standing | Newest | Stretches | Records | Done
