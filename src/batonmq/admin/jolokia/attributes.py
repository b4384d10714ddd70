"""batonmq's figures under ActiveMQ's names."""

from typing import Any, Final, TypeAlias

from batonmq import __version__
from batonmq.admin.managed import Managed
from batonmq.admin.shapes import Bridge, DestinationInfo, Status, Totals
from batonmq.config.listeners import parse_listener
from batonmq.config.schema import Config, Network
from batonmq.config.store_urls import is_database_url
from batonmq.core.backlog import IN_MEMORY
from batonmq.core.schedule import SCHEDULE_QUEUE
from batonmq.ha.board import Role
from batonmq.model.destination import name_of
from batonmq.model.uri import Uri, hide_secrets

Attributes: TypeAlias = dict[str, Any]

_CONNECTOR_NAMES: Final = {"tcp": "openwire"}
_URL_ATTRIBUTES: Final = {
    "OpenWireURL": "tcp",
    "SslURL": "ssl",
    "StompURL": "stomp",
    "StompSslURL": "stomp+ssl",
}


def of_process(managed: Managed) -> Attributes:
    """Those of the broker that cost nothing to find."""
    config, engine = managed.config, managed.engine
    return {
        "BrokerName": config.name,
        "Slave": managed.board.role is not Role.MASTER,
        "BrokerId": engine.broker.id if engine else None,
        "BrokerVersion": __version__,
        "Uptime": uptime_text(managed.uptime),
        "UptimeMillis": int(managed.uptime * 1000),
        "Persistent": True,
        "StatisticsEnabled": True,
        "DataDirectory": "" if is_database_url(config.store.url) else config.store.url,
        "TransportConnectors": {name: _url(uri) for name, uri in connectors(config).items()},
    } | {name: connector_url(config, scheme) or "" for name, scheme in _URL_ATTRIBUTES.items()}


def of_usage(managed: Managed, status: Status) -> Attributes:
    """The one store is also where non-persistent and scheduled messages go."""
    store, state, memory_limit = status.store, managed.state, int(managed.config.memory_limit)
    scheduled = state.backlogs.get(SCHEDULE_QUEUE)
    return {
        "MemoryLimit": memory_limit,
        "MemoryPercentUsage": _percent(state.usage.get(IN_MEMORY, 0), memory_limit),
        "StoreLimit": store.limit,
        "StorePercentUsage": _percent(store.used or store.live, store.limit),
        "TempLimit": store.limit,
        "TempPercentUsage": 0,
        "JobSchedulerStoreLimit": store.limit,
        "JobSchedulerStorePercentUsage": _percent(scheduled.size if scheduled else 0, store.limit),
        "CurrentConnectionsCount": status.connections,
    }


def of_totals(totals: Totals) -> Attributes:
    return {
        "TotalMessageCount": totals.messages,
        "TotalEnqueueCount": totals.enqueued,
        "TotalDequeueCount": totals.dequeued,
        "TotalConsumerCount": totals.consumers,
        "TotalProducerCount": totals.producers,
    }


def of_destination(row: DestinationInfo, config: Config) -> Attributes:
    average = row.bytes // row.messages if row.messages else 0
    in_memory = min(row.non_persistent * average, row.bytes)
    return {
        "Name": name_of(row.name),
        "QueueSize": row.messages,
        "EnqueueCount": row.enqueued,
        "DequeueCount": row.dequeued,
        "DispatchCount": row.dequeued - row.expired + row.in_flight,
        "InFlightCount": row.in_flight,
        "ExpiredCount": row.expired,
        "ConsumerCount": row.consumers,
        "ProducerCount": row.producers,
        "AverageMessageSize": average,
        "StoreMessageSize": row.bytes - in_memory,
        "MemoryUsageByteCount": in_memory,
        "MemoryLimit": int(config.memory_limit),
        "MemoryPercentUsage": _percent(in_memory, config.memory_limit),
        "DLQ": row.holds_dead_letters,
        "Paused": False,
    }


def of_network(name: str, network: Network) -> Attributes:
    return {
        "Name": name,
        "Duplex": network.duplex,
        "NetworkTTL": network.ttl,
        "MessageTTL": network.ttl,
        "ConsumerTTL": network.ttl,
        "UserName": network.user,
    }


def of_bridge(bridge: Bridge, config: Config, *, dialled: bool) -> Attributes:
    return {
        "LocalBrokerName": config.name,
        "LocalAddress": f"vm://{config.name}",
        "RemoteBrokerName": bridge.broker,
        "RemoteBrokerId": bridge.group,
        "RemoteAddress": f"tcp://{bridge.address}",
        "EnqueueCounter": bridge.forwarded + bridge.in_doubt,
        "DequeueCounter": bridge.forwarded,
        "ReceivedCounter": bridge.received,
        "CreatedByDuplex": not dialled,
    }


def connectors(config: Config) -> dict[str, Uri]:
    """Named as in the file that ActiveMQ ships: openwire, stomp, mqtt and so on."""
    named: dict[str, Uri] = {}
    for uri in (parse_listener(text).uri for text in config.listen):
        name = _CONNECTOR_NAMES.get(uri.scheme, uri.scheme)
        named[f"{name}-{uri.port}" if name in named else name] = uri
    return named


def connector_url(config: Config, scheme: str) -> str | None:
    return next((_url(uri) for uri in connectors(config).values() if uri.scheme == scheme), None)


def uptime_text(seconds: float) -> str:
    minutes = int(seconds // 60)
    hours, days = minutes // 60, minutes // 1440
    if not minutes:
        return f"{seconds:.3f} seconds"
    if not hours:
        return _counted(minutes, "minute")
    large, small = (
        ((days, "day"), (hours % 24, "hour"))
        if days
        else ((hours, "hour"), (minutes % 60, "minute"))
    )
    return " ".join(_counted(count, unit) for count, unit in (large, small) if count)


def _counted(count: int, unit: str) -> str:
    return f"{count} {unit}{'' if count == 1 else 's'}"


def _url(uri: Uri) -> str:
    return hide_secrets(f"{uri.scheme}://{uri.address}")


def _percent(used: int, limit: int) -> int:
    return 100 * used // limit if limit else 0
