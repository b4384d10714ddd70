"""A streaming query from one group to the other, and the audit of both."""

import json
import os
import subprocess
import time

import tomlkit

from batonmq.cli.processes import COMMAND
from batonmq.spark.session import SHORT_RUN
from tests.support.brokers import batonmq

AUDIT_PATIENCE = 1200
# Spark's own time-out for starting a process, which a busy machine can miss.
STARVED = "Python worker failed to connect back"
LIGHT = [f"--conf={name}={value}" for name, value in SHORT_RUN.items()]
# Killing this command kills the JVM and its workers with it.
AS_ONE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Query:
    def __init__(self, directory, source, source_queue, target, target_queue):
        self._directory = directory
        self.starved = 0
        directory.mkdir()
        pipeline = {
            "name": "soak",
            "every": "10s",
            "source": {"url": source.url, "destinations": [source_queue]},
            "transform": {"sql": "SELECT value FROM messages"},
            "sink": {"url": target.url, "destination": target_queue},
        }
        (directory / "pipeline.toml").write_text(tomlkit.dumps(pipeline))
        self.start()

    def start(self):
        self.started = time.time()
        command = [*AS_ONE, *COMMAND, "pipeline", "run", self._directory / "pipeline.toml"]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*command, "--master=local[1]", *LIGHT],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"TMPDIR": str(self._directory)},
            )

    def check_alive(self):
        if self._process.poll() is not None:
            last_words = (self._directory / "log").read_text().strip().rpartition("\n")[2]
            assert STARVED in last_words, f"the query ended: {last_words}"
            self.starved += 1
            self.start()

    def kill(self):
        self._process.kill()
        self._process.wait()


def audit(pairs):
    """The audit's report, and what is wrong with it."""
    files = [pair.members[0].config_path for pair in pairs]
    for _ in range(3):
        done = batonmq("pipeline", "audit", *files, "--json", *LIGHT, timeout=AUDIT_PATIENCE)
        if STARVED not in done.stderr:
            break
    assert done.stdout, f"the audit failed: {done.stderr}"
    report = json.loads(done.stdout)
    faults = [f"{report[kind]} {kind}" for kind in ("lost", "doubled", "waiting") if report[kind]]
    return report, [*faults, *report["faults"][:5], *report["limits"]]
