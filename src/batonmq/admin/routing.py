"""A route of the HTTP API: its types, which check requests and describe it in OpenAPI."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Final, Literal

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from batonmq.admin.ages import Ages
from batonmq.admin.guard import Guard
from batonmq.admin.managed import Managed, Master, NotFound
from batonmq.admin.pacing import encode_json
from batonmq.admin.shapes import Error, Request
from batonmq.model.errors import BatonError, InvalidDestination, InvalidSelector, quoted

MAX_REQUEST_SIZE: Final = 1024 * 1024


class BadRequest(BatonError):
    pass


@dataclass(frozen=True)
class Call:
    managed: Managed
    guard: Guard
    ages: Ages
    request: web.Request

    @property
    def master(self) -> Master:
        return Master(self.managed)


@dataclass(frozen=True)
class Route:
    method: Literal["GET", "POST"]
    path: str
    summary: str
    takes: type[Request]
    gives: Any
    answer: Callable[[Call, Any], Awaitable[Any]]
    in_body: bool = False  # Otherwise `takes` is the query string.
    status: int = 200
    is_public: bool = False
    is_healthy: Callable[[Managed], bool] | None = None  # The answer is 503 when it is not.

    def handler(self, managed: Managed, guard: Guard, ages: Ages) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                given = await self._parse(request)
                reply = await self.answer(Call(managed, guard, ages, request), given)
            except BatonError as error:
                return refusal(_status_for(error), str(error))
            failing = self.is_healthy is not None and not self.is_healthy(managed)
            return json_response(reply, 503 if failing else self.status)

        return handle

    async def _parse(self, request: web.Request) -> Request:
        try:
            if self.in_body:
                return msgspec.json.decode(await request.read(), type=self.takes)
            # A probe may add parameters of its own to a route that takes none.
            query = dict(request.query) if self.takes.__struct_fields__ else {}
            return msgspec.convert(query, self.takes, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadRequest(
                f"the request is not right: {quoted(error, 200)}; see /api/v1/openapi.json"
            ) from None


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=encode_json(value),
        status=status,
        content_type="application/json",
        headers={"Cache-Control": "no-store"},
    )


def refusal(status: int, error: str) -> web.Response:
    return json_response(Error(error), status)


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        return refusal(413, f"a request may have {MAX_REQUEST_SIZE} bytes; use a messaging client")
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        what = f"{request.method} {quoted(request.path)}"
        response = refusal(error.status, f"there is no {what}; see /api/v1/openapi.json")
        if allowed := error.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
    except ConnectionError:
        return refusal(400, "the request was cut short; send it again")


def _status_for(error: BatonError) -> int:
    if isinstance(error, (BadRequest, InvalidDestination, InvalidSelector)):
        return HTTPStatus.BAD_REQUEST
    return HTTPStatus.NOT_FOUND if isinstance(error, NotFound) else HTTPStatus.CONFLICT
