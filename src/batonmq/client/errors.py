"""The errors that only a client can have."""

from batonmq.model.errors import BatonError


class NotConnected(BatonError):
    """No broker could be reached, or the client is closed. The call changed nothing."""


class OutcomeUnknown(BatonError):
    """The broker may or may not have done what was asked, and the client cannot find out.

    Sending again may store a message twice, unless both sends have one `duplicate_id`.
    """


class ConnectionLost(BatonError):
    """One connection ended or never opened. Another may do better, so callers never see this."""
