"""The errors a user can cause. Each message names the cause and the remedy."""


class BatonError(Exception):
    """Shown to the user as one line, never as a traceback."""


class ProtocolError(BatonError):
    """The peer broke the wire protocol, so its connection cannot go on."""


class Silent(ProtocolError):
    """The peer has sent nothing for longer than it agreed to."""


class Refused(BatonError):
    """The broker will not do what a client asked. Nothing was changed."""


class InvalidDestination(Refused):
    """The name is unusable, or names something that does not exist."""


class InvalidSelector(Refused):
    pass


class InvalidClientId(Refused):
    pass


class NotAllowed(Refused):
    """A wrong login, or a destination that the user has no right to."""


class NoRoom(Refused):
    """A limit was reached and did not clear in time."""


class InUse(Refused):
    """A subscription or destination has a consumer, so it cannot be taken or removed."""


class RolledBack(Refused):
    """The transaction certainly did not commit."""


class UnknownTransaction(Refused):
    pass


def quoted(text: object, limit: int = 80) -> str:
    """A user's text, made safe and short enough for an error message or a log line."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")
