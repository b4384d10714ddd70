"""STOMP 1.0 to 1.2 frames, for the broker and the client alike."""

import re
from io import BytesIO
from typing import Final, TypeAlias

from batonmq.model.errors import ProtocolError, quoted

MAX_HEADER_BYTES: Final = 128 * 1024
MAX_HEADERS: Final = 1000
_USUAL_HEAD: Final = 400
_LINE_FEED: Final = 10
_RETURN: Final = 13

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
        self._buffer = b""
        self._start = 0
        self._searched = 0  # Bytes after `_start` known to hold no end of the headers.
        # Of the frame being read:
        self._command = ""
        self._headers: dict[str, str] | None = None
        self._length = -1  # What is still to come of its body, if it has said.
        self._room = 0
        # The start of its body. Unlike a bytearray, this becomes bytes without a long copy.
        self._body: BytesIO | None = None

    def feed(self, data: bytes) -> None:
        self._buffer, self._start = self._buffer[self._start :] + data, 0

    def next_frame(self) -> Frame | None:
        """The next whole frame, or None until more bytes arrive."""
        if self._headers is None:
            self._read_head()
        if (headers := self._headers) is None:
            return None
        buffer, start = self._buffer, self._start
        end = start + self._length if self._length >= 0 else buffer.find(0, start)
        if not 0 <= end < len(buffer):
            self._set_body_aside()
            return None
        if end - start > self._room:
            raise self._too_large()
        if buffer[end]:
            raise ProtocolError("a frame does not end where its content-length says; count bytes")
        body = buffer[start:end]
        if (begun := self._body) is not None:
            begun.write(body)
            body, self._body = begun.getvalue(), None
        self._headers, self._start = None, end + 1
        if end + 1 == len(buffer):
            self._buffer, self._start = b"", 0  # An idle connection keeps no large buffer.
        return self._command, headers, body

    def _set_body_aside(self) -> None:
        """Move the body so far out of the buffer, and expect that much less."""
        size = len(self._buffer) - self._start
        if size > self._room:
            raise self._too_large()
        if size:
            if self._body is None:
                self._body = BytesIO()
            self._body.write(memoryview(self._buffer)[self._start :])
        if self._length >= 0:
            self._length -= size
        self._buffer, self._start, self._room = b"", 0, self._room - size

    def _read_head(self) -> None:
        buffer, start = self._buffer, self._start
        if start < len(buffer) and buffer[start] == _LINE_FEED:  # Most clients end frames so.
            start += 1
        if start == len(buffer):
            self._buffer, self._start = b"", 0
            return
        if buffer[start] == _LINE_FEED or buffer[start] == _RETURN:  # Heart-beats.
            first = _FRAME_START.search(buffer, start)
            start = first.start() if first else len(buffer)
        self._start = start
        # A short head with plain line ends is found at a third of the pattern's cost.
        raw, blank, _ = buffer[start : start + _USUAL_HEAD].partition(b"\n\n")
        if blank and _RETURN not in raw and 0 not in raw:
            after = start + len(raw) + 2
        elif after := self._search_head_end():
            raw = buffer[start:after].replace(b"\r\n", b"\n")[:-2]
        else:
            return
        self._room = self.max_frame_size - (after - start)
        if self._room < 0:
            raise self._too_large()
        headers = self._parse_head(raw)
        self._length = _length_of(headers.get("content-length"))
        if self._length > self._room:
            raise self._too_large()
        self._headers, self._start, self._searched = headers, after, 0

    def _search_head_end(self) -> int:
        """Where the body starts, or 0 if the headers are not all here."""
        buffer, start = self._buffer, self._start
        blank = _HEAD_END.search(buffer, start + self._searched)
        end = blank.end() if blank else len(buffer)
        if end - start > MAX_HEADER_BYTES:
            raise ProtocolError(
                f"a frame's headers exceed {MAX_HEADER_BYTES} bytes; put large data in the body"
            )
        if end - start > self.max_frame_size:
            raise self._too_large()
        if buffer.find(0, start + self._searched, end) >= 0:
            raise ProtocolError("a frame ends inside its headers; end them with an empty line")
        self._searched = max(end - start - 2, 0)
        return end if blank else 0

    def _parse_head(self, raw: bytes) -> dict[str, str]:
        try:
            text = raw.decode()
        except UnicodeDecodeError:
            raise ProtocolError("a frame's headers are not UTF-8; encode them so") from None
        lines = text.split("\n")
        if len(lines) > MAX_HEADERS + 1:
            raise ProtocolError(f"a frame has more than {MAX_HEADERS} headers; send fewer")
        self._command = lines[0]
        padded = self.version == "1.0"  # Its clients write "name: value".
        escaped = not padded and "\\" in text and self._command not in _NEVER_ESCAPED
        headers: dict[str, str] = {}
        for place in range(1, len(lines)):
            name, colon, value = lines[place].partition(":")
            if not colon:  # The line is not quoted, since it may hold a password.
                raise ProtocolError(f"header {place} of a frame has no colon; write name:value")
            if escaped:
                name, value = _unescape(name), _unescape(value)
            elif padded:
                name, value = name.strip(), value.strip(" ")
            if name not in headers:
                headers[name] = value
        return headers

    def _too_large(self) -> ProtocolError:
        return ProtocolError(
            f"a frame exceeds {self.max_frame_size} bytes; "
            "send less, or raise wireFormat.maxFrameSize on the listener"
        )


def _length_of(declared: str | None) -> int:
    if declared is None:
        return -1
    declared = declared.strip()
    if not (declared.isascii() and declared.isdigit() and len(declared) < 20):
        raise ProtocolError(f"content-length is {quoted(declared)}; give a number of bytes")
    return int(declared)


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
