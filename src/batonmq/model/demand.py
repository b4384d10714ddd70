"""What a group's clients want, as a network of brokers passes it on."""

from enum import IntEnum

from msgspec import Struct

from batonmq.model.destination import Destination


class Interest(IntEnum):
    CONSUMER = 0  # Of a queue.
    SUBSCRIBER = 1  # To a topic, for as long as it stays connected.
    DURABLE_SUBSCRIBER = 2
    OWNER = 3  # Of a temporary destination.


class Want(Struct, array_like=True, frozen=True):
    interest: Interest
    pattern: Destination
    selector: str | None = None
    numeric_strings: bool = False
    exclusive: bool = False
