"""`batonmq convert`."""

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import click
import msgspec
import tomlkit

from batonmq.cli.options import defines_option
from batonmq.cli.output import printable
from batonmq.config.convert import to_tables
from batonmq.config.errors import Findings
from batonmq.config.load import read_config, require
from batonmq.config.schema import Config, Section
from batonmq.model.errors import BatonError, quoted

_WIDTH: Final = 100
_ALWAYS_WRITTEN: Final = ("name", "listen", "admin", "url")


@click.command()
@click.argument("config_path", metavar="CONFIG")
@defines_option
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write this new file, readable only by you, instead of printing.",
)
def convert(config_path: str, defines: dict[str, str], output: Path | None) -> None:
    """Write an activemq.xml or a broker.xml as the TOML that means the same.

    Comments say where each setting came from, and what was replaced or ignored. Placeholders are
    filled, so the result holds the passwords.
    """
    loaded, findings = read_config(config_path, defines)
    text = "\n".join(_lines(require(loaded, findings), findings)) + "\n"
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise BatonError(f"{quoted(output, 200)} exists; remove it, or name another") from None
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    click.echo(f"Wrote {output}. Start it with `batonmq run {output}`.")


def _lines(config: Config, findings: Findings) -> Iterator[str]:
    yield from _comment(f"Converted from {findings.source}.")
    yield from _notes("What batonmq does differently:", findings.warnings, findings)
    settings = _changed(config)
    sections: dict[str, Any] = {
        key: value
        for key, value in settings.items()
        if isinstance(value, Section)
        or (value and isinstance(value, tuple) and isinstance(value[0], Section))
    }
    yield ""
    yield from _keys(config, [key for key in settings if key not in sections])
    for key, value in sections.items():
        listed = isinstance(value, tuple)
        for index, section in enumerate(value if listed else [value]):
            yield ""
            if origin := findings.origins.get(f"{key}[{index}]" if listed else key):
                yield from _comment(f"From {origin}")
            yield f"[[{key}]]" if listed else f"[{key}]"
            yield from _keys(section, list(_changed(section)))
    yield from _notes("Ignored:", findings.ignored, findings)


def _changed(section: Section) -> dict[str, Any]:
    """The settings that are not at their defaults."""
    return {
        field.name: value
        for field in msgspec.structs.fields(section)
        if (value := getattr(section, field.name)) is not None
        if value != field.default or field.name in _ALWAYS_WRITTEN
        if field.default_factory is msgspec.NODEFAULT or value != field.default_factory()
    }


def _keys(section: Section, keys: list[str]) -> Iterator[str]:
    shown = to_tables(section)  # It spells sizes and durations, but hides secrets.
    for key in keys:
        value = getattr(section, key)
        if isinstance(value, tuple):
            item = tomlkit.item([_escaped(each) for each in value])
            item.multiline(len(item.as_string()) > _WIDTH - len(key) - 3)
            yield f"{key} = {item.as_string()}"
        else:
            written = _escaped(value) if isinstance(value, str) else shown[key]
            yield f"{key} = {tomlkit.item(written).as_string()}"


def _escaped(text: str) -> str:
    return text.replace("${", "$${")


def _notes(heading: str, notes: list[str], findings: Findings) -> Iterator[str]:
    if notes:
        yield ""
        yield from _comment(heading)
    for note in notes:
        yield from _comment(f"- {note.removeprefix(f'{findings.source}: ')}")


def _comment(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH, initial_indent="# ", subsequent_indent="#   ")
