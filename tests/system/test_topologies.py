"""Five ways in which ActiveMQ is deployed, each started from its XML."""

import socket
import threading
from contextlib import contextmanager

import pytest

from batonmq.cli.admin_client import AdminUnreachable
from batonmq.client import Client
from tests.support.brokers import HOST, batonmq, wait_until
from tests.support.databases import PASSWORD, shared_database
from tests.support.netns import own_network
from tests.support.queues import drain, take, texts
from tests.support.topologies import Topology


def send(url, label, count=20):
    bodies = [f"{label} {number}" for number in range(count)]
    with Client(url) as client:
        for body in bodies:
            client.send("orders", body)
    return bodies


def receive(url, count):
    with Client(url) as client, client.subscribe("orders") as subscription:
        messages = take(subscription, count)
        for message in messages:
            assert client.ack(message, wait=True)
    return texts(messages)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def test_a_shared_kahadb_pair_serves_only_from_the_lock_holder(brokers):
    topology = Topology(brokers, "shared-kahadb-pair")
    ports = topology.ports
    a = topology.broker("broker-a", admin_port=ports[8161]).start("master")
    b = topology.broker("broker-b", admin_port=ports[8171]).start("standby")
    of_a = [61616, 5672, 61613, 1883, 61614]
    assert a.status()["name"] == b.status()["name"] == "localhost"
    assert all(is_open(ports[port]) and not is_open(ports[port + 10]) for port in of_a)

    sent = send(topology.url(61616), "before")
    assert a.stop() == 0
    b.wait_for("master")
    a.start("standby")

    assert all(is_open(ports[port + 10]) and not is_open(ports[port]) for port in of_a)
    assert texts(drain(topology.url(61626), "orders")) == sent
    assert " ERROR " not in a.log() + b.log()


def test_replicated_pairs_find_each_other_and_a_slave_drains_its_dead_master(brokers):
    with own_network():
        topology = Topology(brokers, "replicated-pairs-multicast-network")
        master, slave, other, other_slave = (
            topology.broker(f"pair{pair}-{half}") for pair in (1, 2) for half in ("master", "slave")
        )
        here, there = topology.url(61616), topology.url(61626)
        for broker in (master, other, other_slave):
            broker.start()
        other.wait_for("master")
        wait_until(lambda: "waits for" in (status_of(master) or {}).get("reason", ""), "a wait")
        assert not is_open(topology.ports[61616])
        slave.start("standby")
        master.wait_for("master")

        sent = send(here, "crash")
        master.kill()
        assert receive(there, len(sent)) == sent

        master.start("master")
        slave.wait_for("standby")
        sent = send(here, "clean stop")
        assert master.stop() == 0
        assert receive(there, len(sent)) == sent
        assert drain(there, "orders") == []


def status_of(broker):
    try:
        return broker.status()
    except AdminUnreachable:
        return None


@contextmanager
def never_two_masters(a, b):
    """A master seen before and after the other one was seen as master overlapped with it."""
    done, overlaps = threading.Event(), []

    def watch():
        while not done.wait(0.02):
            first, other, again = (status_of(broker) or {} for broker in (a, b, a))
            roles = {status.get("role") for status in (first, other, again)}
            if roles == {"master"} and first["epoch"] == again["epoch"]:
                overlaps.append((first, other))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert overlaps == []


def test_a_jdbc_pair_has_one_master_through_a_database_restart(brokers):
    database = shared_database("mysql")
    prefix = database.new_url().partition("?")[2]
    login = {
        "/activemq?": f"/broker?{prefix}&amp;",
        'value="activemq"': 'value="broker"',
        'value="example"': f'value="{PASSWORD}"',
    }
    topology = Topology(brokers, "jdbc-lease-pair", {3306: database.port}, login)
    a = topology.broker("broker-a").start("master")
    b = topology.broker("broker-b").start("standby")
    for broker, answer in ((a, "Slave = false"), (b, "Slave = true")):
        question = "query", "--objname", "Type=Broker", "--view", "Slave"
        assert answer in batonmq(*question, "--admin", broker.address).stdout
    url = topology.url(61616, 61626)
    sent = send(url, "before")

    with never_two_masters(a, b):
        database.stop()
        database.start()
        sent += send(url, "after")
        assert texts(drain(url, "orders")) == sent

    assert sorted(broker.status()["role"] for broker in (a, b)) == ["master", "standby"]


def test_an_artemis_slave_takes_over_and_gives_the_role_back(brokers):
    topology = Topology(brokers, "artemis-shared-store-failback")
    master = topology.broker("master", "master/etc").start("master")
    slave = topology.broker("slave", "slave/etc").start("standby")
    sent = send(topology.url(61616), "to the master")

    assert master.stop() == 0
    slave.wait_for("master")
    assert receive(topology.url(61617), len(sent)) == sent
    sent = send(topology.url(61617), "to the slave")

    master.start("master")
    slave.wait_for("standby")
    assert texts(drain(topology.url(61616), "orders")) == sent
    assert "does not offer Artemis's Core" in master.log()
    with socket.create_connection((HOST, topology.ports[61616])) as core_client:
        core_client.sendall(b"ARTEMIS")
        assert b"use OpenWire or AMQP" in core_client.recv(1000)
        wait_until(lambda: "it speaks Artemis Core" in master.log(), "the reason in the log")


AS_FAILOVER = {
    "masterslave:(": "static:failover:(",
    ':61627)"': ':61627)?randomize=false&amp;maxReconnectAttempts=0"',
}


@pytest.mark.parametrize("spelling", [{}, AS_FAILOVER], ids=["masterslave", "static-failover"])
def test_a_bridge_between_pairs_is_rebuilt_after_a_crash_on_either_side(brokers, spelling):
    topology = Topology(brokers, "bridged-shared-store-pairs", replacements=spelling)
    masters = [topology.broker(f"pair{pair}-a").start() for pair in (1, 2)]
    for master in masters:
        master.wait_for("master")
    for standby in [topology.broker(f"pair{pair}-b").start() for pair in (1, 2)]:
        standby.wait_for("standby")
    sending, receiving = topology.url(61616, 61617), topology.url(61626, 61627)
    sent = send(sending, "first")
    assert receive(receiving, len(sent)) == sent

    for master in masters:
        sent = send(sending, f"before {master.name} dies")
        master.kill()
        sent += send(sending, f"after {master.name} dies")
        assert receive(receiving, len(sent)) == sent

    assert drain(receiving, "orders") == []
