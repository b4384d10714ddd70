"""What a receiving link's source asks for, and the source that tells it what it got."""

from typing import Any, Final

from batonmq.core.consumer import ConsumerOptions
from batonmq.core.session import Session
from batonmq.model.destination import TOPIC, Destination, is_topic, kind_of
from batonmq.model.errors import InvalidDestination, InvalidSelector, Refused, quoted
from batonmq.model.uri import parse_options
from batonmq.protocols.amqp.errors import Unsupported
from batonmq.protocols.amqp.link import capability_of
from batonmq.wire.amqp import performatives as amqp
from batonmq.wire.amqp.composite import symbol_set
from batonmq.wire.amqp.types import Described, Symbol, ULong

_SELECTOR: Final = (ULong(0x0000468C00000004), "apache.org:selector-filter:string")
_NO_LOCAL: Final = (ULong(0x0000468C00000003), "apache.org:no-local-filter:list")
_OUTCOMES: Final = [
    f"amqp:{name}:list" for name in ("accepted", "rejected", "released", "modified")
]
_KEEPS_UNSETTLED_STATE: Final = 2


def options_for(
    session: Session, link_name: str, source: amqp.Source, destination: Destination
) -> ConsumerOptions:
    if "shared" in symbol_set(source.capabilities):
        raise Unsupported("shared subscriptions are not offered; use a virtual topic")
    filters = {each.descriptor: each.value for each in _known_filters(source).values()}
    selector = next((filters[name] for name in _SELECTOR if name in filters), None)
    if not isinstance(selector, str | None):
        raise InvalidSelector("a selector filter does not hold a string; give the selector as one")
    no_local = any(name in filters for name in _NO_LOCAL)
    durable = destination.startswith(TOPIC) and bool(source.durable)
    if durable and no_local and session.sender != session.client_id:
        # The core would see another sender to leave out, and start the subscription afresh.
        raise Refused("a durable no-local subscription needs its container's first connection")
    extras = parse_options((source.address or "").partition("?")[2])
    priority = extras.get("consumer.priority", "0")
    if not (priority.isascii() and priority.isdigit() and len(priority) < 10):
        raise Refused(f"consumer.priority is {quoted(priority)}; give a whole number from 0")
    return ConsumerOptions(
        selector=selector and str(selector),
        durable_name=str(link_name) if durable else None,
        no_local=no_local,
        exclusive=extras.get("consumer.exclusive", "").lower() == "true",
        priority=int(priority),
        browse=source.distribution_mode == "copy" and not is_topic(destination),
    )


def granted(source: amqp.Source, destination: Destination, options: ConsumerOptions) -> amqp.Source:
    durable = options.durable_name is not None
    return amqp.Source(
        source.address,
        durable=source.durable if durable else None,
        expiry_policy="never" if durable else "link-detach",
        dynamic=source.dynamic,
        distribution_mode="copy" if options.browse or is_topic(destination) else "move",
        filter=_known_filters(source) or None,
        default_outcome=amqp.Modified(delivery_failed=True),
        outcomes=_OUTCOMES,
        capabilities=capability_of(kind_of(destination)),
    )


def of_subscription(session: Session, name: str) -> amqp.Source:
    """For a link with no source, which is how a client finds a subscription by its name alone."""
    declared = session.broker.subscriptions.durable(session, name)
    if declared is None:
        raise InvalidDestination(f"there is no durable subscription {quoted(name)}; give a source")
    filters: dict[Symbol, Any] = {}
    if declared.selector:
        filters[Symbol("jms-selector")] = Described(_SELECTOR[0], declared.selector)
    if declared.no_local:
        filters[Symbol("no-local")] = Described(_NO_LOCAL[0], [])
    return amqp.Source(declared.destination, _KEEPS_UNSETTLED_STATE, filter=filters)


def _known_filters(source: amqp.Source) -> dict[Any, Described]:
    return {
        name: each
        for name, each in (source.filter or {}).items()
        if isinstance(each, Described) and each.descriptor in _SELECTOR + _NO_LOCAL
    }
