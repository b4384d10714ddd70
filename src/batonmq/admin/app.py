"""The admin port's routes. They answer on a standby too."""

from functools import partial

from aiohttp import web

from batonmq.admin import metrics
from batonmq.admin.ages import Ages
from batonmq.admin.api import ROUTES
from batonmq.admin.console import add_console
from batonmq.admin.guard import JOLOKIA, Guard, add_safety_headers
from batonmq.admin.jolokia import agent
from batonmq.admin.managed import Managed
from batonmq.admin.pacing import send_pieces
from batonmq.admin.routing import MAX_REQUEST_SIZE, errors_as_json


def build_app(managed: Managed, guard: Guard) -> web.Application:
    ages = Ages(managed)

    async def scrape(request: web.Request) -> web.StreamResponse:
        lines = await metrics.metrics(managed, ages)
        return await send_pieces(request, lines, metrics.CONTENT_TYPE)

    app = web.Application(
        middlewares=[guard.middleware, errors_as_json], client_max_size=MAX_REQUEST_SIZE
    )
    app.on_response_prepare.append(add_safety_headers)
    for route in ROUTES:
        add = app.router.add_get if route.method == "GET" else app.router.add_post
        add(route.path, route.handler(managed, guard, ages))
    app.router.add_get("/metrics", scrape)
    for path in (JOLOKIA, JOLOKIA + "/{path:.*}"):
        app.router.add_get(path, partial(agent.serve, managed), allow_head=False)
        app.router.add_post(path, partial(agent.serve, managed))
    add_console(app)
    return app
