"""`batonmq pipeline`: the Spark jobs. PySpark is imported only once one of them runs."""

import asyncio
import functools
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click
import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from batonmq.cli.options import (
    defines_option,
    json_option,
    parse_defines,
    password_option,
    user_option,
)
from batonmq.cli.output import print_json, printable, progress
from batonmq.config.units import parse_duration
from batonmq.model.errors import BatonError
from batonmq.spark.audit.page import page_of
from batonmq.spark.audit.report import Report
from batonmq.spark.audit.tables import Table, findings, measures, verdict
from batonmq.spark.audit.words import moment
from batonmq.spark.pipeline.spec import load_pipeline
from batonmq.spark.source.options import parse_time

if TYPE_CHECKING:
    from batonmq.spark.session import Cluster

INSTALL_SPARK: Final = "pip install 'batonmq[spark]'"
_WIDTH_OFF_TERMINAL: Final = 200


def has_spark() -> bool:
    return all(find_spec(name) for name in ("pyspark", "pyarrow", "pandas"))


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `command` a `Cluster` as its first argument."""

    @click.option(
        "--master",
        metavar="URL",
        default="local[*]",
        envvar="SPARK_REMOTE",
        show_default=True,
        help="A Spark master, or sc://HOST:PORT for Spark Connect.",
    )
    @click.option(
        "--conf",
        metavar="NAME=VALUE",
        multiple=True,
        callback=parse_defines,
        help="A Spark setting.",
    )
    @click.option("--verbose", is_flag=True, help="Show Spark's own log.")
    @functools.wraps(command)
    def with_cluster(master: str, conf: dict[str, str], verbose: bool, **others: Any) -> None:
        if not has_spark():
            raise BatonError(f"this command needs Spark; run {INSTALL_SPARK}")
        from batonmq.spark.session import Cluster

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        command(Cluster(master, conf, verbose), **others)

    return with_cluster


@contextmanager
def _working(cluster: "Cluster", name: str, label: str) -> Iterator[Any]:
    from batonmq.spark.session import spark_session

    # Nothing can be drawn while the JVM is being started, since it is lent our output.
    if sys.stderr.isatty():
        click.echo("Starting Spark...", err=True)
    with spark_session(cluster, f"batonmq {name}") as spark, progress(label):
        yield spark


@click.group()
def pipeline() -> None:
    """Run a pipeline, audit journals, or replay messages, on Spark."""


@pipeline.command()
@click.argument("file", metavar="PIPELINE.toml", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--once", is_flag=True, help="Stop when what is there now has been done.")
@click.option("--take-over", is_flag=True, help="Resume a cursor whose checkpoint is lost.")
@defines_option
@cluster_options
def run(
    cluster: "Cluster", file: Path, once: bool, take_over: bool, defines: dict[str, str]
) -> None:
    """Move messages to Parquet or to a destination, exactly once."""
    from batonmq.spark.pipeline.job import Progress, check_brokers, run_pipeline

    spec, total, bad = load_pipeline(file, defines), 0, 0
    check_brokers(spec)

    def report(step: Progress) -> None:
        nonlocal total, bad
        total, bad = total + step.messages, bad + step.quarantined
        quarantined = f", {step.quarantined:,} quarantined" if step.quarantined else ""
        print(
            f"batch {step.batch}: {step.messages:,} messages in {step.seconds:.1f} s{quarantined}",
            flush=True,
        )

    with _working(cluster, spec.name, "Running") as spark, suppress(KeyboardInterrupt):
        run_pipeline(spark, spec, report, once=once, take_over=take_over)
    click.echo(f"{total - bad:,} messages went to {spec.sink.path or spec.sink.destination}.")
    if bad:
        click.echo(f"{bad:,} did not decode, and are in {spec.quarantine} with the reason.")


@pipeline.command()
@click.argument("stores", metavar="STORE...", nargs=-1, required=True)
@click.option("--message", metavar="ID", help="Show where this message went.")
@click.option("--stuck-after", default="10m", show_default=True, help="How long is too long.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a report.")
@json_option
@defines_option
@cluster_options
def audit(
    cluster: "Cluster",
    stores: tuple[str, ...],
    message: str | None,
    stuck_after: str,
    html: Path | None,
    as_json: bool,
    defines: dict[str, str],
) -> None:
    """Join journals to find what was lost, doubled or stuck. Exits 1 if lost or doubled.

    STORE is a store's directory, an archive, a database URL, or a configuration file, which stands
    for both its store and its archive. The brokers may be running.
    """
    from batonmq.spark.audit import job
    from batonmq.spark.audit.groups import find_groups
    from batonmq.spark.source.history import History

    seconds = parse_duration(stuck_after)
    if html is not None and not html.absolute().parent.is_dir():
        raise BatonError(f"there is no directory {html.parent} for --html; make it first")
    with progress("Reading the stores"):
        groups = asyncio.run(find_groups([History.at(store, defines) for store in stores]))
    with _working(cluster, "audit", "Joining the journals") as spark:
        report = job.audit(spark, groups, seconds, message)
    if html is not None:
        html.write_text(page_of(report), encoding="utf-8")
    if as_json:
        print_json({"ok": report.balanced} | asdict(report))
    else:
        _show_report(report)
    sys.exit(0 if report.balanced else 1)


@pipeline.command()
@click.argument("source")
@click.option("--url", help="The broker to publish to. Needed unless it is a dry run.")
@user_option
@password_option
@click.option("--ca", help="Verify the broker against this PEM file.")
@click.option("--destination", help="Only messages of these destinations; wildcards work.")
@click.option("--since", metavar="TIME", help="Only those sent from then on (ISO 8601, UTC).")
@click.option("--until", metavar="TIME", help="Only those sent before then.")
@click.option("--where", metavar="SQL", help="Only those for which this is true.")
@click.option("--to", help="Publish here, and not where each message was.")
@click.option("--dry-run", is_flag=True, help="Count, and publish nothing.")
@cluster_options
def replay(cluster: "Cluster", source: str, dry_run: bool, **given: str | None) -> None:
    """Publish again, all or nothing, from Parquet files, an archive or a store."""
    from batonmq.spark.pipeline.replay import Choice, Replay
    from batonmq.spark.source.caller import Address

    def time_of(name: str) -> int | None:
        return None if (text := given[name]) is None else parse_time(f"--{name}", text)

    choice = Choice(given["destination"], time_of("since"), time_of("until"), given["where"])
    if not dry_run:
        if given["url"] is None:
            raise BatonError("replay needs a broker; give --url, or --dry-run to only count")
        Address(given["url"], given["user"], given["password"], given["ca"]).check()
    with _working(cluster, "replay", "Replaying") as spark:
        chosen = Replay(spark, source, choice)
        shares = chosen.shares()
        if shares and not dry_run:
            options = {name: given[name] for name in ("url", "user", "password", "ca")}
            options["destination"] = given["to"]
            chosen.publish({name: value for name, value in options.items() if value is not None})
    rows = [
        [each.destination, f"{each.messages:,}", moment(each.first or 0), moment(each.last or 0)]
        for each in shares
    ]
    headings = ["Destination", ">Messages", "First sent (UTC)", "Last sent"]
    _show_tables([Table("Chosen", headings, rows, "No message matches.")])
    if chosen.incomplete:
        click.echo("Part of this journal is no longer kept. Set store.archive to keep it all.")
    total = sum(each.messages for each in shares)
    click.echo(f"{total:,} messages {'would be' if dry_run else 'were'} published.")


def _show_report(report: Report) -> None:
    _show_tables([*measures(report), *findings(report)])
    for limit in report.limits:
        click.secho(printable(limit), fg="yellow")
    click.secho(verdict(report), fg="green" if report.balanced else "red", bold=True)


def _show_tables(tables: Iterable[Table]) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _WIDTH_OFF_TERMINAL)
    for table in tables:
        if not table.rows:
            console.print(f"{table.when_empty}\n")
            continue
        shown = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for heading in table.headings:
            is_number = heading.startswith(">")
            shown.add_column(
                heading.lstrip(">"), justify="right" if is_number else "left", overflow="fold"
            )
        for row in table.rows:
            shown.add_row(*(Text(printable(cell)) for cell in row))
        console.print(f"[bold]{table.title}", shown, "", sep="\n")
