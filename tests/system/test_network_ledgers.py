"""Two bridged groups under the Java client, each master killed in turn, and then Spark's audit."""

import json

from tests.support.ledger import Ledger
from tests.support.netns import own_network
from tests.support.networks import MULTICAST, Groups, wait_until_empty
from tests.support.replicas import add_replicas, start_in_sync, wait_until_in_sync
from tests.support.spark import ON_SPARK, pipeline_command

pytestmark = ON_SPARK


def archived(group):
    return {"store": {"archive": str(group.directory / "archive")}}


def kill_each_master_in_turn(near, far, settle):
    """Returns the ledger's report, and the configuration of each group's last master."""
    with Ledger(near.url, far.url, seconds=25) as ledger:
        for group in (far, near):
            ledger.wait_for_traffic()
            master = group.master()
            master.kill()
            group.master()
            master.start()
            settle(group, master)
        report = ledger.check()
    masters = [group.master() for group in (near, far)]
    for master in masters:
        wait_until_empty(master)
        master.stop()
    return report, [master.config_path for master in masters]


def check_audit(report, configs):
    result = pipeline_command("audit", *configs, "--json")
    audit = json.loads(result.output)
    assert (result.exit_code, audit["faults"], audit["limits"]) == (0, [], [])
    assert audit["hand_overs"] >= report["confirmed"] > 500


def test_two_pairs_joined_by_masterslave(tmp_path):
    with Groups(tmp_path) as groups:
        near, far = groups.new(), groups.new()
        far.pair(**archived(far))
        long_form = f"static:{far.url}&maxReconnectAttempts=0"
        near.pair(network=[{"uri": long_form}], **archived(near))
        outcome = kill_each_master_in_turn(near, far, lambda _, old: old.wait_for("standby"))
    check_audit(*outcome)


def test_two_replicated_pairs_found_by_multicast(tmp_path):
    with own_network(), Groups(tmp_path) as groups:
        near, far = groups.new(), groups.new()
        for group in (near, far):
            settings = {
                "listen": [f"tcp?discoveryUri={MULTICAST}"],
                "network": [{"uri": MULTICAST, "duplex": True}],
            }
            members = add_replicas(group, settings=settings, on_peer_loss="takeover")
            for member in members:
                member.configure(store={"archive": "archive"})
            start_in_sync(members)
        outcome = kill_each_master_in_turn(near, far, lambda g, _: wait_until_in_sync(g.members))
    check_audit(*outcome)
