"""The README and docs/ as data, and a terminal into which their commands are typed."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import pytest
from markdown_it import MarkdownIt

from batonmq.cli.admin_client import AdminClient, AdminUnreachable
from batonmq.cli.main import main
from batonmq.config.load import load_config
from tests.support.brokers import PATIENCE, wait_until
from tests.support.stompload import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
claimed = []  # The page and words of each block that a test runs.


class Command(NamedTuple):
    host: str  # What stands before the `$` of its prompt.
    line: str
    output: str  # What a `console` block shows after it.

    @property
    def words(self):
        """Without comments, the variables set before it, or a final `&`."""
        words = shlex.split(self.line, comments=True)
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        return words[:-1] if words[-1:] == ["&"] else words


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def rewritten(self, changes):
        text = self.text
        for old, new in changes.items():
            assert old in text, f"{self} no longer has {old!r}"
            text = text.replace(old, str(new))
        return Block(self.page, self.line, self.language, text)

    def commands(self):
        text = self.text.replace("\\\n", " ")
        if self.language == "sh":
            lines = (line for line in text.splitlines() if line.partition("#")[0].strip())
            return [Command("", line, "") for line in lines]
        pieces = re.split(r"^(\w*)\$ +(.*)\n", text, flags=re.MULTILINE)
        assert not pieces[0], f"{self} does not begin with a prompt"
        return list(map(Command, pieces[1::3], pieces[2::3], pieces[3::3]))


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks():
    return [
        Block(page, token.map[0] + 1, token.info.strip(), token.content)
        for page in PAGES
        for token in _tokens(page)
        if token.type in ("fence", "code_block")
    ]


def block(page, words):
    """The one block of that page which holds these words."""
    found = [each for each in blocks() if each.page.name == page and words in each.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} hold {words!r}"
    return found[0]


class _Wanted:
    """A block that is looked for on first use, so that a changed page fails only its own test."""

    def __init__(self, page, words):
        self._place = page, words

    def __getattr__(self, name):
        return getattr(block(*self._place), name)

    def __repr__(self):
        return repr(self._place)


def runs(page, **words):
    """Gives the test, under each name, the block of `page` that holds those words."""
    claimed.extend((page, each) for each in words.values())
    return pytest.mark.parametrize(
        list(words), [[_Wanted(page, each) for each in words.values()]], ids=[page]
    )


def written_in(*languages):
    chosen = [each for each in blocks() if each.language in languages]
    return pytest.mark.parametrize("example", chosen, ids=str)


def spans(page):
    return [span for token in _tokens(page) for span in token.children or ()]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = _tokens(page)
    titles = (
        b.content for a, b in zip(tokens, tokens[1:], strict=False) if a.type == "heading_open"
    )
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def parse_command(arguments):
    """The values that `batonmq ARGUMENTS` would run with. Raises if it would refuse them."""
    command, context = main, click.Context(main)
    while isinstance(command, click.Group):
        name, command, arguments = command.resolve_command(context, arguments)
    asks = any(getattr(each, "prompt", None) for each in command.params)
    return command.make_context(name, arguments + ["--yes"] * asks, context).params


class Terminal:
    """A user's shell. Use it inside `own_network`, where the default ports are the test's own."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "PYTHONUNBUFFERED": "1",
        }
        self.jobs = []
        self._log = self.directory / "jobs.log"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for job in self.jobs:  # A supervisor passes this on to its brokers.
            job.terminate()
        for job in self.jobs:
            with suppress(subprocess.TimeoutExpired):
                job.wait(PATIENCE)
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
        print(self.log())  # Shown only when the test has failed.
        assert "Traceback" not in self.log()

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def follow(self, block, answers=""):
        """Type each command but `pip`, which test_install.py runs. Returns what each printed."""
        commands = [each for each in block.commands() if each.words[0] != "pip"]
        printed = [self.type(each.line, answers) for each in commands]
        for command, output in zip(commands, printed, strict=True):
            assert not command.output or output.strip() == command.output.strip()
        return printed

    def type(self, line, answers=""):
        """`batonmq run` is left running, once its brokers are ready."""
        words = Command("", line, "").words
        if words[:2] == ["batonmq", "run"]:
            return self._run_brokers(words)
        exports = words[0] == "export"
        done = subprocess.run(
            ["bash", "-ec", f"{line}\nenv -0" if exports else line],
            **self._place(),
            input=answers,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        if exports:
            self.environment = dict(each.split("=", 1) for each in done.stdout.split("\0")[:-1])
            return ""
        return done.stdout

    def start(self, *words):
        """In the background, printing to `log`."""
        with self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.jobs.append(subprocess.Popen(words, **self._place(), **streams, process_group=0))
        return self.jobs[-1]

    def _place(self):
        return {"cwd": self.directory, "env": self.environment}

    def _run_brokers(self, words):
        job, given = self.start(*words), parse_command(words[1:])
        paths = [self.directory / path for path in given["paths"]] or [None]
        admins = [load_config(path, self.environment | given["defines"]).admin for path in paths]

        def ready():
            assert job.poll() is None, self.log()
            with suppress(AdminUnreachable):
                return all(AdminClient(a).request("GET", "/health/ready")[0] == 200 for a in admins)

        wait_until(ready, shlex.join(words))
        return ""
