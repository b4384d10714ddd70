"""TLS for listeners and the admin port, with certificates that can be replaced while running."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from batonmq.config import keystores
from batonmq.config.listeners import Listener
from batonmq.config.schema import Config, Tls
from batonmq.model.errors import BatonError, quoted
from batonmq.server.layer import Data, Layer

_SLICE: Final = 64 * 1024  # OpenSSL's buffers never shrink, so they are given little at a time.


class TlsError(BatonError):
    pass


class Certificates:
    """Reads the files at once, so that a standby finds a bad one long before it takes over."""

    def __init__(self, config: Config) -> None:
        self._tls = Tls()
        self._current: dict[ssl.VerifyMode, ssl.SSLContext] = {}
        self._loaded = False
        self.reload(config)

    def context(self, listener: Listener) -> ssl.SSLContext:
        mode = ssl.CERT_OPTIONAL if listener.want_client_auth else ssl.CERT_NONE
        if listener.need_client_auth:
            mode = ssl.CERT_REQUIRED
        if mode not in self._current:
            missing = "tls.ca" if self._current else "tls.cert and tls.key"
            raise TlsError(f"the listener on {listener.uri.address} cannot start; set {missing}")
        return self._current[mode]

    def admin_context(self) -> ssl.SSLContext | None:
        return self._current[ssl.CERT_NONE] if self._tls.admin else None

    def reload(self, config: Config) -> None:
        """New connections get the new files. If any is bad, this raises and nothing changes."""
        tls = config.tls
        if (self._tls.cert and not tls.cert) or (self._tls.ca and not tls.ca):
            raise TlsError("TLS settings cannot be removed while running; restart the broker")
        if tls.admin != self._tls.admin and self._loaded:
            raise TlsError("tls.admin cannot be changed while running; restart the broker")
        if tls.cert:
            modes = list(ssl.VerifyMode) if tls.ca else [ssl.CERT_NONE]
            self._current = {mode: self._load(tls, mode) for mode in modes}
        self._tls, self._loaded = tls, True

    def _load(self, tls: Tls, mode: ssl.VerifyMode) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        _load_identity(context, tls)
        if tls.ca and mode != ssl.CERT_NONE:
            _load_authority(context, tls.ca, tls.ca_password)
            context.verify_mode = mode
        return context


class TlsLayer(Layer):
    """The loop's own TLS hides a connection until its handshake ends, and so from our limits."""

    def __init__(
        self, above: asyncio.Protocol, drop: Callable[[str], None], context: ssl.SSLContext
    ) -> None:
        super().__init__(above, drop)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def data_received(self, data: bytes) -> None:
        if self._ended or self._peer_finished:
            return
        pieces: list[bytes] = []
        try:
            finished = self._decrypt(memoryview(data), pieces)
        except ssl.SSLError as error:
            self._flush()  # The alert that tells the client why.
            self._ended = True
            cause = getattr(error, "verify_message", None) or error.reason or "unknown"
            self._drop(f"TLS failed ({cause.lower().replace('_', ' ')}); check its TLS settings")
            return
        self._flush()
        if pieces:
            self._above.data_received(b"".join(pieces))
        if finished:
            self._on_peer_finished()

    def write(self, data: Data) -> None:
        if self._ended:
            return
        view, records = memoryview(data), []
        for start in range(0, len(view), _SLICE):
            self._tls.write(view[start : start + _SLICE])
            records.append(self._outgoing.read())
        self._below.write(b"".join(records))

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._tls.context if name == "sslcontext" else super().get_extra_info(name, default)

    def _decrypt(self, data: memoryview, pieces: list[bytes]) -> bool:
        """True if the peer has ended the TLS session. Reading drives the handshake too."""
        for start in range(0, len(data), _SLICE):
            self._incoming.write(data[start : start + _SLICE])
            try:
                while piece := self._tls.read(_SLICE):
                    pieces.append(piece)
                return True
            except ssl.SSLWantReadError:
                pass
        return False

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._below.write(self._outgoing.read())

    def _say_goodbye(self) -> None:
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        self._flush()


def _load_identity(context: ssl.SSLContext, tls: Tls) -> None:
    assert tls.cert is not None
    key = tls.key or tls.cert
    _check_readable("tls.cert", tls.cert)
    _check_readable("tls.key", key)
    if keystores.is_keystore(tls.cert):
        return keystores.load_identity(context, tls.cert, tls.key_password)

    def password() -> str:
        # Without this callback, OpenSSL would stop the broker to ask on the terminal.
        if tls.key_password is None:
            raise TlsError(f"tls.key {_path(key)} is encrypted; set tls.key_password")
        return tls.key_password

    try:
        context.load_cert_chain(tls.cert, key, password)
    except (OSError, ValueError) as error:
        if getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            remedy = "the key belongs to another certificate; give the matching pair"
        elif getattr(error, "reason", None) in ("EE_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
            remedy = "they are too weak; use at least RSA 2048 and SHA-256"
        else:
            remedy = "both must be PEM files, and tls.key_password right if the key has one"
        raise TlsError(
            f"cannot use tls.cert {_path(tls.cert)} with tls.key {_path(key)}: {remedy}"
        ) from None


def _load_authority(context: ssl.SSLContext, path: str, password: str | None) -> None:
    _check_readable("tls.ca", path)
    if keystores.is_keystore(path):
        return keystores.load_authorities(context, path, password)
    try:
        context.load_verify_locations(path)
    except OSError:
        raise TlsError(f"tls.ca {_path(path)} holds no certificate; give a PEM file") from None


def _check_readable(setting: str, path: str) -> None:
    try:
        Path(path).open("rb").close()
    except OSError as error:
        raise TlsError(
            f"cannot read {setting} {_path(path)}: {error.strerror}; check the path and its mode"
        ) from None


def _path(path: str) -> str:
    return quoted(path, 300)
