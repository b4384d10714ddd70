"""`batonmq handover` and `batonmq promote`."""

import time
from collections.abc import Callable
from typing import Any, Final

import click

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable, progress
from batonmq.model.errors import BatonError, quoted

CHANGE_TIMEOUT: Final = 120

Status = dict[str, Any]


@click.command()
@admin_options
@json_option
def handover(admin: AdminClient, as_json: bool) -> None:
    """Make the master at --admin pass its role to a ready standby. Nothing is lost."""
    with progress("Handing over"):
        epoch = admin.call("GET", "/api/v1/status")["epoch"]
        status = _change(admin, "handover", lambda now: now["epoch"] > epoch and now["ready"])
    if status["role"] == "master":
        raise BatonError(f"no standby took the role; see their logs. {_describe(status)}")
    _report(status, as_json)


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
    if status["role"] == "master":
        raise BatonError(
            f"{quoted(status['name'])} is the master already; give a standby's --admin"
        )
    click.echo(
        f"{_describe(status)}\nPromoting it overrides that. Confirmed messages that its copy of "
        "the store lacks will be lost.",
        err=True,
    )
    if "replication" in status:
        click.echo(
            f"Its copy ends in epoch {status['epoch']} and holds {status['messages']:,} messages. "
            "Whatever another broker confirmed after that, or is confirming now, is set aside "
            "when the two meet again, and messages consumed there will be delivered again. Make "
            "sure that the other brokers are stopped.",
            err=True,
        )
    if not yes:
        click.confirm("Promote it?", abort=True, err=True)
    with progress("Promoting"):
        status = _change(admin, "promote", lambda now: now["role"] == "master")
    _report(status, as_json)


def _change(admin: AdminClient, action: str, is_done: Callable[[Status], bool]) -> Status:
    """The broker answers as soon as it has begun, so watch it until it has finished."""
    admin.call("POST", f"/api/v1/{action}", CHANGE_TIMEOUT)
    deadline = time.monotonic() + CHANGE_TIMEOUT
    while not is_done(status := admin.call("GET", "/api/v1/status")):
        if time.monotonic() > deadline:
            raise BatonError(
                f"not finished after {CHANGE_TIMEOUT}s; follow it with `batonmq status`. "
                + _describe(status)
            )
        time.sleep(0.05)
    return status


def _report(status: Status, as_json: bool) -> None:
    if as_json:
        print_json(status)
    else:
        click.echo(_describe(status))


def _describe(status: Status) -> str:
    return printable(f"{status['name']} is {status['role']}: {status['reason']}.")
