"""Groups on a shared directory, with their real processes killed, frozen and stopped."""

import random
import shutil
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest
from stompwire import Client as PlainStomp

from batonmq.cli.admin_client import AdminUnreachable
from batonmq.client import Client
from tests.support.brokers import HOST, batonmq, wait_until
from tests.support.proxy import Proxy
from tests.support.queues import depth, drain, take, texts
from tests.support.stompload import Stompload, stompload
from tests.support.traffic import Traffic


def accepts_clients(broker):
    with suppress(ConnectionRefusedError), socket.create_connection(broker.address()):
        return True
    return False


def probe(broker, route):
    with suppress(AdminUnreachable):
        return broker.admin.request("GET", f"/health/{route}")[0]
    return None


class Ledger:
    """tools/stompload.c sending to one master until it goes, and checking afterwards."""

    def __init__(self, master, queue):
        self._options = {
            "destination": f"/queue/{queue}.",
            "ledger": master.directory / f"{queue}.ledger",
            "idle": 90,
        }
        self._queue = f"{queue}.0"
        self._run = Stompload(
            master.ports["stomp"],
            produce_only=True,
            producers=4,
            window=32,
            seconds=120,
            **self._options,
        )
        wait_until(lambda: depth(master, self._queue) > 500, "the load to build up")

    def check(self, master):
        sent = self._run.report()
        assert sent["confirmed"] > 0 and sent["error"], "the load should have been cut short"
        got = stompload(master.ports["stomp"], consume_only=True, **self._options)
        assert (got["lost"], got["duplicates"], got["corrupt"], got["foreign"]) == (0, 0, 0, 0)
        assert got["received"] >= sent["confirmed"]


@pytest.mark.timeout(600)
def test_twenty_kills_under_load_lose_and_double_nothing(brokers):
    master, standby = brokers.pair(ha={"lease": "30s"})
    ledgers = []
    for kill in range(20):
        ledgers.append(Ledger(master, f"load{kill}"))
        master.kill()
        master, standby = standby, master
        master.wait_for("master")
        standby.start()
        standby.wait_for("standby")
    assert master.status()["epoch"] == 21
    for ledger in ledgers:
        ledger.check(master)


def test_a_frozen_master_is_replaced_and_thaws_into_a_standby(brokers):
    old, new = brokers.pair(ha={"lease": "2s"})
    ledger = Ledger(old, "load")
    old.freeze()
    new.wait_for("master")
    old.thaw()
    old.wait_for("standby")
    assert not accepts_clients(old)
    new.kill()  # What it discarded and read afresh must be fit to serve.
    old.wait_for("master")
    ledger.check(old)


def test_a_master_whose_lock_file_was_replaced_confirms_nothing_more(brokers):
    """As after a lost NFS mount: the lock is gone, but its lease has hardly begun."""
    old, new = brokers.pair(ha={"lease": "20s"})
    ledger = Ledger(old, "load")
    stale = PlainStomp(old.address("stomp"))
    stale.handshake()
    old.freeze()
    for lock in brokers.store.rglob("*.lock"):
        shutil.copy(lock, brokers.directory / "copy").replace(lock)
    new.wait_for("master")
    stale.write("SEND", body="stale", destination="/queue/late", persistent="true", receipt="1")
    old.thaw()
    stale.assert_closed()
    old.wait_for("standby")
    ledger.check(new)
    assert drain(new.url, "late") == []


def test_a_starting_standby_changes_nothing_in_the_store(brokers):
    master = brokers.start(memory_limit="1MB", ha={"lease": "10m"})
    load = {"ledger": brokers.directory / "ledger", "idle": 90}
    stompload(master.ports["stomp"], produce_only=True, count=10_000, window=200, **load)
    with Client(master.url) as client:
        for _ in range(30):
            client.send("spilled", bytes(100_000), persistent=False)
    standby = brokers.start("b", role="standby")
    master.freeze()  # From here on, any change is the standby's.

    def files():
        facts = {path: path.stat() for path in brokers.store.rglob("*")}
        return {path: (s.st_ino, s.st_size, s.st_mtime_ns) for path, s in facts.items()}

    before = files()
    for end in (standby.kill, standby.stop, standby.kill):
        end()
        standby.start()
        wait_until(lambda: probe(standby, "live") == 200 and depth(standby, "load.0") == 10_000)
    assert files() == before
    master.thaw()
    assert stompload(master.ports["stomp"], consume_only=True, **load)["received"] == 10_000
    assert len(drain(master.url, "spilled")) == 30


@pytest.mark.timeout(600)
def test_planned_stops_and_failbacks_under_load_lose_nothing(brokers):
    chance = random.Random(8)
    home = brokers.start("home", ha={"preferred": True, "lease": "10s"})
    away = brokers.start("away", role="standby", ha={"lease": "10s"})
    with Traffic(brokers.url) as traffic:
        for _ in range(10):  # Each round is a stop and a failback.
            home.signal(signal.SIGTERM)
            victim = chance.choice([None, None, home, away])
            if victim:
                time.sleep(chance.uniform(0, 0.02))  # Somewhere in the handover.
                victim.kill()
            assert home.wait() == 0 or victim is home
            if victim is away:
                away.start()
            away.wait_for("master")
            traffic.wait_for_more()
            home.start()
            home.wait_for("master")
            away.wait_for("standby")
            traffic.wait_for_more()


