"""Connections to and from the peers, and what was last heard of each."""

import asyncio
import itertools
import logging
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, NoReturn, TypeAlias

from batonmq.config.schema import Replication
from batonmq.ha.replication import decisions
from batonmq.ha.replication.frames import Card, Recall, Spare, Watch
from batonmq.ha.replication.link import BEATS_PER_LEASE, Link, LinkLost, admit, introduce
from batonmq.ha.tasks import Signal, first_of
from batonmq.journal.base import StoreError
from batonmq.journal.sql.session import describe_failure
from batonmq.model.errors import BatonError, NotAllowed, ProtocolError, Refused
from batonmq.model.uri import Uri, parse_address
from batonmq.wire.link.framing import Frame

MAX_CALLERS: Final = 128
_SPARES: Final = 3  # As many as a standby has in use.
_MAX_REDIAL_PAUSE: Final = 0.1
_MIN_HANDSHAKE_TIME: Final = 1.0
_REPEAT_WARNING_AFTER: Final = 60.0

log = logging.getLogger(__name__)


class Contexts(NamedTuple):
    """Each gives the newest, since certificates are renewed while a broker runs."""

    server: Callable[[], ssl.SSLContext]
    client: Callable[[], ssl.SSLContext]


class Caller(NamedTuple):
    link: Link
    card: Card
    order: int  # A broker dials only once its last call is accepted, so this orders its calls.


Answer: TypeAlias = Callable[[Caller, Frame], Awaitable[None]]


@dataclass(eq=False)
class Peer:
    uri: Uri | None  # None if it has no port, and calls us.
    card: Card | None = None  # While it is heard.
    last_card: Card | None = None
    trouble: BatonError | None = None  # Why it is not.

    def __str__(self) -> str:
        return f"the peer at {self.uri.address}" if self.uri else "the peer that calls this broker"

    @property
    def is_silent(self) -> bool:
        return isinstance(self.trouble, LinkLost) and self.trouble.silent


