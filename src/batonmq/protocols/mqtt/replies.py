"""Answers to a client, with as much of a refusal's reason as its version and limits allow."""

from typing import Final

from batonmq.model.errors import (
    BatonError,
    InvalidClientId,
    InvalidDestination,
    NoRoom,
    NotAllowed,
    Silent,
)
from batonmq.protocols.base import Peer
from batonmq.protocols.mqtt.messages import InvalidPayload
from batonmq.wire.mqtt.fields import Property
from batonmq.wire.mqtt.packets import (
    V5,
    V311,
    Ack,
    Connack,
    Connect,
    MqttError,
    Reason,
    Results,
    Signal,
)
from batonmq.wire.mqtt.writer import encode

_REASONS: Final = (
    (NotAllowed, Reason.NOT_AUTHORIZED),
    (NoRoom, Reason.QUOTA_EXCEEDED),
    (InvalidDestination, Reason.INVALID_TOPIC_NAME),
    (InvalidClientId, Reason.INVALID_CLIENT_ID),
    (InvalidPayload, Reason.INVALID_PAYLOAD_FORMAT),
    (Silent, Reason.KEEP_ALIVE_TIMEOUT),
)
# Before version 5. For any other reason, the connection just closes.
_RETURN_CODES: Final = {
    Reason.UNSUPPORTED_VERSION: 1,
    Reason.INVALID_CLIENT_ID: 2,
    Reason.QUOTA_EXCEEDED: 3,
    Reason.BAD_LOGIN: 4,
    Reason.NOT_AUTHORIZED: 5,
}


def reason_for(error: BatonError) -> Reason:
    if isinstance(error, MqttError):
        return error.reason
    reasons = (reason for kind, reason in _REASONS if isinstance(error, kind))
    return next(reasons, Reason.UNSPECIFIED_ERROR)


class Replies:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.version = V311
        self.max_size = 2**32  # Of a packet that the client will take.
        self._explain_acks = True

    def agree(self, connect: Connect) -> None:
        self.version = connect.version
        self.max_size = connect.properties.get(Property.MAXIMUM_PACKET_SIZE, self.max_size)
        self._explain_acks = connect.properties.get(Property.REQUEST_PROBLEM_INFORMATION) != 0

    def send(self, packet: Ack | Connack | Results | Signal, why: BatonError | None = None) -> None:
        data = encode(packet, self.version)
        if why is not None and (self._explain_acks or isinstance(packet, (Connack, Signal))):
            packet.properties[Property.REASON_STRING] = str(why)
            explained = encode(packet, self.version)
            if len(explained) <= self.max_size:
                data = explained
        self._peer.write(data)

    def refuse_connection(self, error: BatonError) -> None:
        reason = reason_for(error)
        if self.version == V5:
            self.send(Connack(False, reason), error)
        elif reason in _RETURN_CODES:
            self.send(Connack(False, _RETURN_CODES[reason]))
