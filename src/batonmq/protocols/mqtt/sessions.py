"""What a client id owns between connections. A session that may outlive one is journaled."""

import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Final

from msgspec import Struct

from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.core.timers import Timer
from batonmq.model.errors import InUse, InvalidClientId, NoRoom, quoted
from batonmq.protocols.mqtt import subscriptions
from batonmq.protocols.mqtt.shares import Shares
from batonmq.protocols.mqtt.stored import key_for, pack, split_key, unpack
from batonmq.protocols.mqtt.subscriptions import Subscription, Subscriptions
from batonmq.protocols.mqtt.topics import pattern_of
from batonmq.protocols.mqtt.wills import Wills

log = logging.getLogger(__name__)

NEVER: Final = 0xFFFF_FFFF  # As a session's expiry.
MAX_SESSIONS: Final = 100_000

_SESSIONS: Final = "mqtt.sessions"
_RECEIVED: Final = "mqtt.received"
_SENT: Final = "mqtt.sent"


class _Header(Struct, array_like=True):
    owner: str | None
    expiry: int  # Seconds.
    ends: int = 0  # Set when its client leaves.


class Exchanges:
    """Unfinished QoS 2 exchanges in one direction: a number for each packet identifier."""

    def __init__(self, broker: Broker, table: str | None, client_id: str) -> None:
        self.numbers: dict[int, int] = {}  # For reading only.
        self._log = broker.log
        self._table = table
        self._client_id = client_id

    def begin(self, packet_id: int, number: int = 0) -> None:
        self.numbers[packet_id] = number
        if self._table:
            self._log.note(self._table, key_for(self._client_id, packet_id), pack(number))

    def finish(self, packet_id: int) -> bool:
        if self._table:
            self._log.note(self._table, key_for(self._client_id, packet_id), None)
        return self.numbers.pop(packet_id, None) is not None


class MqttSession:
    def __init__(self, broker: Broker, client_id: str, owner: str | None, expiry: int) -> None:
        self.client_id = client_id
        self.owner = owner
        self.expiry = expiry
        self.stored = stored = expiry > 0
        self.subscriptions = Subscriptions(broker, client_id, stored)
        # From the client, until PUBREL.
        self.received = Exchanges(broker, _RECEIVED if stored else None, client_id)
        # To the client, until PUBCOMP. Once that message has left the queue, PUBREC has come.
        self.sent = Exchanges(broker, _SENT if stored else None, client_id)
        self.displace: Callable[[], None] | None = None  # Ends its present connection.
        self.timer: Timer | None = None


class Sessions:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._wills = broker.shared(Wills)
        self._sessions: dict[str, MqttSession] = {}
        broker.shared(Shares)
        self._restore()

    def make_way(self, client_id: str, user: User) -> None:
        """End the connection that has this client id, or refuse if it is not for `user`."""
        session = self._sessions.get(client_id)
        if session is None:
            if len(self._sessions) >= MAX_SESSIONS:
                raise NoRoom(f"the broker has {MAX_SESSIONS} MQTT sessions; end some unused ones")
            return
        if session.owner != user.name and (session.displace or self._forbidden(session, user)):
            raise InvalidClientId(
                f"client id {quoted(client_id)} belongs to another user; give each client its own"
            )
        if session.displace:
            session.displace()

    def open(
        self, client_id: str, user: User, clean: bool, expiry: int
    ) -> tuple[MqttSession, bool]:
        """The client's session, and whether it was there already."""
        if clean and client_id in self._sessions:
            self._end(self._sessions[client_id])
            self._wills.session_discarded(client_id)
        present = client_id in self._sessions
        if not present:
            self._sessions[client_id] = MqttSession(self._broker, client_id, user.name, expiry)
        session = self._sessions[client_id]
        if session.timer:
            session.timer.cancel()
        session.owner, session.expiry = user.name, expiry
        self._save(session)
        for text in self._forbidden(session, user):
            log.warning(
                "MQTT client %s may no longer read %s, and is unsubscribed",
                *map(quoted, (client_id, text)),
            )
            session.subscriptions.remove(text)
        session.subscriptions.online = True
        session.subscriptions.refresh()
        return session, present

    def leave(self, session: MqttSession) -> None:
        session.displace, session.subscriptions.online = None, False
        self._wills.client_lost(session.client_id, session.expiry)
        self._end_after(session, session.expiry)

    def discard(self, client_id: str) -> None:
        """For an operator: end a session whose client is not coming back."""
        if (session := self._sessions.get(client_id)) is None:
            return
        if session.displace:
            raise InUse(f"MQTT client {quoted(client_id)} is connected; stop it first")
        self._end(session)
        self._wills.session_discarded(client_id)

    def _forbidden(self, session: MqttSession, user: User) -> list[str]:
        allows, texts = self._broker.access.allows, session.subscriptions.by_text
        return [text for text in texts if not allows(user, "read", pattern_of(text))]

    def _end_after(self, session: MqttSession, seconds: float) -> None:
        if seconds <= 0:
            self._end(session)
        elif session.expiry == NEVER:
            self._save(session)
        else:
            self._save(session, ends=self._broker.now + round(1000 * seconds))
            session.timer = self._broker.timers.after(seconds, partial(self._end, session))

    def _end(self, session: MqttSession) -> None:
        if session.timer:
            session.timer.cancel()
        session.subscriptions.clear()
        for exchanges in (session.received, session.sent):
            for packet_id in list(exchanges.numbers):
                exchanges.finish(packet_id)
        self._broker.log.note(_SESSIONS, session.client_id, None)
        del self._sessions[session.client_id]

    def _save(self, session: MqttSession, ends: int = 0) -> None:
        if session.stored:
            header = _Header(session.owner, session.expiry, ends)
            self._broker.log.note(_SESSIONS, session.client_id, pack(header))

    def _restore(self) -> None:
        broker = self._broker
        headers = {key: unpack(v, _Header) for key, v in broker.log.notes(_SESSIONS).items()}
        subscribed, received, sent = map(self._by_client, (subscriptions.TABLE, _RECEIVED, _SENT))
        for client_id, header in headers.items():
            session = MqttSession(broker, client_id, header.owner, NEVER)
            session.expiry = header.expiry
            session.subscriptions.restore(
                [unpack(each, Subscription) for each in subscribed[client_id].values()]
            )
            for exchanges, notes in ((session.received, received), (session.sent, sent)):
                exchanges.numbers = {int(k): unpack(v, int) for k, v in notes[client_id].items()}
            self._sessions[client_id] = session
        for client_id, header in headers.items():
            left = (header.ends - broker.now) / 1000 if header.ends else header.expiry
            self._end_after(self._sessions[client_id], left)

    def _by_client(self, table: str) -> dict[str, dict[str, bytes]]:
        found: dict[str, dict[str, bytes]] = defaultdict(dict)
        for key, value in self._broker.log.notes(table).items():
            client_id, item = split_key(key)
            found[client_id][item] = value
        return found
