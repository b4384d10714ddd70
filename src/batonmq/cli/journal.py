"""`batonmq journal`: the care of a store."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, Final, TypeVar, cast

import click

from batonmq.cli.options import defines_option, json_option
from batonmq.config.load import INSTANCE_FILE, load_config
from batonmq.config.store_urls import is_database_url
from batonmq.config.validate import is_url
from batonmq.journal.base import Damaged, StoreError
from batonmq.journal.care import archive as archives
from batonmq.journal.care import dump as dumping
from batonmq.journal.care import repair as repairing
from batonmq.journal.care import survey
from batonmq.journal.care.rebuild import Outcome
from batonmq.journal.care.salvage import ORPHANS, Gap
from batonmq.journal.care.source import Segments, Source, Wreck
from batonmq.journal.directory.layout import EPOCHS
from batonmq.journal.format import REMEDY
from batonmq.journal.stores import open_journal
from batonmq.model.errors import quoted

T = TypeVar("T")

_LINES_SHOWN: Final = 50

store_argument = click.argument("store")


@click.group()
def journal() -> None:
    """Verify, dump, repair or back up a store.

    STORE is a store's directory, a configuration file or a database URL. All but backup also
    take an archive.
    """


@journal.command()
@store_argument
@defines_option
@json_option
def verify(store: str, defines: dict[str, str], as_json: bool) -> None:
    """Check every checksum, and that no waiting message is missing.

    It may run beside the brokers. The exit status is 1 if there is damage.
    """
    if archives.is_archive(url := _url_of(store, defines)):
        report = asyncio.run(archives.verify_archive(archives.Archive(url), _Progress()))
    else:
        report = _with_source(url, lambda source: survey.verify(source, _Progress()))
    if as_json:
        click.echo(json.dumps({"ok": not report.damage} | asdict(report), indent=2))
    elif report.damage:
        click.echo("\n".join(f"Damaged: {line}" for line in report.damage))
    else:
        click.echo(f"The store is sound: {_summary(report)}.")
    sys.exit(1 if report.damage else 0)


@journal.command()
@store_argument
@click.option("--queue", help="Only the records of this queue or subscription.")
@click.option("--segment", type=click.IntRange(1), help="Only the records of this segment.")
@click.option("--bodies", is_flag=True, help="Show message bodies too.")
@defines_option
@json_option
def dump(
    store: str,
    queue: str | None,
    segment: int | None,
    bodies: bool,
    defines: dict[str, str],
    as_json: bool,
) -> None:
    """Print the journal's records, one on each line."""

    async def show(source: Segments) -> bool:
        is_sound = True
        rows = dumping.dump(source, segment=segment, queue=queue, bodies=bodies)
        async with aclosing(rows):
            async for row in rows:
                if isinstance(row, Damaged):
                    is_sound = False
                    click.echo(f"Damaged: {row}", err=True)
                else:
                    print(json.dumps(row) if as_json else _line(row))
        return is_sound

    if archives.is_archive(url := _url_of(store, defines)):
        sys.exit(0 if asyncio.run(show(archives.Archive(url))) else 1)
    sys.exit(0 if _with_source(url, show) else 1)


@journal.command()
@store_argument
@click.argument("target", type=click.Path(file_okay=False))
@defines_option
@json_option
def backup(store: str, target: str, defines: dict[str, str], as_json: bool) -> None:
    """Copy the store to the new directory TARGET, while the brokers go on.

    To restore it, point store.url at the copy.
    """
    path = os.path.abspath(target)
    report = _with_source(_url_of(store, defines), lambda it: survey.backup(it, path, _Progress()))
    if as_json:
        click.echo(json.dumps({"store": path} | asdict(report), indent=2))
    else:
        click.echo(f"Copied to {path}: {_summary(report)}.")


@journal.command()
@store_argument
@click.option(
    "--into",
    type=click.Path(file_okay=False),
    help="Write the repaired store to this new directory, and leave STORE as it is.",
)
@defines_option
@json_option
def repair(store: str, into: str | None, defines: dict[str, str], as_json: bool) -> None:
    """Rebuild a damaged store from all that can be read, and list what is gone.

    Stop the brokers first. The old files are moved aside, not removed.
    """
    url, into = _url_of(store, defines), into and os.path.abspath(into)
    if archives.is_archive(url):
        return _repair_archive(url, into, as_json)
    outcome = _with_source(url, lambda source: _repair(source, url, into))
    if as_json:
        details = asdict(outcome) if outcome else {}
        click.echo(json.dumps({"repaired": outcome is not None} | details, indent=2))
    elif outcome:
        _show_outcome(outcome)
    else:
        click.echo("The store is sound. There is nothing to repair.")


