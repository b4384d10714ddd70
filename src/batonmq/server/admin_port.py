"""The admin port's sockets. Anyone may open one, so their number and idle time are bounded."""

import asyncio
import logging
from typing import Final

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from batonmq.model.uri import parse_address
from batonmq.protocols.base import LOGIN_SECONDS
from batonmq.server.layer import Layer
from batonmq.server.listeners import cannot_listen
from batonmq.server.tls import Certificates, TlsLayer

log = logging.getLogger(__name__)
# A malformed request is the client's mistake, and its text may hold a password.
log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))

MAX_CONNECTIONS: Final = 256


class _Visitor(Layer):
    def __init__(self, http: asyncio.Protocol, visitors: dict["_Visitor", None]) -> None:
        super().__init__(http, self.drop)
        self._visitors = visitors
        self._deadline: asyncio.TimerHandle | None = None  # None while a request is served.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._visitors[self] = None
        self.await_request()
        if len(self._visitors) > MAX_CONNECTIONS:
            # The oldest idle one goes, so that idlers cannot shut health checks out.
            oldest = next(each for each in self._visitors if each._deadline)
            del self._visitors[oldest]
            oldest.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.stop_waiting()
        self._visitors.pop(self, None)
        super().connection_lost(exc)

    def await_request(self) -> None:
        if not self._ended:
            self._deadline = asyncio.get_running_loop().call_later(LOGIN_SECONDS, self.abort)

    def stop_waiting(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def drop(self, reason: str) -> None:
        self.close()


class AdminPort:
    def __init__(self, app: web.Application, certificates: Certificates) -> None:
        app.middlewares.append(_while_serving)
        self._runner = web.AppRunner(
            app, access_log=None, logger=log, shutdown_timeout=1, auto_decompress=False
        )
        self._certificates = certificates
        self._visitors: dict[_Visitor, None] = {}

    async def open(self, address: str) -> None:
        uri, loop = parse_address(address), asyncio.get_running_loop()
        await self._runner.setup()
        try:
            self._server = await loop.create_server(self._accept, uri.host, uri.port)
        except OSError as error:
            await self._runner.cleanup()
            raise cannot_listen(uri, error, "admin") from None

    async def close(self) -> None:
        self._server.close()
        await self._runner.cleanup()

    def _accept(self) -> asyncio.Protocol:
        assert self._runner.server is not None
        visitor = _Visitor(self._runner.server(), self._visitors)
        context = self._certificates.admin_context()
        return visitor if context is None else TlsLayer(visitor, visitor.drop, context)


@web.middleware
async def _while_serving(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Comes after the guard, so a refused request earns no more time."""
    visitor = request.transport
    if not isinstance(visitor, _Visitor):
        return await handler(request)  # It has gone already.
    visitor.stop_waiting()
    try:
        return await handler(request)
    finally:
        visitor.await_request()
