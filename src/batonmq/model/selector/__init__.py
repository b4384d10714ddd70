"""JMS message selectors: SQL-92 conditions over a message's headers and properties."""

from batonmq.model.selector.parser import MAX_DEPTH, MAX_LENGTH, compile_selector

__all__ = ["MAX_DEPTH", "MAX_LENGTH", "compile_selector"]
