"""The little of etcd's JSON gateway that we need: keys, transactions and leases."""

import asyncio
import base64
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

import aiohttp
import msgspec

from batonmq.config.store_urls import Endpoint, EtcdUrl
from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.sql.session import describe_failure
from batonmq.journal.sql.tls import client_context, untrusted

Json: TypeAlias = dict[str, Any]

MAX_REPLY: Final = 4 << 20
LOGIN_TIMEOUT: Final = 10.0  # etcd hashes the password, which is slow by design.

_INVALID_ARGUMENT: Final = 3
_PERMISSION_DENIED: Final = 7
_UNAUTHENTICATED: Final = 16


@dataclass(frozen=True)
class Entry:
    value: bytes
    revision: int  # Of its last change.
    lease: int


class _Rejected(Exception):
    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


def put(key: str, value: bytes, lease: int = 0) -> Json:
    return {"request_put": {"key": _encode(key), "value": _encode(value), "lease": str(lease)}}


def delete(key: str) -> Json:
    return {"request_delete_range": {"key": _encode(key)}}


class EtcdClient:
    """Each call tries every endpoint, so a write may be made twice: make it conditional."""

    def __init__(self, url: EtcdUrl, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._endpoints = list(url.endpoints)
        self._http: aiohttp.ClientSession | None = None
        self._token: str | None = None
        self._url_worked = False

    async def read(self, prefix: str) -> dict[str, Entry]:
        """Every key that starts with `prefix`, at one moment, as a quorum sees it."""
        end = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        reply = await self._call("kv/range", {"key": _encode(prefix), "range_end": _encode(end)})
        return {
            base64.b64decode(item["key"]).decode(errors="replace"): Entry(
                base64.b64decode(item.get("value", "")),
                int(item["mod_revision"]),
                int(item.get("lease", 0)),
            )
            for item in reply.get("kvs", ())
        }

    async def write(self, unchanged: Mapping[str, Entry | None], changes: Sequence[Json]) -> bool:
        """Make `changes` if each key of `unchanged` is still as it was read. None is absent."""
        compare = [
            {"key": _encode(key), "target": "MOD", "mod_revision": str(was.revision if was else 0)}
            for key, was in unchanged.items()
        ]
        reply = await self._call("kv/txn", {"compare": compare, "success": list(changes)})
        return bool(reply.get("succeeded"))

    async def grant(self, seconds: int) -> int:
        return int((await self._call("lease/grant", {"TTL": str(seconds)}))["ID"])

    async def keep_alive(self, lease: int) -> bool:
        reply = await self._call("lease/keepalive", {"ID": str(lease)})
        return int(reply.get("result", {}).get("TTL", 0)) > 0  # An expired lease is no error.

    async def close(self) -> None:
        http, self._http = self._http, None
        if http is not None:
            await http.close()

    async def _call(self, path: str, request: Json) -> Json:
        reasons = []
        for endpoint in list(self._endpoints):
            try:
                reply = await self._call_logged_in(endpoint, path, request)
            except aiohttp.ClientConnectorCertificateError as error:
                cause = error.certificate_error
                if isinstance(cause, ssl.SSLCertVerificationError) and not self._url_worked:
                    raise self._unusable(str(untrusted(cause))) from None
                reason = describe_failure(cause)
            except TimeoutError:
                reason = "no answer in time"
            except aiohttp.ClientConnectorError as error:
                reason = describe_failure(error.os_error)
            except (aiohttp.ClientError, OSError) as error:
                reason = describe_failure(error)
            except _Rejected as error:
                self._raise_if_lasting(error)
                reason = str(error)
            else:
                self._url_worked = True
                return reply
            reasons.append(f"{endpoint}: {reason}")
            self._endpoints.remove(endpoint)
            self._endpoints.append(endpoint)
        raise Unavailable(f"{self._url} is unavailable ({'; '.join(reasons)})")

    def _raise_if_lasting(self, error: _Rejected) -> None:
        if error.code == _PERMISSION_DENIED:
            raise self._unusable(
                f"{error}; grant the user readwrite on the prefix /batonmq/"
            ) from None
        # A login that worked before may work again, and stopping would end the whole group.
        if error.code == _INVALID_ARGUMENT and not (self._url_worked or _token_is_stale(error)):
            raise self._unusable(f"{error}; check the user and password in the URL") from None

    def _unusable(self, why: str) -> StoreError:
        return StoreError(f"{self._url} cannot be used: {why}")

    async def _call_logged_in(self, endpoint: Endpoint, path: str, request: Json) -> Json:
        if self._url.user is None or self._token is not None:
            try:
                return await self._post(endpoint, path, request, self._timeout)
            except _Rejected as error:
                newly_required = self._token == "" and error.code == _INVALID_ARGUMENT
                if self._url.user is None or not (newly_required or _token_is_stale(error)):
                    raise
        self._token = None
        login = {"name": self._url.user, "password": self._url.password or ""}
        try:
            reply = await self._post(endpoint, "auth/authenticate", login, LOGIN_TIMEOUT)
        except _Rejected as error:
            if "authentication is not enabled" not in str(error):
                raise
            reply = {}
        self._token = reply.get("token", "")
        return await self._post(endpoint, path, request, self._timeout)

    async def _post(self, endpoint: Endpoint, path: str, request: Json, timeout: float) -> Json:
        secure = self._url.tls.mode != "disable"
        if self._http is None:
            context = client_context(self._url.tls) if secure else True
            self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context))
        async with (
            asyncio.timeout(timeout),
            self._http.post(
                f"{'https' if secure else 'http'}://{endpoint}/v3/{path}",
                data=msgspec.json.encode(request),
                headers={"Authorization": self._token} if self._token else None,
                allow_redirects=False,
            ) as response,
        ):
            body = b""
            while len(body) <= MAX_REPLY and (more := await response.content.readany()):
                body += more
        return _parse_reply(response.status, body)


def _parse_reply(status: int, body: bytes) -> Json:
    try:
        reply = msgspec.json.decode(body, type=Json)
    except msgspec.DecodeError:
        text = body[:120].decode(errors="replace").strip()
        raise _Rejected(0, f"HTTP {status} is not from etcd's v3 gateway: {text!r}") from None
    if status == 200 and "error" not in reply:
        return reply
    error = reply["error"] if isinstance(reply.get("error"), dict) else reply  # A stream's differ.
    code = error.get("grpc_code", error.get("code", 0))
    raise _Rejected(code, str(error.get("message", f"HTTP {status}"))[:200])


def _token_is_stale(error: _Rejected) -> bool:
    return (
        error.code == _UNAUTHENTICATED
        or "revision of auth store is old" in str(error)
        or "revision in header is old" in str(error)
    )


def _encode(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
