"""`batonmq migrate`."""

import asyncio
import logging
import signal
import ssl
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Final

import click

from batonmq.cli.options import authority_option, json_option
from batonmq.cli.output import print_json, printable, progress
from batonmq.client.migration.lane import Tally
from batonmq.client.migration.move import Move
from batonmq.client.migration.survey import MAX_COUNTED
from batonmq.client.openwire import Endpoint
from batonmq.model.destination import QUEUE, members, name_of, parse_destination
from batonmq.model.errors import BatonError, quoted

NEVER_MOVED: Final = (
    "Not moved, and not counted: durable topic subscriptions, scheduled messages that are not due "
    "yet, temporary queues, open transactions, and what a consumer of virtual topics collects "
    "under a wildcard."
)
HELD: Final = "held by other consumers, their message groups or an exclusive one; stop those"
_SHOW_PERIOD: Final = 0.2
_LOG_EVERY: Final = 50  # Periods.


def _login_options(side: str, variable: str, whose: str) -> Callable[[Any], Any]:
    def add(command: Callable[..., None]) -> Any:
        authority = f"Verify {whose} against this PEM file."
        command = authority_option(f"--{side}-ca", f"{side}_tls", authority)(command)
        for name in ("password", "user"):
            command = click.option(
                f"--{side}-{name}",
                envvar=f"{variable}_{name.upper()}",
                show_envvar=True,
                help=f"The {name} at {whose}.",
            )(command)
        return command

    return add


def _queue_names(given: tuple[str, ...]) -> list[str]:
    wanted = [member for text in given for member in members(parse_destination(text))]
    for member in wanted:
        if not member.startswith(QUEUE):
            raise BatonError(f"{quoted(member)} is not a queue; only queues can be moved")
    return [name_of(member) for member in wanted] or [">"]


@click.command()
@click.option("--from", "source", metavar="URL", required=True, help="ActiveMQ's OpenWire port.")
@click.option("--to", "target", metavar="URL", required=True, help="batonmq; best as failover:.")
@click.option(
    "--destination",
    "destinations",
    metavar="QUEUE",
    multiple=True,
    help="A queue, or a pattern such as 'orders.>'. May be repeated. Default: all queues.",
)
@click.option("--follow", is_flag=True, help="Keep moving what arrives, until Ctrl-C or SIGTERM.")
@click.option(
    "--patience",
    type=click.FloatRange(0, 86_400),
    default=10,
    show_default=True,
    help="Seconds to wait for messages that the source shows but does not hand over.",
)
@_login_options("from", "BATONMQ_FROM", "the source")
@_login_options("to", "BATONMQ", "the target")
@json_option
def migrate(
    source: str,
    target: str,
    destinations: tuple[str, ...],
    follow: bool,
    patience: float,
    from_user: str | None,
    from_password: str | None,
    from_tls: ssl.SSLContext | None,
    to_user: str | None,
    to_password: str | None,
    to_tls: ssl.SSLContext | None,
    as_json: bool,
) -> None:
    """Move queued messages from a live ActiveMQ, in order and as they are.

    Each leaves the source only once the target has confirmed it. If the command is stopped or
    killed, run it again: nothing is lost or doubled. It fails while any message remains.
    """
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    move = Move(
        Endpoint(source, from_user, from_password, from_tls),
        Endpoint(target, to_user, to_password, to_tls),
        _queue_names(destinations),
        follow=follow,
        patience=patience,
    )
    try:
        asyncio.run(_run(move))
    except (asyncio.CancelledError, BatonError) as error:
        if move.tallies:
            _report(move, as_json, complete=False)
        if isinstance(error, BatonError):
            raise
        click.echo("Stopped before the end. Run it again to resume.", err=True)
        raise SystemExit(130) from None
    behind = [name for name, tally in move.tallies.items() if tally.remaining or tally.problem]
    _report(move, as_json, complete=not behind)
    if behind:
        others = f" and {len(behind) - 1} more" if len(behind) > 1 else ""
        raise BatonError(
            f"not all of {quoted(behind[0])}{others} was moved; "
            "remove the cause given in the report, and run migrate again"
        )


async def _run(move: Move) -> None:
    work = asyncio.ensure_future(move.run())

    def interrupt() -> None:
        if move.follow:
            move.follow = False
            click.echo("Finishing once the source is empty. Interrupt again to stop.", err=True)
        else:
            work.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
    shown = logged = periods = 0
    with progress("Moved {task.completed:,.0f} messages") as advance:
        while not (await asyncio.wait([work], timeout=_SHOW_PERIOD))[0]:
            moved, periods = move.moved, periods + 1
            advance(moved - shown)
            shown = moved
            if periods % _LOG_EVERY == 0 and moved > logged and not sys.stderr.isatty():
                click.echo(f"Moved {moved:,} messages so far.", err=True)
                logged = moved
    work.result()


def _report(move: Move, as_json: bool, *, complete: bool) -> None:
    tallies = dict(sorted(move.tallies.items()))
    if as_json:
        queues = {name: asdict(tally) for name, tally in tallies.items()}
        print_json({"complete": complete, "moved": move.moved, "queues": queues})
    else:
        for name, tally in tallies.items():
            click.echo(printable(f"{tally.moved:>11,}  {name}{_what_remains(tally)}"))
        click.echo(f"{move.moved:>11,}  moved in all")
    click.echo(NEVER_MOVED, err=True)


def _what_remains(tally: Tally) -> str:
    if not tally.remaining:
        return f"  ({tally.problem})" if tally.problem else ""
    more = " or more" if tally.remaining >= MAX_COUNTED else ""
    return f"  ({tally.remaining}{more} left: {tally.problem or HELD})"
