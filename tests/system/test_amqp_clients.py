"""Qpid Proton and rhea, whose cases are in tests/proton and tests/node."""

import uuid

import pytest

from tests.support.amqp import proton_cases, rhea_cases, run_proton, run_rhea
from tests.support.brokers import HOST, Group
from tests.support.certificates import Authority

DEAD_LETTERS = [{"destination": "queue://>", "dead_letter": "dead.{name}"}]
SECURED = {
    "users": [{"name": "app", "password": "secret", "groups": ["orders"]}],
    "acl": [{"destination": "queue://orders.>", "read": ["orders"], "write": ["orders"]}],
}
RHEA_SECURITY = "wrong_login_and_forbidden_destination"


def running(tmp_path_factory, **settings):
    with Group(tmp_path_factory.mktemp("amqp")) as group:
        yield group.start(listen=["amqp", "ws"], **settings)
        assert "Traceback" not in group.logs()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    yield from running(tmp_path_factory, policy=DEAD_LETTERS)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    yield from running(tmp_path_factory, **SECURED)


def url_of(broker, scheme="amqp"):
    return f"amqp://{HOST}:{broker.ports[scheme]}"


@pytest.mark.parametrize("case", proton_cases("messaging.py"))
def test_proton(broker, case):
    run_proton("messaging.py", case, url_of(broker), uuid.uuid4().hex)


@pytest.mark.parametrize("case", proton_cases("security.py"))
def test_proton_security(secured, case):
    run_proton("security.py", case, url_of(secured))


def test_proton_over_tls(brokers, tmp_path):
    authority = Authority(tmp_path / "tls")
    broker = brokers.start(listen=["amqp+ssl", "ssl"], tls=authority.settings, **SECURED)
    for scheme in ("amqp+ssl", "ssl"):
        url = f"amqps://localhost:{broker.ports[scheme]}"
        run_proton("security.py", "over_tls", url, authority.ca)


def test_proton_loses_nothing_in_a_takeover(brokers):
    a, b = brokers.pair()
    run_proton("takeover.py", "nothing_is_lost", url_of(a, "tcp"), url_of(b, "tcp"), kill=a.kill)


@pytest.mark.parametrize("case", sorted(set(rhea_cases()) - {"takeover", RHEA_SECURITY}))
def test_rhea(broker, case):
    run_rhea(case, uuid.uuid4().hex, broker.ports["amqp"], broker.ports["ws"])


def test_rhea_security(secured):
    run_rhea(RHEA_SECURITY, "rhea", secured.port)


def test_rhea_loses_nothing_in_a_takeover(brokers):
    a, b = brokers.pair()
    run_rhea("takeover", "orders", a.port, b.port, kill=a.kill)
