"""The MBeans that a broker shows, each under its current name and that of ActiveMQ 5.7."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final, TypeAlias

from batonmq.admin.health import problems
from batonmq.admin.inventory import Inventory
from batonmq.admin.jolokia import attributes, operations
from batonmq.admin.jolokia.attributes import Attributes
from batonmq.admin.jolokia.names import Keys, Pattern, escaped, name_of
from batonmq.admin.jolokia.operations import STRING, Operation
from batonmq.admin.managed import Managed, Master, NotFound
from batonmq.admin.pacing import paced
from batonmq.admin.shapes import Bridge, DestinationInfo, Problem, Subscription
from batonmq.config import schema
from batonmq.config.networks import parse_connector
from batonmq.model import destination
from batonmq.network.network import Network
from batonmq.network.report import bridges_of

_TYPES: Final = {
    "queue": "Queue",
    "topic": "Topic",
    "temp-queue": "TempQueue",
    "temp-topic": "TempTopic",
}
_KINDS: Final = {name: kind for kind, name in _TYPES.items()}
_LISTS: Final = {
    "queue": "Queues",
    "topic": "Topics",
    "temp-queue": "TemporaryQueues",
    "temp-topic": "TemporaryTopics",
}

_Part: TypeAlias = Callable[[], Awaitable[Attributes]]


@dataclass(slots=True)
class Bean:
    keys: Keys
    old_keys: Keys
    known: Attributes
    costly: Sequence[_Part] = ()  # Further attributes, found only when they are wanted.
    operations: Sequence[Operation] = ()
    subject: str = ""  # The destination that it stands for.

    async def read(self, wanted: Sequence[str] = ()) -> Attributes:
        """At least those that are `wanted`, if it has them. With none named, all."""
        found = self.known
        for part in self.costly:
            if not wanted or not all(name in found for name in wanted):
                found = found | await part()
        return found


class Beans:
    def __init__(self, managed: Managed) -> None:
        self._managed, self._config = managed, managed.config
        self._inventory = Inventory(managed)
        self._name = escaped(self._config.name)
        self._of_queue = self._on_master(operations.OF_QUEUE)
        self._of_topic = self._on_master(operations.OF_TOPIC)

    async def matching(self, pattern: Pattern) -> AsyncIterator[tuple[Keys, Bean]]:
        """A bean that matches under both of its names is given once, under the current one."""
        async for bean in self._candidates(pattern):
            if pattern.matches(bean.keys):
                yield bean.keys, bean
            elif pattern.matches(bean.old_keys):
                yield bean.old_keys, bean

    async def _candidates(self, pattern: Pattern) -> AsyncIterator[Bean]:
        if row := await self._named_exactly(pattern):
            yield self._destination(row)
            return
        for bean in (self._broker(), self._health(), *self._connectors(), *self._bridges()):
            yield bean
        shapes = (self._destination_keys(kind, "") for kind in _TYPES)
        if any(pattern.could_match(keys) for both in shapes for keys in both):
            async for row in paced(await self._inventory.destinations()):
                yield self._destination(row)
        if any(map(pattern.could_match, self._subscription_keys("", "", ""))):
            async for subscription in self._inventory.durable_subscriptions():
                if subscription.name is not None:
                    yield self._subscription(subscription)

    async def _named_exactly(self, pattern: Pattern) -> DestinationInfo | None:
        """Spares a monitor that asks for each queue in turn a walk through all of them."""
        keys = pattern.keys
        kind = _KINDS.get(keys.get("destinationType") or keys.get("Type", ""))
        name = keys.get("destinationName") or keys.get("Destination")
        if pattern.is_exact and kind and name and "endpoint" not in keys:
            with suppress(NotFound):
                return await self._inventory.destination(f"{kind}://{name}")
        return None

    def _keys(self, current: Keys, old: Keys) -> tuple[Keys, Keys]:
        return {"type": "Broker", "brokerName": self._name, **current}, {
            "BrokerName": self._name,
            **old,
        }

    def _on_master(self, each: Sequence[Operation]) -> list[Operation]:
        def run(operation: Operation, *arguments: Any) -> Awaitable[Any]:
            return operation.run(Master(self._managed), *arguments)

        return [replace(operation, run=partial(run, operation)) for operation in each]

    def _broker(self) -> Bean:
        managed = self._managed

        async def usage() -> Attributes:
            return attributes.of_usage(managed, await managed.status(detailed=False))

        async def totals() -> Attributes:
            return attributes.of_totals(await self._inventory.totals())

        async def connector_by_type(_: str, scheme: str) -> str | None:
            return attributes.connector_url(self._config, scheme)

        lookup = Operation(
            "getTransportConnectorByType", {"type": STRING}, STRING, connector_by_type
        )
        return Bean(
            *self._keys({}, {"Type": "Broker"}),
            attributes.of_process(managed),
            (usage, totals, self._references),
            (*self._on_master(operations.OF_BROKER), lookup),
        )

    async def _references(self) -> Attributes:
        active, inactive = "DurableTopicSubscribers", "InactiveDurableTopicSubscribers"
        lists: Attributes = {name: [] for name in (*_LISTS.values(), active, inactive)}
        async for row in paced(await self._inventory.destinations()):
            keys, _ = self._destination_keys(row.kind, destination.name_of(row.name))
            lists[_LISTS[row.kind]].append({"objectName": name_of(keys)})
        async for each in self._inventory.durable_subscriptions():
            if each.name is not None:
                name = name_of(self._subscription(each).keys)
                lists[active if each.active else inactive].append({"objectName": name})
        return lists

    def _health(self) -> Bean:
        async def found() -> list[Problem]:
            """A lone broker is healthy to ActiveMQ, so the lack of a standby is left out."""
            return list(problems(await self._managed.status(detailed=True), None))

        async def summary(_: str = "") -> str:
            worries = " , ".join(problem.text for problem in await found())
            return f"Getting Worried {{ {worries} }} " if worries else "Good"

        async def current() -> Attributes:
            return {"CurrentStatus": await summary()}

        async def listed(_: str) -> list[dict[str, str]]:
            same = {"healthId": "batonmq", "level": "WARNING", "resource": self._config.name}
            return [same | {"message": problem.text} for problem in await found()]

        asks = (
            Operation("healthStatus", {}, STRING, summary),
            Operation("healthList", {}, "java.util.List", listed),
        )
        return Bean(*self._keys({"service": "Health"}, {"Type": "Health"}), {}, (current,), asks)

    def _connectors(self) -> Iterator[Bean]:
        for name in attributes.connectors(self._config):
            current = {"connector": "clientConnectors", "connectorName": name}
            keys = self._keys(current, {"Type": "Connector", "ConnectorName": name})
            yield Bean(*keys, {"StatisticsEnabled": True})
        for name, network in self._networks().items():
            current = {"connector": "networkConnectors", "networkConnectorName": escaped(name)}
            old = {"Type": "NetworkConnector", "NetworkConnectorName": escaped(name)}
            yield Bean(*self._keys(current, old), attributes.of_network(name, network))

    def _networks(self) -> dict[str, schema.Network]:
        """ActiveMQ calls a connector with no name NC."""
        named: dict[str, schema.Network] = {}
        for place, network in enumerate(self._config.network, 1):
            name = network.name or "NC"
            named[f"{name}{place}" if name in named else name] = network
        return named

    def _bridges(self) -> Iterator[Bean]:
        """As in ActiveMQ, a bridge has an MBean only while it is up."""
        if self._inventory.broker is None:
            return
        network = self._inventory.broker.shared(Network)
        names = {parse_connector(each).name: name for name, each in self._networks().items()}
        counts = {row["group"]: Bridge(**row) for row in bridges_of(network)}
        for link in network.links:
            if (bridge := counts.get(link.group)) is None:
                continue
            name = escaped(names.get(link.connector, "NC"))
            address = escaped(f"tcp://{link.address}")
            current = {
                "connector": "networkConnectors" if link.dialled else "duplexNetworkConnectors",
                "networkConnectorName": name,
                "networkBridge": address,
            }
            old = {"Type": "NetworkBridge", "NetworkConnectorName": name, "Name": address}
            known = attributes.of_bridge(bridge, self._config, dialled=link.dialled)
            yield Bean(*self._keys(current, old), known)

    def _destination_keys(self, kind: str, name: str) -> tuple[Keys, Keys]:
        java_type, name = _TYPES[kind], escaped(name)
        current = {"destinationType": java_type, "destinationName": name}
        return self._keys(current, {"Type": java_type, "Destination": name})

    def _destination(self, row: DestinationInfo) -> Bean:
        return Bean(
            *self._destination_keys(row.kind, destination.name_of(row.name)),
            attributes.of_destination(row, self._config),
            operations=self._of_topic if destination.is_topic(row.name) else self._of_queue,
            subject=row.name,
        )

    def _subscription_keys(self, topic: str, client_id: str, name: str) -> tuple[Keys, Keys]:
        topic, client_id, name = escaped(topic), escaped(client_id), escaped(name)
        shared = {"destinationType": "Topic", "destinationName": topic, "clientId": client_id}
        consumer_id = name and f"Durable({client_id}_{name})"
        current = shared | {"endpoint": "Consumer", "consumerId": consumer_id}
        old = shared | {"Type": "Subscription", "persistentMode": "Durable", "subscriptionID": name}
        return self._keys(current, old)

    def _subscription(self, row: Subscription) -> Bean:
        topic = row.destination.replace(destination.TOPIC, "")
        keys = self._subscription_keys(topic, row.client_id or "", row.name or "")
        known = {
            "ClientId": row.client_id,
            "SubscriptionName": row.name,
            "DestinationName": topic,
            "Selector": row.selector,
            "Durable": True,
            "Active": row.active,
            "PendingQueueSize": row.messages - row.unacknowledged,
            "DispatchedQueueSize": row.unacknowledged,
        }
        return Bean(*keys, known)
