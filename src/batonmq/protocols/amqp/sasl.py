"""The start of a connection: protocol headers, and the login."""

from batonmq.core.access import User
from batonmq.model.errors import NotAllowed, ProtocolError
from batonmq.protocols.amqp.errors import IllegalState
from batonmq.protocols.base import Peer
from batonmq.wire.amqp import performatives as amqp
from batonmq.wire.amqp.composite import Composite
from batonmq.wire.amqp.frames import AMQP_HEADER, SASL_HEADER, FrameReader, encode_frame


class Handshake:
    def __init__(self, peer: Peer, reader: FrameReader) -> None:
        self._peer = peer
        self._reader = reader
        self._expected: type[Composite] | None = None  # None is a protocol header.
        self._login: User | NotAllowed | None = None
        self.in_amqp = False  # From here on, an error can be put in a close frame.

    def advance(self) -> User | None:
        """The user, once AMQP's own frames come next. Raises `NotAllowed` if there is none."""
        while self._peer.reading:
            if self.in_amqp:
                if isinstance(self._login, NotAllowed):
                    raise self._login
                return self._login
            if isinstance(self._login, NotAllowed):
                self._write(amqp.SaslOutcome(amqp.SASL_WRONG_LOGIN))
                raise self._login
            if self._expected is None:
                if (header := self._reader.next_header()) is None:
                    break
                self._on_header(header)
            elif frame := self._reader.next_frame():
                self._on_frame(frame[1])
            else:
                break
        return None

    def _on_header(self, header: bytes) -> None:
        if header == AMQP_HEADER:
            self._peer.write(header)
            self.in_amqp = True
            if self._login is None:
                self._peer.login(None, None, self._checked)
        elif header == SASL_HEADER and self._login is None:
            self._peer.write(header)
            self._write(amqp.SaslMechanisms(["PLAIN", "ANONYMOUS"]))
            self._expected = amqp.SaslInit
        else:
            self._peer.write(SASL_HEADER if self._login is None else AMQP_HEADER)
            raise ProtocolError("the protocol header is not that of AMQP 1.0; use a 1.0 client")

    def _on_frame(self, frame: Composite | None) -> None:
        if type(frame) is not self._expected:
            raise IllegalState("a frame came out of turn during SASL; finish logging in first")
        if isinstance(frame, amqp.SaslResponse):
            self._check_plain(frame.response)
        elif isinstance(frame, amqp.SaslInit):
            if frame.mechanism == "ANONYMOUS":
                self._peer.login(None, None, self._checked)
            elif frame.mechanism != "PLAIN":
                self._login = NotAllowed("the SASL mechanism is unknown; use PLAIN or ANONYMOUS")
            elif frame.initial_response:
                self._check_plain(frame.initial_response)
            else:
                self._write(amqp.SaslChallenge(b""))
                self._expected = amqp.SaslResponse

    def _check_plain(self, response: bytes) -> None:
        try:
            acting_as, name, password = response.decode().split("\0")
        except ValueError:
            self._login = NotAllowed("the SASL PLAIN response is malformed; check the client")
            return
        if acting_as in ("", name):
            self._peer.login(name or None, password, self._checked)
        else:
            self._login = NotAllowed("a user cannot act as another; send no authorisation id")

    def _checked(self, login: User | NotAllowed) -> None:
        self._login, self._expected = login, None
        if isinstance(login, User) and not self.in_amqp:
            self._write(amqp.SaslOutcome(amqp.SASL_OK))

    def _write(self, frame: Composite) -> None:
        self._peer.write(encode_frame(0, frame))
