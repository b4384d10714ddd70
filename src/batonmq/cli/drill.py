"""`batonmq drill`."""

import asyncio
import logging
import signal
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address
from typing import Any, Final

import click

from batonmq.cli.admin_client import AdminClient, AdminUnreachable
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable, progress
from batonmq.client.connection import uses_tls
from batonmq.client.drill import Drill
from batonmq.client.openwire import Endpoint
from batonmq.model.destination import QUEUE
from batonmq.model.errors import BatonError, quoted
from batonmq.model.uri import parse_address, parse_composite

_STATUS: Final = "/api/v1/status"
_LISTED: Final = 100  # A status lists no more destinations.
_FAULTS: Final = ("lost", "doubled", "reordered", "damaged")
_ROWS: Final = {
    "confirmed": "Confirmed to the senders",
    "received": "Received",
    "redelivered": "Delivered again, and flagged",
    **{fault: fault.capitalize() for fault in _FAULTS},
}


@click.command()
@click.option(
    "--url",
    required=True,
    envvar="BATONMQ_URL",
    show_envvar=True,
    help="The group: failover:(tcp://a:61616,tcp://b:61616).",
)
@click.option("--watch", is_flag=True, help="Hand nothing over; wait for a fault that you cause.")
@click.option(
    "--timeout",
    type=click.FloatRange(1, 3600),
    default=300,
    show_default=True,
    help="Seconds to wait for each step, the fault included.",
)
@admin_options
@json_option
def drill(admin: AdminClient, url: str, watch: bool, timeout: float, as_json: bool) -> None:
    """Send numbered messages across a change of master, and account for each.

    It hands the master role over, through the admin port of any member. Every client of the group
    has to reconnect. The drill uses a queue of its own, and removes it.
    """
    logging.getLogger("batonmq.client").setLevel(logging.ERROR)  # The report has the reconnections.
    tls = admin.tls if any(map(uses_tls, parse_composite(url).members)) else None
    if tls is not None and parse_address(admin.address).scheme != "https":
        admin = replace(admin, tls=None)
    exercise = Drill(Endpoint(url, admin.user, admin.password, tls), timeout)
    try:
        with progress("Drilling"):
            asyncio.run(_run(exercise, None if watch else admin))
    except asyncio.CancelledError:
        click.echo("Stopped before the end.", err=True)
        raise SystemExit(130) from None
    finally:
        if exercise.left_behind:
            click.echo(f"The queue {exercise.queue} remains: {exercise.left_behind}", err=True)
    report = _report_of(exercise)
    if as_json:
        print_json(report)
    else:
        _show(report)
    if exercise.unfinished:
        raise BatonError(f"the drill did not finish: {exercise.unfinished}")
    if not report["passed"]:
        faults = ", ".join(f"{report[fault]:,} {fault}" for fault in _FAULTS if report[fault])
        raise BatonError(
            f"the drill failed, with {faults}; check that the brokers in --url form one group"
        )


async def _run(exercise: Drill, admin: AdminClient | None) -> None:
    old_master: AdminClient | None = None

    async def cause_fault() -> None:
        nonlocal old_master
        if admin is not None:
            old_master = await asyncio.to_thread(_hand_over, admin, exercise)
        else:
            master = printable(f"{exercise.master_name} at {exercise.load.connections[-1]}")
            click.echo(f"Sending through {master}. Cause the fault now.", err=True)

    work = asyncio.ensure_future(exercise.run(cause_fault))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    await work
    with suppress(AdminUnreachable):
        if old_master and old_master.call("GET", _STATUS)["role"] == "master":
            exercise.unfinished = "the old master has the role again; see the standbys' logs"


def _hand_over(member: AdminClient, exercise: Drill) -> AdminClient:
    admin = _master_of(member)
    status = admin.call("GET", _STATUS)
    # The default --admin may well belong to another group, which must not be disturbed.
    listed = [each["name"] for each in status.get("destinations", ())]
    lacks_queue = QUEUE + exercise.queue not in listed and len(listed) < _LISTED
    if status["name"] != exercise.master_name or ("destinations" in status and lacks_queue):
        raise BatonError(
            f"{quoted(admin.address)} is not the master that --url reaches; "
            "give --admin the admin port of a member of that group"
        )
    admin.call("POST", "/api/v1/handover", timeout=60)
    return admin


def _master_of(member: AdminClient) -> AdminClient:
    status = member.call("GET", _STATUS)
    if status["role"] == "master":
        return member
    if not status["master"]:
        raise BatonError(f"{member.address} knows of no master; give --admin the master's port")
    there = parse_address(status["master"]["admin"])
    with suppress(ValueError):
        if ip_address(there.host).is_unspecified:
            there = replace(there, host=status["master"]["host"])
    scheme = parse_address(member.address).scheme or "http"
    return replace(member, address=f"{scheme}://{there.address}")


def _report_of(exercise: Drill) -> dict[str, Any]:
    books = exercise.load.books
    return {
        "passed": not exercise.unfinished and books.balanced and not books.reordered,
        "unfinished": exercise.unfinished,
        "brokers": exercise.load.connections,
        "outage_seconds": round(books.outage, 3),
        "confirmed": len(books.confirmed),
        "received": len(books.received),
        "redelivered": books.flagged_repeats,
        "lost": books.lost if exercise.drained else None,
        "doubled": books.stored_twice + books.unflagged_repeats,
        "reordered": books.reordered,
        "damaged": books.damaged,
        "left_behind": exercise.queue if exercise.left_behind else None,
    }


def _show(report: dict[str, Any]) -> None:
    click.echo(f"Sent through {', then '.join(report['brokers'])}.")
    click.echo(f"{'Outage':30}{report['outage_seconds']:>8.2f} s")
    for key, label in _ROWS.items():
        count = "unknown" if report[key] is None else f"{report[key]:,}"
        click.echo(f"{label:30}{count:>8}")
    if report["passed"]:
        click.echo("Every message is accounted for.")
