"""WebSocket as a byte stream under a `Connection`, whose limits and back-pressure then apply.

Frames are passed on piece by piece as they arrive, so nothing is buffered here.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Final, cast

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from batonmq.protocols.base import LOGIN_BYTES
from batonmq.server.connection import Connection

MAX_HANDSHAKE_BYTES: Final = 32 * 1024
SUBPROTOCOLS: Final = {  # The most preferred first.
    "v12.stomp": "stomp",
    "v11.stomp": "stomp",
    "v10.stomp": "stomp",
    "stomp": "stomp",
    "mqtt": "mqtt",
    "mqttv3.1": "mqtt",
    "amqp": "amqp",
    "AMQPWSB10": "amqp",
}


class WebSocket(asyncio.Protocol, asyncio.Transport):
    """A protocol to the socket below it, and a transport to the connection above."""

    def __init__(self, connection: Connection) -> None:
        asyncio.Transport.__init__(self)
        self._connection = connection
        self._framing = WSConnection(ConnectionType.SERVER)
        self._received = 0
        self._ended = self._write_paused = False

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._connection.connection_made(self)

    def data_received(self, data: bytes) -> None:
        if self._ended:
            return
        self._received += len(data)
        if self._framing.state is ConnectionState.CONNECTING:
            self._shake_hands(data)
        else:
            self._framing.receive_data(data)
            self._read_frames()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = True
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._write_paused = True
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._write_paused = False
        self._connection.resume_writing()

    # What the connection calls.

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self.writelines([data])

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        """Each piece is one message, since some clients expect a message to be one frame."""
        if self._framing.state is ConnectionState.OPEN and not self._ended:
            messages = (self._message_of(bytes(data)) for data in list_of_data)
            self._socket.write(b"".join(map(self._framing.send, messages)))

    def write_eof(self) -> None:
        self._say_goodbye(CloseReason.NORMAL_CLOSURE)
        self._socket.write_eof()

    def close(self) -> None:
        self._say_goodbye(CloseReason.NORMAL_CLOSURE)
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def can_write_eof(self) -> bool:
        return self._socket.can_write_eof()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._socket.get_extra_info(name, default)

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._socket.set_write_buffer_limits(high, low)

    # Inside.

    def _shake_hands(self, data: bytes) -> None:
        if self._received > MAX_HANDSHAKE_BYTES:
            self._reject(f"its WebSocket handshake exceeds {MAX_HANDSHAKE_BYTES} bytes")
            return
        try:
            self._framing.receive_data(data)
        except (RemoteProtocolError, ValueError):
            self._reject("it sent no WebSocket handshake; this port is for ws:// or wss:// clients")
            return
        request = next(self._framing.handshake.events(), None)
        if not isinstance(request, events.Request):
            return
        chosen = next((name for name in SUBPROTOCOLS if name in request.subprotocols), None)
        if chosen is not None:
            listener = self._connection.listener
            self._connection.listener = replace(listener, protocol=SUBPROTOCOLS[chosen])
        elif request.subprotocols:
            self._reject("it offered no known subprotocol; use v12.stomp, mqtt or amqp")
            return
        self._socket.write(self._framing.send(events.AcceptConnection(chosen)))
        self._read_frames()

    def _read_frames(self) -> None:
        connection, pieces, goodbye = self._connection, [], None
        for event in self._framing.events():
            if isinstance(event, events.Message):
                pieces.append(event.data.encode() if isinstance(event.data, str) else event.data)
            elif isinstance(event, events.Ping) and not self._write_paused:
                self._socket.write(self._framing.send(event.response()))
            elif isinstance(event, events.CloseConnection):
                goodbye = event
                break
        if data := b"".join(pieces):
            connection.data_received(data)
        logged_in = connection.handler is not None and connection.handler.session is not None
        if goodbye is not None and self._framing.state is ConnectionState.OPEN:
            self._say_goodbye(goodbye.code)
            connection.drop(f"it broke the WebSocket protocol: {goodbye.reason}")
        elif goodbye is not None:
            self._say_goodbye(CloseReason.NORMAL_CLOSURE)
            self._socket.close()
        elif connection.reading and not logged_in and self._received > 2 * LOGIN_BYTES:
            connection.drop("it sent too many WebSocket frames without logging in")

    def _message_of(self, data: bytes) -> events.Event:
        """STOMP's browser clients expect text, which a frame with a binary body cannot be."""
        if self._connection.protocol == "stomp":
            try:
                return events.TextMessage(data.decode())
            except UnicodeDecodeError:
                pass
        return events.BytesMessage(data)

    def _reject(self, reason: str) -> None:
        self._ended = True
        self._socket.write(
            b"HTTP/1.1 400 Bad Request\r\nSec-WebSocket-Version: 13\r\nConnection: close\r\n"
            b"Content-Type: text/plain\r\nContent-Length: %d\r\n\r\n%b"
            % (len(reason), reason.encode())
        )
        self._connection.drop(reason)

    def _say_goodbye(self, code: int) -> None:
        is_open = self._framing.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING)
        if is_open and not self._ended:
            self._socket.write(self._framing.send(events.CloseConnection(code)))
        self._ended = True
