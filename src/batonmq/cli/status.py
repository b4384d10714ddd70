"""`batonmq status`."""

from typing import Any, Final

import click

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable
from batonmq.config.units import GB, KB, MB, TB

_SIZES: Final = ("limit", "used", "live", "copied", "missing")
_COLUMNS: Final = {
    "name": "Destination",
    "messages": "Messages",
    "non_persistent": "Non-persistent",
    "bytes": "Bytes",
    "consumers": "Consumers",
}


@click.command()
@admin_options
@json_option
def status(admin: AdminClient, as_json: bool) -> None:
    """Show a broker's role and why it has it, its store, and its destinations."""
    reply = admin.call("GET", "/api/v1/status")
    if as_json:
        print_json(reply)
        return
    destinations = reply.pop("destinations", None)
    reply.pop("network", None)
    lists = {key: reply.pop(key, None) for key in ("bridges", "cursors")}
    lists["peers"] = reply.get("replication", {}).pop("peers", None)
    width = max(map(len, reply), default=0)
    for key, value in reply.items():
        click.echo(f"{printable(key):{width}}  {_plain(value)}")
    if destinations is None:
        click.echo("\nDestinations are shown to members of admins: give --user and --password.")
    elif destinations:
        click.echo()
        print_table(destinations, _COLUMNS)
    for title, rows in lists.items():
        if rows:
            click.echo(f"\n{title.capitalize()}")
            print_table(rows, {key: key.replace("_", " ").capitalize() for key in rows[0]})


def _plain(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case dict():
            return (
                ", ".join(
                    f"{printable(key)} {_rough_size(item) if key in _SIZES else _plain(item)}"
                    for key, item in value.items()
                    if item is not None
                )
                or "-"
            )
        case list():
            return " ".join(map(_plain, value))
    return printable(value)


def _rough_size(size: int) -> str:
    units = (("TB", TB), ("GB", GB), ("MB", MB), ("KB", KB))
    return next((f"{size / unit:.1f} {name}" for name, unit in units if size >= unit), f"{size} B")


def print_table(entries: list[dict[str, Any]], columns: dict[str, str]) -> None:
    """Never wrapped or cut short, so that a name can be copied or searched for."""
    rows = [list(columns.values())]
    rows += [[_plain(each.get(key)) for key in columns] for each in entries]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for index, (name, *numbers) in enumerate(rows):
        cells = [name.ljust(first), *map(str.rjust, numbers, widths)]
        click.secho("  ".join(cells), bold=index == 0)
