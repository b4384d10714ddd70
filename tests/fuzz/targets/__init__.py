"""Importing this fills `TARGETS`."""

from tests.fuzz.registry import TARGETS
from tests.fuzz.targets import codecs, sessions, stored, texts

__all__ = ["TARGETS", "codecs", "sessions", "stored", "texts"]