def test_a_takeover_replays_none_of_the_backlog(brokers):
    def bytes_read(broker):
        return int(Path(f"/proc/{broker.pid}/io").read_text().split()[1])

    master, standby = brokers.pair(ha={"lease": "30s"})
    count, size = 30_000, 2048
    stompload(master.ports["stomp"], produce_only=True, count=count, size=size, window=500, idle=90)
    wait_until(lambda: depth(standby, "load.0") == count, "the standby to apply the backlog")
    before = bytes_read(standby)
    assert before > count * size
    master.kill()
    with Client(brokers.url) as client:
        client.send("first", "confirm")
    assert bytes_read(standby) - before < count * size / 10
    assert depth(standby, "load.0") == count
    assert standby.status()["replayed_at_takeover"] < 10


def test_probes_lead_a_load_balancer_to_the_master(brokers):
    first, second = brokers.pair()
    routes = ("live", "ready", "master")
    assert [probe(first, route) for route in routes] == [200, 200, 200]
    assert [probe(second, route) for route in routes] == [200, 200, 503]
    assert not accepts_clients(second)

    def behind(balancer):
        def healthy():
            assert [probe(broker, "live") for broker in (first, second)] == [200, 200]
            return next((b for b in (first, second) if probe(b, "master") == 200), None)

        balancer.target = wait_until(healthy).address("stomp")
        client = PlainStomp((HOST, balancer.port))
        client.handshake()
        return client

    with Proxy(first.port) as balancer:
        client = behind(balancer)
        client.send("/queue/orders", "kept", persistent="true")
        handover = batonmq("handover", "--admin", first.admin.address)
        assert handover.returncode == 0, handover.stderr
        client.assert_closed()
        client = behind(balancer)
        client.subscribe("/queue/orders")
        assert client.message().text == "kept"
    first.wait_for("standby")
    assert [probe(first, route) for route in routes] == [200, 200, 503]
    assert not accepts_clients(first)


def test_a_master_that_does_not_allow_failback_keeps_its_role(brokers):
    master = brokers.start("a", ha={"allow_failback": False, "lease": "2s"})
    preferred = brokers.start("b", role="standby", ha={"preferred": True, "lease": "2s"})
    time.sleep(2)  # Six renewals, at each of which it would have given way.
    assert (master.status()["role"], master.status()["epoch"]) == ("master", 1)
    master.kill()
    preferred.wait_for("master")


def test_without_failover_on_shutdown_the_standby_waits_for_its_master(brokers):
    master, standby = brokers.pair(ha={"failover_on_shutdown": False, "lease": "2s"})
    assert master.stop() == 0
    time.sleep(2.5)  # Longer than the lease.
    assert standby.status()["role"] == "standby"
    master.start()
    master.wait_for("master")
    standby.wait_for("standby")
    master.kill()
    standby.wait_for("master")


def test_promote_overrides_a_master_that_asked_to_be_waited_for(brokers):
    master, standby = brokers.pair(ha={"failover_on_shutdown": False})
    master.stop()
    command = ("promote", "--admin", standby.admin.address)
    declined = batonmq(*command, input="n\n")
    assert (declined.returncode, standby.status()["role"]) == (1, "standby")
    assert "will be lost" in declined.stderr
    assert batonmq(*command, "--yes").returncode == 0
    standby.wait_for("master")


def test_three_brokers_survive_two_deaths(brokers):
    brokers.pair(ha={"lease": "10s"})
    brokers.start("c", role="standby", ha={"lease": "10s"})
    with Traffic(brokers.url) as traffic:
        for epoch in (2, 3):
            brokers.master().kill()
            traffic.wait_for_more()
            master = brokers.master()
            assert master.status()["epoch"] == epoch
            assert [b for b in brokers.members if accepts_clients(b)] == [master]


def test_a_store_that_vanishes_is_waited_for_and_never_made_anew(brokers):
    pair = brokers.pair(ha={"lease": "1s"})
    away = brokers.directory / "unmounted"

    def is_waiting_for_the_store(broker):
        status = broker.status()
        return not status["ready"] and str(brokers.store) in status["reason"]

    with Client(brokers.url) as client:
        client.send("orders", "before")
        brokers.store.rename(away)
        brokers.store.mkdir()  # The bare mount point.
        wait_until(lambda: all(map(is_waiting_for_the_store, pair)), "both to say why they wait")
        brokers.store.rmdir()  # Fails unless it is still empty.
        away.rename(brokers.store)
        client.send("orders", "after")
        assert texts(take(client.subscribe("orders"), 2)) == ["before", "after"]
