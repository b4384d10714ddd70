"""The files of `[tls]`, which may be PKCS12 as well as PEM."""

import os
import secrets
import shlex
import ssl
import tempfile
from pathlib import Path
from typing import Final

from batonmq.config.errors import ConfigError
from batonmq.config.units import MB
from batonmq.model.errors import quoted

JAVA_SUFFIXES: Final = (".jks", ".ks", ".ts", ".jceks")

_JAVA_MARKS: Final = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")
_MAX_SIZE: Final = 16 * MB


def conversion_advice(path: str) -> str:
    source, target = shlex.quote(path), shlex.quote(f"{os.path.splitext(path)[0]}.p12")
    return (
        f"convert it with `keytool -importkeystore -srckeystore {source} -destkeystore {target} "
        "-deststoretype PKCS12`, and name the new file"
    )


def is_keystore(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(4)
    except OSError:
        return False
    return start in _JAVA_MARKS or (start[:1] == b"\x30" and start[1:2] >= b"\x80")


def load_identity(context: ssl.SSLContext, path: str, password: str | None) -> None:
    passphrase = secrets.token_hex(32).encode()
    key, chain = _read(path, password, passphrase)
    if not key:
        raise ConfigError(f"{quoted(path, 200)} holds no private key; name the keystore that does")
    # OpenSSL takes a key only from a file, so it gets one that only this process can decrypt.
    with tempfile.NamedTemporaryFile() as file:
        file.write(key + chain)
        file.flush()
        context.load_cert_chain(file.name, password=passphrase)


def load_authorities(context: ssl.SSLContext, path: str, password: str | None) -> None:
    if not (chain := _read(path, password, None)[1]):
        raise ConfigError(f"{quoted(path, 200)} holds no certificate; name the truststore")
    context.load_verify_locations(cadata=chain.decode())


def client_context(path: str | None, password: str | None) -> ssl.SSLContext:
    """Trusts the authorities in a file of either kind, or with none, the system's."""
    if path is None or not is_keystore(path):
        return ssl.create_default_context(cafile=path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    load_authorities(context, path, password)
    return context


def _read(path: str, password: str | None, passphrase: bytes | None) -> tuple[bytes, bytes]:
    """As PEM: the key, if there is a passphrase to put on it, and the certificates."""
    from cryptography.hazmat.primitives import serialization as forms  # Slow to import.
    from cryptography.hazmat.primitives.serialization import pkcs12

    with Path(path).open("rb") as file:
        data = file.read(_MAX_SIZE)
    if data.startswith(_JAVA_MARKS):
        raise ConfigError(f"{quoted(path, 200)} is a JKS keystore; {conversion_advice(path)}")
    try:
        key, own, others = pkcs12.load_key_and_certificates(data, (password or "").encode() or None)
    except ValueError:
        raise ConfigError(
            f"cannot open {quoted(path, 200)}; check its password, and that it is PKCS12"
        ) from None
    pem = forms.Encoding.PEM
    chain = b"".join(each.public_bytes(pem) for each in (own, *others) if each is not None)
    if key is None or passphrase is None:
        return b"", chain
    locked = forms.BestAvailableEncryption(passphrase)
    return key.private_bytes(pem, forms.PrivateFormat.PKCS8, locked), chain
