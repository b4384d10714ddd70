"""Writes commands to a client, with errors as the Java classes that applications catch."""

from typing import Final

from batonmq.model import errors
from batonmq.model.errors import BatonError, Refused
from batonmq.protocols.base import Peer
from batonmq.wire.openwire.commands import Command, ConnectionFault, ExceptionResponse, Response
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.fields import Throwable
from batonmq.wire.openwire.format import WireFormat

_MAX_TEXT: Final = 4000


class MalformedMessage(Refused):
    pass


class XaError(Refused):
    def __init__(self, text: object, code: int) -> None:
        super().__init__(
            f"{str(text)[: _MAX_TEXT // 2]} xaErrorCode:{code}"
        )  # The client reads it.


# Clients built on Jakarta rename the package themselves.
_JAVA_CLASSES: Final[dict[type, str]] = {
    errors.InvalidClientId: "javax.jms.InvalidClientIDException",
    errors.InvalidDestination: "javax.jms.InvalidDestinationException",
    errors.InvalidSelector: "javax.jms.InvalidSelectorException",
    errors.NoRoom: "javax.jms.ResourceAllocationException",
    errors.NotAllowed: "java.lang.SecurityException",
    errors.ProtocolError: "java.io.IOException",
    errors.RolledBack: "javax.jms.TransactionRolledBackException",
    MalformedMessage: "javax.jms.MessageFormatException",
    XaError: "javax.transaction.xa.XAException",
    BatonError: "javax.jms.JMSException",
}


class Replies:
    def __init__(self, peer: Peer, wire_format: WireFormat) -> None:
        self._peer = peer
        self._encoder = Encoder(wire_format)

    def write(self, command: Command) -> None:
        self._peer.write(self._encoder.encode(command))

    def answer(self, request: Command, error: BatonError | None = None) -> None:
        """A client that waits for no answer still hears of an error, through its listener."""
        if not request.response_required:
            if error is not None:
                self.complain(error)
        elif error is None:
            self.write(Response(0, False, request.command_id))
        else:
            self.write(ExceptionResponse(0, False, request.command_id, _throwable(error)))

    def complain(self, error: BatonError) -> None:
        self.write(ConnectionFault(0, False, _throwable(error)))


def _throwable(error: BatonError) -> Throwable:
    name = next(_JAVA_CLASSES[cls] for cls in type(error).__mro__ if cls in _JAVA_CLASSES)
    return Throwable(name, str(error)[:_MAX_TEXT])
