"""One SUBSCRIBE: its acknowledgement mode and its prefetch."""

from functools import partial
from itertools import takewhile
from typing import Final

from batonmq.core.consumer import ConsumerOptions, Delivery
from batonmq.core.session import Session
from batonmq.core.transaction import Transaction
from batonmq.model.destination import is_topic
from batonmq.model.errors import Refused, quoted
from batonmq.model.message import Message
from batonmq.protocols.base import Peer
from batonmq.protocols.stomp.messages import is_true, message_frame, required, whole_number
from batonmq.protocols.stomp.names import Names
from batonmq.wire.stomp import encode_headers

_MODES: Final = ("auto", "client", "client-individual")
_QUEUE_PREFETCH: Final = 1000
_MAX_PREFETCH: Final = 32766
_UNLIMITED: Final = 2**62


def durable_name(headers: dict[str, str]) -> str | None:
    return headers.get("activemq.subscriptionName") or headers.get("durable-subscription-name")


class Subscription:
    def __init__(
        self, session: Session, peer: Peer, names: Names, version: str, headers: dict[str, str]
    ) -> None:
        self._peer, self._names, self._version = peer, names, version
        self._mode = headers.get("ack", "auto")
        if self._mode not in _MODES:
            raise Refused(f"ack is {quoted(self._mode)}; use one of {', '.join(_MODES)}")
        self.destination = names.parse(required(headers, "destination"))
        usual = _MAX_PREFETCH if is_topic(self.destination) else _QUEUE_PREFETCH
        wanted = whole_number(headers, "prefetch-count", usual)
        wanted = whole_number(headers, "activemq.prefetchSize", wanted)
        self._prefetch = min(max(wanted, 1), _MAX_PREFETCH)
        # With the epoch in it, an ack meant for an earlier master matches nothing here.
        self.key = f"{session.broker.epoch}-{session.broker.next_tag()}"
        options = ConsumerOptions(
            id=f"{session.id}:1:{self.key.partition('-')[2]}",
            selector=headers.get("selector"),
            numeric_strings=True,
            durable_name=durable_name(headers),
            no_local=is_true(headers, "activemq.noLocal") or is_true(headers, "no-local"),
            exclusive=is_true(headers, "activemq.exclusive"),
            priority=whole_number(headers, "activemq.priority", 0),
            browse=is_true(headers, "browser"),
        )
        own = {"subscription": headers["id"]} if "id" in headers else {}
        self._routing = encode_headers(own, version)
        self.settles_itself = self._mode == "auto" or options.browse
        self._has_settled = False
        self.consumer = session.subscribe(self.destination, self._deliver, options)
        self.consumer.on_browse_end = self._end_browse
        self.consumer.grant(_UNLIMITED if options.browse else self._prefetch)

    def covered_by(self, delivery: Delivery) -> list[Delivery]:
        """What an ACK or NACK of this delivery settles."""
        self._has_settled = True
        if self._mode != "client":
            return [delivery]
        unacked = self.consumer.unacked.values()
        return list(takewhile(lambda each: each.tag <= delivery.tag, unacked))

    def refill(self) -> None:
        consumer = self.consumer
        change = self._prefetch - len(consumer.unacked) - consumer.credit
        if change and not consumer.closed and not consumer.options.browse:
            consumer.grant(change)

    def close(self, last_seen: str | None = None) -> None:
        """In an orderly way. `last_seen` is an ack id after which all was only prefetched."""
        if self._mode == "auto" and self.consumer.unacked:
            # These have not gone out yet. If they never do, the session's end gives them back.
            unsent = Transaction(self.consumer.session)
            unsent.session.transactions[unsent] = None
            unsent.acknowledge(self.consumer, self.consumer.unacked.values())
            self._peer.when_sent(unsent.apply)
        if last_seen is None:
            # One that got work done and then left was not defeated by its next message.
            self.consumer.close(blame=not self._has_settled)
        else:
            tag = last_seen.rpartition("-")[2]
            last = int(tag) if tag.isdecimal() and len(tag) < 20 else 0
            self.consumer.close(lambda delivery: delivery.tag <= last)

    def _deliver(self, delivery: Delivery, message: Message) -> None:
        routing = self._routing
        if self._version == "1.2" and self._mode != "auto":
            routing = f"{routing}ack:{self.key}-{delivery.tag}\n"
        self._peer.write(message_frame(message, delivery, routing, self._names, self._version))
        if self._mode == "auto" and not self.consumer.options.browse:
            # Acknowledged any sooner, it would be lost if the master died before sending it.
            self._peer.when_sent(partial(self._sent, delivery))

    def _sent(self, delivery: Delivery) -> None:
        self.consumer.acknowledge((delivery,))
        self.refill()

    def _end_browse(self) -> None:
        destination = self._names.spell(self.destination)
        head = f"MESSAGE\n{self._routing}destination:{destination}\nmessage-id:0\nbrowser:end\n"
        self._peer.write(head.encode() + b"\n\0\n")
