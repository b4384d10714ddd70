"""Replicated groups, with their real processes killed, frozen, cut off and wiped."""

import random
import shutil
import signal
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from batonmq.cli.admin_client import AdminUnreachable
from batonmq.client import Client
from batonmq.wire.link.framing import MAGIC
from tests.support.brokers import HOST, batonmq, wait_until
from tests.support.certificates import Authority
from tests.support.databases import shared_database
from tests.support.etcd import shared_etcd
from tests.support.ledger import Ledger
from tests.support.proxy import Proxy
from tests.support.queues import drain, texts
from tests.support.replicas import (
    SECRET,
    add_replicas,
    destroy,
    replication_port,
    start_in_sync,
    store_of,
    wait_until_in_sync,
)
from tests.support.stompload import stompload
from tests.support.traffic import Traffic

LEASE = 2


def replicas(brokers, rules, names="ab", **options):
    ha = {"lease": f"{LEASE}s"}
    if rules in ("takeover", "continue"):
        return add_replicas(brokers, names, ha=ha, on_peer_loss=rules, **options)
    arbiter = shared_etcd() if rules == "etcd" else shared_database(rules)
    return add_replicas(brokers, names, ha=ha | {"lock": arbiter.new_url()}, **options)


def send(broker, *bodies):
    with Client(broker.url) as client:
        for body in bodies:
            client.send("orders", body)


def reason_of(broker):
    with suppress(AdminUnreachable):
        return broker.status()["reason"]
    return ""


def wait_for_reason(broker, text):
    wait_until(lambda: text in reason_of(broker), f"{broker.name} to say {text!r}")
    return broker.status()


def files_of(broker):
    return {path: path.read_bytes() for path in store_of(broker).rglob("*") if path.is_file()}


def promote(broker, *options, **streams):
    return batonmq("promote", "--admin", broker.settings["admin"], *options, **streams)


@pytest.mark.parametrize("rules", ["takeover", "etcd"])
def test_the_master_and_its_disk_are_destroyed_and_it_rejoins_empty(brokers, rules):
    master, standby = start_in_sync(replicas(brokers, rules))
    with Ledger(brokers.url, seconds=12, lag=500) as ledger:
        ledger.wait_for_traffic()
        destroy(master)
        standby.wait_for("master")
        master.start()
        master.wait_for("standby")
        destroy(standby)  # So all that follows rests on what the empty one copied.
        ledger.check()


@pytest.mark.parametrize("rules", ["postgresql", "mysql"])
def test_a_database_is_an_arbiter_too(brokers, rules):
    master, standby = start_in_sync(replicas(brokers, rules))
    with Traffic(brokers.url) as traffic:
        destroy(master)
        traffic.wait_for_more()
        master.start()
        wait_until_in_sync([master, standby])
        master.kill()
        traffic.wait_for_more()


@pytest.mark.parametrize("rules", ["takeover", "etcd"])
def test_a_copy_that_may_be_stale_waits_and_says_why(brokers, rules):
    a, b = start_in_sync(replicas(brokers, rules))
    send(a, "first")
    assert a.stop() == 0
    b.wait_for("master")
    send(b, "second")
    assert b.stop() == 0

    a.start()
    status = wait_for_reason(a, "may lack confirmed messages")
    assert (status["role"], status["ready"], status["lag"]) == ("standby", False, None)
    time.sleep(LEASE)
    assert a.status()["role"] == "standby"

    b.start()
    master, _ = wait_until_in_sync([a, b])
    assert texts(drain(master.url, "orders")) == ["first", "second"]


def is_confirmed(connection):
    connection.sendall(b"SEND\ndestination:/queue/orders\npersistent:true\nreceipt:1\n\ncut\0")
    with suppress(OSError):
        return b"RECEIPT" in connection.recv(1000)
    return False


def connect(broker):
    connection = socket.create_connection(broker.address("stomp"), timeout=30)
    connection.sendall(b"CONNECT\naccept-version:1.2\nhost:x\n\n\0")
    assert b"CONNECTED" in connection.recv(1000)
    return connection


