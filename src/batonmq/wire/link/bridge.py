"""The frames of a bridge. Groups are named by store id.

After `Join`, both ends are alike. Each tells the other all it knows of the network, and each may
send messages: `Begin`, then an `Open` for each flow, then batches within the credit it is given.
"""

from typing import Final, TypeAlias

from msgspec import Struct

from batonmq.model.demand import Want
from batonmq.model.destination import Destination
from batonmq.wire.link.framing import Frame

SERVICE: Final = "bridge"

Version: TypeAlias = tuple[int, int]  # An epoch, and a count within it.


class Terms(Struct, array_like=True, frozen=True):
    """What one `[[network]]` lets cross."""

    ttl: int
    include: tuple[Destination, ...] = ()
    exclude: tuple[Destination, ...] = ()
    always: tuple[Destination, ...] = ()


class Edge(Struct, array_like=True, frozen=True):
    """Messages may go from the group that advertises this to the group `to`."""

    to: str
    terms: Terms
    up: bool


class Join(Frame, tag=10):
    group: str
    name: str
    epoch: int
    connector: str
    terms: Terms
    duplex: bool
    max_frame_size: int


class Advert(Frame, tag=11):
    """One group's bridges and demand: all of them, or what changed since the version before."""

    origin: str
    version: Version
    name: str
    whole: bool
    edges: list[Edge] | None
    wants: list[tuple[Want, int]]  # A count of 0 withdraws one.


class Begin(Frame, tag=12):
    """This connection carries my messages from now on. Take none from any earlier one."""


class Mark(Frame, tag=13):
    """Answers `Begin` with the last batch ever taken from the sender. No other can still arrive."""

    number: int


class Open(Frame, tag=14):
    """A flow: one destination's messages, on their way to the group `target`."""

    flow: int
    destination: Destination
    target: str
    pushed: bool  # Taken while there is room. Otherwise only while a consumer would take them.
    selector: str | None = None
    numeric_strings: bool = False


class Close(Frame, tag=15):
    flow: int


class Credit(Frame, tag=16):
    flow: int
    total: int  # How many messages the flow may have carried since it opened.


class Batch(Frame, tag=17):
    number: int
    messages: list[tuple[int, int, bytes]]  # Flow, deliveries so far, and the encoded message.


class Confirm(Frame, tag=18):
    number: int


BridgeFrame: TypeAlias = Join | Advert | Begin | Mark | Open | Close | Credit | Batch | Confirm
