"""`/metrics`, in Prometheus's text format. It is written here so that it can be done in slices."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final, TypeAlias

from batonmq.admin.ages import Ages
from batonmq.admin.inventory import Inventory
from batonmq.admin.managed import Engine, Managed
from batonmq.admin.pacing import paced
from batonmq.admin.shapes import Status
from batonmq.core.backlog import IN_MEMORY
from batonmq.ha.board import Role
from batonmq.model.destination import is_temporary

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES: Final = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

# A metric, the field that it shows, and its help.
_STORED: Final = (
    ("messages", "messages", "Messages held, those in flight included."),
    ("bytes", "bytes", "Their size."),
)
_SERVED: Final = (
    ("in_flight_messages", "in_flight", "Messages that are with consumers."),
    ("consumers", "consumers", "Consumers."),
    ("enqueued_total", "enqueued", "Messages that came in under this master."),
)
_QUEUED: Final = (  # For a topic these would fall whenever a subscriber left.
    ("dequeued_total", "dequeued", "Messages that left a queue under this master."),
    ("expired_total", "expired", "Those of them that had expired."),
)
_BRIDGE: Final = (
    ("connected", "connected", "1 while the bridge is up."),
    ("forwarded_total", "forwarded", "Messages that the other group has confirmed."),
    ("received_total", "received", "Messages taken from the other group."),
    ("in_doubt_messages", "in_doubt", "Messages sent and not yet confirmed."),
    ("held_messages", "held", "Copies of topic messages that wait for the other group."),
)

Sample: TypeAlias = tuple[str, float | None]  # Its labels, written out. None leaves it out.


async def metrics(managed: Managed, ages: Ages) -> list[bytes]:
    standby_ready, status = await managed.standby_is_ready(), await managed.status(detailed=True)
    lines = chain(
        _broker(managed, status, standby_ready),
        _commits(managed.engine),
        _bridges_and_cursors(status),
        await _destinations(managed, ages),
    )
    return [line.encode(errors="replace") async for line in paced(lines)]


def _broker(managed: Managed, status: Status, standby_ready: bool | None) -> Iterator[str]:
    state, store, labels = managed.state, status.store, _labels
    yield from _family(
        "info",
        "The broker's name and version.",
        [(labels(name=status.name, version=status.version), 1)],
    )
    roles = [(labels(role=role), role is status.role) for role in Role]
    yield from _family("role", "1 for the role that it has.", roles)
    began = state.takeovers[-1].time / 1000 if state.takeovers else None
    for name, description, value in (
        ("ready", "1 on a master, and on a standby that could take over.", status.ready),
        ("standby_ready", "On a master, 1 if a standby could take over.", standby_ready),
        ("epoch", "Grows with each takeover.", status.epoch),
        ("epoch_start_time_seconds", "When the latest master took over.", began),
        ("lag_records", "How far it is behind the master.", status.lag),
        ("uptime_seconds", "The age of this process.", managed.uptime),
        ("connections", "Connected clients.", status.connections),
        ("messages", "Messages held, for all purposes.", status.messages),
        ("memory_used_bytes", "Messages held only in memory.", state.usage.get(IN_MEMORY, 0)),
        ("memory_limit_bytes", "memory_limit.", int(managed.config.memory_limit)),
        ("store_used_bytes", "The size of the journal.", store.used),
        ("store_live_bytes", "The part of it that is still needed.", store.live),
        ("store_limit_bytes", "store.limit.", store.limit),
        ("store_full", "1 while producers are held back.", bool(store.full)),
    ):
        yield from _family(name, description, [("", value)])


def _commits(engine: Engine | None) -> Iterator[str]:
    if engine is None:
        return
    # Read at one moment: the caller gives way between lines.
    name, count, seconds = "batonmq_commit_seconds", engine.commits, engine.commit_seconds
    buckets = engine.commit_histogram()
    yield f"# HELP {name} How long a commit takes to become durable.\n# TYPE {name} histogram\n"
    for bound, commits in buckets:
        yield f'{name}_bucket{{le="{bound}"}} {commits}\n'
    yield f'{name}_bucket{{le="+Inf"}} {count}\n{name}_sum {seconds}\n{name}_count {count}\n'


def _bridges_and_cursors(status: Status) -> Iterator[str]:
    for name, field, description in _BRIDGE:
        samples = [(_labels(group=b.group), getattr(b, field)) for b in status.bridges or ()]
        yield from _family(f"bridge_{name}", description, samples)
    names = [(_labels(group=b.group, broker=b.broker), 1) for b in status.bridges or ()]
    yield from _family("bridge_info", "The other group's latest master.", names)
    unreachable = [("", len(status.unreachable or ()))]
    yield from _family("bridge_unreachable_peers", "Addresses that give no bridge.", unreachable)
    cursors, now = [(_labels(cursor=c.name), c) for c in status.cursors or ()], time.time()
    held = [(labels, cursor.held) for labels, cursor in cursors]
    yield from _family("cursor_held_messages", "Claimed by Spark, and not yet released.", held)
    ages = [(labels, now - c.held_since / 1000 if c.held_since else 0) for labels, c in cursors]
    yield from _family("cursor_held_seconds", "How long the oldest has been held.", ages)


async def _destinations(managed: Managed, ages: Ages) -> Iterable[str]:
    inventory = Inventory(managed)
    rows = [
        (_labels(destination=row.name), row)
        async for row in paced(await inventory.destinations())
        if not is_temporary(row.name)
    ]
    queues = [each async for each in paced(rows) if each[1].kind == "queue"]
    subscriptions = [
        (_labels(subscription=row.queue), row.queue, row.messages)
        async for row in inventory.durable_subscriptions()
        if row.durable and row.queue
    ]
    holding = [row.name async for _, row in paced(queues) if row.messages]
    oldest = await ages.of(holding + [key for _, key, count in subscriptions if count])

    def lines() -> Iterator[str]:
        served = [(_SERVED, rows), (_QUEUED, queues)] if inventory.broker else []
        for table, shown in [(_STORED, rows), *served]:
            for name, field, description in table:
                samples = ((labels, getattr(row, field)) for labels, row in shown)
                yield from _family(f"destination_{name}", description, samples)
        dead = ((labels, row.messages) for labels, row in queues if row.holds_dead_letters)
        yield from _family("dead_letters", "Messages in a dead-letter queue.", dead)
        depths = ((labels, count) for labels, _, count in subscriptions)
        yield from _family("subscription_messages", "Held for a durable subscription.", depths)
        if inventory.broker:
            name, description = "oldest_message_age_seconds", "By its timestamp; 0 with none."
            waits = ((labels, oldest.get(row.name, 0)) for labels, row in queues)
            yield from _family(f"destination_{name}", description, waits)
            waits = ((labels, oldest.get(key, 0)) for labels, key, _ in subscriptions)
            yield from _family(f"subscription_{name}", description, waits)

    return lines()


def _family(name: str, description: str, samples: Iterable[Sample]) -> Iterator[str]:
    kind = "counter" if name.endswith("_total") else "gauge"
    yield f"# HELP batonmq_{name} {description}\n# TYPE batonmq_{name} {kind}\n"
    for labels, value in samples:
        if value is not None:
            yield f"batonmq_{name}{labels} {+value}\n"  # The sign makes 1 of True.


def _labels(**labels: str) -> str:
    pairs = (f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())
    return "{" + ",".join(pairs) + "}"
