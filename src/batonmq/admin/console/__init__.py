"""The web console: the files beside this one, served as they are."""

from functools import partial
from importlib import resources
from typing import Final

from aiohttp import web

# Scripts come only from these files, and none of them may turn text into markup.
_POLICY: Final = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS: Final = {
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_TYPES: Final = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}


def add_console(app: web.Application) -> None:
    for file in resources.files(__name__).iterdir():
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/console/{file.name}"
            app.router.add_get(path, partial(_serve, file.read_bytes(), content_type))
    for bookmark in ("/admin", "/admin/", "/console", "/console/"):  # ActiveMQ's and Artemis's.
        app.router.add_get(bookmark, _redirect)


async def _serve(body: bytes, content_type: str, request: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)


async def _redirect(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": "/"})
