"""Is the group healthy? One answer for the console, the API and ActiveMQ's Health MBean."""

import time
from collections.abc import Iterator
from typing import Final

from batonmq.admin.inventory import Inventory
from batonmq.admin.managed import Managed
from batonmq.admin.shapes import Overview, Problem, Status, Takeover
from batonmq.config.store_urls import is_database_url
from batonmq.ha.board import Role
from batonmq.ha.lockers import lock_kind

NEARLY_FULL: Final = 0.9
_SHOWN_TAKEOVERS: Final = 20


async def overview(managed: Managed) -> Overview:
    config, totals = managed.config, await Inventory(managed).totals()
    standby_ready, status = await managed.standby_is_ready(), await managed.status(detailed=True)
    engine, in_database = managed.engine, is_database_url(config.store.url)
    return Overview(
        now=int(time.time() * 1000),
        uptime_seconds=managed.uptime,
        problems=list(problems(status, standby_ready)),
        standby_ready=standby_ready,
        store_kind="replicated"
        if config.replication
        else "database"
        if in_database
        else "directory",
        lock_kind=lock_kind(config),
        commits=engine.commits if engine else 0,
        commit_seconds=engine.commit_seconds if engine else 0,
        totals=totals,
        takeovers=takeovers(managed)[:_SHOWN_TAKEOVERS],
        status=status,
    )


def takeovers(managed: Managed) -> list[Takeover]:
    """The latest first."""
    return [
        Takeover(t.epoch, t.time, t.broker, t.reason) for t in reversed(managed.state.takeovers)
    ]


def problems(status: Status, standby_ready: bool | None) -> Iterator[Problem]:
    """The gravest first."""
    store, is_master = status.store, status.role is Role.MASTER
    if not is_master and status.master is None:
        yield Problem("critical", f"No master is in sight: {status.reason}.")
    if store.trouble:
        yield Problem("critical", f"The store is not answering: {store.trouble.rstrip('.')}.")
    if store.full:
        yield Problem("critical", f"Producers are held back: {store.full}.")
    elif store.used and store.used > NEARLY_FULL * store.limit:
        yield Problem("warning", f"The store is at {store.used / store.limit:.0%} of its limit.")
    if is_master and standby_ready is False:
        yield Problem("warning", "No standby is ready to take over.")
    if not is_master and status.master and not status.ready:
        yield Problem("warning", f"This standby could not take over now: {status.reason}.")
    for bridge in status.bridges or ():
        if not bridge.connected and not _is_further_off(status, bridge.group):
            yield Problem("warning", f"The bridge to {bridge.broker or bridge.group} is down.")
    for address, trouble in (status.unreachable or {}).items():
        yield Problem("warning", f"No bridge to {address}: {trouble.rstrip('.')}.")


def _is_further_off(status: Status, group: str) -> bool:
    """Messages may be held for a group that is reached through another."""
    edges = [(each.own, edge) for each in status.network or () for edge in each.sends_to]
    inward = [(own, edge.up) for own, edge in edges if edge.group == group]
    return any(up for _, up in inward) and not any(own for own, _ in inward)
