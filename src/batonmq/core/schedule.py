"""Delayed and repeated delivery, asked for with ActiveMQ's `AMQ_SCHEDULED_*` properties.

A scheduled message waits in an internal queue, with the time it falls due as its deadline.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Final

from cronsim import CronSim, CronSimError
from msgspec.structs import replace

from batonmq.core.queue import Queue
from batonmq.core.records import Cause, Identity
from batonmq.model.errors import InvalidDestination, NoRoom, Refused, quoted
from batonmq.model.message import DUPLICATE_ID, Message

if TYPE_CHECKING:
    from batonmq.core.broker import Broker

SCHEDULE_QUEUE: Final = "internal://schedule"

_DELAY: Final = "AMQ_SCHEDULED_DELAY"
_PERIOD: Final = "AMQ_SCHEDULED_PERIOD"
_REPEAT: Final = "AMQ_SCHEDULED_REPEAT"
_CRON: Final = "AMQ_SCHEDULED_CRON"
_LEFT: Final = "AMQ_SCHEDULED_REPEATS_LEFT"  # The broker's own count, since cron starts it afresh.
_KEYS: Final = frozenset({_DELAY, _PERIOD, _REPEAT, _CRON, _LEFT})
_MAX_WAIT_MS: Final = 100 * 365 * 24 * 3600 * 1000
_FOR_EVER: Final = -1
_RETRY_SECONDS: Final = 10


@dataclass(frozen=True)
class _Plan:
    delay: int
    period: int
    repeat: int  # Deliveries after the first.
    left: int
    cron: str | None


def is_scheduled(message: Message) -> bool:
    return not _KEYS.isdisjoint(message.properties)


def check_schedule(message: Message, now: int) -> None:
    _first_due(_plan_of(message), now)


class Schedule:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker

    def add(self, message: Message, identity: Identity | None) -> None:
        plan = _plan_of(message)
        self._hold(message, _first_due(plan, self._broker.now), identity)

    def fire(self, queue: Queue, numbers: list[int]) -> None:
        queue.fetch(numbers, lambda number, message: self._fire(queue, number, message))

    def _hold(self, message: Message, due: int, identity: Identity | None = None) -> None:
        broker = self._broker
        broker.store(message, [broker.destinations.internal(SCHEDULE_QUEUE)], identity, due)

    def _fire(self, queue: Queue, number: int, job: Message) -> None:
        broker, plan = self._broker, _plan_of(job)
        properties = {k: v for k, v in job.properties.items() if k not in _KEYS}
        properties.pop(DUPLICATE_ID, None)
        properties["scheduledJobId"] = job.id
        # Time to live counts from each delivery, as on ActiveMQ.
        expires = job.expires and broker.now + min(
            max(job.expires - job.timestamp, 0), _MAX_WAIT_MS
        )
        message = replace(job, id="", timestamp=0, expires=expires, properties=properties)
        broker.stamp(message)
        try:
            route = broker.destinations.route(broker.destinations.surviving(message.destination))
            # A single delivery only moves the message, but repeats could fill anything.
            repeats = plan.repeat or plan.cron
            if not broker.room.may_copy or (repeats and broker.lacking(message, route)):
                raise NoRoom
            broker.publish(message, route)
        except NoRoom:
            broker.timers.after(_RETRY_SECONDS, lambda: queue.put_back(number))
            return
        except InvalidDestination:  # A temporary destination has gone.
            queue.remove([number], Cause.DISCARDED)
            return
        queue.remove([number], Cause.RELEASED)
        if plan.left:
            left = plan.left if plan.left == _FOR_EVER else plan.left - 1
            due = broker.now + plan.period
        elif plan.cron is not None and (start := _next_cron(plan.cron, broker.now)):
            left, due = plan.repeat, start + plan.delay
        else:
            return
        self._hold(replace(job, properties=job.properties | {_LEFT: left}), due)


def _plan_of(message: Message) -> _Plan:
    cron = message.properties.get(_CRON)
    return _Plan(
        _number(message, _DELAY, 0),
        _number(message, _PERIOD, 0),
        _number(message, _REPEAT, _FOR_EVER),
        _number(message, _LEFT if _LEFT in message.properties else _REPEAT, _FOR_EVER),
        str(cron) if cron else None,
    )


def _number(message: Message, key: str, least: int) -> int:
    value = message.properties.get(key) or 0
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        number = _MAX_WAIT_MS + 1
    if number > _MAX_WAIT_MS or (number < least and key != _DELAY):
        raise Refused(f"{key} is {quoted(value)}; give a whole number, {least} to {_MAX_WAIT_MS}")
    return max(number, least)  # A delay computed from a time just past means "now".


def _first_due(plan: _Plan, now: int) -> int:
    if plan.cron is None:
        return now + plan.delay
    if due := _next_cron(plan.cron, now):
        return due + plan.delay
    raise Refused(f"{_CRON} is {quoted(plan.cron)}; give five fields, such as '0 * * * *'")


def _next_cron(cron: str, now: int) -> int | None:
    try:
        times = CronSim(cron, datetime.fromtimestamp(now / 1000, UTC))
        return int(next(times).timestamp() * 1000)
    except (CronSimError, StopIteration, ValueError):
        return None
