"""What a protocol handler is, and what it may ask of its connection.

A handler turns bytes into calls on a `Session`, and deliveries into bytes. It writes each reply
straight away: the connection holds it until everything done before it is durable.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final, Protocol

from batonmq.config.listeners import Listener
from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.core.session import Client, Session
from batonmq.model.errors import BatonError, NotAllowed

# Until `Handler.session` is set, a client may take this long and send this much.
LOGIN_SECONDS: Final = 30.0
LOGIN_BYTES: Final = 128 * 1024


class Peer(Client, Protocol):
    @property
    def address(self) -> str: ...

    @property
    def listener(self) -> Listener: ...

    @property
    def reading(self) -> bool:
        """False in a login, while giving way, and once closing. Stop taking frames when it is."""

    def write(self, data: bytes) -> None:
        """Sent in order, once all that the core has done so far is durable."""

    def when_sent(self, then: Callable[[], None]) -> None:
        """Call `then` once all that was written so far has gone to the socket, if it ever does."""

    def close(self) -> None:
        """Send what was written, then hang up. The handler's `closed` runs before this returns."""

    def keep_alive(self, beat: bytes, send_every: float, expect_every: float) -> None:
        """Send `beat` after that many quiet seconds, and drop a silent client. 0 is never."""

    def beat(self, data: bytes) -> None:
        """Send a whole frame that confirms nothing, such as a ping's answer, ahead of commits."""

    def login(
        self, name: str | None, password: str | None, then: Callable[[User | NotAllowed], None]
    ) -> None:
        """Check a login off the loop. `then` comes later, followed by `Handler.feed(b"")`."""


class Handler(ABC):
    def __init__(self, broker: Broker, peer: Peer) -> None:
        self.broker = broker
        self.peer = peer
        self.session: Session | None = None

    @classmethod  # noqa: B027
    def master_began(cls, broker: Broker) -> None:
        """Resume what the protocol keeps between connections, before any client arrives."""

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Act on every whole frame while `peer.reading`. A `BatonError` ends the connection."""

    def last_words(self, error: BatonError) -> None:  # noqa: B027
        """The connection is being ended for this reason: write the protocol's own error."""

    def closed(self) -> None:
        """Runs once when the connection ends, except when this broker stops being master."""
        if self.session is not None:
            self.session.close()
