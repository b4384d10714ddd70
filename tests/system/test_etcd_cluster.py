"""A replicated pair whose arbiter is three members of etcd, and loses its leader."""

import signal

import pytest

from batonmq.client import Client
from tests.support.brokers import wait_until
from tests.support.etcd import EtcdCluster
from tests.support.queues import drain, texts
from tests.support.replicas import add_replicas, start_in_sync

LEASE = 6


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_master_outlasts_etcds_leader_and_is_replaced_without_it(brokers, fault):
    with EtcdCluster() as etcd:
        leader = etcd.leader()
        ha = {"lock": etcd.url(first=leader), "lease": f"{LEASE}s"}
        master, standby = start_in_sync(add_replicas(brokers, ha=ha))
        epoch = master.status()["epoch"]
        survivor = next(member for member in etcd.members if member is not leader)
        with Client(master.url) as client:  # It would not come back after a takeover.
            client.send("orders", "before")
            leader.signal(fault)
            witness = wait_until(lambda: survivor.grant_lease(LEASE), "a new leader")
            wait_until(lambda: survivor.has_expired(witness), "a whole lease under it")
            client.send("orders", "after")
        assert (master.status()["role"], master.status()["epoch"]) == ("master", epoch)

        master.kill()
        standby.wait_for("master")
        assert texts(drain(standby.url, "orders")) == ["before", "after"]
