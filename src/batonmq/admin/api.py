"""Version 1 of the HTTP API. Every route is in `ROUTES`."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import Any, Final, TypeVar

import msgspec

from batonmq.admin import errands, health, openapi
from batonmq.admin import shapes as s
from batonmq.admin.inventory import Inventory
from batonmq.admin.managed import Managed, Master
from batonmq.admin.pacing import paced, sorted_slice
from batonmq.admin.routing import Call, Route
from batonmq.core.claims import describe_cursors
from batonmq.ha.board import Role
from batonmq.model.destination import parse_destination
from batonmq.network.network import Network
from batonmq.network.report import bridges_of

T = TypeVar("T")


async def _health(call: Call, _: s.Nothing) -> s.Health:
    return s.Health(call.managed.board.role, call.managed.board.reason)


async def _status(call: Call, _: s.Nothing) -> s.Status:
    return await call.managed.status(detailed=await call.guard.is_admin(call.request))


async def _overview(call: Call, _: s.Nothing) -> s.Overview:
    return await health.overview(call.managed)


async def _hand_over(call: Call, _: s.Nothing) -> s.Status:
    await call.managed.hand_over()
    return await call.managed.status(detailed=False)


async def _promote(call: Call, _: s.Nothing) -> s.Status:
    await call.managed.promote()
    return await call.managed.status(detailed=False)


async def _destinations(call: Call, paging: s.DestinationPaging) -> s.Page[s.DestinationInfo]:
    rows = await Inventory(call.managed).destinations()
    if paging.kind is not None:
        rows = [row async for row in paced(rows) if row.kind == paging.kind]
    figure = attrgetter(paging.sort)
    order = figure if paging.sort == "name" else lambda row: (-figure(row), row.name)
    page = await _page(rows, paging, ["name"], order)
    await _add_ages(call, page.items)
    return page


async def _destination(call: Call, wanted: s.OneDestination) -> s.DestinationInfo:
    row = await Inventory(call.managed).destination(parse_destination(wanted.destination))
    await _add_ages(call, [row])
    return row


async def _add_ages(call: Call, rows: list[s.DestinationInfo]) -> None:
    ages = await call.ages.of([row.name for row in rows])
    for row in rows:
        row.oldest_age_seconds = ages.get(row.name)


async def _connections(call: Call, paging: s.Paging) -> s.Page[s.Connection]:
    rows = await Inventory(call.managed).connections()
    return await _page(rows, paging, ["address", "client_id", "user", "protocol"])


async def _subscriptions(call: Call, paging: s.Paging) -> s.Page[s.Subscription]:
    rows = await Inventory(call.managed).subscriptions()
    return await _page(rows, paging, ["destination", "client_id", "name"])


async def _cursors(call: Call, paging: s.Paging) -> s.Page[s.CursorInfo]:
    rows = msgspec.convert(describe_cursors(call.managed.state), list[s.CursorInfo])
    return await _page(rows, paging, ["name", "destination"])


async def _bridges(call: Call, paging: s.Paging) -> s.Page[s.Bridge]:
    engine = call.managed.engine
    rows = bridges_of(engine.broker.shared(Network)) if engine else []
    return await _page(msgspec.convert(rows, list[s.Bridge]), paging, ["broker", "group"])


async def _takeovers(call: Call, paging: s.Paging) -> s.Page[s.Takeover]:
    return await _page(health.takeovers(call.managed), paging, ["broker"], lambda t: -t.epoch)


async def _page(
    rows: list[T], paging: s.Paging, names: Iterable[str], order: Callable[[T], Any] | None = None
) -> s.Page[T]:
    """`names` are the fields to search in and, with no `order`, to sort by."""

    def label(row: T) -> str:
        return "\n".join(getattr(row, name) or "" for name in names)

    if wanted := paging.search.lower():
        rows = [row async for row in paced(rows) if wanted in label(row).lower()]
    stop = paging.offset + paging.limit
    items = await sorted_slice(rows, order or label, paging.offset, stop)
    return s.Page(items, len(rows), stop if stop < len(rows) else None)


async def _openapi(call: Call, _: s.Nothing) -> dict[str, Any]:
    return _document()


@cache
def _document() -> dict[str, Any]:
    return openapi.document(ROUTES)


_Answer = Callable[[Call, Any], Awaitable[Any]]
_Errand = Callable[[Master, Any], Awaitable[Any]]


def _probe(name: str, summary: str, is_healthy: Callable[[Managed], bool]) -> Route:
    route = Route("GET", f"/health/{name}", summary, s.Nothing, s.Health, _health)
    return replace(route, is_public=True, is_healthy=is_healthy)


def _get(path: str, takes: Any, gives: Any, answer: _Answer, summary: str) -> Route:
    return Route("GET", f"/api/v1/{path}", summary, takes, gives, answer)


def _post(path: str, takes: Any, gives: Any, answer: _Answer, summary: str) -> Route:
    return Route("POST", f"/api/v1/{path}", summary, takes, gives, answer)


def _on_master(errand: _Errand) -> _Answer:
    return lambda call, given: errand(call.master, given)


def _change(path: str, takes: Any, gives: Any, errand: _Errand, summary: str) -> Route:
    return replace(_post(path, takes, gives, _on_master(errand), summary), in_body=True)


# fmt: off
ROUTES: Final = (
    _probe("live", "Whether the process answers.", lambda _: True),
    _probe("ready", "Whether it is the master, or could take over now.", lambda m: m.board.ready),
    _probe("master", "Whether it is the master.", lambda m: m.board.role is Role.MASTER),
    replace(_get("status", s.Nothing, s.Status, _status,
                 "Role, epoch, reason and lag."), is_public=True),
    _get("overview", s.Nothing, s.Overview, _overview,
         "The group's problems, totals and latest takeovers."),
    _get("takeovers", s.Paging, s.Page[s.Takeover], _takeovers,
         "Who became master, when and why; the latest first."),
    _get("destinations", s.DestinationPaging, s.Page[s.DestinationInfo], _destinations,
         "Queues and topics, by name or the largest first."),
    _get("destination", s.OneDestination, s.DestinationInfo, _destination,
         "One queue or topic."),
    _get("messages", s.Browse, s.Messages, _on_master(errands.browse),
         "Browse or search a queue, in the order of delivery."),
    _get("message", s.OneMessage, s.MessageInfo, _on_master(errands.look_at),
         "One message, with more of its body."),
    _get("connections", s.Paging, s.Page[s.Connection], _connections,
         "Connected clients."),
    _get("subscriptions", s.Paging, s.Page[s.Subscription], _subscriptions,
         "Consumers, durable subscriptions and MQTT sessions."),
    _get("cursors", s.Paging, s.Page[s.CursorInfo], _cursors,
         "Spark's cursors."),
    _get("bridges", s.Paging, s.Page[s.Bridge], _bridges,
         "Bridges to other groups."),
    _get("openapi.json", s.Nothing, dict[str, Any], _openapi,
         "This document."),
    _change("messages/send", s.Send, s.Sent, errands.send,
            "Send a text message."),
    _change("messages/purge", s.Choice, s.Outcome, errands.purge,
            "Discard the waiting messages that match."),
    _change("messages/move", s.Move, s.Outcome, errands.move,
            "Move the waiting messages that match to another queue."),
    _change("messages/retry", s.Choice, s.Outcome, errands.retry,
            "Send the dead letters that match back to where they came from."),
    _change("destinations/create", s.OneDestination, s.Named, errands.create,
            "Create a queue or a topic."),
    _change("destinations/delete", s.OneDestination, s.Named, errands.delete,
            "Delete an unused queue, or a topic with its subscriptions, and their messages."),
    _change("subscriptions/delete", s.OneSubscription, s.Outcome, errands.unsubscribe,
            "Remove an offline durable subscription or MQTT session, and its messages."),
    _change("network/release", s.ReleaseGroup, s.Released, errands.release_group,
            "Stop holding messages for a group that is gone for good."),
    _change("cursors/drop", s.DropCursor, s.Requeued, errands.drop_cursor,
            "Forget a Spark cursor, and requeue what it holds."),
    replace(_post("handover", s.Nothing, s.Status, _hand_over,
                  "Begin to pass the master role to a ready standby."), status=202),
    replace(_post("promote", s.Nothing, s.Status, _promote,
                  "Force this standby to take over. It can lose messages."), status=202),
)
# fmt: on
