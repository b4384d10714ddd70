"""`batonmq handover` and `batonmq promote`."""

from typing import Any, Final

import click

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable, progress

CHANGE_TIMEOUT: Final = 120


@click.command()
@admin_options
@json_option
def handover(admin: AdminClient, as_json: bool) -> None:
    """Make the master at --admin pass its role to a ready standby. Nothing is lost."""
    with progress("Handing over"):
        reply = admin.call("POST", "/api/v1/handover", CHANGE_TIMEOUT)
    _report(reply, as_json)


@click.command()
@admin_options
@json_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def promote(admin: AdminClient, as_json: bool, yes: bool) -> None:
    """Force the standby at --admin to become the master.

    This is the one command that can lose confirmed messages: those that this broker's copy of
    the store lacks. While a master is serving, use `batonmq handover` instead.
    """
    status = admin.call("GET", "/api/v1/status")
    click.echo(
        f"{_describe(status)}\nPromoting it overrides that. Confirmed messages that its copy of "
        "the store lacks will be lost.",
        err=True,
    )
    if not yes:
        click.confirm("Promote it?", abort=True, err=True)
    with progress("Promoting"):
        reply = admin.call("POST", "/api/v1/promote", CHANGE_TIMEOUT)
    _report(reply, as_json)


def _report(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(status)
    else:
        click.echo(_describe(status))


def _describe(status: dict[str, Any]) -> str:
    return printable(f"{status['name']} is {status['role']}: {status['reason']}.")
