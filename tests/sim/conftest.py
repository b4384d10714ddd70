import pytest

from tests.sim.seeds import seeds
from tests.sim.world import World


@pytest.fixture(params=seeds(2), ids="seed{}".format)
def world(request):
    """A failing test shows its story among the captured output."""
    with World(request.param, verbose=True) as world:
        yield world
