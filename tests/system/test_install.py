"""The demo, from the package as users install it: outside the checkout, with no dev extras."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.builds import compiled_wheel, copy_source
from tests.support.stompload import ROOT


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(source):
    return compiled_wheel()


def git_url(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *author, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("package", "build"), [(wheel, "compiled"), (git_url, "pure Python")])
def test_the_installed_demo_accounts_for_every_message(tmp_path, package, build):
    source, venv, empty = tmp_path / "source", tmp_path / "venv", tmp_path / "empty"
    copy_source(source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv, "install", "--no-compile")
    no_compiler = os.environ | {"CC": "no-such-compiler", "PYTHONPATH": ""}
    run(*pip, "--constraint", ROOT / "constraints.txt", package(source), env=no_compiler)
    shutil.rmtree(source)

    empty.mkdir()
    environment = os.environ | {"TMPDIR": str(empty), "PYTHONPATH": ""}
    assert f"({build})" in run(venv / "bin" / "batonmq", "--version", env=environment)
    shown = run(venv / "bin" / "batonmq", "demo", cwd=empty, env=environment)
    confirmed, received = (
        re.search(rf"{row} +([\d,]+)", shown)[1] for row in ("Confirmed to the senders", "Received")
    )
    assert confirmed == received != "0"
    assert "kill -9" in shown and re.search(r"Lost +0", shown)
    assert list(empty.iterdir()) == []