def _repair_archive(path: str, into: str | None, as_json: bool) -> None:
    if into:
        raise StoreError(f"{path} is an archive, which is repaired in place. Leave --into out.")
    gone = asyncio.run(archives.repair_archive(archives.Archive(path), _Progress()))
    aside = os.path.join(path, archives.SET_ASIDE)
    if as_json:
        details = {"store": path, "damage": gone, "old_files": aside} if gone else {}
        click.echo(json.dumps({"repaired": bool(gone)} | details, indent=2))
    elif gone:
        click.echo("\n".join(f"Gone: {line.removesuffix(REMEDY)}" for line in gone))
        click.echo(f"Those segments are in {aside}, where `batonmq journal dump` can read them.")
    else:
        click.echo("The archive is sound. There is nothing to repair.")


async def _repair(source: Source, url: str, into: str | None) -> Outcome | None:
    progress = _Progress()
    if not is_url(url) and os.path.isdir(url):
        repairing.refuse_if_held(url)
    if not (await survey.verify(source, progress)).damage:
        return None
    if not is_url(url):
        return await repairing.repair_directory(url, into, progress)
    if not into:
        raise StoreError("A database is repaired into a directory. Name a new one with --into.")
    return await repairing.salvage_into(cast(Wreck, source), into, progress)


def _url_of(store: str, defines: dict[str, str]) -> str:
    if is_database_url(store):
        return store
    if is_url(store):
        raise StoreError("STORE must be a directory, a file, or a postgresql:// or mysql:// URL.")
    is_instance = os.path.isfile(os.path.join(store, INSTANCE_FILE))
    if os.path.isfile(store) or (is_instance and not os.path.isdir(os.path.join(store, EPOCHS))):
        return load_config(store, defines).store.url
    return os.path.abspath(store)


def _with_source(url: str, work: Callable[[Source], Awaitable[T]]) -> T:
    async def run() -> T:
        source = cast(Source, open_journal(url))
        try:
            return await work(source)
        finally:
            await source.close()

    return asyncio.run(run())


class _Progress:
    """A line on standard error every few seconds, so short work shows none."""

    def __init__(self) -> None:
        self._next = time.monotonic() + 1

    def __call__(self, task: str, done: int, total: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 2
            share = done / max(total, 1)
            click.echo(
                f"{task}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB ({share:.0%})", err=True
            )


def _summary(report: survey.Report) -> str:
    return (
        f"{sum(report.messages.values()):,} waiting message(s), {report.segments:,} segment(s) "
        f"of {report.size / 1e6:,.1f} MB in all, {report.checkpoints} checkpoint(s)"
    )


def _line(row: dict[str, Any]) -> str:
    when = datetime.fromtimestamp(row.pop("time") / 1000, UTC).isoformat(timespec="milliseconds")
    start = f"{row.pop('segment')}:{row.pop('offset'):<9} {when} {row.pop('record'):10}"
    fields = (f"{name}={json.dumps(value)}" for name, value in row.items() if value is not None)
    return " ".join([start, *fields])


def _show_outcome(outcome: Outcome) -> None:
    click.echo(f"Repaired: {outcome.store} holds {sum(outcome.messages.values()):,} message(s).")
    gone = [_describe(gap) for gap in outcome.gaps] + [
        f"message {lost.number} of {quoted(lost.queue)}, at {lost.where}"
        for lost in outcome.lost_messages
    ]
    for line in gone[:_LINES_SHOWN]:
        click.echo(f"Gone: {line}")
    if len(gone) > _LINES_SHOWN:
        click.echo(f"... and {len(gone) - _LINES_SHOWN:,} more, which repair.json lists.")
    if not gone:
        click.echo("Nothing was lost.")
    if outcome.gaps:
        click.echo("Acknowledged messages may return, so all are marked as redelivered.")
    if ORPHANS in outcome.messages:
        click.echo(f"Messages of subscriptions that are no longer known are in {ORPHANS}.")
    if outcome.old_files:
        click.echo(f"The old files, and repair.json, are in {outcome.old_files}.")


def _describe(gap: Gap) -> str:
    what = f"{gap.size:,} bytes at {gap.where}" if gap.size else f"segments from {gap.where}"
    if gap.before_number is None:
        return f"{what}, with any messages numbered above {gap.after_number}"
    if gap.before_number == gap.after_number + 1:
        return f"{what}, with no new message"
    if gap.before_number == gap.after_number + 2:
        return f"{what}, with any message numbered {gap.after_number + 1}"
    return f"{what}, with any messages numbered {gap.after_number + 1} to {gap.before_number - 1}"
