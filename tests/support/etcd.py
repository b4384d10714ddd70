"""Real etcd on loopback. `shared_etcd().new_url()` names a lock nobody has held."""

import atexit
import functools
import itertools
import json
import signal
import ssl
import urllib.request
from contextlib import ExitStack, suppress

from tests.support.brokers import HOST, free_port, wait_until
from tests.support.servers import Server, program


class Etcd(Server):
    def __init__(self, tls=False, *, start=True):
        super().__init__()
        self._tls = tls
        self.peer = f"http://{HOST}:{free_port()}"
        self._names = itertools.count(1)
        self._address = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        if start:
            self.start()

    def new_url(self):
        return f"etcd{'s' * self._tls}://{HOST}:{self.port}/group{next(self._names)}"

    def start(self):
        self.launch_among([self])
        self.wait_until_up(self.leader_id)

    def launch_among(self, members):
        """With TLS, clients must show the server's own certificate."""
        options = {
            "name": self.port,
            "data-dir": self.data,
            "listen-client-urls": self._address,
            "advertise-client-urls": self._address,
            "listen-peer-urls": self.peer,
            "initial-advertise-peer-urls": self.peer,
            "initial-cluster": ",".join(f"{each.port}={each.peer}" for each in members),
            "heartbeat-interval": 50,
            "election-timeout": 500,  # Which allows a lease of one second.
            "bcrypt-cost": 4,
        }
        if self._tls:
            cert, key = self.certificate()
            options |= {"cert-file": cert, "key-file": key, "trusted-ca-file": cert}
        self.launch(program("etcd"), *(f"--{name}={value}" for name, value in options.items()))

    def call(self, path, patience=30, **request):
        context = None
        if self._tls:
            context = ssl.create_default_context(cafile=self.certificate()[0])
            context.load_cert_chain(*self.certificate())
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        body = json.dumps(request).encode()
        with direct.open(f"{self._address}/v3/{path}", body, patience) as reply:
            return json.load(reply)

    def leader_id(self):
        with suppress(OSError):
            return self.call("maintenance/status").get("leader")

    def grant_lease(self, seconds):
        """None while there is no leader."""
        with suppress(OSError):
            return self.call("lease/grant", patience=1, TTL=seconds)["ID"]

    def has_expired(self, lease):
        return {"ID": lease} not in self.call("lease/leases").get("leases", ())

    def signal(self, number):
        self._process.send_signal(number)


class EtcdCluster(ExitStack):
    def __enter__(self):
        self.members = [self.enter_context(Etcd(start=False)) for _ in range(3)]
        for member in self.members:
            member.stop_signal = signal.SIGKILL  # It may be frozen.
            member.launch_among(self.members)
        return self

    def leader(self):
        def leads(member):
            leader = member.leader_id()
            return leader and leader == member.call("maintenance/status")["header"]["member_id"]

        return wait_until(lambda: next(filter(leads, self.members), None), "a leader of etcd")

    def url(self, first):
        members = sorted(self.members, key=lambda member: member is not first)
        return f"etcd://{','.join(f'{HOST}:{member.port}' for member in members)}/group"


@functools.cache
def _started():
    etcd = Etcd()
    atexit.register(etcd.close)
    return etcd


def shared_etcd():
    """Tests of one process run in turn, so each may stop or restart it."""
    etcd = _started()
    if not etcd.running:
        etcd.start()
    return etcd
