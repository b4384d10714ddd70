"""A client that has logged in: joins its connection to its session."""

from typing import Final

from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.core.schedule import check_schedule, is_scheduled
from batonmq.model.destination import MAX_NAME_LENGTH
from batonmq.model.errors import BatonError, InvalidClientId, InvalidDestination, Refused
from batonmq.protocols.base import Peer
from batonmq.protocols.mqtt.inbox import MAX_ALIASES, RECEIVE_MAXIMUM, Inbox
from batonmq.protocols.mqtt.messages import to_message
from batonmq.protocols.mqtt.outbox import Outbox
from batonmq.protocols.mqtt.replies import Replies, reason_for
from batonmq.protocols.mqtt.sessions import NEVER, Sessions
from batonmq.protocols.mqtt.topics import is_shared, pattern_of
from batonmq.protocols.mqtt.wills import Will, Wills
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import (
    MAX_REMAINING_LENGTH,
    V5,
    V31,
    Ack,
    Connack,
    Connect,
    Filter,
    Kind,
    MqttError,
    Packet,
    Properties,
    Reason,
    Results,
    Signal,
    Subscribe,
    Unsubscribe,
)
from batonmq.wire.mqtt.writer import encode

_PINGRESP: Final = encode(Signal(Kind.PINGRESP), V5)


