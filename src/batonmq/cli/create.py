"""`batonmq create`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Final

import click

from batonmq.cli.create_replicas import (
    REPLICATION_PORT,
    SECRET_VARIABLE,
    Replicas,
    group_offset,
    literal,
)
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
preferred = {preferred}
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
@click.option(
    "--replicate-with",
    "peers",
    metavar="HOST:PORT",
    multiple=True,
    help=f"Keep a copy of the store there too. Port {REPLICATION_PORT}, plus that broker's offset.",
)
@click.option(
    "--lock", "locks", metavar="URL", multiple=True, help="The group's arbiter: etcd or a database."
)
@click.option(
    "--on-peer-loss",
    type=click.Choice(["takeover", "continue"]),
    help="For a pair with no --lock: survive losing the master, or the standby.",
)
@click.option("--secret", help=f"The group's secret.  [default: read from ${SECRET_VARIABLE}]")
@click.option(
    "--colocated",
    type=click.IntRange(1, 2),
    help="Write a broker for each of two groups, as the first or the second of two hosts.",
)
def create(
    directory: Path,
    name: str | None,
    user: str | None,
    password: str | None,
    allow_anonymous: bool | None,
    port_offset: int,
    shared_store: str | None,
    peers: tuple[str, ...],
    locks: tuple[str, ...],
    on_peer_loss: str | None,
    secret: str | None,
    colocated: int | None,
) -> None:
    """Write DIR/batonmq.toml, for `batonmq run DIR`. An existing one is never replaced."""
    if user is None and password is not None:
        raise BatonError("--password is for a login; name one with --user")
    if user is None and allow_anonymous is False:
        raise BatonError("with --require-login nobody could connect; add --user")
    if shared_store and not is_url(shared_store):
        shared_store = os.path.abspath(os.path.expanduser(shared_store))
    replicas = Replicas(peers, locks, on_peer_loss, secret, colocated)
    replicas.check(has_shared_store=shared_store is not None)
    anonymous = "" if allow_anonymous is None else f"allow_anonymous = {allow_anonymous}\n".lower()
    login = ""
    if user is not None:
        login = _USER.format(name=literal(user), password_hash=literal(_hash(password)))
    name = name if name is not None else directory.resolve().name
    files = {}
    for group in replicas.groups:
        offset = port_offset + group_offset(group)
        text = _INSTANCE.format(
            name=literal(f"{name}-{group}" if colocated else name),
            main_port=MAIN_PORT + offset,
            stomp_port=STOMP_PORT + offset,
            admin_port=ADMIN_PORT + offset,
            anonymous=anonymous,
            store=literal("data" if shared_store is None else shared_store),
            preferred=str(group == colocated).lower(),
        )
        text += replicas.settings(group, offset) + login
        home = directory / f"group{group}" if colocated else directory
        findings, stand_in = Findings("the new configuration"), {SECRET_VARIABLE: "set later"}
        require(build_config(parse_toml(text), home, stand_in, findings), findings)
        files[home / INSTANCE_FILE] = text
    for path in sorted(files, key=Path.exists, reverse=True):  # So that a refusal writes nothing.
        _write_new(path, files[path])
    command = f"batonmq run {shlex.join(map(str, files))}"
    if peers and secret is None:
        command = f"{SECRET_VARIABLE}=... {command}"
    what = "brokers" if colocated else "broker"
    click.echo(f"Wrote {' and '.join(map(str, files))}. Start the {what} with:\n\n  {command}")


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
