"""OpenWire's destinations and ids, to and from the text that the core knows them by."""

import re
from functools import lru_cache
from typing import Final

from batonmq.core.consumer import Delivery
from batonmq.model import destination as model
from batonmq.model.destination import Destination, kind_of, members, parse_destination
from batonmq.model.errors import InvalidDestination, Refused
from batonmq.model.message import Encoding, Message
from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.commands import Address, ConsumerId, MessageId, ProducerId

MAX_ID_LENGTH: Final = 1024

_KINDS: Final[dict[type[Address], str]] = {
    wire.Queue: model.QUEUE,
    wire.Topic: model.TOPIC,
    wire.TempQueue: model.TEMP_QUEUE,
    wire.TempTopic: model.TEMP_TOPIC,
}
_ADDRESSES: Final = {kind: cls for cls, kind in _KINDS.items()}
_NUMBERED = re.compile(r"(.+):(0|-?[1-9][0-9]{0,17}):(0|-?[1-9][0-9]{0,17})")


@lru_cache(maxsize=1024)
def destination_of(address: Address | None) -> Destination:
    if address is None:
        raise InvalidDestination("no destination was given; name a queue or a topic")
    return parse_destination(address.name or "", _KINDS[type(address)])


@lru_cache(maxsize=1024)
def address_of(destination: Destination) -> Address:
    kind = kind_of(destination)
    return _ADDRESSES[kind](",".join(each.removeprefix(kind) for each in members(destination)))


@lru_cache(maxsize=4096)
def name_of(owner: ProducerId | ConsumerId | None) -> str:
    if owner is None or not owner.connection or len(owner.connection) > MAX_ID_LENGTH:
        raise Refused(f"a producer's or consumer's id needs 1 to {MAX_ID_LENGTH} characters")
    return f"{owner.connection}:{owner.session}:{owner.value}"


def consumer_id_of(name: str) -> ConsumerId:
    if match := _NUMBERED.fullmatch(name[:MAX_ID_LENGTH]):
        return ConsumerId(match[1], int(match[2]), int(match[3]))
    return ConsumerId(name[:MAX_ID_LENGTH], 0, 0)


def message_id_for(delivery: Delivery, message: Message) -> MessageId:
    """A failover client rejects a producer and sequence that it has seen on that queue before.

    So an id that need not be unique (an AMQP sender chose it, or dead letters from two queues
    share it) is only shown as text, and the message's number in the queue tells them apart.
    """
    text = message.id
    if message.encoding != Encoding.AMQP and message.original_destination is None:
        owner, _, sequence = text.rpartition(":")
        canonical = sequence.isascii() and sequence.isdigit() and sequence[0] != "0"
        if canonical and len(sequence) <= 18 and (producer := _producer_id(owner[:MAX_ID_LENGTH])):
            return MessageId(None, producer, int(sequence), delivery.tag)
    text = text[:MAX_ID_LENGTH]
    return MessageId(text, ProducerId(text, 0, 0), delivery.number, delivery.tag)


def identifies(message_id: MessageId, delivery: Delivery) -> bool:
    if (producer := message_id.producer) is None:
        return False
    text = delivery.message_id
    if text == f"{producer.connection}:{producer.session}:{producer.value}:{message_id.sequence}":
        return True
    return message_id.sequence == delivery.number and producer.connection == text[:MAX_ID_LENGTH]


@lru_cache(maxsize=4096)
def _producer_id(name: str) -> ProducerId | None:
    match = _NUMBERED.fullmatch(name) if len(name) < MAX_ID_LENGTH else None
    return ProducerId(match[1], int(match[3]), int(match[2])) if match else None
