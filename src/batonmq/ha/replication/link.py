"""One connection between two brokers of a group, and the handshake that opens it."""

import asyncio
import hmac
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Self, TypeVar, cast

from batonmq.ha.replication.frames import DECODER, Card, Challenge, Proof
from batonmq.journal.base import Unavailable
from batonmq.model.errors import BatonError, NotAllowed, ProtocolError
from batonmq.wire.link.framing import OPENING, Failure, Frame, LinkReader, Ping, encode_frame

F = TypeVar("F", bound=Frame)

BEATS_PER_LEASE: Final = 10
_MAX_HANDSHAKE: Final = 64 << 10
_MAX_FRAME: Final = (1 << 32) - 1  # A batch may be as large as a segment.
_PING: Final = encode_frame(Ping())


class LinkLost(Unavailable):
    def __init__(self, message: str, *, silent: bool = False) -> None:
        super().__init__(message)
        self.silent = silent


class Link(asyncio.Protocol):
    """Ends when the peer has been silent for a lease. A pause of our own does not count."""

    def __init__(self, lease: float, accepted: Callable[["Link"], None] | None = None) -> None:
        self.lost: LinkLost | None = None
        self.host = ""
        self._lease = lease
        self._accepted = accepted
        self._loop = asyncio.get_running_loop()
        self._reader = LinkReader(DECODER, _MAX_HANDSHAKE, called=accepted is not None)
        self._untrusted_bytes: int | None = 0
        self._news: asyncio.Future[None] | None = None
        self._silent_beats = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.host = str((transport.get_extra_info("peername") or ("",))[0])
        self._timer = self._loop.call_later(self._lease / BEATS_PER_LEASE, self._beat)
        if self._accepted:
            self._accepted(self)
        else:
            self.write(OPENING)

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        if self._untrusted_bytes is not None:
            self._untrusted_bytes += len(data)
            if self._untrusted_bytes > 2 * _MAX_HANDSHAKE:
                return self._end(LinkLost("it sent too much before proving the secret"))
        self._reader.feed(data)
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(LinkLost("it closed the connection"))

    def trust(self) -> None:
        self._untrusted_bytes, self._reader.max_frame_size = None, _MAX_FRAME

    def send(self, frame: Frame) -> None:
        self.write(encode_frame(frame))

    def write(self, data: bytes) -> None:
        if self.lost is None and not self._transport.is_closing():
            self._transport.write(data)

    async def receive(self) -> Frame:
        """What arrived before the link was lost is still handed out. A `Failure` is raised."""
        while True:
            frame = self._reader.next_frame()
            if isinstance(frame, Failure):
                raise frame.error()
            if frame is None:
                if self.lost:
                    raise self.lost
                self._news = self._loop.create_future()
                await self._news
            elif not isinstance(frame, Ping):
                return frame

    def discard_pings(self) -> None:
        """For a link on which no answer is due, lest they pile up."""
        while self._reader.next_frame() is not None:
            pass

    async def expect(self, kind: type[F]) -> F:
        frame = await self.receive()
        if not isinstance(frame, kind):
            raise unexpected(frame)
        return frame

    async def ask(self, question: Frame, answer: type[F]) -> F:
        self.send(question)
        return await self.expect(answer)

    def fail(self, error: BatonError) -> None:
        self.send(Failure.of(error))
        self.close()

    def close(self) -> None:
        self._end(LinkLost("the connection was closed"))

    def _end(self, why: LinkLost) -> None:
        if self.lost is None:
            self.lost = why
            self._timer.cancel()
            self._transport.close()
            if self._transport.get_write_buffer_size():  # A frozen peer would never take it.
                self._loop.call_later(self._lease, self._abort)
            self._wake()

    def _abort(self) -> None:
        with suppress(AttributeError, RuntimeError):  # A TLS transport that has finished closing.
            self._transport.abort()

    def _wake(self) -> None:
        if self._news is not None and not self._news.done():
            self._news.set_result(None)

    def _beat(self) -> None:
        self._silent_beats += 1
        if self._silent_beats > BEATS_PER_LEASE:
            return self._end(LinkLost(f"it was silent for {self._lease:g} s", silent=True))
        self.write(_PING)
        self._timer = self._loop.call_later(self._lease / BEATS_PER_LEASE, self._beat)


def unexpected(frame: Frame) -> ProtocolError:
    return ProtocolError(
        f"a {type(frame).__name__} frame came out of turn; check that the address is a peer's "
        "replication.listen, and that both run the same batonmq"
    )


async def introduce(link: Link, secret: str, nonce: str, card: Card) -> Card:
    """The caller's half of the handshake. Each side proves the secret without sending it."""
    theirs = (await link.expect(Challenge)).nonce
    proof = await link.ask(Proof(nonce, _digest(secret, "caller", theirs, nonce)), Proof)
    _check(proof, _digest(secret, "called", theirs, nonce))
    link.trust()
    return await link.ask(card, Card)


async def admit(link: Link, secret: str, nonce: str, card: Callable[[], Card]) -> Card:
    """The other half."""
    proof = await link.ask(Challenge(nonce), Proof)
    _check(proof, _digest(secret, "caller", nonce, proof.nonce))
    link.trust()
    theirs = await link.ask(Proof(nonce, _digest(secret, "called", nonce, proof.nonce)), Card)
    link.send(card())
    return theirs


def _digest(secret: str, side: str, challenge: str, nonce: str) -> bytes:
    text = f"batonmq replication {side} {len(challenge)} {challenge} {nonce}"
    return hmac.digest(secret.encode(), text.encode(), "sha256")


def _check(proof: Proof, digest: bytes) -> None:
    if not hmac.compare_digest(proof.digest, digest):
        raise NotAllowed("wrong secret; give every broker of the group the same replication.secret")
