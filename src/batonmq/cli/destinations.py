"""`batonmq dstat` and `batonmq subscription`."""

from typing import Any, Final

import click

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable
from batonmq.cli.status import print_table
from batonmq.model.destination import name_of
from batonmq.model.errors import BatonError, quoted

_DSTAT_COLUMNS: Final = {  # Up to "Dequeue #", in ActiveMQ's order.
    "messages": "Queue Size",
    "producers": "Producer #",
    "consumers": "Consumer #",
    "enqueued": "Enqueue #",
    "dequeued": "Dequeue #",
    "in_flight": "Inflight #",
    "expired": "Expired #",
}
_SUBSCRIPTION_COLUMNS: Final = {
    "destination": "Destination",
    "client_id": "Client id",
    "name": "Name",
    "durable": "Durable",
    "active": "Active",
    "messages": "Messages",
}


@click.command()
@click.argument("kind", type=click.Choice(["queues", "topics"], False), required=False)
@admin_options
@json_option
def dstat(admin: AdminClient, kind: str | None, as_json: bool) -> None:
    """Show a table of queues and topics, as ActiveMQ's dstat does."""
    rows = admin.list_all("destinations", **{"kind": kind.removesuffix("s")} if kind else {})
    if as_json:
        print_json(rows)
        return
    lines = [["Name", *_DSTAT_COLUMNS.values()]]
    lines += [
        [printable(name_of(row["name"])), *(row[key] for key in _DSTAT_COLUMNS)] for row in rows
    ]
    # Plain digits in ActiveMQ's widths, because scripts cut these columns out.
    for name, *figures in lines:
        click.echo("  ".join([f"{name:50}", *(f"{figure:>10}" for figure in figures)]))


@click.group()
def subscription() -> None:
    """List subscriptions, or remove one whose client is gone for good."""


@subscription.command("list")
@click.option("--offline", is_flag=True, help="Only those that no client is connected to.")
@admin_options
@json_option
def list_subscriptions(admin: AdminClient, offline: bool, as_json: bool) -> None:
    """Show consumers, durable subscriptions and MQTT sessions."""
    rows = [row for row in admin.list_all("subscriptions") if not (offline and row["active"])]
    if as_json:
        print_json(rows)
    else:
        print_table(rows, _SUBSCRIPTION_COLUMNS)


@subscription.command()
@click.argument("client_id")
@click.argument("name", required=False)
@admin_options
@click.confirmation_option("--yes", "-y", prompt="The messages it holds will be lost. Remove it?")
def remove(admin: AdminClient, client_id: str, name: str | None) -> None:
    """Remove the durable subscription NAME of CLIENT_ID, or with no NAME its MQTT session."""

    def is_it(row: dict[str, Any]) -> bool:
        return bool(row["queue"] and (row["client_id"], row["name"]) == (client_id, name))

    found = next(filter(is_it, admin.list_all("subscriptions")), None)
    if found is None:
        what = "MQTT session" if name is None else f"subscription {quoted(name)}"
        raise BatonError(f"{quoted(client_id)} has no {what}; see `batonmq subscription list`")
    reply = admin.call("POST", "/api/v1/subscriptions/delete", 60, {"queue": found["queue"]})
    click.echo(f"Removed, with {reply['count']:,} messages.")