class ConnectedClient:
    def __init__(
        self, broker: Broker, peer: Peer, replies: Replies, connect: Connect, user: User
    ) -> None:
        """Answers the CONNECT, or raises `Refused` with no session opened."""
        self._broker, self._peer, self._replies = broker, peer, replies
        self._sessions, self._wills = broker.shared(Sessions), broker.shared(Wills)
        self._parting_reason: Reason | None = None
        client_id = connect.client_id or f"{broker.id}:{broker.next_tag()}"
        if len(client_id) > MAX_NAME_LENGTH or not client_id.isprintable():
            raise InvalidClientId(f"use at most {MAX_NAME_LENGTH} printable characters as an id")
        will = _will_of(connect, broker, user)
        self._sessions.make_way(client_id, user)
        self.session = broker.connect(peer, user, client_id, take_over=True)
        self.session.check_rights = self._check_rights

        expiry = connect.properties.get(Property.SESSION_EXPIRY, 0)
        if connect.version != V5 and not connect.clean:
            expiry = NEVER
        self._state, present = self._sessions.open(client_id, user, connect.clean, expiry)
        self._state.displace = self._displace
        self._wills.set(client_id, will)
        replies.send(Connack(present and connect.version != V31, 0, self._terms(connect)))
        self.inbox = Inbox(peer, self.session, self._state, replies, self._hang_up)
        self._outbox = Outbox(peer, self.session, self._state, connect)
        self._outbox.resume()

    def handle(self, packet: Packet) -> None:
        if type(packet) is Ack:
            if packet.kind is Kind.PUBREL:
                self.inbox.release(packet.packet_id)
            else:
                self._outbox.settle(packet)
            return
        match packet:
            case Subscribe():
                self._subscribe(packet)
            case Unsubscribe():
                self._unsubscribe(packet)
            case Signal(Kind.PINGREQ):
                self._peer.beat(_PINGRESP)
            case Signal(Kind.DISCONNECT):
                self._disconnect(packet)
            case _:
                name = packet.kind.name if hasattr(packet, "kind") else type(packet).__name__
                raise MqttError(
                    f"a connected client may not send {name.upper()}", Reason.PROTOCOL_ERROR
                )

    def last_words(self, error: BatonError) -> None:
        if self._replies.version == V5:
            reason = self._parting_reason or reason_for(error)
            self._replies.send(Signal(Kind.DISCONNECT, reason), error)

    def close(self) -> None:
        self._outbox.close()
        self._sessions.leave(self._state)

    def _terms(self, connect: Connect) -> Properties:
        size = min(self._peer.listener.max_frame_size, MAX_REMAINING_LENGTH)
        terms: Properties = {
            Property.RECEIVE_MAXIMUM: RECEIVE_MAXIMUM,
            Property.MAXIMUM_PACKET_SIZE: size,
            Property.TOPIC_ALIAS_MAXIMUM: MAX_ALIASES,
        }
        if not connect.client_id:
            terms[Property.ASSIGNED_CLIENT_ID] = self._state.client_id
        return terms

    def _subscribe(self, packet: Subscribe) -> None:
        identifiers = packet.properties.get(Property.SUBSCRIPTION_IDS, [])
        if len(identifiers) > 1 or 0 in identifiers:
            raise MqttError("give one subscription identifier, above 0", Reason.PROTOCOL_ERROR)
        if any(each.no_local and is_shared(each.text) for each in packet.filters):
            raise MqttError("a shared subscription cannot be No Local", Reason.PROTOCOL_ERROR)
        results, why = Results(Kind.SUBACK, packet.packet_id, []), None
        for wanted in packet.filters:
            try:
                results.reasons.append(self._add(wanted, sum(identifiers)))
            except Refused as refusal:
                results.reasons.append(self._failure_code(why := refusal))
        self._follow_subscriptions()
        if why is not None and self._replies.version == V31:  # Its SUBACK cannot refuse.
            raise why
        self._replies.send(results, why)

    def _add(self, wanted: Filter, identifier: int) -> int:
        self._broker.access.check(self.session.user, "read", pattern_of(wanted.text))
        return self._state.subscriptions.add(wanted, identifier)

    def _failure_code(self, refusal: Refused) -> Reason:
        if self._replies.version != V5:
            return Reason.UNSPECIFIED_ERROR
        invalid = isinstance(refusal, InvalidDestination)
        return Reason.INVALID_TOPIC_FILTER if invalid else reason_for(refusal)

    def _unsubscribe(self, packet: Unsubscribe) -> None:
        remove = self._state.subscriptions.remove
        reasons = [0 if remove(text) else Reason.NO_SUBSCRIPTION for text in packet.filters]
        self._follow_subscriptions()
        self._replies.send(Results(Kind.UNSUBACK, packet.packet_id, reasons))

    def _follow_subscriptions(self) -> None:
        self._state.subscriptions.refresh()
        self._outbox.follow_subscriptions()

    def _disconnect(self, packet: Signal) -> None:
        expiry = packet.properties.get(Property.SESSION_EXPIRY, self._state.expiry)
        if expiry and not self._state.expiry:
            raise MqttError(
                "a session that began with no expiry interval cannot be given one",
                Reason.PROTOCOL_ERROR,
            )
        self._state.expiry = expiry
        if packet.reason == Reason.SUCCESS:
            self._wills.set(self._state.client_id, None)
        self.session.held.when_empty(self._peer.close)

    def _check_rights(self) -> None:
        try:
            for text in self._state.subscriptions.by_text:
                self._broker.access.check(self.session.user, "read", pattern_of(text))
        except Refused:
            self._parting_reason = Reason.NOT_AUTHORIZED
            raise

    def _displace(self) -> None:
        self._parting_reason = Reason.SESSION_TAKEN_OVER
        self._peer.drop("its client id has connected again")

    def _hang_up(self, refusal: Refused) -> None:
        self._parting_reason = reason_for(refusal)
        self._peer.drop(str(refusal))


def _will_of(connect: Connect, broker: Broker, user: User) -> Will | None:
    """Checked now, since nobody will be there to hear of a refusal later."""
    if connect.will is None:
        return None
    message = to_message(connect.will, now=1)
    message.user = user.name
    broker.destinations.route(message.destination, user)
    if is_scheduled(message):
        check_schedule(message, broker.now)
    delay = connect.will.properties.get(Property.WILL_DELAY, 0)
    return Will(message, user, delay, connect.keep_alive)
