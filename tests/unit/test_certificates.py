from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from batonmq.config.listeners import parse_listener
from batonmq.config.schema import Config, Tls
from batonmq.server.tls import Certificates, TlsError
from tests.support.certificates import Authority


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def config(authority, **changes):
    return Config(tls=Tls(**authority.settings | changes))


def test_each_bad_file_is_named(authority, tmp_path):
    for changes, complaint in [
        ({"cert": str(tmp_path / "absent")}, "cannot read tls.cert"),
        ({"key": Authority(tmp_path / "other").key}, "another certificate"),
        ({"key": None}, "PEM files"),
        ({"ca": authority.key}, "tls.ca .* holds no certificate"),
    ]:
        with pytest.raises(TlsError, match=complaint):
            Certificates(config(authority, **changes))


def test_an_encrypted_key_needs_its_password(authority):
    path = Path(authority.key)
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"right")
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.write_bytes(key.private_bytes(pem, pkcs8, locked))
    with pytest.raises(TlsError, match="set tls.key_password"):
        Certificates(config(authority))
    with pytest.raises(TlsError, match="key_password right") as refusal:
        Certificates(config(authority, key_password="hunter2"))
    assert "hunter2" not in str(refusal.value)
    assert Certificates(config(authority, key_password="right", admin=True)).admin_context()


def test_a_failed_reload_changes_nothing(authority):
    certificates = Certificates(config(authority))
    listener = parse_listener("ssl://127.0.0.1:1?needClientAuth=true")
    before = certificates.context(listener)
    for changes in [{"ca": authority.key}, {"ca": None}, {"cert": None}]:
        with pytest.raises(TlsError):
            certificates.reload(config(authority, **changes))
    assert certificates.context(listener) is before
