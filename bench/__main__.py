"""Runs the scenarios and prints one table."""

import dataclasses
import json
import os
import pkgutil
import platform
import tempfile
from importlib import import_module
from pathlib import Path
from statistics import median

import click
from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from batonmq import build_kind
from bench import scenarios
from bench.framework import Bench
from tests.support.stompload import ROOT

NAMES = sorted(module.name for module in pkgutil.iter_modules(scenarios.__path__))


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure(samples, unit):
    spread = f"\n[dim]{number(min(samples))} to {number(max(samples))}[/]"
    return f"{number(median(samples))} {escape(unit)}{spread if len(samples) > 1 else ''}"


def table(results):
    shown = Table("Measured", box=box.SIMPLE_HEAD)
    for heading in ("batonmq", "Beside", "Its figure", "Ratio", "Target"):
        shown.add_column(heading, justify="left" if heading in ("Beside", "Target") else "right")
    for result in results:
        verdict = "[red]MISSED[/]" if result.missed else "[green]met[/]"
        shown.add_row(
            escape(result.name),
            figure(result.ours, result.unit),
            escape(result.against),
            figure(result.theirs, result.unit),
            f"{result.ratio:.3g}",
            result.target and f"{result.target} {verdict}",
        )
    return shown


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--quick", is_flag=True, help="Try the scenarios briefly; the figures mean little.")
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=ROOT / ".cache",  # Not /tmp, which may be in memory, where a sync is free.
    help="Where the stores go, and so which disk is measured.",
)
def main(names, quick, directory):
    """Run the named scenarios, or all. Exits 1 if one fails or misses its target."""
    console = Console(highlight=False, width=None if Console().is_terminal else 130)
    console.print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"batonmq {build_kind()}"
    )
    directory.mkdir(parents=True, exist_ok=True)
    results, failed = [], []
    for name in names or NAMES:
        try:
            scenario = import_module(f"{scenarios.__name__}.{name}")
            console.print(f"[bold]{name}[/]: {escape(scenario.__doc__.splitlines()[0])}")
            with tempfile.TemporaryDirectory(prefix="bench-", dir=directory) as scratch:
                for result in scenario.run(Bench(Path(scratch).absolute(), quick)):
                    console.print(f"  {escape(result.name)}: ratio {result.ratio:.3g}")
                    results.append(result)
        except Exception:
            console.print_exception()
            failed.append(name)
    console.print(table(results))
    samples = directory / "bench.json"
    samples.write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=1))
    console.print(f"Figures are medians, with their range below. Every sample is in {samples}.")
    if failed:
        console.print(f"[red]Failed to run: {', '.join(failed)}[/]")
    raise SystemExit(bool(failed) or (not quick and any(result.missed for result in results)))


main()
