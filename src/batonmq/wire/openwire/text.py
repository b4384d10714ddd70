"""Java's modified UTF-8: NUL takes two bytes, and an emoji is two surrogates of three each."""

import re

from batonmq.model.errors import ProtocolError

_BEYOND_16_BITS = re.compile("[\U00010000-\U0010ffff]")


def decode_text(data: bytes) -> str:
    """Takes standard UTF-8 too. Half of a surrogate pair becomes U+FFFD."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        pass
    try:
        halves = data.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise ProtocolError("an OpenWire string is not UTF-8; send binary data as bytes") from None
    return halves.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "replace")


def encode_text(text: str) -> bytes:
    if not text.isascii():
        text = _BEYOND_16_BITS.sub(_surrogate_pair, text)
    return text.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")


def _surrogate_pair(match: re.Match[str]) -> str:
    high, low = divmod(ord(match[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)
