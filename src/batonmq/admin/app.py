"""The admin routes. They answer on a standby too."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar

from aiohttp import web

from batonmq.admin.guard import Guard, add_safety_headers
from batonmq.core.broker import Broker
from batonmq.core.claims import Claims
from batonmq.ha.board import Role, RoleBoard
from batonmq.model.errors import BatonError
from batonmq.network.network import Network

T = TypeVar("T")
Route = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Managed(Protocol):
    """The broker, as the admin port sees it."""

    @property
    def board(self) -> RoleBoard: ...

    def status(self, *, detailed: bool) -> dict[str, Any]: ...

    async def hand_over(self) -> None: ...

    async def promote(self) -> None: ...

    async def change(self, act: Callable[[Broker], T]) -> T:
        """Run `act` on the master's core, and return once what it did is durable."""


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

    def change(act: Callable[[Broker, Mapping[str, str]], dict[str, Any]]) -> Route:
        async def answer(request: web.Request) -> web.Response:
            try:
                return web.json_response(await broker.change(lambda core: act(core, request.query)))
            except BatonError as error:
                return web.json_response({"error": str(error)}, status=409)

        return answer

    app = web.Application(middlewares=[guard.middleware], client_max_size=1024 * 1024)
    app.on_response_prepare.append(add_safety_headers)
    app.router.add_get("/api/v1/status", status)
    app.router.add_get("/health/live", health(lambda: True))
    app.router.add_get("/health/ready", health(lambda: board.ready))
    app.router.add_get("/health/master", health(lambda: board.role is Role.MASTER))
    app.router.add_post("/api/v1/handover", action(broker.hand_over))
    app.router.add_post("/api/v1/promote", action(broker.promote))
    app.router.add_post("/api/v1/network/release", change(_release_group))
    app.router.add_post("/api/v1/cursors/drop", change(_drop_cursor))
    return app


def _release_group(core: Broker, query: Mapping[str, str]) -> dict[str, Any]:
    discard = query.get("discard") == "true"
    return core.shared(Network).release(query.get("group", ""), discard=discard)


def _drop_cursor(core: Broker, query: Mapping[str, str]) -> dict[str, Any]:
    return {"requeued": core.shared(Claims).drop(query.get("name", ""))}
