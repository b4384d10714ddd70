"""The soak of real processes; docs/testing.md describes it."""

import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from tests.soak.run import Soak

# When the soak ends, however it ends, the kernel removes its processes, mounts and links.
APART = ["unshare", "--net", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]


def start_again_apart():
    tried = subprocess.run([*APART, "true"], capture_output=True, text=True)
    if tried.returncode:
        sys.exit(f"cannot make namespaces ({tried.stderr.strip()}); run the soak as root")
    # A JVM names a file in /tmp after its process id, which is no longer unique.
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:-UsePerfData"
    os.execvp(APART[0], [*APART, sys.executable, "-m", "tests.soak", *sys.argv[1:]])


@click.command()
@click.option("--minutes", type=click.FloatRange(0, 24 * 60), default=30, show_default=True)
@click.option("--seed", type=int, help="Of the order of faults. By default, a new one.")
@click.option("--plant-loss", is_flag=True, help="Roll one store back, so that the soak must fail.")
def main(minutes, seed, plant_loss):
    if os.getpid() != 1:
        start_again_apart()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("batonmq.client").setLevel(logging.ERROR)  # Not each reconnection.
    seed = random.randrange(1_000_000) if seed is None else seed
    directory = Path(tempfile.mkdtemp(prefix="batonmq-soak-"))
    print(f"Soaking for {minutes:g} minutes with SEED={seed}, in {directory}", flush=True)
    try:
        with ExitStack() as cleanup:
            soak = Soak(directory, minutes * 60, cleanup)
            try:
                if plant_loss:
                    soak.plant_loss()
                soak.storm(seed)
                wrong = soak.settle_accounts()
            except Exception as error:
                wrong = [f"{type(error).__name__}: {error}"]
            if wrong:
                soak.cluster.keep_evidence(directory)
    except KeyboardInterrupt:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    if wrong:
        sys.exit("\n".join([*wrong, f"FAILED with SEED={seed}. The logs are in {directory}"]))
    shutil.rmtree(directory, ignore_errors=True)
    print("The ledgers and the audit balance.")


if __name__ == "__main__":
    main()
