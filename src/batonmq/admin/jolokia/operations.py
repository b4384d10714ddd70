"""The MBeans' operations. An argument is a name, a selector or a number, never a URI or a class."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Final
from urllib.parse import quote

import msgspec

from batonmq.admin import errands, shapes
from batonmq.admin.jolokia.errors import JolokiaError
from batonmq.admin.managed import Master
from batonmq.core.subscriptions import DURABLE_PREFIX
from batonmq.model.destination import QUEUE, TOPIC
from batonmq.model.errors import quoted

MAX_BROWSED: Final = 400  # As in ActiveMQ.
MAX_BROWSED_BODY: Final = 16 * 1024

STRING: Final = "java.lang.String"
_INT: Final = "int"
_MESSAGE: Final = "javax.management.openmbean.CompositeData"
_PROPERTY_TABLES: Final = {
    "StringProperties": str,
    "BooleanProperties": bool,
    "LongProperties": int,
    "DoubleProperties": float,
}


@dataclass(frozen=True)
class Operation:
    name: str
    parameters: dict[str, str]  # Their names and Java types.
    returns: str
    run: Callable[..., Awaitable[Any]]


def find(operations: Sequence[Operation], wanted: str, arguments: list[Any]) -> Operation:
    """By its name, which may have a signature, and the number of arguments."""
    name, _, signature = wanted.partition("(")
    types = re.findall(r"[^\s,)]+", signature)
    for operation in operations:
        if (
            operation.name == name
            and len(operation.parameters) == len(arguments)
            and (not signature or types == list(operation.parameters.values()))
        ):
            return operation
    raise JolokiaError(
        f"there is no operation {quoted(wanted)} that takes {len(arguments)} arguments; "
        "a `list` request shows those there are"
    )


def typed(operation: Operation, arguments: list[Any]) -> list[Any]:
    """A missing argument is refused: a missing selector must not come to mean every message."""
    try:
        return [
            msgspec.convert(argument, int if java_type == _INT else str, strict=False)
            for argument, java_type in zip(arguments, operation.parameters.values(), strict=True)
        ]
    except msgspec.ValidationError as error:
        raise JolokiaError(f"an argument of {operation.name} is not right: {error}") from None


def _by_id(message_id: str) -> str:
    return "JMSMessageID = '{}'".format(message_id.replace("'", "''"))


def _choice(queue: str, selector: str, limit: int) -> dict[str, Any]:
    return {"destination": queue, "selector": selector, "limit": limit if limit > 0 else None}


async def _browse(master: Master, queue: str, selector: str = "", most: int = MAX_BROWSED) -> Any:
    wanted = shapes.Browse(destination=queue, selector=selector, max_body=MAX_BROWSED_BODY)
    found: list[shapes.MessageInfo] = []
    while len(found) < most:
        wanted.limit = most - len(found)
        page = await errands.browse(master, wanted)
        found += page.items
        if page.next is None:
            break
        wanted.after = page.next
    return [_composite(message) for message in found]


def _composite(message: shapes.MessageInfo) -> dict[str, Any]:
    headers, properties = message.headers, message.properties
    seconds = min(max(message.timestamp // 1000, 0), 2**37)  # A client may give any time.
    return {
        "JMSMessageID": message.id,
        "JMSDestination": headers["destination"],
        "OriginalDestination": headers.get("original_destination"),
        "JMSCorrelationID": headers.get("correlation_id"),
        "JMSReplyTo": headers.get("reply_to"),
        "JMSType": headers.get("type"),
        "JMSXGroupID": headers.get("group"),
        "JMSXUserID": headers.get("user"),
        "JMSDeliveryMode": "PERSISTENT" if message.persistent else "NON-PERSISTENT",
        "JMSPriority": message.priority,
        "JMSExpiration": message.expires,
        "JMSRedelivered": message.deliveries > message.in_flight,
        "JMSTimestamp": datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "Text": message.body if message.body_encoding == "text" else None,
        "BodyLength": message.size,
        "PropertiesText": "{" + ", ".join(f"{k}={v}" for k, v in properties.items()) + "}",
    } | {
        table: {name: value for name, value in properties.items() if type(value) is kind}
        for table, kind in _PROPERTY_TABLES.items()
    }


async def _get_message(master: Master, queue: str, message_id: str) -> Any:
    return next(iter(await _browse(master, queue, _by_id(message_id), 1)), None)


async def _remove_matching(master: Master, queue: str, selector: str, limit: int = 0) -> int:
    return (await errands.purge(master, shapes.Choice(**_choice(queue, selector, limit)))).count


async def _purge(master: Master, queue: str) -> None:
    await _remove_matching(master, queue, "")


async def _remove(master: Master, queue: str, message_id: str) -> bool:
    return bool(await _remove_matching(master, queue, _by_id(message_id), 1))


async def _move_matching(master: Master, queue: str, selector: str, to: str, limit: int = 0) -> int:
    return (await errands.move(master, shapes.Move(to=to, **_choice(queue, selector, limit)))).count


async def _move(master: Master, queue: str, message_id: str, to: str) -> bool:
    return bool(await _move_matching(master, queue, _by_id(message_id), to, 1))


async def _retry_all(master: Master, queue: str, selector: str = "", limit: int = 0) -> int:
    return (await errands.retry(master, shapes.Choice(**_choice(queue, selector, limit)))).count


async def _retry(master: Master, queue: str, message_id: str) -> bool:
    return bool(await _retry_all(master, queue, _by_id(message_id), 1))


async def _send(master: Master, destination: str, body: str) -> str:
    return (await errands.send(master, shapes.Send(destination=destination, body=body))).id


async def _unsubscribe(master: Master, _: str, client_id: str, name: str) -> None:
    key = f"{DURABLE_PREFIX}{quote(client_id, safe='')}/{quote(name, safe='')}"
    await errands.unsubscribe(master, shapes.OneSubscription(queue=key))


def _on_destination(
    name: str, kind: str, errand: Callable[[Master, shapes.OneDestination], Awaitable[object]]
) -> Operation:
    async def run(master: Master, _: str, destination: str) -> None:
        await errand(master, shapes.OneDestination(destination=kind + destination))

    return Operation(name, {"name": STRING}, "void", run)


_ID: Final = {"messageId": STRING}
_SELECTOR: Final = {"selector": STRING}
_TO: Final = {"destinationName": STRING}
_MOST: Final = {"maximumMessages": _INT}

# Each is given the master, and the destination that its MBean stands for.
OF_BROKER: Final = (
    _on_destination("addQueue", QUEUE, errands.create),
    _on_destination("addTopic", TOPIC, errands.create),
    _on_destination("removeQueue", QUEUE, errands.delete),
    _on_destination("removeTopic", TOPIC, errands.delete),
    Operation(
        "destroyDurableSubscriber",
        {"clientId": STRING, "subscriberName": STRING},
        "void",
        _unsubscribe,
    ),
)
OF_TOPIC: Final = (Operation("sendTextMessage", {"body": STRING}, STRING, _send),)
OF_QUEUE: Final = (
    *OF_TOPIC,
    Operation("purge", {}, "void", _purge),
    Operation("browse", {}, f"[L{_MESSAGE};", _browse),
    Operation("browse", _SELECTOR, f"[L{_MESSAGE};", _browse),
    Operation("getMessage", _ID, _MESSAGE, _get_message),
    Operation("removeMessage", _ID, "boolean", _remove),
    Operation("removeMatchingMessages", _SELECTOR, _INT, _remove_matching),
    Operation("removeMatchingMessages", _SELECTOR | _MOST, _INT, _remove_matching),
    Operation("moveMessageTo", _ID | _TO, "boolean", _move),
    Operation("moveMatchingMessagesTo", _SELECTOR | _TO, _INT, _move_matching),
    Operation("moveMatchingMessagesTo", _SELECTOR | _TO | _MOST, _INT, _move_matching),
    Operation("retryMessage", _ID, "boolean", _retry),
    Operation("retryMessages", {}, _INT, _retry_all),
)
