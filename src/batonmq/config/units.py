"""Sizes and durations."""

from typing import Final

KB: Final = 1024
MB: Final = 1024 * KB
GB: Final = 1024 * MB


class Size(int):
    """Bytes."""


class Duration(float):
    """Seconds."""
