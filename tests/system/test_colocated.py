"""`batonmq run` with several files, and the instances that `batonmq create` writes for it."""

import os
import re
import signal
import subprocess
import tomllib
from contextlib import contextmanager, suppress

import pytest

from batonmq.cli.processes import COMMAND
from batonmq.client import Client
from tests.support.brokers import batonmq, wait_until
from tests.support.queues import drain, texts
from tests.support.replicas import add_replicas, wait_until_in_sync


class Host:
    def __init__(self, members, log_path):
        self._log_path = log_path
        with log_path.open("wb") as log:
            paths = [member.config_path for member in members]
            self.process = subprocess.Popen([*COMMAND, "run", *paths], stderr=log)

    def log(self):
        return self._log_path.read_text()

    def pids(self, name=r"\S+"):
        return [int(pid) for pid in re.findall(rf"{name} runs as process (\d+)", self.log())]


@contextmanager
def host(members, log_path):
    running = Host(members, log_path)
    try:
        yield running
    finally:
        running.process.kill()
        running.process.wait()
        print(running.log())


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{pid}/stat") as status:
        return status.read().rpartition(")")[2].split()[0] == "Z"
    return True


def test_two_hosts_each_carry_one_master_and_the_other_groups_standby(brokers, tmp_path):
    a1, a2 = orders = add_replicas(brokers, ["a1", "a2"], on_peer_loss="takeover")
    b1, b2 = billing = add_replicas(brokers, ["b1", "b2"], on_peer_loss="takeover")
    for member in (a1, b2):
        member.configure(ha={"preferred": True})
    with host([a1, b1], tmp_path / "1.log") as one, host([a2, b2], tmp_path / "2.log") as two:
        assert wait_until_in_sync(orders) == [a1, a2] and wait_until_in_sync(billing) == [b2, b1]
        with Client(a1.url) as client:
            client.send("orders", "kept")
        assert "[a1] " in one.log()

        os.kill(one.pids("a1")[0], signal.SIGKILL)
        wait_until(lambda: len(one.pids("a1")) == 2, "the restart")
        wait_until(lambda: wait_until_in_sync(orders) == [a1, a2], "the failback")
        assert len(one.pids("b1")) == 1

        one.process.kill()
        wait_until(lambda: all(map(has_ended, one.pids())), "the orphans to stop")
        wait_until(lambda: a2.is_ready_as("master"), "the takeover")
        assert texts(drain(a2.url, "orders")) == ["kept"] and b2.is_ready_as("master")

        two.process.terminate()
        assert two.process.wait(60) == 0 and all(map(has_ended, two.pids()))
        assert "Traceback" not in one.log() + two.log()


@pytest.mark.parametrize("clash", ["admin", "store"])
def test_brokers_that_would_collide_are_refused_before_any_starts(brokers, clash):
    a, b = add_replicas(brokers, on_peer_loss="takeover")
    shared = {"admin": a.settings["admin"], "store": {"url": str(a.directory / "data")}}
    b.configure(**{clash: shared[clash]})
    result = batonmq("run", a.config_path, b.config_path)
    assert result.returncode == 1 and str(a.config_path) in result.stderr
    assert not (a.directory / "data").exists()


def test_create_writes_the_files_of_two_colocated_hosts(tmp_path):
    files = {}
    for number, offset, peer in ((1, 0, 62618), (2, 1000, 61618)):
        result = batonmq(
            *("create", tmp_path / f"host{number}", "--colocated", number, "--port-offset", offset),
            *("--replicate-with", f"127.0.0.1:{peer}", "--on-peer-loss", "takeover"),
        )
        assert result.returncode == 0, result.stderr
        for group in (1, 2):
            path = tmp_path / f"host{number}" / f"group{group}" / "batonmq.toml"
            assert str(path) in result.stdout
            files[number, group] = tomllib.loads(path.read_text())
    for (number, group), file in files.items():
        assert file["ha"]["preferred"] == (number == group)
        assert file["replication"]["peers"] == [files[3 - number, group]["replication"]["listen"]]
    assert batonmq("check", path, "-D", "BATONMQ_SECRET=long enough to be a secret").returncode == 0


def test_create_wants_one_answer_to_the_loss_of_a_peer(tmp_path):
    result = batonmq("create", tmp_path / "a", "--replicate-with", "127.0.0.1:61718")
    assert result.returncode == 1 and "--on-peer-loss" in result.stderr
    assert not (tmp_path / "a").exists()
