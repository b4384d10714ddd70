"""AMQP 1.0, as Qpid JMS, Qpid Proton and rhea speak it."""

from batonmq.protocols.amqp.handler import AmqpHandler

__all__ = ["AmqpHandler"]
