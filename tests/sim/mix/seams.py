"""Points the code for databases and etcd at the simulation, and away from the real world."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from batonmq.ha import etcd_locker, roles, sql_locker
from batonmq.ha.etcd_client import EtcdClient
from batonmq.journal.sql import journal, session, writer
from batonmq.server import engine, housekeeping
from tests.sim.threads import Worker

# A story lasts seconds. It should have its compactions, and spend little on idle polling.
PERIODS = [
    (housekeeping, "PERIOD", 0.35),
    (engine, "TICK", 0.08),
    (engine, "ANNOUNCE_PERIOD", 0.2),
    (roles, "FOLLOW_PERIOD", 0.12),
    (sql_locker, "POLL_PERIOD", 0.1),
    (sql_locker, "PRESENCE_CHECK_PERIOD", 0.2),
]


@contextmanager
def simulated_services(world):
    """Yields a dict, for the caller to fill with each service by its host name."""
    services, bits = {}, world.random.getrandbits
    clock = SimpleNamespace(monotonic=lambda: world.now)
    secrets = SimpleNamespace(randbits=bits, token_hex=lambda n: f"{bits(8 * n):0{2 * n}x}")

    def post(client, endpoint, *request):
        return services[endpoint.host].post(client, *request)

    with ExitStack() as stack:
        for owner, name, value in [
            (session, "_load_driver", lambda url: services[url.endpoints[0].host]),
            (EtcdClient, "_post", post),
            (session, "time", clock),
            (sql_locker, "time", clock),
            (etcd_locker, "time", clock),
            (journal, "secrets", secrets),
            (writer, "Worker", lambda name: Worker(world.running, {})),
            *PERIODS,
        ]:
            stack.enter_context(patch.object(owner, name, value))
        stack.callback(lambda: [service.close() for service in services.values()])
        yield services
