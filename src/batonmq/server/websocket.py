"""WebSocket as a byte stream under a `Connection`. Frames pass on in pieces, as they come."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Final

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from batonmq.protocols.base import LOGIN_BYTES
from batonmq.server.connection import Connection
from batonmq.server.layer import Data, Layer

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


class WebSocket(Layer):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, connection.drop)
        self._connection = connection
        self._framing = WSConnection(ConnectionType.SERVER)
        self._handshake = bytearray()
        self._received = 0
        self._close_code: int = CloseReason.NORMAL_CLOSURE

    def data_received(self, data: bytes) -> None:
        if self._ended or self._peer_finished:
            return
        self._received += len(data)
        if self._framing.state is ConnectionState.CONNECTING:
            self._shake_hands(data)
        else:
            self._framing.receive_data(data)
            self._read_frames()

    def write(self, data: Data) -> None:
        self.writelines([data])

    def writelines(self, list_of_data: Iterable[Data]) -> None:
        """Each piece is one message, since some clients expect a message to be one frame."""
        if self._framing.state is ConnectionState.OPEN and not self._ended:
            messages = (self._message_of(bytes(data)) for data in list_of_data)
            self._below.write(b"".join(map(self._framing.send, messages)))

    def _shake_hands(self, data: bytes) -> None:
        searched = max(len(self._handshake) - 3, 0)
        self._handshake += data
        end = self._handshake.find(b"\r\n\r\n", searched, MAX_HANDSHAKE_BYTES) + 4
        if end < 4 and b"GET ".startswith(self._handshake[:4]):
            if len(self._handshake) > MAX_HANDSHAKE_BYTES:
                self._reject(f"its WebSocket handshake exceeds {MAX_HANDSHAKE_BYTES} bytes")
            return
        received, self._handshake, request = bytes(self._handshake), bytearray(), None
        with suppress(RemoteProtocolError, ValueError):
            self._framing.receive_data(received[:end])
            request = next(self._framing.events(), None)
        if not isinstance(request, events.Request):
            self._reject("it sent no WebSocket handshake; this port is for ws:// or wss:// clients")
            return
        chosen = next((name for name in SUBPROTOCOLS if name in request.subprotocols), None)
        if chosen is not None:
            listener = self._connection.listener
            self._connection.listener = replace(listener, protocol=SUBPROTOCOLS[chosen])
        elif request.subprotocols:
            self._reject("it offered no known subprotocol; use v12.stomp, mqtt or amqp")
            return
        self._below.write(self._framing.send(events.AcceptConnection(chosen)))
        self._framing.receive_data(received[end:])
        self._read_frames()

    def _read_frames(self) -> None:
        connection, pieces, ping, goodbye = self._connection, [], None, None
        for event in self._framing.events():
            if isinstance(event, events.Message):
                pieces.append(event.data.encode() if isinstance(event.data, str) else event.data)
            elif isinstance(event, events.Ping):
                ping = event  # Answering the last of several is enough.
            elif isinstance(event, events.CloseConnection):
                goodbye = event
                break
        if ping is not None and goodbye is None and not self._write_paused:
            self._below.write(self._framing.send(ping.response()))
        if data := b"".join(pieces):
            connection.data_received(data)
        if goodbye is not None and self._framing.state is ConnectionState.OPEN:
            self._close_code = goodbye.code
            self._end()
            connection.drop(f"it broke the WebSocket protocol: {goodbye.reason}")
        elif goodbye is not None:
            self._on_peer_finished()
        elif connection.reading and not connection.logged_in and self._received > 2 * LOGIN_BYTES:
            self._end()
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
        self._below.write(
            b"HTTP/1.1 400 Bad Request\r\nSec-WebSocket-Version: 13\r\nConnection: close\r\n"
            b"Content-Type: text/plain\r\nContent-Length: %d\r\n\r\n%b"
            % (len(reason), reason.encode())
        )
        self._connection.drop(reason)

    def _say_goodbye(self) -> None:
        if self._framing.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._below.write(self._framing.send(events.CloseConnection(self._close_code)))