@pytest.mark.parametrize("rules", ["takeover", "continue", "etcd"])
def test_with_the_link_cut_only_one_side_confirms(brokers, rules):
    members = replicas(brokers, rules)
    with ExitStack() as stack:
        proxies = [stack.enter_context(Proxy(replication_port(member))) for member in members]
        for member, proxy in zip(members, reversed(proxies), strict=True):
            member.configure(replication={"peers": [f"{HOST}:{proxy.port}"]})
        master, standby = start_in_sync(members)
        send(master, "before")
        connection = stack.enter_context(connect(master))
        for proxy in proxies:
            proxy.hold()

        if rules == "takeover":
            assert not is_confirmed(connection)
            standby.wait_for("master")
            serving, waiting, expected = standby, master, ["before", "during"]
        else:
            assert is_confirmed(connection)
            serving, waiting, expected = master, standby, ["before", "cut", "during"]
        send(serving, "during")
        wait_until(lambda: not waiting.status()["ready"], "the other side to know it is out")

        for proxy in proxies:
            proxy.release()
        assert wait_until_in_sync(members) == [serving, waiting]
        destroy(serving)
        serving.start()
        assert texts(drain(brokers.master().url, "orders")) == expected


@pytest.mark.timeout(600)
def test_twenty_stops_and_failbacks_under_load_lose_nothing(brokers):
    a, b = members = replicas(brokers, "takeover")
    a.configure(ha={"preferred": True})
    start_in_sync(members)
    chance = random.Random(8)
    with Traffic(brokers.url) as traffic:
        for number in range(20):
            wait_until(lambda: wait_until_in_sync(members)[0] is a, "the failback")
            traffic.wait_for_more(20)
            a.signal(signal.SIGTERM)
            victim = (None, a, b)[number % 3]
            if victim:
                time.sleep(chance.uniform(0, 0.03))
                victim.kill()
            assert a.wait() == 0 or victim is a
            for member in members:
                if not member.running:
                    member.start()
        wait_until(lambda: wait_until_in_sync(members)[0] is a, "the failback")


def test_continue_survives_the_standby_and_promote_states_the_loss(brokers):
    a, b = members = start_in_sync(replicas(brokers, "continue"))
    send(a, "both")
    assert batonmq("handover", "--admin", a.settings["admin"]).returncode == 0
    assert wait_until_in_sync(members) == [b, a]
    a.kill()
    send(b, "only on b")
    b.kill()

    a.start()
    wait_for_reason(a, "batonmq promote")
    declined = promote(a, input="n\n")
    assert declined.returncode == 1 and "will be lost" in declined.stderr
    assert "holds 1 messages" in declined.stderr and a.status()["role"] == "standby"
    assert promote(a, "--yes").returncode == 0
    send(a, "after")

    b.start()
    assert wait_until_in_sync(members) == [a, b]
    kept = b"".join(path.read_bytes() for path in store_of(b).glob("diverged/*/*.seg"))
    assert b"only on b" in kept
    assert a.stop() == 0
    b.wait_for("master")
    assert texts(drain(b.url, "orders")) == ["both", "after"]


def test_a_frozen_standby_leaves_the_set_and_returns_by_itself(brokers):
    master, standby, other = members = start_in_sync(replicas(brokers, "etcd", "abc", min_copies=2))
    epoch = master.status()["epoch"]
    with Traffic(brokers.url) as traffic:
        standby.freeze()
        traffic.wait_for_more()
        assert master.status()["replication"]["in_sync"] == sorted([master.name, other.name])
        standby.thaw()
        wait_until_in_sync(members)
        assert master.status()["epoch"] == epoch
        destroy(master)
        traffic.wait_for_more()


def test_wait_for_standby_holds_only_the_first_start(brokers):
    a, b = members = replicas(brokers, "etcd", wait_for_standby=True)
    a.start()
    wait_for_reason(a, "wait_for_standby")
    b.start()
    master, standby = wait_until_in_sync(members)
    standby.kill()
    send(master, "alone")


