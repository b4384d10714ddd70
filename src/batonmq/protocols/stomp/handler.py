"""Acts on one connection's STOMP frames.

A refused frame gets an ERROR and the connection goes on, as on ActiveMQ. A frame that breaks the
protocol ends it.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

from batonmq import __version__
from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.core.consumer import Delivery
from batonmq.core.identities import digest_of
from batonmq.core.session import Session
from batonmq.core.transaction import Transaction
from batonmq.model.errors import (
    BatonError,
    NotAllowed,
    ProtocolError,
    Refused,
    UnknownTransaction,
    quoted,
)
from batonmq.model.message import DUPLICATE_ID, SEND_ID
from batonmq.protocols.base import LOGIN_BYTES, Handler, Peer
from batonmq.protocols.stomp.messages import read_message, required
from batonmq.protocols.stomp.names import Names
from batonmq.protocols.stomp.subscription import Subscription, durable_name
from batonmq.wire.stomp import FrameReader, encode_frame, escape

_VERSIONS: Final = ("1.2", "1.1", "1.0")
_MIN_BEAT_MS: Final = 100
_MAX_ID_LENGTH: Final = 1024

Headers = dict[str, str]


class StompHandler(Handler):
    def __init__(self, broker: Broker, peer: Peer) -> None:
        super().__init__(broker, peer)
        self._reader = FrameReader(min(LOGIN_BYTES, peer.listener.max_frame_size))
        self._connected: _Connected | None = None
        self._receipt: str | None = None  # Of the frame being handled.

    def feed(self, data: bytes) -> None:
        reader, peer = self._reader, self.peer
        reader.feed(data)
        while peer.reading and (frame := reader.next_frame()) is not None:
            command, headers, body = frame
            receipt = self._receipt = headers.pop("receipt", None)
            if self._connected is not None:
                self._connected.handle(command, headers, body, receipt)
            elif command in ("CONNECT", "STOMP"):
                self._agree_version(headers)
                then = partial(self._logged_in, headers, _heart_beat(headers))
                peer.login(headers.get("login"), headers.get("passcode"), then)
            else:
                raise ProtocolError(f"{quoted(command)} came before CONNECT; connect first")
            self._receipt = None

    def last_words(self, error: BatonError) -> None:
        offer = {"version": ",".join(_VERSIONS)} if self._connected is None else None
        self.peer.write(_error_frame(error, self._receipt, self._reader.version, offer))

    def _agree_version(self, headers: Headers) -> None:
        offered = [each.strip() for each in headers.get("accept-version", "1.0").split(",")]
        version = next((each for each in _VERSIONS if each in offered), None)
        if version is None:
            raise ProtocolError(f"no common STOMP version; offer one of {','.join(_VERSIONS)}")
        self._reader.version = version

    def _logged_in(self, headers: Headers, beats: tuple[int, int], user: User | NotAllowed) -> None:
        if isinstance(user, NotAllowed):
            raise user
        peer, version = self.peer, self._reader.version
        self.session = self.broker.connect(
            peer, user, headers.get("client-id") or None, token=headers.get("batonmq-token")
        )
        self._connected = _Connected(self.session, peer, version)
        self._reader.max_frame_size = peer.listener.max_frame_size
        expect, send = beats
        reply = {
            "version": version,
            "server": f"batonmq/{__version__}",
            "session": self.session.sender,
            "heart-beat": f"{send},{expect}",
            "batonmq-max-frame-size": str(peer.listener.max_frame_size),
        }
        peer.write(encode_frame("CONNECTED", reply))
        peer.keep_alive(b"\n", send / 1000, expect / 1000)


class _Connected:
    def __init__(self, session: Session, peer: Peer, version: str) -> None:
        self._session, self._peer, self._version = session, peer, version
        self._names = Names(session, version)
        self._by_id: dict[str, Subscription] = {}
        self._by_key: dict[str, Subscription] = {}
        self._transactions: dict[str, Transaction] = {}
        self._leaving = False
        self._at_once: dict[str, Callable[[Headers], None]] = {
            "ACK": self._ack,
            "NACK": self._nack,
            "SUBSCRIBE": self._subscribe,
            "UNSUBSCRIBE": self._unsubscribe,
            "BEGIN": self._begin,
            "ABORT": self._abort,
        }

    def handle(self, command: str, headers: Headers, body: bytes, receipt: str | None) -> None:
        if self._leaving:
            return
        try:
            if command == "SEND":
                self._send(headers, body, receipt)
            elif (action := self._at_once.get(command)) is not None:
                action(headers)
                if receipt is not None:
                    self._reply(receipt, None)
            elif command == "COMMIT":
                self._commit(headers, receipt)
            elif command == "DISCONNECT":
                self._leaving = True
                self._session.held.when_empty(partial(self._disconnect, receipt))
            else:
                raise ProtocolError(
                    f"{quoted(command)} is not a command that a client may send now"
                )
        except Refused as refusal:
            self._reply(receipt, refusal)

    def _reply(self, receipt: str | None, refusal: Refused | None) -> None:
        if refusal is not None:
            self._peer.write(_error_frame(refusal, receipt, self._version))
        elif receipt is not None:
            frame = f"RECEIPT\nreceipt-id:{escape(receipt, self._version)}\n\n\0\n"
            self._peer.write(frame.encode())

    def _send(self, headers: Headers, body: bytes, receipt: str | None) -> None:
        send_id = headers.pop(SEND_ID, None)
        if "transaction" not in headers:
            identity = None if send_id is None else digest_of("send", send_id)
            message = read_message(headers, body, self._names)
            self._session.send(message, self._reply, receipt, identity)
            return
        transaction = self._transaction(headers)
        with transaction.failing_on_refusal():
            transaction.send(read_message(headers, body, self._names))
        self._reply(receipt, None)

    def _subscribe(self, headers: Headers) -> None:
        name = self._subscription_name(headers)
        if name in self._by_id:
            raise Refused(f"subscription {quoted(name)} already exists; give each its own id")
        subscription = Subscription(self._session, self._peer, self._names, self._version, headers)
        self._by_id[name] = self._by_key[subscription.key] = subscription

    def _unsubscribe(self, headers: Headers) -> None:
        durable = durable_name(headers)
        name = self._subscription_name(headers) if durable is None else headers.get("id", "")
        if (subscription := self._by_id.pop(name, None)) is not None:
            del self._by_key[subscription.key]
            subscription.close(headers.get("batonmq-seen"))
        elif durable is None:
            raise Refused(f"there is no subscription {quoted(name)}; use the id it was made with")
        if durable is not None:
            self._session.broker.subscriptions.remove_durable(self._session, durable)

    def _subscription_name(self, headers: Headers) -> str:
        by_destination = self._version == "1.0" and "id" not in headers
        return _short(headers, "destination" if by_destination else "id")

    def _ack(self, headers: Headers) -> None:
        if "transaction" in headers:
            transaction = self._transaction(headers)
            with transaction.failing_on_refusal():
                subscription, deliveries = self._settled_by(headers)
            transaction.acknowledge(subscription.consumer, deliveries)
        else:
            subscription, deliveries = self._settled_by(headers)
            subscription.consumer.acknowledge(deliveries)
        subscription.refill()

    def _nack(self, headers: Headers) -> None:
        reason = "its consumer rejected it with NACK"
        if "transaction" in headers:
            transaction = self._transaction(headers)
            with transaction.failing_on_refusal():
                subscription, deliveries = self._settled_by(headers)
            transaction.reject(subscription.consumer, deliveries[-1:], reason)
        else:
            subscription, deliveries = self._settled_by(headers)
            subscription.consumer.reject(deliveries[-1:], reason)
        subscription.refill()

    def _settled_by(self, headers: Headers) -> tuple[Subscription, list[Delivery]]:
        ack = headers.get("id") or required(headers, "message-id")
        key, _, tag = ack.rpartition("-")
        if (subscription := self._by_key.get(key)) and tag.isdecimal() and len(tag) < 20:
            if subscription.settles_itself:
                return subscription, []
            if delivery := subscription.consumer.unacked.get(int(tag)):
                return subscription, subscription.covered_by(delivery)
        named = self._by_id.get(headers.get("subscription", ""))
        candidates = [named] if named else list(self._by_id.values())
        message_id = headers.get("message-id", ack)
        for subscription in candidates:
            for delivery in subscription.consumer.unacked.values():
                if delivery.message_id == message_id and not subscription.settles_itself:
                    return subscription, subscription.covered_by(delivery)
        if candidates and all(each.settles_itself for each in candidates):
            return candidates[0], []
        raise Refused(
            f"{quoted(ack)} is not an unacknowledged message of this connection; "
            "acknowledge each once, on the connection that delivered it"
        )

    def _begin(self, headers: Headers) -> None:
        name = _short(headers, "transaction")
        if name in self._transactions:
            raise Refused(f"transaction {quoted(name)} has already begun; commit or abort it first")
        self._transactions[name] = self._session.begin()

    def _commit(self, headers: Headers, receipt: str | None) -> None:
        duplicate_id = headers.get(DUPLICATE_ID)
        identity = None if duplicate_id is None else digest_of("commit", duplicate_id)
        begun = required(headers, "transaction") in self._transactions
        if not begun and identity is not None and identity in self._session.broker.state.identities:
            self._reply(receipt, None)  # A client asks what became of a commit it lost track of.
            return
        transaction = self._transaction(headers)
        del self._transactions[headers["transaction"]]
        self._session.commit(transaction, self._committed, receipt, identity)

    def _committed(self, receipt: str | None, refusal: Refused | None) -> None:
        if refusal is not None:
            self._refill_all()
        self._reply(receipt, refusal)

    def _abort(self, headers: Headers) -> None:
        self._transaction(headers).rollback()
        del self._transactions[headers["transaction"]]
        self._refill_all()

    def _refill_all(self) -> None:
        for subscription in self._by_id.values():
            subscription.refill()

    def _transaction(self, headers: Headers) -> Transaction:
        name = required(headers, "transaction")
        if name not in self._transactions:
            raise UnknownTransaction(f"transaction {quoted(name)} is not open; send BEGIN first")
        return self._transactions[name]

    def _disconnect(self, receipt: str | None) -> None:
        for subscription in self._by_id.values():
            subscription.close()
        self._reply(receipt, None)
        for transaction in self._transactions.values():
            transaction.rollback()
        if self._session.transactions:  # What is left acknowledges deliveries once they are sent.
            self._peer.when_sent(self._peer.close)
        else:
            self._peer.close()


def _short(headers: Headers, name: str) -> str:
    value = required(headers, name)
    if len(value) > _MAX_ID_LENGTH:
        raise Refused(f"header {name} is too long; use at most {_MAX_ID_LENGTH} characters")
    return value


def _heart_beat(headers: Headers) -> tuple[int, int]:
    """Milliseconds between the client's beats, and between ours."""
    text = headers.get("heart-beat", "0,0")
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != 2 or not all(part.isdecimal() and len(part) < 12 for part in parts):
        raise ProtocolError(f"heart-beat is {quoted(text)}; give two numbers, such as 5000,5000")
    theirs, ours = (int(part) and max(int(part), _MIN_BEAT_MS) for part in parts)
    return theirs, ours


def _error_frame(
    error: BatonError, receipt: str | None, version: str, more: Headers | None = None
) -> bytes:
    body = str(error).encode(errors="replace")
    kinds = (kind for kind in type(error).__mro__ if kind.__module__ == BatonError.__module__)
    headers = {
        "message": body.decode(),
        "batonmq-error": next(kinds).__name__,
        "content-type": "text/plain",
        "content-length": str(len(body)),
    }
    if receipt is not None:
        headers["receipt-id"] = receipt
    return encode_frame("ERROR", headers | (more or {}), body, version)
