"""A real one-member etcd on loopback. `shared_etcd().new_url()` names a lock nobody has held."""

import atexit
import functools
import itertools
import json
import ssl
import urllib.request

from tests.support.brokers import HOST, free_port
from tests.support.servers import Server, program


class Etcd(Server):
    def __init__(self, tls=False):
        super().__init__()
        self._tls = tls
        self._peer_port = free_port()
        self._names = itertools.count(1)
        self._address = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.start()

    def new_url(self):
        return f"etcd{'s' * self._tls}://{HOST}:{self.port}/group{next(self._names)}"

    def start(self):
        """With TLS, clients must show the server's own certificate."""
        peer = f"http://{HOST}:{self._peer_port}"
        options = {
            "data-dir": self.data,
            "listen-client-urls": self._address,
            "advertise-client-urls": self._address,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "heartbeat-interval": 50,
            "election-timeout": 500,  # Which allows a lease of one second.
            "bcrypt-cost": 4,
        }
        if self._tls:
            cert, key = self.certificate()
            options |= {"cert-file": cert, "key-file": key, "trusted-ca-file": cert}
        self.launch(program("etcd"), *(f"--{name}={value}" for name, value in options.items()))
        self.wait_until_up(self._answers)

    def call(self, path, **request):
        context = None
        if self._tls:
            context = ssl.create_default_context(cafile=self.certificate()[0])
            context.load_cert_chain(*self.certificate())
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        with direct.open(f"{self._address}/v3/{path}", json.dumps(request).encode(), 30) as reply:
            return json.load(reply)

    def _answers(self):
        try:
            return self.call("maintenance/status").get("leader")
        except OSError:
            return False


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
