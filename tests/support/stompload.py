"""tools/stompload.c, compiled on first use."""

import hashlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@cache
def _program():
    source = ROOT / "tools" / "stompload.c"
    program = ROOT / ".cache" / f"stompload-{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}"
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        draft = program.with_suffix(f".{os.getpid()}")  # Parallel first uses must not see half.
        subprocess.run(["cc", "-O2", "-o", draft, source], check=True)
        draft.replace(program)
    return program


class Stompload:
    """A run in the background. `produce_only=True, window=8` is `--produce-only --window 8`."""

    def __init__(self, port, **options):
        command = [_program(), "--port", str(port)]
        for name, value in options.items():
            command += [f"--{name.replace('_', '-')}"] + ([] if value is True else [str(value)])
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def report(self):
        """Wait for the end, which the tool's own time-outs bound, and return its JSON line."""
        output, errors = self.process.communicate()
        if not output:
            raise AssertionError(f"stompload exited with {self.process.returncode}: {errors}")
        return json.loads(output)


def stompload(port, **options):
    """Run to the end. Anything lost, doubled or damaged, and any error, is a failure."""
    run = Stompload(port, **options)
    report = run.report()
    if run.process.returncode:
        raise AssertionError(f"stompload exited with {run.process.returncode}: {report}")
    return report
