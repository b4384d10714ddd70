"""MQTT topics and filters as destinations, spelled the way ActiveMQ spells them."""

import re
from functools import lru_cache
from typing import Final

from batonmq.model.destination import TOPIC, Destination, covers, name_of, parse_destination
from batonmq.model.errors import InvalidDestination, quoted

_SHARE_PREFIX: Final = "$share/"

# Pairs swap places, so that every MQTT topic has a destination of its own.
_TO_DESTINATION: Final = str.maketrans("/.+*#>", "./*+>#")
_TO_TOPIC: Final = str.maketrans("./+#", "/.*>")
# A comma would make a composite.
_NEEDS_ESCAPE: Final = re.compile(",|%(?=2[C5])")
_ESCAPE: Final = re.compile("%2[C5]")


@lru_cache(maxsize=16384)
def destination_of(topic: str) -> Destination:
    if "+" in topic or "#" in topic:
        raise InvalidDestination(
            f"topic {quoted(topic)} holds + or #, which only a subscription may; name one topic"
        )
    return _translate(topic)


@lru_cache(maxsize=16384)
def topic_of(destination: str) -> str:
    name = name_of(destination).translate(_TO_TOPIC)
    return _ESCAPE.sub(lambda found: "," if found[0] == "%2C" else "%", name)


def pattern_of(text: str) -> Destination:
    """The destinations that a topic filter, shared or not, stands for."""
    if is_shared(text):
        share, _, text = text.removeprefix(_SHARE_PREFIX).partition("/")
        if not share or len(share) > 256 or "+" in share or "#" in share or not share.isprintable():
            raise InvalidDestination("write a shared subscription as $share/name/filter")
    levels = text.split("/")
    if "#" in levels[:-1] or any(len(each) > 1 and {"+", "#"} & set(each) for each in levels):
        raise InvalidDestination(
            f"filter {quoted(text)} is invalid; + and # must fill a level, and # the last one"
        )
    return _translate(text)


def is_shared(text: str) -> bool:
    return text.startswith(_SHARE_PREFIX)


def matches(pattern: str, destination: str) -> bool:
    """A filter that begins with a wildcard leaves out topics that begin with `$`."""
    if destination[len(TOPIC)] == "$" and pattern[len(TOPIC)] != "$":
        return False
    return covers(pattern, destination)


def _translate(text: str) -> Destination:
    escaped = _NEEDS_ESCAPE.sub(lambda found: "%2C" if found[0] == "," else "%25", text)
    destination = Destination(TOPIC + escaped.translate(_TO_DESTINATION))
    parse_destination(destination)  # Only to check: it trims spaces, which count in MQTT.
    return destination