def test_a_lone_store_gains_a_standby_with_no_listeners_and_its_copy_runs_alone(brokers):
    a, b = members = replicas(brokers, "takeover")
    a.configure(replication={"peers": []})
    del b.settings["replication"]["listen"]
    b.configure(listen=[])
    alone = brokers.start("alone", store={"url": str(store_of(a)), "limit": "40MB"})
    send(alone, "old")
    stompload(alone.ports["stomp"], count=30_000, size=1024, window=200, idle=60)
    stompload(alone.ports["stomp"], count=5000, size=1024, window=200, produce_only=True)
    held = alone.status()["messages"]
    assert alone.stop() == 0

    assert start_in_sync(members) == [a, b]
    destroy(a)
    b.wait_for("master")
    a.start()
    wait_until(lambda: wait_until_in_sync(members) == [a, b], "the role to come back")
    assert a.status()["messages"] == held

    assert batonmq("journal", "verify", store_of(b)).returncode == 0
    assert (b.stop(), a.stop()) == (0, 0)
    alone.configure(store={"url": str(store_of(b))})
    alone.start()
    alone.wait_for("master")
    assert alone.status()["messages"] == held and texts(drain(alone.url, "orders")) == ["old"]


def test_tls_refuses_a_strange_authority_and_takes_renewed_certificates(brokers, tmp_path):
    ours, strange = Authority(tmp_path / "ours"), Authority(tmp_path / "strange")
    members = replicas(brokers, "takeover", tls=True, settings={"tls": ours.settings})
    master, standby = start_in_sync(members)
    send(master, "private")
    master.kill()
    standby.wait_for("master")
    assert texts(drain(standby.url, "orders")) == ["private"]
    master.configure(tls=strange.settings)
    master.start()
    wait_for_reason(master, "TLS failed")

    master.kill()
    renewed = Authority(tmp_path / "ours")
    standby.signal(signal.SIGHUP)
    master.configure(tls=renewed.settings)
    master.start()
    wait_until_in_sync(members)


def test_strangers_are_refused_by_name_and_no_store_is_changed(brokers):
    master, standby = start_in_sync(replicas(brokers, "takeover"))
    send(master, "ours")
    assert standby.stop() == 0
    send(master, "also ours")

    def refusal(text):
        before = files_of(standby)
        standby.start()
        wait_until(lambda: text in reason_of(standby) or not standby.running, text)
        standby.kill()
        assert text in standby.log() and files_of(standby) == before

    standby.configure(replication={"secret": "somebody else's secret"})
    refusal("wrong secret")
    master.wait_for_log("wrong secret")
    standby.configure(replication={"secret": SECRET, "on_peer_loss": "continue"})
    refusal("give both the same ha.lock or replication.on_peer_loss")
    standby.configure(replication={"on_peer_loss": "takeover"})

    other, spare = start_in_sync(replicas(brokers, "takeover", "xy"))
    assert (spare.stop(), other.stop()) == (0, 0)
    shutil.rmtree(store_of(standby))
    shutil.copytree(store_of(other), store_of(standby))
    refusal("belongs to another group")

    with socket.create_connection((HOST, replication_port(master))) as newer:
        newer.sendall(MAGIC + bytes([99]))
        assert b"link version 99" in newer.makefile("rb").read()
    assert texts(drain(master.url, "orders")) == ["ours", "also ours"]
    assert SECRET not in brokers.logs() + str(master.status())


def test_a_copied_store_is_refused_and_its_broker_ends(brokers):
    master, standby = start_in_sync(replicas(brokers, "takeover"))
    send(master, "once")
    assert standby.stop() == 0
    send(master, "twice")
    shutil.rmtree(store_of(standby))
    shutil.copytree(store_of(master), store_of(standby))
    before = files_of(standby)
    standby.start()
    assert standby.wait() == 1 and "have the same store id" in standby.log()
    assert files_of(standby) == before
    assert texts(drain(master.url, "orders")) == ["once", "twice"]


def test_a_store_that_another_broker_is_using_is_refused(brokers):
    a, _ = replicas(brokers, "takeover")
    alone = brokers.start("alone", store={"url": str(store_of(a))})
    a.start()
    assert a.wait() == 1 and "another broker is using the store" in a.log()
    send(alone, "undisturbed")
    assert not (store_of(a) / "replica.state").exists()
