"""The options that two OpenWire peers announce, and what they agree on."""

from dataclasses import dataclass
from typing import Final

from batonmq.model.errors import ProtocolError
from batonmq.model.values import Int, Value
from batonmq.wire.openwire.commands import MAGIC, NEWEST_VERSION, OLDEST_VERSION, WireFormatInfo
from batonmq.wire.openwire.primitives import decode_map, encode_map

_PROVIDER: Final = "batonmq"
_INITIAL_DELAY_MS: Final = 500  # A client sends no keep-alive for this long, so it must be short.


@dataclass(frozen=True)
class WireFormat:
    """The defaults describe the first frame, which is sent before anything is agreed."""

    version: int = NEWEST_VERSION
    tight: bool = False
    cache_size: int = 0  # 0 is no cache.
    stack_traces: bool = False
    max_inactivity_ms: int = 0  # 0 is no keep-alives.
    max_frame_size: int = 2**31 - 1


def announce(offer: WireFormat) -> WireFormatInfo:
    options = {
        "TightEncodingEnabled": offer.tight,
        "CacheEnabled": offer.cache_size > 0,
        "CacheSize": Int(offer.cache_size),
        "StackTraceEnabled": offer.stack_traces,
        "SizePrefixDisabled": False,
        "TcpNoDelayEnabled": True,
        "MaxInactivityDuration": offer.max_inactivity_ms,
        "MaxInactivityDurationInitalDelay": _INITIAL_DELAY_MS,  # Spelt so on the wire.
        "MaxFrameSize": offer.max_frame_size,
        "ProviderName": _PROVIDER,
    }
    return WireFormatInfo(MAGIC, offer.version, encode_map(options))


def agree(offer: WireFormat, info: WireFormatInfo) -> WireFormat:
    """Both peers work this out for themselves, from the same two announcements."""
    if info.magic != MAGIC:
        raise ProtocolError("this is not an OpenWire greeting; check the client's address")
    if info.version < OLDEST_VERSION:
        raise ProtocolError(
            f"OpenWire version {info.version} is too old; "
            f"use a client with version {OLDEST_VERSION} or later (ActiveMQ 5.6)"
        )
    options = decode_map(info.options) if info.options else {}
    cache_size = min(offer.cache_size, _count(options.get("CacheSize")) or offer.cache_size)
    frame_size = _count(options.get("MaxFrameSize")) or offer.max_frame_size
    return WireFormat(
        min(offer.version, info.version),
        offer.tight and options.get("TightEncodingEnabled") is True,
        cache_size if options.get("CacheEnabled") is True else 0,
        offer.stack_traces and options.get("StackTraceEnabled") is True,
        min(offer.max_inactivity_ms, _count(options.get("MaxInactivityDuration"))),
        min(offer.max_frame_size, frame_size),
    )


def is_batonmq(info: WireFormatInfo) -> bool:
    return bool(info.options) and decode_map(info.options or b"").get("ProviderName") == _PROVIDER


def _count(value: Value) -> int:
    return max(int(value), 0) if isinstance(value, int) else 0
