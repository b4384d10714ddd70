import pytest

from batonmq.core import backlog
from batonmq.core.dispatch import Dispatcher
from batonmq.core.queue import Queue
from batonmq.core.upkeep import Upkeep
from batonmq.core.xa import Branches
from tests.sim.core_model import Fault, Story
from tests.sim.seeds import first_failure, seeds


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(backlog, "CHUNK_SIZE", 20)


def run(seed):
    Story(seed).run(600)


def test_random_use_loses_doubles_and_strands_nothing():
    for seed in seeds(100):
        print("seed", seed)
        run(seed)


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (Dispatcher, "reconsider", lambda *_: None),
        (Queue, "delivered", lambda *_: None),
        (Branches, "resume", lambda *_: None),
        (Upkeep, "_dead", lambda upkeep: list(upkeep.segments)[:-2]),
    ],
)
def test_the_model_notices_a_broken_core(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    first_failure(run, (AssertionError, Fault), limit=150)
