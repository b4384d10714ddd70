"""The kit's JMS cases and the project's own, through the real ActiveMQ client."""

import pytest

from tests.support.brokers import Group
from tests.support.certificates import Authority
from tests.support.jms import cases_of, kit_cases
from tests.support.ledger import QUICK_RECONNECT

POLICIES = [
    {
        "destination": "queue://strict.>",
        "max_deliveries": 3,
        "redelivery_delay": "300ms",
        "redelivery_multiplier": 2.0,
        "dead_letter": "DLQ.{name}",
    },
    {"destination": "queue://refusing.>", "max_messages": 2, "when_full": "refuse"},
    {"destination": "queue://waiting.>", "max_messages": 2, "when_full": "wait"},
    {"destination": "topic://dropping.>", "max_pending": 3, "slow_consumer": "drop_oldest"},
    {"destination": "topic://disconnecting.>", "max_pending": 3, "slow_consumer": "disconnect"},
]


@pytest.fixture(scope="module")
def policed(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("policed")) as group:
        broker = group.start(policy=POLICIES, listen=["nio"])
        yield broker
    assert "Traceback" not in broker.log(), group.logs()


@pytest.mark.parametrize("case", kit_cases())
def test_kit(jvm, openwire_url, case):
    jvm.run("JmsKit", case, openwire_url)


@pytest.mark.parametrize("case", cases_of("Combinations"))
def test_combination(jvm, openwire_url, case):
    jvm.run("Combinations", case, openwire_url)


@pytest.mark.parametrize("case", cases_of("Improvements"))
def test_improvement(jvm, openwire_url, case):
    jvm.run("Improvements", case, openwire_url)


@pytest.mark.parametrize("case", cases_of("Policies"))
def test_policy(jvm, policed, case):
    jvm.run("Policies", case, policed.url)


def test_nio_listener(jvm, policed):
    jvm.run("JmsKit", "message-headers", "nio://{}:{}".format(*policed.address("nio")))


def test_ssl_listener(jvm, brokers, tmp_path):
    tls = Authority(tmp_path).settings
    host, port = brokers.start(listen=["ssl"], tls=tls).address("ssl")
    jvm.run("Tls", "roundTrip", f"ssl://{host}:{port}#{tls['ca']}")


@pytest.mark.parametrize("case", cases_of("Takeovers"))
def test_takeover(jvm, brokers, case):
    pair = list(brokers.pair())

    def kill():
        pair[0].kill()
        pair.reverse()
        pair[0].wait_for("master")

    def restart():
        pair[1].start()
        pair[1].wait_for("standby")

    jvm.run("Takeovers", case, f"{brokers.url}&{QUICK_RECONNECT}", kill=kill, restart=restart)
