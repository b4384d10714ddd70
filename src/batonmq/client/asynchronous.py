"""The asyncio client."""

import asyncio
import itertools
import secrets
import ssl
from contextlib import suppress
from typing import Final, Self, TypedDict, Unpack

from batonmq.client.connection import Greeting, check_uri, uses_tls
from batonmq.client.errors import ConnectionLost, NotConnected
from batonmq.client.inbox import DURABLE, Inbox
from batonmq.client.link import Link
from batonmq.client.message import (
    Body,
    Headers,
    Message,
    SendOptions,
    outgoing,
    received,
    to_path,
    user_headers,
)
from batonmq.client.outbox import Outbox
from batonmq.client.reconnect import ReconnectPolicy
from batonmq.client.subscription import AsyncSubscription
from batonmq.client.transaction import AsyncTransaction
from batonmq.model.errors import BatonError, InvalidClientId, InvalidDestination, Refused
from batonmq.model.message import DUPLICATE_ID, SEND_ID
from batonmq.model.uri import InvalidUri, parse_composite

DEFAULT_URL: Final = "tcp://127.0.0.1:61616"
CLOSE_TIMEOUT: Final = 30.0
HASTY_CLOSE_TIMEOUT: Final = 1.0  # When an exception, perhaps Ctrl-C, is on its way out.


class ConnectOptions(TypedDict, total=False):
    user: str | None
    password: str | None
    client_id: str | None
    heartbeat: float
    tls: ssl.SSLContext | None


class AsyncClient:
    """Use it in `async with`, or call `connect` and `close`. It belongs to one event loop.

    `heartbeat` is the seconds between the broker's signs of life, or 0 for none. Without `tls`,
    an `ssl://` broker is verified against the system's authorities.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        user: str | None = None,
        password: str | None = None,
        client_id: str | None = None,
        heartbeat: float = 1.0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        if not isinstance(url, str):
            raise TypeError("url is text; join several as failover:(tcp://a:61616,tcp://b:61616)")
        policy = ReconnectPolicy.of(parse_composite(url))
        for uri in policy.brokers:
            check_uri(uri)
            if tls is not None and not uses_tls(uri):
                raise InvalidUri(f"TLS was asked for, but {uri.scheme}:// is plain; use ssl://")
        if tls is None and any(map(uses_tls, policy.brokers)):
            tls = ssl.create_default_context()
        if not (heartbeat == 0 or 0.01 <= heartbeat <= 3600):
            raise Refused(f"heartbeat is {heartbeat}; give 0.01 to 3600 seconds, or 0 for none")
        self._prefix = secrets.token_hex(10)
        # With a client id and its token, a new connection ends a half-open one, which would
        # otherwise keep its messages and might still commit.
        given = {"login": user, "passcode": password, "client-id": client_id or self._prefix}
        headers = user_headers({name: text for name, text in given.items() if text is not None})
        headers["batonmq-token"] = secrets.token_hex(16)
        self._has_client_id = bool(client_id)
        self._numbers = itertools.count(1)
        self._outbox = Outbox()
        self._link = Link(policy, Greeting(headers, heartbeat, tls), self._outbox.fail)
        self._link.riders.append(self._outbox)

    @property
    def broker(self) -> str | None:
        """The `host:port` it is connected to now."""
        connection = self._link.connection
        return None if connection is None else connection.uri.address

    async def connect(self) -> None:
        try:
            await self._link.open()
        except BaseException:
            await self._link.close(0)
            raise

    async def send(
        self, destination: str, body: Body, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> None:
        """Return once the broker has confirmed the message.

        With `wait=False`, return once it is on its way. A failure is then raised by `flush`,
        by `close`, or by a later `send` with `wait=False`, which sends nothing in that case.
        """
        message = outgoing(destination, body, **options)
        if DUPLICATE_ID not in message.headers:
            message.headers[SEND_ID] = self._new_id()
        outbox = self._outbox
        while outbox.full or (connection := self._link.connection) is None:
            await outbox.wait_for_room()
            await self._link.ready()
        if wait:
            confirmed = asyncio.get_running_loop().create_future()
            outbox.add(connection, message, confirmed)
            await confirmed
        else:
            outbox.raise_failure()
            outbox.add(connection, message, None)

    async def flush(self) -> None:
        """Return once every earlier send is confirmed."""
        await self._outbox.flush()

    async def subscribe(
        self,
        destination: str,
        *,
        selector: str | None = None,
        durable: str | None = None,
        prefetch: int = 1000,
        headers: Headers | None = None,
    ) -> AsyncSubscription:
        """The broker delivers at most `prefetch` messages ahead of their acknowledgements."""
        if prefetch < 1:
            raise Refused(f"prefetch is {prefetch}; give 1 or more")
        frame = {**(headers or {}), "activemq.prefetchSize": prefetch}
        if selector is not None:
            frame["selector"] = selector
        if durable is not None:
            self._require_client_id()
            if not to_path(destination).startswith("/topic/"):
                raise InvalidDestination("only a topic has durable subscriptions; use topic://name")
            frame[DURABLE] = durable
        own = {
            "id": self._new_id(),
            "destination": to_path(destination),
            "ack": "client-individual",
        }
        inbox = Inbox(self._link, user_headers(frame) | own)
        await inbox.open()
        return AsyncSubscription(inbox)

    async def delete_durable(self, name: str) -> None:
        """Delete a closed durable subscription of this `client_id`, with its messages."""
        self._require_client_id()
        headers = user_headers({"id": self._new_id(), DURABLE: name})
        repeated = False
        while True:
            try:
                return await (await self._link.ready()).call("UNSUBSCRIBE", headers)
            except ConnectionLost:
                repeated = True
            except InvalidDestination:
                if repeated:  # The try whose answer was lost has deleted it.
                    return None
                raise

    async def ack(self, message: Message, *, wait: bool = False) -> bool:
        """Remove a message for good. With `wait`, return only once that is on disk.

        False means that its connection or subscription has ended, so it may be delivered again.
        """
        return await self._settle("ACK", message, wait)

    async def reject(self, message: Message, *, wait: bool = False) -> bool:
        """Like `ack`, but a persistent message moves to the dead letter queue."""
        return await self._settle("NACK", message, wait)

    async def _settle(self, command: str, message: Message, wait: bool) -> bool:
        connection = received(message)._inbox.holder_of(message)
        if connection is None:
            return False
        message._inbox.unacknowledged.remove(message)
        if not wait:
            connection.write(command, {"id": message._ack_id})
            return True
        try:
            await connection.call(command, {"id": message._ack_id})
        except ConnectionLost:
            return False
        return True

    def transaction(self) -> AsyncTransaction:
        return AsyncTransaction(self._link, self._new_id())

    async def close(self, timeout: float = CLOSE_TIMEOUT) -> None:
        """Wait up to `timeout` seconds for unconfirmed sends, then disconnect."""
        try:
            async with asyncio.timeout(timeout):
                await self._outbox.flush()
        except TimeoutError:
            self._outbox.fail(NotConnected(f"no confirmation came within {timeout:g}s of close()"))
            self._outbox.raise_failure()
        finally:
            await self._link.close(timeout)

    def _new_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def _require_client_id(self) -> None:
        if not self._has_client_id:
            raise InvalidClientId("a durable subscription needs an owner; give a client_id")

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self.close()
        else:
            with suppress(BatonError):
                await self.close(HASTY_CLOSE_TIMEOUT)
