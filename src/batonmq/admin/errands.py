"""Browsing and changing what the master holds. Each slice of a change is durable in its turn."""

import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Final

from batonmq.admin import shapes
from batonmq.admin.inventory import missing
from batonmq.admin.managed import Master, NotFound
from batonmq.admin.pacing import paced
from batonmq.admin.showing import mentions, show
from batonmq.core import tending
from batonmq.core.broker import Broker
from batonmq.core.claims import Claims
from batonmq.core.consumer import selector_for
from batonmq.core.queue import Queue
from batonmq.core.subscriptions import DURABLE_PREFIX
from batonmq.model.destination import (
    QUEUE,
    TOPIC,
    Destination,
    is_topic,
    is_wildcard,
    members,
    parse_destination,
)
from batonmq.model.errors import InUse, InvalidDestination, NoRoom, quoted
from batonmq.model.message import BodyKind, Message
from batonmq.network.network import Network
from batonmq.protocols.mqtt.sessions import Sessions
from batonmq.protocols.mqtt.subscriptions import QUEUE_PREFIX as MQTT_SESSION_PREFIX

SEARCH_SECONDS: Final = 2.0  # For one page.
_READ_SLICE: Final = 256
_PURGE_SLICE: Final = 1024


async def browse(master: Master, wanted: shapes.Browse) -> shapes.Messages:
    queue, matches = _queue(master, wanted.destination), _matcher(wanted)
    priority, _, number = wanted.after.partition(".")
    after = (int(priority), int(number)) if wanted.after else tending.START
    walk = tending.Walk(queue, after, even_taken=True)
    page, give_up = shapes.Messages([], 0, None), time.monotonic() + SEARCH_SECONDS
    while places := walk.advance(_READ_SLICE if matches else wanted.limit + 1):
        messages = await master.read(queue, [place[1] for place in places])
        async for place in paced(places):
            if len(page.items) == wanted.limit or (page.scanned and time.monotonic() > give_up):
                page.next = f"{after[0]}.{after[1]}"
                return page
            after, message, entry = place, messages.get(place[1]), queue.backlog.find(place[1])
            page.scanned += 1
            if message and entry and (matches is None or matches(message)):
                page.items.append(show(message, entry, wanted.max_body))
    return page


async def look_at(master: Master, wanted: shapes.OneMessage) -> shapes.MessageInfo:
    queue = _queue(master, wanted.destination)
    message = (await master.read(queue, [wanted.number])).get(wanted.number)
    if message is None or (entry := queue.backlog.find(wanted.number)) is None:
        raise NotFound(f"message {wanted.number} is not in {quoted(queue.key)}; browse it again")
    return show(message, entry, wanted.max_body)


async def purge(master: Master, choice: shapes.Choice) -> shapes.Outcome:
    queue, outcome = _changeable(master, choice.destination), shapes.Outcome(0, 0, 0)

    async def discard(numbers: list[int]) -> None:
        count = await master.change(lambda _: tending.discard(queue, numbers))
        outcome.count += count
        outcome.skipped += len(numbers) - count

    if _matcher(choice) or choice.number is not None:
        async for chosen in _chosen(master, queue, choice, outcome):
            await discard([number for number, _ in chosen])
    else:  # No message need be read.
        walk = tending.Walk(queue)
        while (room := _room(choice, outcome, _PURGE_SLICE)) and (
            places := walk.advance(room, to_read=False)
        ):
            await discard([number for _, number in places])
    outcome.remaining = queue.backlog.count
    return outcome


async def move(master: Master, choice: shapes.Move) -> shapes.Outcome:
    source, target = _changeable(master, choice.destination), _one(choice.to)
    if not target.startswith(QUEUE) or target == source.key:
        raise InvalidDestination(f"messages cannot move to {quoted(target)}; name another queue")
    return await _transfer(master, source, choice, tending.moved_to(target))


async def retry(master: Master, choice: shapes.Choice) -> shapes.Outcome:
    return await _transfer(master, _changeable(master, choice.destination), choice, tending.retried)


async def send(master: Master, wanted: shapes.Send) -> shapes.Sent:
    message = Message(
        parse_destination(wanted.destination),
        wanted.body.encode(),
        BodyKind.TEXT,
        wanted.persistent,
        dict(wanted.properties),
        expires=wanted.ttl_ms and master.core().now + wanted.ttl_ms,
        priority=wanted.priority,
        correlation_id=wanted.correlation_id,
        reply_to=parse_destination(wanted.reply_to) if wanted.reply_to else None,
        type=wanted.type,
    )
    await master.change(lambda broker: tending.send(broker, message))
    return shapes.Sent(message.id)


async def create(master: Master, wanted: shapes.OneDestination) -> shapes.Named:
    name = _lasting(wanted.destination)
    await master.change(lambda broker: broker.destinations.route(name))
    return shapes.Named(name)


