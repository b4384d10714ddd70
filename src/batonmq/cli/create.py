"""`batonmq create`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Final

import click
import tomlkit

from batonmq.config.errors import Findings
from batonmq.config.load import INSTANCE_FILE, build_config, require
from batonmq.config.toml_reader import parse_toml
from batonmq.config.validate import is_url
from batonmq.model.errors import BatonError

MAIN_PORT: Final = 61616
STOMP_PORT: Final = 61613
ADMIN_PORT: Final = 8161

_INSTANCE: Final = """\
name = {name}

# tcp:// serves every protocol. To serve other machines, change 127.0.0.1 to 0.0.0.0.
listen = ["tcp://127.0.0.1:{main_port}", "stomp://127.0.0.1:{stomp_port}"]
admin = "127.0.0.1:{admin_port}"
{anonymous}
[store]
# A directory (relative to this file), postgresql://... or mysql://...
# Brokers that are given the same store form a group: one serves, and the others stand by.
url = {store}
limit = "100GB"

[ha]
# How long a frozen master keeps its role. A dead one is replaced at once.
lease = "3s"
# Set on one broker, to make it take the master role back whenever it can.
preferred = false
"""
_USER: Final = """
[[users]]
name = {name}
password_hash = {password_hash}
groups = ["admins"]
"""


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", help="The broker's name.  [default: that of DIR]")
@click.option("--user", help="Add this login, as a member of admins.")
@click.option(
    "--password", help="Its password, of which only a hash is kept. Else it is asked for."
)
@click.option(
    "--allow-anonymous/--require-login",
    default=None,
    help="Whether clients may connect with no login.  [default: only without --user]",
)
@click.option(
    "--port-offset",
    type=click.IntRange(1 - ADMIN_PORT, 65535 - MAIN_PORT),
    default=0,
    help="Add this to every port, for a second broker on one machine.",
)
@click.option("--shared-store", metavar="DIR", help="Its group's store: a directory or a URL.")
def create(
    directory: Path,
    name: str | None,
    user: str | None,
    password: str | None,
    allow_anonymous: bool | None,
    port_offset: int,
    shared_store: str | None,
) -> None:
    """Write DIR/batonmq.toml, for `batonmq run DIR`. An existing one is never replaced."""
    if user is None and password is not None:
        raise BatonError("--password is for a login; name one with --user")
    if user is None and allow_anonymous is False:
        raise BatonError("with --require-login nobody could connect; add --user")
    if shared_store and not is_url(shared_store):
        shared_store = os.path.abspath(os.path.expanduser(shared_store))
    anonymous = "" if allow_anonymous is None else f"allow_anonymous = {allow_anonymous}\n".lower()
    text = _INSTANCE.format(
        name=_literal(name if name is not None else directory.resolve().name),
        main_port=MAIN_PORT + port_offset,
        stomp_port=STOMP_PORT + port_offset,
        admin_port=ADMIN_PORT + port_offset,
        anonymous=anonymous,
        store=_literal("data" if shared_store is None else shared_store),
    )
    if user is not None:
        text += _USER.format(name=_literal(user), password_hash=_literal(_hash(password)))
    path = directory / INSTANCE_FILE
    findings = Findings("the new configuration")
    require(build_config(parse_toml(text), directory, {}, findings), findings)
    _write_new(path, text)
    click.echo(f"Wrote {path}. Start the broker with:\n\n  batonmq run {shlex.quote(str(path))}")


def _literal(text: str) -> str:
    return tomlkit.string(text.replace("${", "$${")).as_string()


def _hash(password: str | None) -> str:
    from batonmq.server.logins import hash_password

    if password is None and sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
    if not password:
        raise BatonError("the user needs a password; give --password")
    return hash_password(password)


def _write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise BatonError(f"{path} exists; edit it, or choose another directory") from None
    except OSError as error:
        raise BatonError(f"cannot write {path} ({error.strerror}); choose another place") from None
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
