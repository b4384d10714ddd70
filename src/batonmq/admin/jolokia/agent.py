"""Answers `/api/jolokia`. As with Jolokia, a failure is HTTP 200 with a `status` inside."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec
from aiohttp import web

from batonmq import __version__
from batonmq.admin.guard import may_be_forged
from batonmq.admin.jolokia import errors, operations
from batonmq.admin.jolokia.attributes import Attributes
from batonmq.admin.jolokia.beans import Bean, Beans
from batonmq.admin.jolokia.errors import JolokiaError, NoSuchAttribute, NoSuchBean
from batonmq.admin.jolokia.names import DOMAIN, Pattern, name_of, properties_of
from batonmq.admin.jolokia.requests import Request, from_json, from_path
from batonmq.admin.managed import Managed
from batonmq.admin.pacing import json_pieces, paced, send_pieces
from batonmq.model.errors import BatonError, quoted

MAX_BULK: Final = 10_000
MAX_REPLY_BYTES: Final = 64 * 1024 * 1024  # Once a bulk reply has passed it, the rest are refused.
MAX_PATH_STEPS: Final = 16

_JAVA_TYPES: Final = {
    bool: "boolean",
    int: "long",
    dict: "java.util.Map",
    list: "[Ljavax.management.ObjectName;",
}
_ABSENT: Final = object()


async def serve(managed: Managed, http: web.Request) -> web.StreamResponse:
    agent = _Agent(managed, http.query, may_act=not may_be_forged(http))
    try:
        if http.method == "GET":
            given: Any = from_path(http.query.get("p") or http.match_info.get("path", ""))
        else:
            given = _decode(await http.read())
    except JolokiaError as error:
        return await send_pieces(http, list(json_pieces(_failure(error))), "application/json")
    is_bulk = isinstance(given, list)
    pieces, size = [], 0
    async for place, each in paced(enumerate(given if is_bulk else [given])):
        if size < MAX_REPLY_BYTES:
            reply = await agent.answer(each)
        else:
            reply = _failure(JolokiaError("the reply is too large; send fewer requests at once"))
        pieces.append(b"," if place else b"")
        async for piece in paced(json_pieces(reply)):
            pieces.append(piece)
            size += len(piece)
    return await send_pieces(http, [b"[", *pieces, b"]"] if is_bulk else pieces, "application/json")


def _decode(body: bytes) -> Any:
    try:
        given = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise JolokiaError("the request is not JSON; send an object, or a list of them") from None
    if isinstance(given, list) and len(given) > MAX_BULK:
        raise JolokiaError(f"a bulk request has more than {MAX_BULK} parts; split it")
    return given


def _failure(error: BatonError) -> dict[str, Any]:
    kind = type(error) if isinstance(error, JolokiaError) else errors.Failed
    return {
        "error_type": kind.java_type,
        "error": f"{kind.java_type} : {error}",
        "status": kind.status,
    }


class _Agent:
    def __init__(self, managed: Managed, options: Mapping[str, str], *, may_act: bool) -> None:
        self._managed, self._options, self._may_act = managed, options, may_act
        self._beans = Beans(managed)

    async def answer(self, given: object) -> dict[str, Any]:
        echo = {}
        try:
            request = given if isinstance(given, Request) else from_json(given)
            echo["request"] = _echo(request)
            value = await self._value(request)
        except BatonError as error:
            return echo | _failure(error)
        return echo | {"value": value, "timestamp": int(time.time()), "status": 200}

    async def _value(self, request: Request) -> Any:
        if request.target is not None:
            raise errors.Forbidden("this agent is no proxy; leave `target` out")
        if len(request.steps) > MAX_PATH_STEPS:
            raise JolokiaError(f"a path has more than {MAX_PATH_STEPS} steps; shorten it")
        match request.type:
            case "version":
                info = {"product": "batonmq", "vendor": "batonmq", "version": __version__}
                return {"agent": __version__, "protocol": "7.2", "config": {}, "info": info}
            case "read":
                return await self._read(request)
            case "search":
                found = self._beans.matching(Pattern(request.mbean))
                return list({name_of(keys): None async for keys, _ in found})
            case "list":
                return await self._list(request)
            case "exec":
                return await self._execute(request)
            case "write":
                raise errors.Forbidden("attributes are read-only; change the configuration file")
        raise JolokiaError(
            f"there is no request type {quoted(request.type)}; use read, search, list or exec"
        )

    def _option(self, request: Request, name: str) -> str:
        return str((request.config or {}).get(name, self._options.get(name, ""))).lower()

    async def _one(self, pattern: Pattern) -> Bean:
        if not pattern.is_exact:
            raise JolokiaError(f"{quoted(pattern.text)} is a pattern; name one MBean")
        async for _, bean in self._beans.matching(pattern):
            return bean
        raise _no_bean(pattern)

    async def _read(self, request: Request) -> Any:
        pattern, named, steps = Pattern(request.mbean), request.attribute, request.steps
        wanted = [] if named in (None, "", "*") else [named] if isinstance(named, str) else named
        assert wanted is not None
        if not pattern.is_exact:
            return await self._read_many(pattern, wanted, steps)
        found = await (await self._one(pattern)).read(wanted)
        lacking = [name for name in wanted if name not in found]
        if lacking and self._option(request, "ignoreErrors") != "true":
            raise NoSuchAttribute(f"No such attribute: {quoted(lacking[0])}")
        if isinstance(named, str) and wanted:
            return _must_follow(found.get(named), steps)
        return _must_follow(_only(found, wanted), steps)

    async def _read_many(self, pattern: Pattern, wanted: list[str], steps: list[str]) -> Any:
        values, matched = {}, False
        async for keys, bean in self._beans.matching(pattern):
            matched, name = True, name_of(keys)
            if steps and steps[0] not in ("*", name):
                continue
            shown = _only(await bean.read(wanted), wanted)
            if shown and (value := _follow(shown, steps[1:])) is not _ABSENT:
                values[name] = value
        if not matched:
            raise _no_bean(pattern)
        if not values:
            raise NoSuchAttribute(
                f"no MBean of {quoted(pattern.text)} has {quoted(wanted or steps)}"
            )
        return values if not steps or steps[0] == "*" else values[steps[0]]

    async def _list(self, request: Request) -> Any:
        steps, depth = request.steps, self._option(request, "maxDepth")
        if len(steps) > 1:
            bean = await self._one(Pattern(f"{steps[0]}:{steps[1]}"))
            return _must_follow(await _describe(bean), steps[2:])
        if depth == "1" and not steps:
            return {DOMAIN: 1}
        names_only = depth == str(2 - len(steps))
        listed: dict[str, Any] = {}
        alike: dict[int, Any] = {}  # Destinations of a kind share their description.
        async for keys, bean in self._beans.matching(Pattern("*:*")):
            if names_only:
                listed[properties_of(keys)] = 1
            elif not bean.subject:
                listed[properties_of(keys)] = await _describe(bean)
            else:
                if id(bean.operations) not in alike:
                    encoded = msgspec.json.encode(await _describe(bean))
                    alike[id(bean.operations)] = msgspec.Raw(encoded)
                listed[properties_of(keys)] = alike[id(bean.operations)]
        return _must_follow({DOMAIN: listed}, steps)

    async def _execute(self, request: Request) -> Any:
        if not self._may_act:
            raise errors.Forbidden("a browser may not run an operation by GET; use POST")
        bean, arguments = await self._one(Pattern(request.mbean)), request.arguments or []
        operation = operations.find(bean.operations, request.operation, arguments)
        return await operation.run(bean.subject, *operations.typed(operation, arguments))


def _echo(request: Request) -> dict[str, Any]:
    """Clients match replies to requests by it. Only what is flat is repeated."""
    fields = ("type", "mbean", "attribute", "operation", "path")
    echo = {name: value for name in fields if (value := getattr(request, name))}
    if request.arguments and not any(isinstance(a, (list, dict)) for a in request.arguments):
        echo["arguments"] = request.arguments
    return echo


def _no_bean(pattern: Pattern) -> NoSuchBean:
    return NoSuchBean(f"no MBean is named {quoted(pattern.text, 400)}; search for {DOMAIN}:*")


def _only(found: Attributes, wanted: Sequence[str]) -> Attributes:
    return {name: found[name] for name in wanted if name in found} if wanted else found


def _must_follow(value: Any, steps: Sequence[str]) -> Any:
    if (found := _follow(value, steps)) is _ABSENT:
        raise NoSuchAttribute(f"there is nothing at the path {quoted('/'.join(steps))}")
    return found


def _follow(value: Any, steps: Sequence[str]) -> Any:
    """A step of `*` keeps its level, and goes on into each member."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(value, list):
        if step == "*":
            return [found for each in value if (found := _follow(each, rest)) is not _ABSENT]
        value = {str(place): each for place, each in enumerate(value)}
    if not isinstance(value, dict):
        return _ABSENT
    if step != "*":
        return _follow(value[step], rest) if step in value else _ABSENT
    inner = ((key, _follow(each, rest)) for key, each in value.items())
    return {key: found for key, found in inner if found is not _ABSENT} or _ABSENT


async def _describe(bean: Bean) -> dict[str, Any]:
    signatures: dict[str, list[Any]] = {}
    for each in bean.operations:
        arguments = [{"name": n, "type": kind, "desc": n} for n, kind in each.parameters.items()]
        signature = {"args": arguments, "ret": each.returns, "desc": each.name}
        signatures.setdefault(each.name, []).append(signature)
    return {
        "desc": "Information on the management interface of the MBean",
        "attr": {
            name: {
                "type": _JAVA_TYPES.get(type(value), operations.STRING),
                "rw": False,
                "desc": name,
            }
            for name, value in (await bean.read()).items()
        },
        "op": {name: each if len(each) > 1 else each[0] for name, each in signatures.items()},
    }
