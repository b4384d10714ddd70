"""`batonmq drill`, on real groups."""

import json
import subprocess
from contextlib import contextmanager

from batonmq.cli.admin_client import AdminClient
from batonmq.cli.processes import COMMAND
from tests.support.brokers import HOST, PATIENCE, Group, batonmq


def admin_of(broker):
    return "--admin", f"{HOST}:{broker.admin_port}"


def destinations(broker):
    return broker.admin.call("GET", "/api/v1/status")["destinations"]


@contextmanager
def watching(url, *options):
    """Enters once the drill has asked for the fault."""
    command = [*COMMAND, "drill", "--url", url, "--watch", "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert "Cause the fault now" in process.stderr.readline()
            yield process
        finally:
            process.kill()


def outcome(process):
    output, errors = process.communicate(timeout=2 * PATIENCE)
    assert output, errors
    return process.returncode, json.loads(output)


def test_it_hands_over_through_any_member_and_leaves_nothing_behind(brokers):
    a, b = brokers.pair(users=[{"name": "root", "password": "s3cret", "groups": ["admins"]}])
    login = "--user", "root", "--password", "s3cret"
    result = batonmq("drill", "--url", brokers.url, *admin_of(b), *login, "--json")
    b.admin = AdminClient(b.admin.address, "root", "s3cret")
    assert result.returncode == 0, result
    report = json.loads(result.stdout)
    assert report["brokers"] == [f"{HOST}:{a.port}", f"{HOST}:{b.port}"]
    assert report["passed"] and report["received"] == report["confirmed"] >= 400
    assert (report["lost"], report["doubled"], report["reordered"]) == (0, 0, 0)
    assert brokers.master() is b and destinations(b) == []


def test_it_measures_the_outage_of_a_frozen_master(brokers):
    a, b = brokers.pair(ha={"lease": "2s"})
    with watching(brokers.url) as process:
        a.freeze()
        status, report = outcome(process)
    assert status == 0 and report["passed"] and report["outage_seconds"] > 1
    assert destinations(b) == []


def test_it_reports_the_loss_when_the_two_brokers_share_no_store(brokers, tmp_path):
    a = brokers.start("a")
    brokers.start("b", store={"url": str(tmp_path / "another")})
    with watching(brokers.url) as process:
        a.kill()
        status, report = outcome(process)
    assert status == 1 and not report["passed"]
    assert report["lost"] == report["confirmed"] - report["received"] > 50


def test_it_does_not_pass_without_a_fault_or_a_new_master(brokers):
    a = brokers.start()
    with watching(brokers.url, "--timeout", "6") as process:
        a.kill()
        status, report = outcome(process)
    assert status == 1 and not report["passed"] and "no new master" in report["unfinished"]
    assert report["lost"] is None and report["outage_seconds"] > 5 and report["left_behind"]


def test_an_interrupted_drill_removes_its_queue(broker, brokers):
    with watching(brokers.url) as process:
        assert len(destinations(broker)) == 1
        process.terminate()
        assert process.wait(PATIENCE) == 130
    assert destinations(broker) == []


def test_it_refuses_what_cannot_work_and_disturbs_no_other_group(broker, brokers, tmp_path):
    def refusal(url, admin):
        result = batonmq("drill", "--url", url, *admin_of(admin))
        assert result.returncode == 1 and destinations(broker) == [], result
        return result.stderr

    assert "failover:" in refusal(broker.url, broker)
    assert "no standby" in refusal(brokers.url, broker)
    with Group(tmp_path / "other") as other:
        master, _ = other.pair()
        assert "is not the master that --url reaches" in refusal(brokers.url, master)
        assert other.master() is master
