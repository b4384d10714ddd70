"""Artemis's Core protocol is not offered. A client that tries it is told so, in its own framing."""

import struct
from typing import Final

from batonmq.model.errors import BatonError, ProtocolError
from batonmq.protocols.base import Handler

_EXCEPTION_PACKET: Final = 20
_SESSION_CHANNEL: Final = 1
_INTERNAL_ERROR: Final = 0


class ArtemisRefusal(Handler):
    def feed(self, data: bytes) -> None:
        raise ProtocolError(
            "it speaks Artemis Core, which batonmq does not offer; use OpenWire or AMQP"
        )

    def last_words(self, error: BatonError) -> None:
        text = str(error).encode()
        fields = _EXCEPTION_PACKET, _SESSION_CHANNEL, _INTERNAL_ERROR, True, len(text), len(text)
        packet = struct.pack(">bqi?iH", *fields) + text
        self.peer.write(len(packet).to_bytes(4, "big") + packet)
