import pytest

from batonmq.network.receiving import Receiving
from tests.sim.bridged import SHAPES, control_traffic, run_network
from tests.sim.ledger import Broken
from tests.sim.seeds import first_failure, seeds


@pytest.mark.parametrize("seed", seeds(12))
def test_small_networks_lose_double_and_strand_nothing(seed):
    run_network(seed)


@pytest.mark.parametrize("shape", SHAPES)
def test_twenty_groups_lose_double_and_strand_nothing(shape):
    run_network(1, shape, 20, rounds=2)


def test_forgetting_an_arrival_is_seen_as_a_loss(monkeypatch):
    take = Receiving.take

    def take_half(receiving, link, batch):
        del batch.messages[1:]
        take(receiving, link, batch)

    monkeypatch.setattr(Receiving, "take", take_half)
    first_failure(run_network, Broken, limit=3)


def test_news_of_a_consumer_crosses_each_bridge_of_a_hub_once():
    _, (frames, _) = control_traffic("hub", 6, consumers=1)
    assert frames == 5
