"""The keys, transactions and leases of etcd, behind `EtcdClient._post` and on the virtual clock."""

import asyncio
import itertools
from base64 import b64decode
from functools import partial

from batonmq.ha.etcd_client import _Rejected
from tests.sim.service import Rejection, Service

_NOT_FOUND = 5


class Etcd(Service):
    def __init__(self, world, name):
        super().__init__(world, name)
        self.url = f"etcd://{name}/group"
        self._keys = {}  # As the gateway shows them.
        self._leases = {}  # The seconds of each, and its end.
        self._numbers = itertools.count(1)  # Revisions and leases.

    def close(self):
        pass

    async def post(self, client, path, request, timeout):
        pool = client._http = client._http or _Pool()
        async with asyncio.timeout(timeout):
            pool[:] = [line for line in pool if not line.pipe.is_closing()]
            line = pool.pop() if pool else await self.dial()
            try:
                reply = await line.ask(path, partial(self._answer, path, request))
            except BaseException:
                line.abort()
                raise
        pool.append(line)
        return reply

    def _answer(self, path, request):
        for lease in [lease for lease, (_, end) in self._leases.items() if end <= self.now]:
            del self._leases[lease]
            self._keys = {key: kv for key, kv in self._keys.items() if kv["lease"] != lease}
        return getattr(self, "_" + path.partition("/")[2])(request)

    def _range(self, request):
        first, end = b64decode(request["key"]), b64decode(request["range_end"])
        return {"kvs": [kv for key, kv in self._keys.items() if first <= b64decode(key) < end]}

    def _txn(self, request):
        for wanted in request["compare"]:
            found = self._keys.get(wanted["key"], {}).get("mod_revision", "0")
            if found != wanted["mod_revision"]:
                return {}
        puts = [step["request_put"] for step in request["success"] if "request_put" in step]
        if any(put["lease"] != "0" and put["lease"] not in self._leases for put in puts):
            raise Rejection(_Rejected(_NOT_FOUND, "etcdserver: requested lease not found"))
        revision = str(next(self._numbers))
        for step in request["success"]:
            if put := step.get("request_put"):
                self._keys[put["key"]] = put | {"mod_revision": revision}
            else:
                self._keys.pop(step["request_delete_range"]["key"], None)
        return {"succeeded": True}

    def _grant(self, request):
        lease, seconds = str(next(self._numbers)), int(request["TTL"])
        self._leases[lease] = seconds, self.now + seconds
        return {"ID": lease, "TTL": str(seconds)}

    def _keepalive(self, request):
        if (lease := request["ID"]) not in self._leases:
            return {"result": {"ID": lease}}
        seconds, _ = self._leases[lease]
        self._leases[lease] = seconds, self.now + seconds
        return {"result": {"ID": lease, "TTL": str(seconds)}}


class _Pool(list):
    """One client's idle connections."""

    async def close(self):
        while self:
            self.pop().abort()
