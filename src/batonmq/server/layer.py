"""What stands between a socket and a protocol: TLS, WebSocket, or one upon the other.

The protocol above is connected at once, so its limits cover the layer's handshake too. A layer
keeps no output of its own, so the socket's back-pressure is the whole truth.
"""

import asyncio
from collections.abc import Callable
from typing import Any, TypeAlias, cast

Data: TypeAlias = bytes | bytearray | memoryview


class Layer(asyncio.Protocol, asyncio.Transport):
    """A protocol to the socket below it, and a transport to the protocol above."""

    def __init__(self, above: asyncio.Protocol, drop: Callable[[str], None]) -> None:
        asyncio.Transport.__init__(self)
        self._above = above
        self._drop = drop  # Ends the connection, for a reason worth logging.
        self._write_paused = self._read_paused = False
        self._peer_finished = False
        self._ended = False  # Nothing more is read or written.

    def _say_goodbye(self) -> None:
        """Write the layer's own ending. Called at most once."""

    def _end(self) -> None:
        if not self._ended and not self._below.is_closing():
            self._say_goodbye()
        self._ended = True

    def _on_peer_finished(self) -> None:
        """As with a socket, the end of input waits while what came before it is not dealt with."""
        self._peer_finished = True
        if not self._read_paused:
            self.close()

    # What the socket calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._below = cast(asyncio.Transport, transport)
        self._above.connection_made(self)

    def data_received(self, data: bytes) -> None:
        self._above.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = True
        self._above.connection_lost(exc)

    def pause_writing(self) -> None:
        self._write_paused = True
        self._above.pause_writing()

    def resume_writing(self) -> None:
        self._write_paused = False
        self._above.resume_writing()

    # What the protocol calls.

    def write(self, data: Data) -> None:
        self._below.write(data)

    def write_eof(self) -> None:
        self._end()
        self._below.write_eof()

    def close(self) -> None:
        self._end()
        self._below.close()

    def abort(self) -> None:
        self._ended = True
        self._below.abort()

    def pause_reading(self) -> None:
        self._read_paused = True
        self._below.pause_reading()

    def resume_reading(self) -> None:
        self._read_paused = False
        self._below.resume_reading()
        if self._peer_finished:
            self.close()

    def can_write_eof(self) -> bool:
        return self._below.can_write_eof()

    def is_closing(self) -> bool:
        return self._below.is_closing()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._below.get_extra_info(name, default)

    def get_write_buffer_size(self) -> int:
        return self._below.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._below.set_write_buffer_limits(high, low)
