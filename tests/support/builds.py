"""The compiled build. Run as a program, it unpacks that into .cache/compiled for PYTHONPATH."""

import compileall
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support.stompload import ROOT

CACHE = ROOT / ".cache"


def copy_source(target):
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", target / "src", ignore=leftovers)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, target)


def compiled_wheel():
    """Built by way of the sdist, which must be whole too, and only when the source has changed."""
    wheels = CACHE / "wheels"
    wheels.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, (CACHE / "wheels.lock").open("w") as lock:
        source = Path(scratch)
        copy_source(source)
        digest = hashlib.sha256(sys.version.encode())
        for path in sorted(filter(Path.is_file, source.rglob("*"))):
            digest.update(bytes(path.relative_to(source)) + path.read_bytes())
        built = wheels / digest.hexdigest()[:16]
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            print("Compiling batonmq; this takes about two minutes.", file=sys.stderr)
            environment = os.environ | {"BATONMQ_COMPILE": "1", "PYTHONPATH": ""}
            command = [sys.executable, "-m", "build", source]
            result = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
            for old in wheels.iterdir():
                shutil.rmtree(old)
            shutil.move(source / "dist", built)
    (wheel,) = built.glob("*.whl")
    return wheel


if __name__ == "__main__":
    with zipfile.ZipFile(compiled_wheel()) as archive:
        shutil.rmtree(CACHE / "compiled", ignore_errors=True)
        archive.extractall(CACHE / "compiled")
    compileall.compile_dir(CACHE / "compiled", quiet=1)  # As pip does; brokers start sooner.
