"""STOMP 1.0 to 1.2 frames, for the broker and the client alike."""

import re
from io import BytesIO
from typing import Final, TypeAlias

from batonmq.model.errors import ProtocolError, quoted

MAX_HEADER_BYTES: Final = 128 * 1024
MAX_HEADERS: Final = 1000
_LARGE_BODY: Final = 1024 * 1024

Frame: TypeAlias = tuple[str, dict[str, str], bytes]  # Command, headers, body.

_HEAD_END = re.compile(rb"\n\r?\n")
_FRAME_START = re.compile(rb"[^\r\n]")
_ESCAPE_SEQUENCE = re.compile(r"\\.?")
_UNESCAPED: Final = {"\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\c": ":"}
_NEVER_ESCAPED: Final = ("CONNECT", "STOMP", "CONNECTED")


class FrameReader:
    """Turns a byte stream into frames, judging each size before its bytes are buffered."""

    def __init__(self, max_frame_size: int) -> None:
        self.max_frame_size = max_frame_size
        self.version = "1.0"  # Decides whether headers are escaped. Set it once it is agreed.
        self._buffer: bytes | bytearray = b""
        self._start = 0
        self._searched = 0  # Bytes after `_start` known to hold no terminator.
        self._head: tuple[str, dict[str, str], int, int] | None = None
        # The start of a large body. Unlike a bytearray, this becomes bytes without a long copy.
        self._large: BytesIO | None = None

    def feed(self, data: bytes) -> None:
        buffer = self._buffer
        if self._start == len(buffer):
            self._buffer = data
        elif self._start == 0 and isinstance(buffer, bytearray):
            buffer += data
        else:
            self._buffer = bytearray(buffer[self._start :]) + data
        self._start = 0

    def next_frame(self) -> Frame | None:
        """The next whole frame, or None until more bytes arrive."""
        head = self._head or self._read_head()
        if head is None:
            return None
        command, headers, length, room = head
        buffer, start = self._buffer, self._start
        if length >= 0:
            end = start + length
        else:
            end = buffer.find(0, start + self._searched)
            if end < 0:
                end = len(buffer)
            if end - start > room:
                raise self._too_large()
        if end >= len(buffer):
            self._head, self._searched = head, end - start
            if len(buffer) - start >= _LARGE_BODY:
                self._set_aside(head)
            return None
        if buffer[end]:
            raise ProtocolError("a frame does not end where its content-length says; count bytes")
        body = buffer[start:end] if type(buffer) is bytes else bytes(memoryview(buffer)[start:end])
        if (large := self._large) is not None:
            large.write(body)
            body, self._large = large.getvalue(), None
        self._head, self._searched, self._start = None, 0, end + 1
        if end + 1 == len(buffer):
            self._buffer, self._start = b"", 0  # An idle connection keeps no large buffer.
        return command, headers, body

    def _set_aside(self, head: tuple[str, dict[str, str], int, int]) -> None:
        """Move the body so far out of the buffer, and expect that much less."""
        command, headers, length, room = head
        large = self._large = self._large or BytesIO()
        size = large.write(memoryview(self._buffer)[self._start :])
        self._head = command, headers, length - size if length >= 0 else length, room - size
        self._buffer, self._start, self._searched = b"", 0, 0

    def _read_head(self) -> tuple[str, dict[str, str], int, int] | None:
        buffer, start = self._buffer, self._start
        if start == len(buffer):
            return None
        if buffer[start] in b"\r\n":  # Heart-beats.
            first = _FRAME_START.search(buffer, start)
            start = self._start = first.start() if first else len(buffer)
        blank = _HEAD_END.search(buffer, start + self._searched)
        end, after = blank.span() if blank else (len(buffer), len(buffer))
        if after - start > MAX_HEADER_BYTES:
            raise ProtocolError(
                f"a frame's headers exceed {MAX_HEADER_BYTES} bytes; put large data in the body"
            )
        room = self.max_frame_size - (after - start)
        if room < 0:
            raise self._too_large()
        if buffer.find(0, start + self._searched, end) >= 0:
            raise ProtocolError("a frame ends inside its headers; end them with an empty line")
        if blank is None:
            self._searched = max(end - start - 2, 0)
            return None
        command, headers = self._parse_head(buffer[start:end])
        self._start, self._searched = after, 0
        declared = headers.get("content-length")
        if declared is None:
            return command, headers, -1, room
        declared = declared.strip()
        if not (declared.isascii() and declared.isdigit() and len(declared) < 20):
            raise ProtocolError(f"content-length is {quoted(declared)}; give a number of bytes")
        length = int(declared)
        if length > room:
            raise self._too_large()
        return command, headers, length, room

    def _parse_head(self, raw: bytes | bytearray) -> tuple[str, dict[str, str]]:
        try:
            text = raw.decode()
        except UnicodeDecodeError:
            raise ProtocolError("a frame's headers are not UTF-8; encode them so") from None
        if "\r" in text:
            text = text.replace("\r\n", "\n").removesuffix("\r")
        command, *lines = text.split("\n")
        if len(lines) > MAX_HEADERS:
            raise ProtocolError(f"a frame has more than {MAX_HEADERS} headers; send fewer")
        escaped = "\\" in text and self.version != "1.0" and command not in _NEVER_ESCAPED
        headers: dict[str, str] = {}
        for line in lines:
            name, colon, value = line.partition(":")
            if not colon:
                place = lines.index(line) + 1  # Not quoted, since it may hold a password.
                raise ProtocolError(f"header {place} of a frame has no colon; write name:value")
            if escaped:
                name, value = _unescape(name), _unescape(value)
            elif self.version == "1.0":
                name, value = name.strip(), value.strip(" ")  # 1.0 clients write "name: value".
            if name not in headers:
                headers[name] = value
        return command, headers

    def _too_large(self) -> ProtocolError:
        return ProtocolError(
            f"a frame exceeds {self.max_frame_size} bytes; "
            "send less, or raise wireFormat.maxFrameSize on the listener"
        )


def _unescape(text: str) -> str:
    try:
        return _ESCAPE_SEQUENCE.sub(lambda found: _UNESCAPED[found[0]], text)
    except KeyError:
        raise ProtocolError(
            f"header text {quoted(text)} has an unknown escape; write a backslash as \\\\"
        ) from None


def escape(text: str, version: str) -> str:
    """Header text that cannot end its line or its frame. What has no escape becomes a space."""
    if not text.isprintable():
        text = text.replace("\0", " ")
        if version == "1.0":
            return text.replace("\n", " ").replace("\r", " ")
        text = text.replace("\\", "\\\\").replace("\n", "\\n").replace(":", "\\c")
        return text.replace("\r", "\\r" if version == "1.2" else " ")
    if version == "1.0":
        return text
    return text.replace("\\", "\\\\").replace(":", "\\c")


def encode_headers(headers: dict[str, str], version: str) -> str:
    lines = ""
    for name, value in headers.items():
        lines += f"{escape(name, version).replace(':', '_')}:{escape(value, version)}\n"
    return lines


def encode_frame(
    command: str, headers: dict[str, str], body: bytes = b"", version: str = "1.2"
) -> bytes:
    """A body that may hold NUL needs a `content-length` among `headers`."""
    lines = encode_headers(headers, "1.0" if command in _NEVER_ESCAPED else version)
    return b"%b\n%b\n%b\0\n" % (command.encode(), lines.encode(), body)
