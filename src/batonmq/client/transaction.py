"""Sends and acknowledgements that take effect together or not at all."""

import asyncio
from contextlib import suppress
from typing import Self, Unpack

from batonmq.client.connection import Connection
from batonmq.client.errors import ConnectionLost, OutcomeUnknown
from batonmq.client.link import Link
from batonmq.client.message import Body, Message, Outgoing, SendOptions, outgoing, received
from batonmq.model.errors import BatonError, Refused, RolledBack, UnknownTransaction
from batonmq.model.message import DUPLICATE_ID


class AsyncTransaction:
    """Made by `AsyncClient.transaction`. Nothing reaches the broker before `commit`.

    As a context manager it commits, or rolls back if the block raises.
    """

    def __init__(self, link: Link, identity: str) -> None:
        self._link = link
        self._name = {"transaction": identity}
        self._commit = {**self._name, DUPLICATE_ID: identity}
        self._sends: list[Outgoing] = []
        self._acks: dict[Message, None] = {}
        self._finished = False
        self._in_doubt = False  # A COMMIT was written, and not answered.

    def send(self, destination: str, body: Body, **options: Unpack[SendOptions]) -> None:
        self._check_open()
        self._sends.append(outgoing(destination, body, **options))

    def ack(self, message: Message) -> None:
        self._check_open()
        self._acks[received(message)] = None

    def rollback(self) -> None:
        """Forget the sends. The messages stay unacknowledged, and stay with this client."""
        self._finished = True

    async def commit(self) -> None:
        """Raises `OutcomeUnknown` if it may have committed. After any other error it did not."""
        self._check_open()
        self._finished = True
        try:
            while True:
                with suppress(ConnectionLost):
                    await self._try_on(await self._link.ready())
                    break
        except BatonError as error:
            if self._in_doubt:
                raise OutcomeUnknown(
                    f"the transaction committed either wholly or not at all: {error}"
                ) from None
            raise
        for message in self._acks:
            message._inbox.unacknowledged.discard(message)

    async def _try_on(self, connection: Connection) -> None:
        if any(message._inbox.holder_of(message) is not connection for message in self._acks):
            await self._conclude_without_acks(connection)
            return
        was_in_doubt = self._in_doubt
        try:
            await self._stage(connection)
        except (Refused, asyncio.CancelledError):
            connection.call("ABORT", self._name).add_done_callback(asyncio.Future.exception)
            raise
        self._in_doubt = True
        try:
            await connection.call("COMMIT", self._commit)
        except Refused:
            self._in_doubt = was_in_doubt
            raise

    async def _stage(self, connection: Connection) -> None:
        """Every part is accepted before COMMIT is written, so a refusal leaves nothing behind."""
        replies = [connection.call("BEGIN", self._name)]
        replies += [connection.call("ACK", {"id": m._ack_id, **self._name}) for m in self._acks]
        replies += [connection.call("SEND", m.headers | self._name, m.body) for m in self._sends]
        for error in await asyncio.gather(*replies, return_exceptions=True):
            if error is not None:
                raise error

    async def _conclude_without_acks(self, connection: Connection) -> None:
        if not self._in_doubt:
            raise RolledBack(
                "a message in the transaction was acknowledged already, or its connection or "
                "subscription has ended; in that case it is delivered again, so repeat the work"
            )
        try:
            await connection.call("COMMIT", self._commit)  # With no BEGIN, this only asks.
        except UnknownTransaction:
            # That is no proof of a rollback: the broker remembers only so many commits.
            raise UnknownTransaction(
                "the connection was lost during the commit, and the broker has no record of it; "
                "unless it committed, its messages are delivered again"
            ) from None

    def _check_open(self) -> None:
        if self._finished:
            raise UnknownTransaction("this transaction has ended; start another")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self._finished:
            await self.commit()
        self.rollback()
