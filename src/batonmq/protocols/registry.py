"""Which handler serves a connection."""

from typing import Final

from batonmq.protocols.amqp.handler import AmqpHandler
from batonmq.protocols.artemis import ArtemisRefusal
from batonmq.protocols.base import Handler
from batonmq.protocols.link.handler import LinkHandler
from batonmq.protocols.mqtt.handler import MqttHandler
from batonmq.protocols.openwire.handler import OpenWireHandler
from batonmq.protocols.stomp.handler import StompHandler

HANDLERS: Final[dict[str, type[Handler]]] = {
    "stomp": StompHandler,
    "openwire": OpenWireHandler,
    "mqtt": MqttHandler,
    "amqp": AmqpHandler,
    "link": LinkHandler,
    "artemis": ArtemisRefusal,
}

_OPENINGS: Final = {
    b"\x00": "openwire",
    b"\x10": "mqtt",
    b"\x16": "tls",
    b"AMQP": "amqp",
    b"ARTEMIS": "artemis",
    b"BATON": "link",
}


def detect(opening: bytes) -> str | None:
    """The protocol that begins with these bytes, or None until there are enough to tell."""
    for prefix, protocol in _OPENINGS.items():
        if opening.startswith(prefix):
            return protocol
        if prefix.startswith(opening):
            return None
    return "stomp"
