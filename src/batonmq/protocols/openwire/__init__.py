"""OpenWire: ActiveMQ's Java client and its relatives."""

from batonmq.protocols.openwire.handler import OpenWireHandler

__all__ = ["OpenWireHandler"]
