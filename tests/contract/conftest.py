"""Tests here are coroutines. What they pass to `closing` is closed on their own loop."""

import inspect

import pytest
import uvloop

from tests.support.databases import ENGINES, shared_database


class Closing(list):
    def __call__(self, thing):
        self.append(thing)
        return thing


@pytest.fixture(autouse=True)
def closing():
    return Closing()


@pytest.fixture(params=ENGINES)
def database(request):
    return shared_database(request.param)


def pytest_pyfunc_call(pyfuncitem):
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None

    async def run():
        try:
            await test(**{name: fixtures[name] for name in inspect.signature(test).parameters})
        finally:
            for thing in reversed(fixtures["closing"]):
                await thing.close()

    uvloop.run(run())
    return True
