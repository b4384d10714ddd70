"""Who may use the admin port."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable
from typing import Final

from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler

from batonmq.config.schema import Config
from batonmq.core.access import User
from batonmq.model.errors import NotAllowed
from batonmq.model.uri import parse_address

ADMINS: Final = "admins"

_OPEN_TO_ALL: Final = ("/health/", "/api/v1/status")


class Guard:
    def __init__(
        self, config: Config, check_login: Callable[[str | None, str | None], Awaitable[User]]
    ) -> None:
        self.needs_login = bool(config.users)
        self._check_login = check_login
        self._names = {"localhost", socket.gethostname().lower(), parse_address(config.admin).host}

    async def is_admin(self, request: web.Request) -> bool:
        if not self.needs_login:
            return True
        try:
            login = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            return ADMINS in (await self._check_login(login.login, login.password)).groups
        except (ValueError, NotAllowed):
            return False

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not request.path.startswith("/health/") and not self._is_our_name(request.host):
            return _refusal(403, "the Host header is not this broker's; use its address or name")
        if request.method not in ("GET", "HEAD") and _is_cross_site(request):
            return _refusal(403, "a page of another site may not make this request")
        if not request.path.startswith(_OPEN_TO_ALL) and not await self.is_admin(request):
            response = _refusal(401, f"log in as a member of the group {ADMINS}")
            response.headers["WWW-Authenticate"] = 'Basic realm="batonmq", charset="UTF-8"'
            return response
        return await handler(request)

    def _is_our_name(self, header: str) -> bool:
        """A page whose own name was pointed at this host must not reach it."""
        host = header.rpartition(":")[0] if header.rpartition(":")[2].isdigit() else header
        try:
            ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return host.lower() in self._names
        return True


def _is_cross_site(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
        return True
    return request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")


def _refusal(status: int, error: str) -> web.Response:
    return web.json_response({"error": error}, status=status)
