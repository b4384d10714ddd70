"""Serves Spark's drivers and executors: cursors, browsing and staged writes."""

import json
from typing import Final

from batonmq.core.broker import Broker
from batonmq.core.browsing import browse, survey
from batonmq.core.claims import Claims
from batonmq.core.proof import prove_mastery
from batonmq.core.session import Session
from batonmq.core.staging import Staging, part_key
from batonmq.model.destination import Destination, parse_destination
from batonmq.model.errors import ProtocolError, Refused, quoted
from batonmq.model.message import DEFAULT_PRIORITY, BodyKind, Encoding, Message
from batonmq.model.values import MAX_VALUE_DEPTH, Value
from batonmq.protocols.base import Peer
from batonmq.wire.link import spark as wire
from batonmq.wire.link.framing import Failure, Frame, Ping, encode_frame
from batonmq.wire.openwire.body import encode_body

_BEAT: Final = encode_frame(Ping())
_BEAT_SECONDS: Final = 2.0
_KINDS: Final = {kind.name.lower(): kind for kind in BodyKind}
_STRUCTURED: Final = {BodyKind.MAP: dict, BodyKind.STREAM: list}


def resume_spark(broker: Broker) -> None:
    """Take back what cursors hold, and go on publishing. Call it before any dispatch."""
    broker.shared(Claims)
    broker.shared(Staging)


class SparkService:
    decoder = wire.REQUESTS

    def __init__(self, session: Session, peer: Peer) -> None:
        self._session, self._peer = session, peer
        self._claims = session.broker.shared(Claims)
        self._staging = session.broker.shared(Staging)
        self._answering = False
        peer.keep_alive(_BEAT, _BEAT_SECONDS, 0)

    def handle(self, frame: Frame) -> None:
        if self._answering:  # Or requests alone could fill memory with replies.
            raise ProtocolError("a request came before the last was answered; upgrade the caller")
        self._answering = True
        try:
            self._answer(frame)
        except Refused:
            prove_mastery(self._session.broker)  # It ends the query, and may tell it to start anew.
            raise

    def _answer(self, frame: Frame) -> None:
        session, claims, reply = self._session, self._claims, self._reply
        match frame:
            case wire.Attach():
                reply(claims.attach(session, frame))
            case wire.Claim():
                reply(claims.claim(session, frame))
            case wire.Plan():
                reply(claims.plan(session, frame))
            case wire.Release():
                reply(claims.release(session, frame))
            case wire.Fetch():
                claims.fetch(session, frame, reply)
            case wire.Newest():
                reply(wire.Newest(session.broker.state.last_number))
            case wire.Survey():
                reply(survey(session, parse_destination(frame.destination)))
            case wire.Browse():
                browse(session, frame, reply)
            case wire.Stage():
                key, messages = part_key(frame.stage, frame.part), _messages_of(frame.rows)
                self._staging.stage(session, key, frame.write, messages, self._done)
            case wire.Publish():
                self._staging.publish(session, frame, self._done)
            case wire.Discard():
                self._staging.discard(session, frame.stages)
                reply(wire.Done())

    def closed(self) -> None:
        """Nothing belongs to a connection."""

    def _reply(self, frame: Frame) -> None:
        self._answering = False
        self._peer.write(encode_frame(frame))

    def _done(self, _: object, refusal: Refused | None) -> None:
        self._reply(wire.Done() if refusal is None else Failure.of(refusal))
        if refusal is not None:
            self._peer.close()


def _messages_of(rows: list[wire.Row]) -> list[Message]:
    parsed = {name: parse_destination(name) for name in {row.destination for row in rows}}
    return [_message_of(row, parsed[row.destination]) for row in rows]


def _message_of(row: wire.Row, destination: Destination) -> Message:
    if (kind := _KINDS.get(row.body_type)) is None:
        raise Refused(f"bodyType is {quoted(row.body_type)}; use one of {', '.join(_KINDS)}")
    if row.properties:
        _check_value(row.properties, 0)
    message = Message(
        destination,
        row.body,
        kind,
        persistent=True,
        properties=row.properties,
        expires=row.expires or 0,
        priority=DEFAULT_PRIORITY if row.priority is None else row.priority,
        correlation_id=row.correlation_id,
        reply_to=parse_destination(row.reply_to) if row.reply_to else None,
        type=row.type,
        content_type=row.content_type,
        group=row.group,
    )
    if kind in _STRUCTURED:
        try:
            content = json.loads(row.body or b"")
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, _STRUCTURED[kind]):
            raise Refused(f"a value is not the JSON of a {row.body_type}; fix it or its bodyType")
        _check_value(content, 0)
        message.body, message.encoding = encode_body(content)[1], Encoding.OPENWIRE
    return message


def _check_value(value: Value, depth: int) -> None:
    """Every protocol must be able to deliver it."""
    if isinstance(value, dict):
        fits = all(isinstance(key, str) for key in value)
    elif isinstance(value, int):
        fits = -(2**63) <= value < 2**63
    else:
        fits = value is None or isinstance(value, str | float | bytes | list)
    if not fits or depth >= MAX_VALUE_DEPTH:
        raise Refused(f"{quoted(value)} cannot go into a message; use text and 64-bit numbers")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_value(item, depth + 1)