class Mesh:
    def __init__(
        self,
        settings: Replication,
        lease: float,
        tls: Contexts | None,
        unique: Callable[[], str],
        card: Callable[[], Card],
    ) -> None:
        self.peers = [Peer(parse_address(address)) for address in settings.peers] or [Peer(None)]
        self.changed = Signal()  # Any card, ours included. It also fires at each beat.
        self.twin: str | None = None  # Says who was met that has our store id.
        self.failure: BaseException | None = None
        self.pause = min(lease / BEATS_PER_LEASE, _MAX_REDIAL_PAUSE)
        self._settings, self._lease, self._tls = settings, lease, tls
        self._unique, self._card = unique, card
        self._patience = max(lease, _MIN_HANDSHAKE_TIME)
        self._server: asyncio.Server | None = None
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._spares: list[Link] = []
        self._callers = 0
        self._order = itertools.count()
        self._warned: dict[str, float] = {}

    @property
    def cards(self) -> list[Card]:
        return [peer.card for peer in self.peers if peer.card]

    @property
    def has_tried_all(self) -> bool:
        return all(peer.card or peer.trouble for peer in self.peers)

    async def open(self, answer: Answer) -> None:
        """`answer` is given each request of a caller that has proved the secret."""
        if self._settings.listen:
            await self._listen(parse_address(self._settings.listen), answer)
        else:
            for _ in range(_SPARES):
                self.spawn(self._keep_a_spare(answer))
        for peer in self.peers:
            self.spawn(self._watch(peer))
        self.spawn(self._beat())

    def spawn(self, activity: Coroutine[Any, Any, object]) -> None:
        """Run it until the mesh closes. An error that it lets out ends up in `failure`."""
        task = asyncio.create_task(activity)
        self._tasks[task] = None
        task.add_done_callback(self._ended)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        for link in self._spares:
            link.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def dial(self, peer: Peer) -> tuple[Link, Card]:
        link = None
        try:
            async with asyncio.timeout(self._patience):
                if link := await self._take_a_spare(peer):
                    card = await link.ask(Recall(), Card)
                elif peer.uri is None:
                    raise LinkLost("it has not called")
                else:
                    link = await self._connect(peer.uri)
                    secret = self._settings.secret
                    card = await introduce(link, secret, self._unique(), self._card())
            self._vet(card)
            return link, card
        except BaseException as error:
            if link:
                link.close()
            if isinstance(error, TimeoutError):
                raise LinkLost("it did not answer in time", silent=True) from None
            if isinstance(error, ssl.SSLError):
                cause = getattr(error, "verify_message", None) or error.reason
                remedy = "check tls.ca, the name in its certificate, and its replication.tls"
                raise Refused(f"TLS failed ({cause}); {remedy}") from None
            if isinstance(error, OSError):
                raise LinkLost(describe_failure(error)) from None
            raise

    def warn(self, text: str) -> None:
        """A fault that lasts is met many times a second, and worth one line a minute."""
        now = asyncio.get_running_loop().time()
        self._warned = {t: at for t, at in self._warned.items() if now - at < _REPEAT_WARNING_AFTER}
        if text not in self._warned and len(self._warned) < MAX_CALLERS:
            self._warned[text] = now
            log.warning("%s", text)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled() and task.exception():
            self.failure = self.failure or task.exception()

    def _vet(self, card: Card) -> None:
        me = self._card()
        if objection := decisions.objection_to_peer(me, card):
            if card.copy == me.copy and card.holder.id != me.holder.id:
                self.twin = objection
            raise Refused(objection)

    async def _beat(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._lease / BEATS_PER_LEASE)
            self._spares = [link for link in self._spares if not link.lost]
            for link in self._spares:
                link.discard_pings()
            self.changed.fire()

    async def _listen(self, uri: Uri, answer: Answer) -> None:
        def accepted(link: Link) -> None:
            self.spawn(self._serve(link, None, answer))

        context = self._tls and self._tls.server()
        try:
            self._server = await asyncio.get_running_loop().create_server(
                lambda: Link(self._lease, accepted), uri.host, uri.port, ssl=context
            )
        except OSError as error:
            raise StoreError(
                f"cannot listen on {uri.address} ({describe_failure(error)}); "
                "free that port, or change replication.listen"
            ) from None
        if self._tls:
            self.spawn(self._listen_again_when_renewed(self._tls, context, uri, answer))

    async def _listen_again_when_renewed(
        self, tls: Contexts, context: ssl.SSLContext | None, uri: Uri, answer: Answer
    ) -> None:
        await self.changed.until(lambda: tls.server() is not context)
        assert self._server is not None
        self._server.close()
        await self._listen(uri, answer)

    async def _connect(self, uri: Uri) -> Link:
        _, link = await asyncio.get_running_loop().create_connection(
            lambda: Link(self._lease), uri.host, uri.port, ssl=self._tls and self._tls.client()
        )
        return link

    async def _take_a_spare(self, peer: Peer) -> Link | None:
        for _ in range(1 if peer.uri else 3):
            while self._spares:
                if not (link := self._spares.pop()).lost:
                    return link
            if peer.uri is None:
                await asyncio.sleep(self.pause)
        return None

    async def _keep_a_spare(self, answer: Answer) -> NoReturn:
        while True:
            try:
                link, card = await self.dial(self.peers[0])
                with ExitStack() as until_recalled:
                    until_recalled.enter_context(link)
                    await link.ask(Spare(), Recall)
                    until_recalled.pop_all()
                link.send(self._card())
                self.spawn(self._serve(link, card, answer))
            except BatonError:  # `_watch` meets the same fault, and reports it.
                await asyncio.sleep(self.pause)

    async def _watch(self, peer: Peer) -> NoReturn:
        while True:
            was_heard = False
            try:
                link, card = await self.dial(peer)
                with link:
                    link.send(Watch())
                    while True:
                        peer.card, peer.last_card, peer.trouble = card, card, None
                        self.changed.fire()
                        card, was_heard = await link.expect(Card), True
                        self._vet(card)
            except BatonError as error:
                if was_heard and isinstance(error, LinkLost) and not error.silent:
                    continue  # One broken connection is no reason for a takeover.
                if peer.card or not isinstance(error, LinkLost):
                    self.warn(f"no link to {peer}: {error}")
                peer.card, peer.trouble = None, error
                self.changed.fire()
            await asyncio.sleep(self.pause)

    async def _admit(self, link: Link) -> Card:
        if self._callers > MAX_CALLERS:
            raise Refused(f"{MAX_CALLERS} connections are open to the replication port")
        async with asyncio.timeout(self._patience):
            card = await admit(link, self._settings.secret, self._unique(), self._card)
        self._vet(card)
        return card

    def _keep(self, link: Link, card: Card) -> None:
        known = self.peers[0].card
        if len(self.peers) > 1 or (known and known.copy != card.copy):
            raise Refused("a broker with no replication.listen can only be one of a pair")
        if len(self._spares) >= MAX_CALLERS:
            raise Refused(f"{MAX_CALLERS} spare connections are open")
        self._spares.append(link)

    async def _serve(self, link: Link, known: Card | None, answer: Answer) -> None:
        self._callers += 1
        order = next(self._order)
        try:
            card = known or await self._admit(link)
            while not isinstance(request := await link.receive(), Watch):
                if isinstance(request, Spare):
                    return self._keep(link, card)
                await answer(Caller(link, card, order), request)
            await first_of(self._show_cards(link), link.receive())
        except (LinkLost, TimeoutError):
            pass
        except BatonError as error:
            if isinstance(error, NotAllowed | ProtocolError | StoreError):
                self.warn(f"refused a replication link from {link.host}: {error}")
            link.fail(error)
        finally:
            self._callers -= 1
            if link not in self._spares:
                link.close()

    async def _show_cards(self, link: Link) -> NoReturn:
        shown = None
        try:
            while True:
                if shown != (card := self._card()):
                    link.send(shown := card)
                await self.changed.next()
        finally:
            link.send(self._card())  # How a master left its role must not be lost with it.
