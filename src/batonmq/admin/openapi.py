"""The OpenAPI document, built from the same table that serves the routes."""

import re
from collections.abc import Sequence
from typing import Any, Final

import msgspec

from batonmq import __version__
from batonmq.admin.routing import Route
from batonmq.admin.shapes import Error

_REFERENCE: Final = "#/components/schemas/{name}"
_REFUSED: Final = (
    "400: a wrong request. 401: no admin's login. 403: made for another site. 404: no such thing. "
    "409: not possible now, or not on a standby."
)

Json = dict[str, Any]


def document(routes: Sequence[Route]) -> Json:
    types = [Error, *(each for route in routes for each in (route.takes, route.gives))]
    (error, *references), schemas = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    paths: dict[str, Json] = {}
    for route, takes, gives in zip(routes, references[::2], references[1::2], strict=True):
        operation: Json = {
            "operationId": re.sub(r"\W", "_", route.path.removeprefix("/api/v1")[1:]),
            "summary": route.summary,
            "responses": {
                str(route.status): {"description": "Done.", **_content(gives)},
                "4XX": {"description": _REFUSED, **_content(error)},
            },
        }
        if route.is_healthy is not None:
            operation["responses"]["503"] = {"description": "It is not.", **_content(gives)}
        if route.is_public:
            operation["security"] = [{}, {"admin": []}]
        if route.in_body:
            operation["requestBody"] = {"required": True, **_content(takes)}
        else:
            operation["parameters"] = _parameters(schemas[route.takes.__name__])
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "batonmq admin API",
            "version": __version__,
            "description": "Times are milliseconds since 1970, and sizes are bytes.",
        },
        "security": [{"admin": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"admin": {"type": "http", "scheme": "basic"}},
        },
    }


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _parameters(query: Json) -> list[Json]:
    return [
        {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
        for name, schema in query["properties"].items()
    ]
