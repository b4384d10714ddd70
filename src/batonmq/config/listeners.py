"""What a `listen` URI asks for."""

from dataclasses import dataclass

from batonmq.config.units import MB
from batonmq.model.uri import Uri, parse_uri


@dataclass(frozen=True)
class Listener:
    uri: Uri
    protocol: str  # "stomp", or "auto" to tell by the first bytes.
    max_connections: int = 10_000
    max_frame_size: int = 100 * MB


def parse_listener(text: str) -> Listener:
    uri = parse_uri(text)
    return Listener(uri, "stomp" if uri.scheme == "stomp" else "auto")
