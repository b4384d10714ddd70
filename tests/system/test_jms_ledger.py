"""The stock failover: client loses nothing, and sees no unflagged repeat, as masters change."""

import pytest

from tests.support.brokers import Broker
from tests.support.ledger import Ledger


@pytest.mark.parametrize("end", [Broker.kill, Broker.stop], ids=["kill -9", "SIGTERM"])
def test_the_master_ends(brokers, end):
    master, standby = brokers.pair()
    with Ledger(brokers.url, seconds=7) as ledger:
        ledger.wait_for_traffic()
        end(master)
        standby.wait_for("master")
        ledger.wait_for_traffic()
        assert ledger.check()["unconfirmed"] == 0


def test_the_preferred_broker_takes_its_role_back(brokers):
    preferred = brokers.add("a", ha={"preferred": True})
    brokers.start("b")
    with Ledger(brokers.url, seconds=14) as ledger:
        preferred.start()
        preferred.wait_for("master")
        ledger.wait_for_traffic()
        assert ledger.check()["unconfirmed"] == 0
