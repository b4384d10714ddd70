"""`batonmq check`."""

import click

from batonmq.cli.options import defines_option, json_option
from batonmq.cli.output import print_json, printable
from batonmq.config.convert import to_tables
from batonmq.config.load import read_config
from batonmq.model.uri import hide_secrets


@click.command()
@click.argument("config_path", metavar="CONFIG")
@defines_option
@json_option
def check(config_path: str, defines: dict[str, str], as_json: bool) -> None:
    """Validate CONFIG without starting or connecting to anything. Exits 1 on errors."""
    config, findings = read_config(config_path, defines)
    warnings = findings.warnings + findings.lacking
    notes = {"ignored": findings.ignored, "warnings": warnings, "errors": findings.errors}
    if as_json:
        print_json({"config": to_tables(config) or {}, **notes, "lacking": findings.lacking})
    else:
        for kind, lines in notes.items():
            for line in lines:
                label = kind.removesuffix("s").capitalize()
                click.echo(f"{label}: {printable(line)}", err=kind == "errors")
        if config is not None:
            proviso = ", but cannot start without what it lacks" if findings.lacking else ""
            click.echo(f"{findings.source} is valid{proviso}.")
            click.echo(f"  name    {config.name}")
            click.echo(f"  listen  {', '.join(config.listen)}")
            click.echo(f"  admin   {config.admin}")
            click.echo(f"  store   {hide_secrets(config.store.url)}")
    if config is None:
        raise SystemExit(1)
