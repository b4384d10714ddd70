"""The demo's traffic."""

from batonmq.client.ledger import BACKLOG, MESSAGE_SIZE, QUEUE, SENDERS, Load, body_of

__all__ = ["BACKLOG", "MESSAGE_SIZE", "QUEUE", "SENDERS", "Load", "body_of"]
