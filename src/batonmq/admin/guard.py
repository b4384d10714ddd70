"""Who may use the admin port."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from typing import Final

from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler

from batonmq.config.schema import ADMINS, Config
from batonmq.core.access import User
from batonmq.model.errors import Refused
from batonmq.model.uri import parse_address

JOLOKIA: Final = "/api/jolokia"

_HEALTH: Final = "/health/"
_STATUS: Final = "/api/v1/status"
_SAFETY_HEADERS: Final = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


class Guard:
    def __init__(
        self, config: Config, check_login: Callable[[str | None, str | None], Awaitable[User]]
    ) -> None:
        self.needs_login = bool(config.users)
        self._check_login = check_login
        own = "localhost", socket.gethostname(), parse_address(config.admin).host
        self._names = [name.lower() for name in (*own, *config.admin_hosts)]

    async def is_admin(self, request: web.Request) -> bool:
        if not self.needs_login:
            return True
        try:
            login = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            return ADMINS in (await self._check_login(login.login, login.password)).groups
        except (ValueError, Refused):
            return False

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith(_HEALTH):
            return await handler(request)
        if not self._is_our_name(request.headers.get("Host", "localhost")):
            return _refusal(403, "the Host header is not this broker's; add it to admin_hosts")
        if _is_cross_site(request) and not (_follows_a_link(request) or _is_monitor(request)):
            return _refusal(403, "a page of another site may not make this request")
        if request.path != _STATUS and not await self.is_admin(request):
            response = _refusal(401, f"log in as a member of the group {ADMINS}")
            response.headers["WWW-Authenticate"] = 'Basic realm="batonmq", charset="UTF-8"'
            return response
        return await handler(request)

    def _is_our_name(self, header: str) -> bool:
        """A page whose own name was pointed at this host must not reach it."""
        host = _without_port(header)
        try:
            ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return any(fnmatchcase(host.lower().removesuffix("."), name) for name in self._names)
        return True


async def add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SAFETY_HEADERS)


def may_be_forged(request: web.Request) -> bool:
    """Over plain HTTP a browser does not say which site's image or link caused a GET."""
    vouched_for = "Sec-Fetch-Site" in request.headers or "Origin" in request.headers
    return request.method == "GET" and _is_browser(request) and not vouched_for


def _is_browser(request: web.Request) -> bool:
    """A page cannot change this header without a preflight request, which is refused."""
    return request.headers.get("User-Agent", "").startswith("Mozilla/")


def _is_monitor(request: web.Request) -> bool:
    """ActiveMQ's Jolokia demands an Origin, so scripts send one such as `http://localhost`."""
    if not request.path.startswith(JOLOKIA) or "Sec-Fetch-Site" in request.headers:
        return False
    origin = _without_port(request.headers.get("Origin", "").rpartition("://")[2])
    own = "localhost", "127.0.0.1", _without_port(request.headers.get("Host", "localhost"))
    return origin in own and not _is_browser(request)


def _without_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    return host if port.isdigit() else address


def _is_cross_site(request: web.Request) -> bool:
    """The browser's own word comes first, since a proxy may have rewritten Host."""
    if (site := request.headers.get("Sec-Fetch-Site")) is not None:
        return site not in ("none", "same-origin")
    origin, host = request.headers.get("Origin"), request.headers.get("Host", "")
    return origin is not None and (not host or origin.partition("://")[2].lower() != host.lower())


def _follows_a_link(request: web.Request) -> bool:
    """To a page, that is. Under /api/, even a GET may act: Jolokia's does."""
    navigating = request.method == "GET" and request.headers.get("Sec-Fetch-Mode") == "navigate"
    return navigating and not request.path.startswith("/api/")


def _refusal(status: int, error: str) -> web.Response:
    return web.json_response({"error": error}, status=status)
