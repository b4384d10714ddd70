"""Carries one queue's messages from the source to the target, in order."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Final

from msgspec.structs import replace

from batonmq.client.openwire import OpenWire
from batonmq.model.destination import QUEUE, is_wildcard
from batonmq.model.errors import BatonError, Refused, quoted
from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.encoder import Unencodable

log = logging.getLogger(__name__)

_WILDCARD: Final = "nothing can be sent to a name with a wildcard; consume its messages there"


@dataclass
class Tally:
    """One queue's part of the report."""

    moved: int = 0
    remaining: int = 0  # At least this many; known once the move has ended.
    problem: str | None = None  # Why it stopped.


class Lane:
    """A message is acknowledged at the source only when the target has confirmed it."""

    def __init__(self, name: str, tally: Tally, source: OpenWire, target: OpenWire) -> None:
        self.name = name
        self.tally = tally
        self.taken = 0
        self.unconfirmed = 0
        self._queue = wire.Queue(name)
        self._source = source
        self._target = target
        self._consumer: wire.ConsumerId | None = None
        tally.problem = None

    @property
    def is_wildcard(self) -> bool:
        return is_wildcard(QUEUE + self.name)

    async def open(self, prefetch: int) -> None:
        if self.is_wildcard:  # A consumer of it would take other queues' messages too.
            return
        try:
            # Even if it is empty: the queue of a virtual topic collects only once it exists.
            await self._target.change_queue(self.name, wire.DestinationChange.ADD)
        except Refused as refusal:
            return self.stop("the target refused the queue", refusal)
        try:
            self._consumer = await self._source.subscribe(
                self._queue, self._forward, prefetch, dispatch_async=True
            )
        except Refused as refusal:
            return self.stop("the source refused a consumer", refusal)
        self._leave_if_stopped()

    def found(self, remaining: int) -> None:
        self.tally.remaining = remaining
        if self.is_wildcard:
            self.tally.problem = _WILDCARD if remaining else None

    def stop(self, what: str, error: BatonError) -> None:
        """Later messages stay behind too, or they would overtake the one that failed."""
        if self.tally.problem is None:
            self.tally.problem = f"{what}: {error}"
            log.warning("%s stays behind, since %s", quoted(self.name), self.tally.problem)
        self._leave_if_stopped()

    def _leave_if_stopped(self) -> None:
        if self.tally.problem and self._consumer and not self.unconfirmed:
            self._source.unsubscribe(self._consumer)
            self._consumer = None

    def _forward(self, dispatch: wire.MessageDispatch) -> None:
        message = dispatch.message
        if message is None or self.tally.problem is not None:
            return
        receipt = dispatch.consumer_id, dispatch.destination, message.message_id
        try:
            self._target.request(partial(self._as_send, message), partial(self._settle, *receipt))
        except Unencodable as error:
            return self.stop("a message does not fit the target", error)
        self.taken += 1
        self.unconfirmed += 1

    def _as_send(self, message: wire.JmsMessage, command_id: int) -> wire.JmsMessage:
        # A copy from a virtual topic may still name the topic. Sent there, it would reach every
        # consumer's queue once for each of them.
        original = message.original_destination
        if original is None and message.destination != self._queue:
            original = message.destination
        return replace(
            message,
            command_id=command_id,
            response_required=True,
            destination=self._queue,
            original_destination=original,
            target_consumer=wire.MOVED,
            transaction_id=None,
            original_transaction_id=None,
        )

    def _settle(
        self,
        consumer: wire.ConsumerId,
        address: wire.Address | None,
        message: wire.MessageId,
        refusal: Refused | None,
    ) -> None:
        self.unconfirmed -= 1
        if refusal is not None:
            return self.stop("the target refused a message", refusal)
        self._source.acknowledge(consumer, address, message)
        self.tally.moved += 1
        self._leave_if_stopped()
