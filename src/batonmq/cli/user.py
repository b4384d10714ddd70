"""`batonmq user`: edits the `[[users]]` of a TOML file, and leaves the rest as it was."""

import fcntl
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Table, Whitespace

from batonmq.config.load import config_file
from batonmq.model.errors import BatonError, quoted
from batonmq.server.logins import MAX_PASSWORD_LENGTH, hash_password

_name_argument = click.argument("name")
_config_option = click.option(
    "--config",
    "-c",
    "path",
    type=click.Path(exists=True, path_type=Path),
    default="batonmq.toml",
    show_default=True,
    help="The TOML file to edit, or its instance directory.",
)
_password_option = click.option(
    "--password", help="Visible to other processes. Without it: a prompt, or a line of stdin."
)


@click.group()
def user() -> None:
    """Add, change and remove users."""


@user.command()
@_name_argument
@_config_option
@_password_option
@click.option("--group", "-g", "groups", multiple=True, help="May be repeated, or hold commas.")
def add(name: str, path: Path, password: str | None, groups: tuple[str, ...]) -> None:
    """Add a user. Only an Argon2 hash of the password is stored."""
    group_names = [each.strip() for text in groups for each in text.split(",") if each.strip()]
    if not name or ":" in name or not all(map(str.isprintable, [name, *group_names])):
        raise BatonError(f"{quoted(name)} is unusable; give printable names, a user's with no ':'")
    password_hash = _hash_of(password)
    with _editing(path) as (_, users):
        if any(entry.get("name") == name for entry in users):
            raise BatonError(f"user {quoted(name)} exists; use `batonmq user passwd`")
        entry = tomlkit.table() if isinstance(users, AoT) else tomlkit.inline_table()
        entry.update(name=name, password_hash=password_hash, groups=group_names)
        if users and isinstance(users, AoT):
            entry.add(Whitespace(_take_closing_comments(users[-1])))
            entry.trivia.indent = "\n"
        users.append(entry)
    _report("Added", name)


@user.command()
@_name_argument
@_config_option
@_password_option
def passwd(name: str, path: Path, password: str | None) -> None:
    """Change a user's password."""
    password_hash = _hash_of(password)
    with _editing(path) as (_, users):
        entry = users[_index_of(name, users, path)]
        comments = _take_closing_comments(entry)
        entry.pop("password", None)
        entry["password_hash"] = password_hash
        if comments:
            entry.add(Whitespace(comments))
    _report("Changed the password of", name)


@user.command()
@_name_argument
@_config_option
def remove(name: str, path: Path) -> None:
    """Remove a user."""
    with _editing(path) as (document, users):
        index = _index_of(name, users, path)
        if len(users) == 1:
            document.setdefault("allow_anonymous", False)  # With no users, the default is true.
        comments = _take_closing_comments(users[index])
        del users[index]
        if isinstance(users, AoT):
            _put_comments(comments, document, users, index)
    _report("Removed", name)


def _report(action: str, name: str) -> None:
    click.echo(f"{action} {name}. Send SIGHUP to each running broker to apply it.")


def _index_of(name: str, users: Any, path: Path) -> int:
    for index, entry in enumerate(users):
        if entry.get("name") == name:
            return index
    raise BatonError(f"{path} has no user {quoted(name)}; check the name")


def _take_closing_comments(entry: Any) -> str:
    """tomlkit files the comment above a table under the table before it, where edits move it."""
    text = ""
    while isinstance(entry, Table) and entry.value.body and entry.value.body[-1][0] is None:
        text = entry.value.body.pop()[1].as_string() + text
    return text


def _put_comments(text: str, document: tomlkit.TOMLDocument, users: AoT, index: int) -> None:
    """Put `text` where the user at `index` was."""
    if index:
        users[index - 1].add(Whitespace(text))
    elif users:
        users[0].trivia.indent += text
    else:
        place = next(at for at, (_, item) in enumerate(document.body) if item is users)
        document.body[place] = (None, Whitespace(text))


def _hash_of(password: str | None) -> str:
    if password is None and sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
    elif password is None:
        password = sys.stdin.readline(MAX_PASSWORD_LENGTH + 2).rstrip("\r\n")
    if not password or len(password) > MAX_PASSWORD_LENGTH:
        raise BatonError(f"give a password of 1 to {MAX_PASSWORD_LENGTH} characters")
    return hash_password(password)


@contextmanager
def _editing(path: Path) -> Iterator[tuple[tomlkit.TOMLDocument, Any]]:
    """Yields the file and its list of users, and writes it back whole or not at all."""
    path = config_file(path).resolve()
    try:
        with _locked(path.parent) as directory:
            document = _read(path)
            users = document.get("users", tomlkit.aot())
            if not isinstance(users, list) or not all(isinstance(each, dict) for each in users):
                raise BatonError(f"`users` in {path} is not a list; write each as [[users]]")
            yield document, users
            if users and "users" not in document:
                document["users"] = users
            _replace(path, tomlkit.dumps(document))
            os.fsync(directory)
    except OSError as error:
        raise BatonError(f"cannot edit {path}: {error.strerror}; check who may write it") from None


@contextmanager
def _locked(directory: Path) -> Iterator[int]:
    """The lock is on the directory because each edit replaces the file."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def _read(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(path.read_bytes().decode("utf-8-sig"))
    except (TOMLKitError, UnicodeDecodeError) as error:
        # The parser's own message may quote a password.
        where = f" at line {error.line}" if hasattr(error, "line") else ""
        raise BatonError(f"{path} is not valid TOML{where}; only TOML files hold users") from None


def _replace(path: Path, text: str) -> None:
    old = path.stat()
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            with suppress(PermissionError):
                os.fchown(descriptor, old.st_uid, old.st_gid)
            os.fchmod(descriptor, old.st_mode & 0o777)
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
