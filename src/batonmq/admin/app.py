"""The admin routes. They answer on a standby too."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from aiohttp import web

from batonmq.admin.guard import Guard, add_safety_headers
from batonmq.ha.board import Role, RoleBoard
from batonmq.model.errors import BatonError

Route = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Managed(Protocol):
    """The broker, as the admin port sees it."""

    @property
    def board(self) -> RoleBoard: ...

    def status(self, *, detailed: bool) -> dict[str, Any]: ...

    async def hand_over(self) -> None: ...

    async def promote(self) -> None: ...


def build_app(broker: Managed, guard: Guard) -> web.Application:
    board = broker.board

    async def status(request: web.Request) -> web.Response:
        return web.json_response(broker.status(detailed=await guard.is_admin(request)))

    def health(healthy: Callable[[], bool]) -> Route:
        async def answer(request: web.Request) -> web.Response:
            body = {"role": board.role, "reason": board.reason}
            return web.json_response(body, status=200 if healthy() else 503)

        return answer

    def action(act: Callable[[], Awaitable[None]]) -> Route:
        async def answer(request: web.Request) -> web.Response:
            try:
                await act()
            except BatonError as error:
                return web.json_response({"error": str(error)}, status=409)
            return web.json_response(broker.status(detailed=False), status=202)

        return answer

    app = web.Application(middlewares=[guard.middleware], client_max_size=1024 * 1024)
    app.on_response_prepare.append(add_safety_headers)
    app.router.add_get("/api/v1/status", status)
    app.router.add_get("/health/live", health(lambda: True))
    app.router.add_get("/health/ready", health(lambda: board.ready))
    app.router.add_get("/health/master", health(lambda: board.role is Role.MASTER))
    app.router.add_post("/api/v1/handover", action(broker.hand_over))
    app.router.add_post("/api/v1/promote", action(broker.promote))
    return app
