"""`batonmq cursor`: what Spark's queries hold in a broker."""

import time

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable
from batonmq.model.errors import BatonError
from batonmq.spark.audit.words import duration


@click.group()
def cursor() -> None:
    """List Spark's cursors, or drop one and requeue what it holds."""


@cursor.command("list")
@admin_options
@json_option
def list_cursors(admin: AdminClient, as_json: bool) -> None:
    """Show each cursor, how many messages it holds, and for how long."""
    cursors = admin.call("GET", "/api/v1/status").get("cursors")
    if cursors is None:
        raise BatonError("only the group admins may see cursors; give --user and --password")
    if as_json:
        print_json(cursors)
    elif not cursors:
        click.echo("There are no cursors.")
    else:
        table = Table("Cursor", "Reads", box=box.SIMPLE_HEAD)
        for heading in ("Held", "For", "Released"):
            table.add_column(heading, justify="right")
        for each in cursors:
            age = duration(time.time() - each["held_since"] / 1000) if each["held_since"] else ""
            names = (Text(printable(each[key])) for key in ("name", "destination"))
            table.add_row(*names, f"{each['held']:,}", age, f"{each['released']:,}")
        Console().print(table)


@cursor.command()
@click.argument("name")
@admin_options
@click.confirmation_option(
    "--yes",
    "-y",
    prompt="Its checkpoint becomes unusable, and what it has not read of topics is lost. Drop it?",
)
def drop(admin: AdminClient, name: str) -> None:
    """Forget a cursor. Messages that it holds go back to their queues, flagged as redelivered."""
    reply = admin.call("POST", "/api/v1/cursors/drop", given={"name": name})
    click.echo(f"Dropped. {reply['requeued']:,} messages went back to their queues.")
