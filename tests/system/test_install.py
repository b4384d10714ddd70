"""The demo, from the package as users install it: outside the checkout, with no dev extras."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(source):
    run(sys.executable, "-m", "build", source)  # By way of the sdist, which must be whole too.
    (built,) = (source / "dist").glob("*.whl")
    return built


def git_url(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *author, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_installed_demo_accounts_for_every_message(tmp_path, package):
    source, venv, empty = tmp_path / "source", tmp_path / "venv", tmp_path / "empty"
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", source / "src", ignore=leftovers)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv, "install", "--no-compile")
    run(*pip, "--constraint", ROOT / "constraints.txt", package(source))
    shutil.rmtree(source)

    empty.mkdir()
    environment = os.environ | {"TMPDIR": str(empty), "PYTHONPATH": ""}
    shown = run(venv / "bin" / "batonmq", "demo", cwd=empty, env=environment)
    confirmed, received = (
        re.search(rf"{row} +([\d,]+)", shown)[1] for row in ("Confirmed to the senders", "Received")
    )
    assert confirmed == received != "0"
    assert "kill -9" in shown and re.search(r"Lost +0", shown)
    assert list(empty.iterdir()) == []
