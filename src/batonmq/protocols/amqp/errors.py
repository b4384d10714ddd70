"""The broker's errors as AMQP conditions, from which clients choose an exception class."""

from typing import Final

from batonmq.model import errors
from batonmq.wire.amqp.decoder import Malformed
from batonmq.wire.amqp.frames import FramingError
from batonmq.wire.amqp.performatives import Error
from batonmq.wire.amqp.types import Symbol


class IllegalState(errors.ProtocolError):
    """A well-formed frame that makes no sense at this point."""


class HandleInUse(IllegalState):
    pass


class UnattachedHandle(IllegalState):
    pass


class Unsupported(errors.Refused):
    pass


class TooLarge(errors.Refused):
    pass


class NoCredit(errors.Refused):
    pass


_CONDITIONS: Final[dict[type, str]] = {
    IllegalState: "amqp:illegal-state",
    HandleInUse: "amqp:session:handle-in-use",
    UnattachedHandle: "amqp:session:unattached-handle",
    FramingError: "amqp:connection:framing-error",
    Unsupported: "amqp:not-implemented",
    TooLarge: "amqp:link:message-size-exceeded",
    NoCredit: "amqp:link:transfer-limit-exceeded",
    Malformed: "amqp:decode-error",
    errors.InvalidDestination: "amqp:not-found",
    errors.InvalidSelector: "amqp:invalid-field",
    errors.InvalidClientId: "amqp:invalid-field",
    errors.NotAllowed: "amqp:unauthorized-access",
    errors.NoRoom: "amqp:resource-limit-exceeded",
    errors.InUse: "amqp:resource-locked",
    errors.RolledBack: "amqp:transaction:rollback",
    errors.UnknownTransaction: "amqp:transaction:unknown-id",
    errors.Refused: "amqp:precondition-failed",
    errors.BatonError: "amqp:connection:forced",  # The one after which clients reconnect.
}


def describe(error: errors.BatonError) -> Error:
    condition = next(_CONDITIONS[kind] for kind in type(error).__mro__ if kind in _CONDITIONS)
    if isinstance(error, errors.InvalidClientId):
        return Error(condition, str(error), {Symbol("invalid-field"): Symbol("container-id")})
    return Error(condition, str(error))
