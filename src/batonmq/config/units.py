"""Sizes and durations, as people write them."""

import re
from decimal import Decimal
from typing import Final, NewType

from batonmq.config.errors import ConfigError
from batonmq.model.errors import quoted

KB: Final = 1024
MB: Final = 1024 * KB
GB: Final = 1024 * MB
TB: Final = 1024 * GB

_AMOUNT = re.compile(r"([0-9][0-9_]{0,24}(?:\.[0-9]{1,12})?|\.[0-9]{1,12})\s*([a-z]*)")
_BYTES: Final = dict.fromkeys(("", "b", "byte", "bytes"), 1) | {
    letter + ending: size
    for letter, size in (("k", KB), ("m", MB), ("g", GB), ("t", TB))
    for ending in ("", "b", "ib")
}
_MILLISECONDS: Final = {
    name: length
    for names, length in (
        (("", "ms", "msec", "millis", "millisecond", "milliseconds"), 1),
        (("s", "sec", "secs", "second", "seconds"), 1000),
        (("m", "min", "mins", "minute", "minutes"), 60_000),
        (("h", "hr", "hrs", "hour", "hours"), 3_600_000),
        (("d", "day", "days"), 86_400_000),
    )
    for name in names
}

Size = NewType("Size", int)  # Bytes.
Duration = NewType("Duration", float)  # Seconds.


def parse_size(value: object) -> Size:
    """Units count in 1024s, as ActiveMQ's do. A bare number is bytes."""
    size = _amount(value, _BYTES)
    if size is None or size >= 1 << 63:
        raise ConfigError(f'{quoted(value)} is not a size; write it as "512MB" or "1.5 gb"')
    return Size(int(size))


def parse_duration(value: object) -> Duration:
    """A bare number is milliseconds, as in ActiveMQ."""
    length = _amount(value, _MILLISECONDS)
    if length is None or length >= 1 << 63:
        raise ConfigError(f'{quoted(value)} is not a duration; write it as "500ms", "3s" or "5m"')
    return Duration(float(length / 1000))


def _amount(value: object, units: dict[str, int]) -> Decimal | None:
    found = _AMOUNT.fullmatch(str(value).strip().lower())
    if found is None or found[2] not in units:
        return None
    return Decimal(found[1].replace("_", "")) * units[found[2]]


def format_size(size: int) -> str:
    """Exact, and readable by `parse_size`."""
    for name, unit in (("TB", TB), ("GB", GB), ("MB", MB), ("KB", KB)):
        if size and size % unit == 0:
            return f"{size // unit}{name}"
    return f"{size}B"


def format_duration(seconds: float) -> str:
    """Exact to the microsecond, and readable by `parse_duration`."""
    if seconds == int(seconds):
        return f"{int(seconds)}s"
    return f"{seconds * 1000:.3f}".rstrip("0").removesuffix(".") + "ms"
