"""Wills, kept in the journal so that a client that dies with the master is still announced."""

import logging
from functools import partial
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.core.timers import Timer
from batonmq.model.errors import Refused, quoted
from batonmq.model.message import Message
from batonmq.protocols.mqtt.messages import native_of
from batonmq.protocols.mqtt.retained import Retained
from batonmq.protocols.mqtt.stored import pack, unpack

log = logging.getLogger(__name__)

MIN_GRACE: Final = 10  # Seconds that a client has to find the new master.
DEFAULT_GRACE: Final = 90  # For a client with no keep-alive.

_TABLE: Final = "mqtt.wills"


class Will(Struct, array_like=True):
    message: Message  # As if sent at time 1, so that `expires` counts from its publication.
    user: User
    delay: int  # Seconds.
    keep_alive: int
    due: int = 0  # Set once its client has gone.


class Wills:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._retained = broker.shared(Retained)
        self._timers: dict[str, Timer] = {}
        for client_id, stored in broker.log.notes(_TABLE).items():
            will = unpack(stored, Will)
            grace = max(1.5 * will.keep_alive or DEFAULT_GRACE, MIN_GRACE, will.delay)
            self._publish_after(client_id, (will.due - broker.now) / 1000 if will.due else grace)

    def set(self, client_id: str, will: Will | None) -> None:
        """Replace or withdraw a client's will."""
        if timer := self._timers.pop(client_id, None):
            timer.cancel()
        self._broker.log.note(_TABLE, client_id, None if will is None else pack(will))

    def client_lost(self, client_id: str, session_expiry: int) -> None:
        """Publish after the will's delay, or when the session ends if that is sooner."""
        if (will := self._will_of(client_id)) is None:
            return
        if delay := min(will.delay, session_expiry):
            self.set(client_id, replace(will, due=self._broker.now + 1000 * delay))
            self._publish_after(client_id, delay)
        else:
            self._publish(client_id)

    def session_discarded(self, client_id: str) -> None:
        """A delayed will waits no longer. A client that only lost its master has not died."""
        if (will := self._will_of(client_id)) is not None and will.due:
            self._publish(client_id)

    def _will_of(self, client_id: str) -> Will | None:
        stored = self._broker.log.notes(_TABLE).get(client_id)
        return None if stored is None else unpack(stored, Will)

    def _publish_after(self, client_id: str, seconds: float) -> None:
        publish = partial(self._publish, client_id)
        self._timers[client_id] = self._broker.timers.after(seconds, publish)

    def _publish(self, client_id: str) -> None:
        broker, will = self._broker, self._will_of(client_id)
        assert will is not None
        self.set(client_id, None)
        message = will.message
        message.id, message.timestamp = "", 0
        if message.expires:
            message.expires += broker.now - 1
        broker.stamp(message)
        try:
            route = broker.destinations.route(message.destination, will.user)
            broker.publish(message, route, client_id)
            if native_of(message).retain:
                self._retained.check_room(message)
                self._retained.keep(message)
        except Refused as refusal:
            log.warning("the will of MQTT client %s failed: %s", quoted(client_id), refusal)
