"""What all links have in common: attaching, detaching and addresses."""

from contextlib import suppress
from typing import TYPE_CHECKING, Final

from batonmq.model.destination import (
    QUEUE,
    TEMP_QUEUE,
    TEMP_TOPIC,
    TOPIC,
    Destination,
    parse_destination,
)
from batonmq.model.errors import BatonError, InUse, Refused
from batonmq.protocols.amqp.errors import IllegalState, describe
from batonmq.wire.amqp import performatives as amqp
from batonmq.wire.amqp.composite import symbol_set

if TYPE_CHECKING:
    from batonmq.protocols.amqp.channel import Channel

_KINDS: Final = {
    "queue": QUEUE,
    "topic": TOPIC,
    "temporary-queue": TEMP_QUEUE,
    "temporary-topic": TEMP_TOPIC,
}


class Link:
    """Our end has the handle that the client chose for its own."""

    def __init__(self, channel: "Channel", handle: int) -> None:
        self.channel = channel
        self.connection = channel.connection
        self.session = channel.connection.session
        self.handle = handle
        self.attached = True  # Once we have detached, the client's frames for it are ignored.
        self.delivery_count = 0
        self.credit = 0
        self._dynamic: Destination | None = None

    def attach(self, theirs: amqp.Attach) -> None:
        ours = amqp.Attach(theirs.name, self.handle, not theirs.role, theirs.snd_settle_mode)
        try:
            self.open(theirs, ours)
        except Refused as refusal:
            self.channel.write(ours)  # Its lack of a terminus says that a detach follows.
            self.fail(refusal)
        else:
            self.channel.write(ours)
            self.opened()

    def open(self, theirs: amqp.Attach, ours: amqp.Attach) -> None:
        """Fill in `ours`, our own terminus last. Raises `Refused`."""
        raise NotImplementedError

    def opened(self) -> None:
        pass

    def on_flow(self, flow: amqp.Flow) -> None:
        if flow.echo:
            self.write_flow()

    def on_transfer(self, transfer: amqp.Transfer, payload: bytes) -> None:
        raise IllegalState("a transfer came on a receiving link; attach a sender")

    def on_detach(self, closed: bool) -> None:
        if self.attached:
            self.stop()
            self.channel.write(amqp.Detach(self.handle, closed))

    def write_flow(self, drain: bool = False) -> None:
        self.channel.write_flow(self.handle, self.delivery_count, self.credit, drain)

    def fail(self, error: BatonError) -> None:
        if self.attached:
            self.stop()
            self.channel.write(amqp.Detach(self.handle, True, describe(error)))

    def stop(self) -> None:
        """Give up what the link holds."""
        self.attached = False
        if self._dynamic is not None:
            with suppress(InUse):  # Then it ends with the connection.
                self.session.destroy(self._dynamic)

    def resolve(self, terminus: amqp.Source | amqp.Target) -> Destination | None:
        """None if it has no address. A dynamic one is given a new temporary destination."""
        kind = kind_asked_for(terminus)
        if terminus.dynamic:
            kind = TEMP_TOPIC if kind in (TOPIC, TEMP_TOPIC) else TEMP_QUEUE
            terminus.address = self._dynamic = self.connection.create_temporary(kind)
        if not terminus.address:
            return None
        return parse_destination(terminus.address.partition("?")[0], kind)


def kind_asked_for(terminus: amqp.Source | amqp.Target) -> str:
    capabilities = symbol_set(terminus.capabilities)
    return next((kind for name, kind in _KINDS.items() if name in capabilities), QUEUE)


def capability_of(kind: str) -> str:
    return next(name for name, each in _KINDS.items() if each == kind)
