"""One connection to the master of another group, whichever end made it."""

import re
from typing import TYPE_CHECKING, Final

from batonmq.core.records import Cause
from batonmq.core.session import Session
from batonmq.model.demand import Interest
from batonmq.model.destination import (
    KINDS,
    Destination,
    is_temporary,
    is_topic,
    members,
    parse_destination,
)
from batonmq.model.errors import NotAllowed, ProtocolError, quoted
from batonmq.protocols.base import Peer
from batonmq.wire.link import bridge
from batonmq.wire.link.framing import Frame, Ping, decoder_for, encode_frame

if TYPE_CHECKING:
    from batonmq.network.network import Network
    from batonmq.network.receiving import Inflow

PING_SECONDS: Final = 1.5  # A peer that is silent for twice as long is given up on.
DECODER: Final = decoder_for(bridge.BridgeFrame)

_PING: Final = encode_frame(Ping())
_GROUP_ID: Final = re.compile(r"[\w-]{1,64}", re.ASCII)
_MAX_NAME: Final = 2048


class Link:
    decoder = DECODER

    def __init__(self, network: "Network", session: Session, peer: Peer, *, dialled: bool) -> None:
        if not dialled:
            session.broker.access.check_bridge(session.user)
        self._network, self._session, self._peer = network, session, peer
        self.id, self.address, self.dialled = session.id, peer.address, dialled
        self.group = self.name = self.connector = ""  # Known once joined.
        self.epoch = self.max_message_size = 0
        self.outward: bridge.Terms | None = None  # None if no messages may go that way.
        self.inward = False
        self.inflows: dict[int, Inflow] = {}
        self.has_ended = False
        session.check_rights = self._rights_changed
        peer.keep_alive(_PING, PING_SECONDS, PING_SECONDS)

    @property
    def title(self) -> str:
        return f"{quoted(self.name)} at {self.address}"

    @property
    def key(self) -> str:
        """Names the `[[network]]` that declared this bridge, the same on every reconnection."""
        return f"{'ours' if self.dialled else 'theirs'} {self.connector}"

    @property
    def congested(self) -> bool:
        return self._peer.congested

    def join(self, other: bridge.Join) -> None:
        """`other` describes the far end, and the bridge as whoever dialled declared it."""
        _check_group(other.group, other.name, other.connector)
        _check_terms(other.terms)
        self.group, self.name, self.epoch = other.group, other.name, other.epoch
        self.connector, self.max_message_size = other.connector, other.max_frame_size
        terms = other.terms
        if self.dialled:
            self.outward = terms
        elif other.duplex:
            self.outward = bridge.Terms(terms.ttl, terms.include, terms.exclude)
        self.inward = other.duplex or not self.dialled
        self._network.link_opened(self)

    def send(self, frame: Frame) -> None:
        self.send_encoded(encode_frame(frame), control=not isinstance(frame, bridge.Batch))

    def send_encoded(self, encoded: bytes, *, control: bool) -> None:
        if control:
            self._network.control_frames += 1
            self._network.control_bytes += len(encoded)
        self._peer.write(encoded)

    def drop(self, reason: str) -> None:
        self._peer.drop(reason)

    def may_read(self, destination: Destination) -> bool:
        """A group that dialled us has its user's rights. One that we chose to dial is trusted."""
        session = self._session
        return self.dialled or session.broker.access.allows(session.user, "read", destination)

    def check_write(self, destination: Destination) -> None:
        if not self.inward:
            raise NotAllowed("the bridge is one-way; make it duplex")
        if not self.dialled:
            self._session.broker.access.check(self._session.user, "write", destination)

    def handle(self, frame: Frame) -> None:
        network = self._network
        if isinstance(frame, bridge.Join) == bool(self.group):
            raise ProtocolError("a bridge must begin with one Join")
        match frame:
            case bridge.Batch():
                network.receiving.take(self, frame)
            case bridge.Confirm() | bridge.Credit() | bridge.Mark():
                self._handle_answer(frame)
            case bridge.Open():
                network.receiving.open(self, frame)
            case bridge.Close():
                network.receiving.close(self, frame.flow)
            case bridge.Begin():
                network.receiving.begin(self)
            case bridge.Advert():
                _check_advert(frame)
                network.learn(frame, self)
            case bridge.Join():
                self.join(frame)

    def closed(self) -> None:
        self.has_ended = True
        if self.group:
            self._network.link_closed(self)

    def _rights_changed(self) -> None:
        self._session.broker.access.check_bridge(self._session.user)
        self._network.paths_changed()
        for flow in list(self.inflows.values()):
            self._network.receiving.grant(flow)

    def _handle_answer(self, frame: bridge.Confirm | bridge.Credit | bridge.Mark) -> None:
        sender = self._network.senders[self.group]
        if sender.link is not self:
            return
        if isinstance(frame, bridge.Mark):
            sender.marked(frame.number)
            self._network.paths_changed()
        elif isinstance(frame, bridge.Credit):
            sender.credited(frame.flow, frame.total)
        elif sender.ready:
            sender.settle(frame.number, Cause.FORWARDED)


def _check_group(group: str, *names: str) -> None:
    if not _GROUP_ID.fullmatch(group) or any(len(name) > _MAX_NAME for name in names):
        raise ProtocolError(f"it named a group {quoted(group)}, which is no store id")


def check_name(name: Destination, *, composite: bool = False) -> None:
    """What `parse_destination` would trim is allowed, since an MQTT topic may end in a space."""
    parse_destination(name)
    parts = members(name)
    if not all(part.startswith(KINDS) for part in parts) or (len(parts) > 1 and not composite):
        raise ProtocolError(f"it named the destination {quoted(name)}, which is unusable")


def _check_terms(terms: bridge.Terms) -> None:
    for pattern in terms.include + terms.exclude + terms.always:
        check_name(pattern)


def _check_advert(advert: bridge.Advert) -> None:
    _check_group(advert.origin, advert.name)
    if not all(0 <= part < 2**62 for part in advert.version):
        raise ProtocolError("it sent news of the network with an impossible version")
    for edge in advert.edges or ():
        _check_group(edge.to)
        _check_terms(edge.terms)
    for want, count in advert.wants:
        check_name(want.pattern)
        fits = (want.interest is Interest.OWNER) == is_temporary(want.pattern) and (
            want.interest is Interest.OWNER
            or (want.interest is Interest.CONSUMER) != is_topic(want.pattern)
        )
        if count < 0 or not fits:
            raise ProtocolError(f"it advertised an impossible demand for {quoted(want.pattern)}")
