"""Lists of what a broker has. A standby knows what is stored, and nothing of clients."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Final, cast
from urllib.parse import unquote

from batonmq.admin.managed import Managed, NotFound
from batonmq.admin.pacing import paced
from batonmq.admin.shapes import Connection, DestinationInfo, Kind, Subscription, Totals
from batonmq.core.backlog import TAKEN, Backlog
from batonmq.core.policies import Policies
from batonmq.core.queue import Queue
from batonmq.core.subscriptions import DURABLE_PREFIX
from batonmq.model.destination import (
    QUEUE,
    TEMP_QUEUE,
    TOPIC,
    Destination,
    is_topic,
    is_wildcard,
    members,
)
from batonmq.model.errors import quoted
from batonmq.protocols.mqtt.subscriptions import QUEUE_PREFIX as MQTT_SESSION_PREFIX

_QUEUES: Final = (QUEUE, TEMP_QUEUE)


class Inventory:
    """For one request. Each row is true at some moment during it."""

    def __init__(self, managed: Managed) -> None:
        self._managed = managed
        self.broker = managed.engine.broker if managed.engine else None
        self._state = self.broker.state if self.broker else managed.state
        self._policies = Policies(managed.config.policy)
        self._producers: Counter[str] | None = None

    async def destinations(self) -> list[DestinationInfo]:
        await self._count_producers()
        if self.broker is None:
            return await self._stored_destinations()
        known = self.broker.destinations
        queues, topics = list(known.queues.values()), [*known.topics, *known.temporary]
        rows = [self._queue_row(queue) async for queue in paced(queues) if queue.destination]
        return rows + [self._topic_row(name) async for name in paced(topics) if is_topic(name)]

    async def destination(self, name: str) -> DestinationInfo:
        await self._count_producers()
        if self.broker is not None:
            known = self.broker.destinations
            if name.startswith(_QUEUES) and name in known.queues:
                return self._queue_row(known.queues[name])
            if is_topic(name) and (name in known.topics or name in known.temporary):
                return self._topic_row(Destination(name))
        elif name.startswith(QUEUE) and name in self._state.backlogs:
            return self._stored_row(name, self._state.backlogs[name])
        elif name.startswith(TOPIC):
            for row in await self._stored_destinations():
                if row.name == name:
                    return row
        raise missing(name)

    async def totals(self) -> Totals:
        """Over queues and subscriptions, so that no message is counted under two names."""
        totals, broker = Totals(), self.broker
        if broker is None:
            async for row in paced(await self._stored_destinations()):
                totals.queues += row.kind == "queue"
                totals.topics += row.kind == "topic"
                totals.messages += row.messages
                totals.dead_letters += row.messages if row.holds_dead_letters else 0
            return totals
        async for queue in paced(list(broker.destinations.queues.values())):
            if queue.destination or queue.topics:
                totals.messages += queue.backlog.count
                totals.dequeued += queue.dequeued
            if queue.destination:
                totals.queues += 1
                totals.enqueued += queue.enqueued
                if queue.backlog.count and self._policies.holds_dead_letters(queue.key):
                    totals.dead_letters += queue.backlog.count
        totals.topics = len(broker.destinations.topics)
        totals.enqueued += sum(broker.destinations.topics.values())
        async for session in paced(list(broker.sessions.values())):
            totals.consumers += len(session.consumers)
            totals.producers += bool(session.sent)
        return totals

    async def connections(self) -> list[Connection]:
        rows = []
        async for client in paced(self._managed.clients()):
            session = client.handler.session if client.handler else None
            consumers = session.consumers if session else {}
            rows.append(
                Connection(
                    client.address,
                    client.protocol,
                    f"{client.listener.uri.scheme}://{client.listener.uri.address}",
                    session.user.name if session else None,
                    session.client_id if session else None,
                    len(consumers),
                    session.sent if session else 0,
                    sum(len(consumer.unacked) for consumer in consumers),
                    client.congested,
                )
            )
        return rows

    async def subscriptions(self) -> list[Subscription]:
        rows = [row async for row in self.durable_subscriptions()]
        async for consumer in paced(
            list(self.broker.subscriptions.consumers if self.broker else ())
        ):
            if consumer.options.durable_name is None:
                rows.append(
                    Subscription(
                        destination=consumer.destination or "",
                        durable=False,
                        active=True,
                        client_id=consumer.session.sender,
                        name=consumer.options.id or None,
                        selector=consumer.options.selector,
                        queue=None,
                        messages=sum(queue.backlog.count for queue in consumer.queues),
                        unacknowledged=len(consumer.unacked),
                    )
                )
        return rows

    async def durable_subscriptions(self) -> AsyncIterator[Subscription]:
        """JMS's, and the sessions of MQTT clients."""
        queues = self.broker.destinations.queues if self.broker else {}
        async for key in paced(list(queues or self._state.backlogs)):
            if not key.startswith((DURABLE_PREFIX, MQTT_SESSION_PREFIX)):
                continue
            queue, declared = queues.get(key), self._state.declared.get(key)
            if (backlog := queue.backlog if queue else self._state.backlogs.get(key)) is None:
                continue
            client_id, name = key.removeprefix(MQTT_SESSION_PREFIX), None
            if key.startswith(DURABLE_PREFIX):
                client_id, name = map(unquote, key.removeprefix(DURABLE_PREFIX).split("/", 1))
            topics = ",".join(queue.topics) if queue else declared and declared.destination
            yield Subscription(
                destination=topics or "",
                durable=declared is not None,
                active=bool(queue and queue.dispatcher.consumers),
                client_id=client_id,
                name=name,
                selector=declared.selector if declared else None,
                queue=key,
                messages=backlog.count,
                unacknowledged=_in_flight(backlog),
            )

    async def _count_producers(self) -> None:
        if self._producers is None:
            counts: Counter[str] = Counter()
            async for session in paced(list(self.broker.sessions.values() if self.broker else ())):
                if session.sent_to:
                    counts.update(session.sent_to)
            self._producers = counts

    def _new_row(self, name: str) -> DestinationInfo:
        kind = cast(Kind, name.partition("://")[0])
        row = DestinationInfo(name, kind, producers=self._producers[name] if self._producers else 0)
        row.holds_dead_letters = kind == "queue" and self._policies.holds_dead_letters(name)
        return row

    def _stored_row(self, name: str, backlog: Backlog) -> DestinationInfo:
        row = self._new_row(name)
        _add_backlog(row, backlog)
        return row

    def _queue_row(self, queue: Queue) -> DestinationInfo:
        row = self._new_row(queue.key)
        row.enqueued = queue.enqueued
        _add_queue(row, queue)
        return row

    def _topic_row(self, topic: Destination) -> DestinationInfo:
        assert self.broker is not None
        row, known = self._new_row(topic), self.broker.destinations
        row.enqueued = known.topics.get(topic, 0)
        for queue in known.subscribers(topic):
            if queue.destination is None:
                _add_queue(row, queue)
        return row

    async def _stored_destinations(self) -> list[DestinationInfo]:
        rows: dict[str, DestinationInfo] = {}
        async for declared in paced(list(self._state.declared.values())):
            if declared.destination and (backlog := self._state.backlogs.get(declared.queue)):
                for name in members(declared.destination):
                    if name == declared.queue or not is_wildcard(name):
                        _add_backlog(rows.setdefault(name, self._new_row(name)), backlog)
        return list(rows.values())


def missing(name: str) -> NotFound:
    return NotFound(f"there is no {quoted(name)}; `batonmq dstat` lists the destinations")


def _add_backlog(row: DestinationInfo, backlog: Backlog) -> None:
    row.messages += backlog.count
    row.bytes += backlog.size
    row.non_persistent += backlog.in_memory


def _add_queue(row: DestinationInfo, queue: Queue) -> None:
    _add_backlog(row, queue.backlog)
    row.in_flight += _in_flight(queue.backlog)
    row.consumers += len(queue.dispatcher.consumers)
    row.dequeued += queue.dequeued
    row.expired += queue.expired


def _in_flight(backlog: Backlog) -> int:
    return backlog.count and sum(chunk.status.count(TAKEN) for chunk in backlog.chunks())