async def delete(master: Master, wanted: shapes.OneDestination) -> shapes.Named:
    name, known = _lasting(wanted.destination), master.core().destinations
    if name not in known.queues and name not in known.topics:
        raise missing(name)
    await master.change(lambda broker: broker.destinations.destroy(name))
    return shapes.Named(name)


async def unsubscribe(master: Master, wanted: shapes.OneSubscription) -> shapes.Outcome:
    if not wanted.queue.startswith((DURABLE_PREFIX, MQTT_SESSION_PREFIX)):
        raise InvalidDestination(
            f"{quoted(wanted.queue)} is no subscription; `batonmq subscription list` shows them"
        )
    queue = _queue(master, wanted.queue)
    held = queue.backlog.count

    def remove(broker: Broker) -> None:
        if queue.key.startswith(MQTT_SESSION_PREFIX):
            broker.shared(Sessions).discard(queue.key.removeprefix(MQTT_SESSION_PREFIX))
        elif queue.dispatcher.consumers:
            raise InUse(f"{quoted(queue.key)} is in use; close its consumer first")
        broker.destinations.delete(queue)

    await master.change(remove)
    return shapes.Outcome(held, 0, 0)


async def release_group(master: Master, wanted: shapes.ReleaseGroup) -> shapes.Released:
    outcome = await master.change(
        lambda broker: broker.shared(Network).release(wanted.group, discard=wanted.discard)
    )
    return shapes.Released(**outcome)


async def drop_cursor(master: Master, wanted: shapes.DropCursor) -> shapes.Requeued:
    requeued = await master.change(lambda broker: broker.shared(Claims).drop(wanted.name))
    return shapes.Requeued(requeued)


async def _transfer(
    master: Master, queue: Queue, choice: shapes.Choice, readdress: tending.Readdress
) -> shapes.Outcome:
    def transfer(chosen: list[tuple[int, Message]], _: Broker) -> tuple[int, NoRoom | None]:
        return tending.transfer(queue, chosen, readdress)

    outcome = shapes.Outcome(0, 0, 0)
    async for chosen in _chosen(master, queue, choice, outcome):
        count, shortage = await master.change(partial(transfer, chosen))
        outcome.count += count
        outcome.skipped += len(chosen) - count
        if shortage is not None:
            raise NoRoom(f"stopped after {outcome.count:,} messages: {shortage}")
    outcome.remaining = queue.backlog.count
    return outcome


async def _chosen(
    master: Master, queue: Queue, choice: shapes.Choice, outcome: shapes.Outcome
) -> AsyncIterator[list[tuple[int, Message]]]:
    """Slices of the waiting messages that match, until `outcome` has reached the limit."""
    matches, walk = _matcher(choice), tending.Walk(queue)

    async def select(numbers: list[int]) -> list[tuple[int, Message]]:
        messages = paced((await master.read(queue, numbers)).items())
        return [each async for each in messages if matches is None or matches(each[1])]

    if choice.number is not None:
        yield await select([choice.number])
        return
    # Paced here too, as a slice that is at hand and has no match waits for nothing.
    async for places in paced(iter(lambda: walk.advance(_READ_SLICE), [])):
        chosen = await select([number for _, number in places])
        while chosen and (room := _room(choice, outcome, _READ_SLICE)):
            yield chosen[:room]
            del chosen[:room]
        if not _room(choice, outcome, 1):
            return


def _room(choice: shapes.Choice, outcome: shapes.Outcome, most: int) -> int:
    return most if choice.limit is None else min(choice.limit - outcome.count, most)


def _matcher(match: shapes.Match) -> Callable[[Message], bool] | None:
    selector, text = selector_for(match.selector, numeric_strings=True), match.text
    if not text:
        return selector
    return lambda message: (selector is None or selector(message)) and mentions(message, text)


def _queue(master: Master, name: str) -> Queue:
    """A queue by its name, or a subscription by its `queue`."""
    if not name.startswith((DURABLE_PREFIX, MQTT_SESSION_PREFIX)):
        name = _one(name)
        if is_topic(name):
            raise InvalidDestination(
                f"{quoted(name)} is a topic, whose messages wait in its subscriptions; "
                "name a queue or a subscription"
            )
    if (queue := master.core().destinations.queues.get(name)) is None:
        raise missing(name)
    return queue


def _changeable(master: Master, name: str) -> Queue:
    if name.startswith(MQTT_SESSION_PREFIX):
        raise InvalidDestination("an MQTT session cannot be changed; browse it, or remove it")
    return _queue(master, name)


def _one(text: str) -> Destination:
    name = parse_destination(text)
    if len(members(name)) > 1 or is_wildcard(name):
        raise InvalidDestination(f"{quoted(text)} stands for several destinations; name one")
    return name


def _lasting(text: str) -> Destination:
    if not (name := _one(text)).startswith((QUEUE, TOPIC)):
        raise InvalidDestination(f"{quoted(name)} belongs to a connection; name a queue or a topic")
    return name
