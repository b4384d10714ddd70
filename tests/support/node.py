"""The npm packages of tests/node/package.json, installed on first use."""

import fcntl
import subprocess
from pathlib import Path

NODE_DIR = Path(__file__).parents[1] / "node"


def node_modules() -> Path:
    """Where the packages are. Of parallel test workers, one installs and the others wait."""
    manifest = NODE_DIR / "package.json"
    modules = NODE_DIR / "node_modules"
    installed = modules / ".installed.json"
    with manifest.open("rb") as locked:
        fcntl.flock(locked, fcntl.LOCK_EX)
        wanted = locked.read()
        if not installed.exists() or installed.read_bytes() != wanted:
            flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *flags], cwd=NODE_DIR, check=True, timeout=150)
            installed.write_bytes(wanted)
    return modules
