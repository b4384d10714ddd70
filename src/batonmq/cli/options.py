"""Options that several commands share."""

import functools
import ssl
from collections.abc import Callable
from typing import Any

import click

from batonmq.cli.admin_client import AdminClient
from batonmq.config.schema import Config
from batonmq.model.errors import BatonError, quoted

Command = Callable[..., None]


def parse_defines(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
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
    callback=parse_defines,
    help="Fill the placeholder ${NAME}, ahead of the environment.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_option = click.option("--user", envvar="BATONMQ_USER", show_envvar=True, help="Login name.")
password_option = click.option(
    "--password", envvar="BATONMQ_PASSWORD", show_envvar=True, help="Its password."
)


def _trust(_: click.Context, __: click.Parameter, path: str | None) -> ssl.SSLContext | None:
    try:
        return None if path is None else ssl.create_default_context(cafile=path)
    except OSError:
        raise BatonError(f"{path} holds no certificate; give a PEM file") from None


def authority_option(flag: str, name: str, help: str) -> Callable[[Command], Command]:
    path = click.Path(exists=True, dir_okay=False)
    return click.option(flag, name, type=path, callback=_trust, help=help)


ca_option = authority_option(
    "--ca", "tls", "Verify the broker against this PEM file, not the system's authorities."
)


def admin_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `command` an `AdminClient` as its first argument."""

    @click.option(
        "--admin",
        metavar="HOST:PORT",
        default=Config().admin,
        envvar="BATONMQ_ADMIN",
        show_default=True,
        show_envvar=True,
        help="The broker's admin port; write https://HOST:PORT if it uses TLS.",
    )
    @user_option
    @password_option
    @ca_option
    @functools.wraps(command)
    def with_client(
        admin: str,
        user: str | None,
        password: str | None,
        tls: ssl.SSLContext | None,
        **others: Any,
    ) -> None:
        command(AdminClient(admin, user, password, tls), **others)

    return with_client
