"""`batonmq browse`, `purge`, `move` and `retry`."""

import sys
from collections.abc import Iterator
from typing import Any, Final
from urllib.parse import urlencode

import click

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable, progress
from batonmq.model.destination import KINDS, QUEUE, covers, is_wildcard, members, parse_destination
from batonmq.model.errors import BatonError, quoted

_TIMEOUT: Final = 3600  # The broker answers when the last message has been dealt with.
_PAGE: Final = 200
_BODY_SHOWN: Final = 16 * 1024
_JMS_HEADERS: Final = {
    "destination": "JMSDestination",
    "original_destination": "OriginalDestination",
    "correlation_id": "JMSCorrelationID",
    "reply_to": "JMSReplyTo",
    "type": "JMSType",
    "group": "JMSXGroupID",
    "user": "JMSXUserID",
}

_selector_option = click.option(
    "--selector", "--msgsel", default="", help="Only messages that match this JMS selector."
)
_text_option = click.option(
    "--text", default="", help="Only those with this in the body, a header or a property."
)
_limit_option = click.option("--limit", type=click.IntRange(1), help="At most so many, per queue.")


@click.command()
@click.argument("queues", nargs=-1, required=True)
@_selector_option
@_text_option
@_limit_option
@admin_options
@json_option
def browse(admin: AdminClient, queues: tuple[str, ...], as_json: bool, **choice: Any) -> None:
    """Show the messages in QUEUES, leaving them there. Bodies are cut at 16 KB."""
    found = (m for queue in _expand(admin, queues) for m in _messages(admin, queue, **choice))
    if as_json:
        print_json(list(found))
        return
    for message in found:
        click.echo("".join(f"{printable(k)} = {printable(v)}\n" for k, v in _fields(message)))


@click.command()
@click.argument("queues", nargs=-1, required=True)
@_selector_option
@_text_option
@_limit_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. It asks only on a terminal.")
@admin_options
@json_option
def purge(
    admin: AdminClient, queues: tuple[str, ...], yes: bool, as_json: bool, **choice: Any
) -> None:
    """Discard the waiting messages of QUEUES. Those that a consumer holds stay."""
    names = _expand(admin, queues)
    if not yes and sys.stdin.isatty():
        which = "the matching" if any(choice.values()) else "all"
        question = f"Discard {which} messages of {printable(', '.join(names))} for good?"
        click.confirm(question, abort=True, err=True)
    _change(admin, "purge", "Purged", names, choice, as_json)


@click.command()
@click.argument("source")
@click.argument("to", metavar="TARGET")
@_selector_option
@_text_option
@_limit_option
@admin_options
@json_option
def move(admin: AdminClient, source: str, as_json: bool, **choice: Any) -> None:
    """Move the waiting messages of the queue SOURCE to the queue TARGET."""
    _change(admin, "move", "Moved", _expand(admin, (source,)), choice, as_json)


@click.command()
@click.argument("queues", nargs=-1)
@_selector_option
@_text_option
@_limit_option
@admin_options
@json_option
def retry(admin: AdminClient, queues: tuple[str, ...], as_json: bool, **choice: Any) -> None:
    """Send dead letters back to where they came from. QUEUES is ActiveMQ.DLQ by default."""
    _change(admin, "retry", "Retried", _expand(admin, queues or ("ActiveMQ.DLQ",)), choice, as_json)


def _expand(admin: AdminClient, given: tuple[str, ...]) -> list[str]:
    """Wildcards become the queues that they cover now."""
    names: list[str] = []
    for text in given:
        if "://" in text and not text.startswith(KINDS):  # A subscription's queue.
            names.append(text)
            continue
        for member in members(parse_destination(text)):
            if not (member.startswith(QUEUE) and is_wildcard(member)):
                names.append(member)
                continue
            existing = (row["name"] for row in admin.list_all("destinations", kind="queue"))
            if not (covered := [name for name in existing if covers(member, name)]):
                raise BatonError(f"no queue matches {quoted(member)}; see `batonmq dstat`")
            names += covered
    return list(dict.fromkeys(names))


def _messages(
    admin: AdminClient, queue: str, selector: str, text: str, limit: int | None
) -> Iterator[dict[str, Any]]:
    query = {"destination": queue, "selector": selector, "text": text, "max_body": _BODY_SHOWN}
    after, left = "", limit or sys.maxsize
    while after is not None and left:
        paging = {"after": after, "limit": min(left, _PAGE)}
        page = admin.call(
            "GET", f"/api/v1/messages?{urlencode(query | paging, errors='replace')}", 60
        )
        yield from page["items"]
        after, left = page["next"], left - len(page["items"])


def _fields(message: dict[str, Any]) -> Iterator[tuple[str, object]]:
    headers = {
        "JMSMessageID": message["id"],
        "JMSTimestamp": message["timestamp"],
        "JMSExpiration": message["expires"],
        "JMSPriority": message["priority"],
        "JMSDeliveryMode": "persistent" if message["persistent"] else "non-persistent",
        "JMSRedelivered": str(message["deliveries"] > message["in_flight"]).lower(),
    } | {_JMS_HEADERS.get(name, name): value for name, value in message["headers"].items()}
    yield from ((f"JMS_HEADER_FIELD:{name}", value) for name, value in headers.items())
    yield from ((f"JMS_CUSTOM_FIELD:{k}", value) for k, value in message["properties"].items())
    label = "JMSText" if message["body_encoding"] == "text" else "JMSBytes"
    yield f"JMS_BODY_FIELD:{label}", (message["body"] or "") + "..." * message["truncated"]


def _change(
    admin: AdminClient,
    action: str,
    done: str,
    queues: list[str],
    choice: dict[str, Any],
    as_json: bool,
) -> None:
    outcomes = {}
    for queue in queues:
        with progress("Working"):
            path, body = f"/api/v1/messages/{action}", {"destination": queue, **choice}
            outcome = outcomes[queue] = admin.call("POST", path, _TIMEOUT, body)
        if not as_json:
            skipped = f"{outcome['skipped']:,} were in use or had nowhere to go, and "
            click.echo(
                f"{done} {outcome['count']:,} of the messages of {printable(queue)}; "
                f"{skipped if outcome['skipped'] else ''}{outcome['remaining']:,} remain."
            )
    if as_json:
        print_json(outcomes)
