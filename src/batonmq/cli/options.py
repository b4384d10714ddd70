"""Options that several commands share."""

import click

from batonmq.model.errors import quoted


def _parse_defines(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    defines = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{quoted(name)} needs the form NAME=VALUE")
        defines[name] = value
    return defines


defines_option = click.option(
    "-D",
    "defines",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_defines,
    help="Fill the placeholder ${NAME}, ahead of the environment.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_option = click.option("--user", envvar="BATONMQ_USER", show_envvar=True, help="Login name.")
password_option = click.option(
    "--password", envvar="BATONMQ_PASSWORD", show_envvar=True, help="Its password."
)
