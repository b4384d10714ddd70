"""Printing, for people and for programs."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def printable(value: object) -> str:
    """Other people's text, unable to move the cursor or forge a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much more is done. Shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return

    from rich import progress as bars
    from rich.console import Console

    counts = (bars.BarColumn(), bars.MofNCompleteColumn()) if total else ()
    columns = (bars.SpinnerColumn(), bars.TextColumn(label), *counts, bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as shown:
        task = shown.add_task(label, total=total)
        yield lambda done: shown.advance(task, done)
