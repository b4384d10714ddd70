"""`batonmq network`."""

from typing import Final

import click

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable
from batonmq.cli.status import print_table
from batonmq.model.errors import BatonError

_COLUMNS: Final = {
    "group": "Group",
    "broker": "Broker",
    "address": "Address",
    "direction": "Direction",
    "forwarded": "Forwarded",
    "received": "Received",
    "in_doubt": "In doubt",
    "held": "Held",
}


@click.group()
def network() -> None:
    """See a master's bridges, or give up on a group that is gone."""


@network.command("list")
@admin_options
@json_option
def list_bridges(admin: AdminClient, as_json: bool) -> None:
    """Show each bridge: the remote broker, direction, counts, and messages in doubt."""
    status = admin.call("GET", "/api/v1/status")
    if status["role"] != "master":
        raise BatonError(f"only a master has bridges, and {printable(status['reason'])}; ask it")
    if "bridges" not in status:
        raise BatonError("bridges are shown to members of admins; give --user and --password")
    troubles = status["unreachable"]
    if as_json:
        print_json({"bridges": status["bridges"], "unreachable": troubles})
        return
    print_table(status["bridges"], _COLUMNS)
    for address, trouble in troubles.items():
        click.echo(printable(f"No bridge to {address}: {trouble}"))


@network.command()
@click.argument("group")
@admin_options
@json_option
@click.option("--discard", is_flag=True, help="Drop the messages in doubt instead of requeuing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def release(admin: AdminClient, group: str, as_json: bool, discard: bool, yes: bool) -> None:
    """Stop holding messages for GROUP, which is gone for good.

    GROUP is an id or a broker's name from `batonmq network list`.
    """
    risk = "dropped, and lost if it never got them" if discard else "queued again, perhaps twice"
    click.echo(
        f"Messages in doubt will be {risk}. Copies of topic messages held for its subscribers "
        "will be dropped.",
        err=True,
    )
    if not yes:
        click.confirm("Release it?", abort=True, err=True)
    given = {"group": group, "discard": discard}
    outcome = admin.call("POST", "/api/v1/network/release", given=given)
    if as_json:
        print_json(outcome)
    else:
        click.echo(", ".join(f"{key.replace('_', ' ')} {value}" for key, value in outcome.items()))
