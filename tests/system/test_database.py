"""Groups on PostgreSQL and MariaDB, while the database, the network and the brokers fail."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from batonmq.client import BatonError, Client
from tests.support.brokers import HOST, PATIENCE, batonmq, wait_until
from tests.support.databases import ENGINES, prefix_of, shared_database
from tests.support.etcd import shared_etcd
from tests.support.ledger import Ledger
from tests.support.proxy import Proxy
from tests.support.queues import drain, texts

# No outage of a test outlasts it, however busy the machine.
LONG_LEASE = {"lease": "10m", "renew_every": "500ms"}
SHORT_LEASE = {"lease": "1500ms"}


@pytest.fixture(params=ENGINES)
def database(request):
    return shared_database(request.param)


@pytest.fixture
def store(database):
    return {"url": database.new_url()}


@pytest.fixture
def proxy(database):
    with Proxy(database.port) as proxy:
        yield proxy


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def send(broker, *bodies, queue="orders"):
    with Client(broker.url) as client:
        for body in bodies:
            client.send(queue, body)


def received(broker, queue="orders"):
    return texts(drain(broker.url, queue))


def roles(*members):
    return [member.status()["role"] for member in members]


def test_short_outages_and_lost_replies_cost_no_message_and_no_client(
    brokers, database, store, proxy, background
):
    a = brokers.start("a", store={"url": database.through(proxy, store["url"])}, ha=LONG_LEASE)
    b = brokers.start("b", role="standby", store=store, ha=LONG_LEASE)
    with Ledger(brokers.url, seconds=4) as ledger, Client(a.url, heartbeat=0) as client:
        lost = proxy.lose_reply_to(b"in doubt")
        client.send("orders", "in doubt")
        assert lost.is_set()
        for name, halt in [("restart", database.stop), ("crash", database.crash)]:
            halt()
            held = background(client.send, "orders", name)
            wait_until(lambda: "is unavailable" in (a.status()["store"]["trouble"] or ""))
            wait_until(lambda: "is unavailable" in b.status()["reason"])
            assert not held.done()
            database.start()
            held.result(PATIENCE)
            b.wait_for("standby")
        assert ledger.check()["unconfirmed"] == 0
    assert (roles(a, b), a.status()["epoch"]) == (["master", "standby"], 1)
    assert received(a) == ["in doubt", "restart", "crash"]


def test_after_a_long_outage_the_group_elects_one_master(brokers, database, store):
    a, b = brokers.pair(store=store, ha=SHORT_LEASE)
    with Ledger(brokers.url, seconds=5) as ledger:
        database.crash()
        wait_until(lambda: roles(a, b) == ["standby"] * 2, "the master to step down")
        for member in (a, b):
            wait_until(lambda member=member: "is unavailable" in member.status()["reason"])
        database.start()
        ledger.check()
    wait_until(lambda: sorted(roles(a, b)) == ["master", "standby"], "one master")
    assert brokers.master().status()["epoch"] > 1


def test_a_master_frozen_inside_its_transaction_confirms_nothing_once_thawed(
    brokers, database, store, proxy, background
):
    a = brokers.start("a", store={"url": database.through(proxy, store["url"])}, ha=SHORT_LEASE)
    b = brokers.start("b", role="standby", store=store, ha=SHORT_LEASE)
    if brokers.master() is not a:  # A busy machine made it miss a lease.
        b.admin.call("POST", "/api/v1/handover")
        a.wait_for("master")
    with Ledger(brokers.url, seconds=5) as ledger:
        stalled = proxy.stall(b"frozen", last=5)
        frozen = background(send, a, "frozen")
        assert stalled.wait(PATIENCE)
        a.freeze()
        b.wait_for("master")
        send(b, "after the takeover")
        proxy.release()
        a.thaw()
        assert isinstance(frozen.exception(PATIENCE), BatonError)
        wait_until(lambda: sorted(roles(a, b)) == ["master", "standby"], "one master")
        ledger.check()
    assert received(brokers.master()) == ["after the takeover"]


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_commit_that_takes_longer_than_the_lease_keeps_it(brokers, proxy, database, store):
    a = brokers.start("a", store={"url": database.through(proxy, store["url"])}, ha={"lease": "4s"})
    proxy.rate = 4e6
    send(a, bytes(24_000_000))
    assert (a.status()["epoch"], a.status()["messages"]) == (1, 1)


def fake_clock(file, offset, zone):
    file.write_text(offset)
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(file),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "TZ": zone,
    }


def hours_ahead(broker):
    direct = build_opener(ProxyHandler({}))
    with direct.open(f"http://{HOST}:{broker.admin_port}/health/live") as reply:
        return round(
            (parsedate_to_datetime(reply.headers["Date"]).timestamp() - time.time()) / 3600
        )


def test_clocks_zones_and_copied_names_do_not_matter(brokers, store, tmp_path):
    a, b = (
        brokers.start("same", role=role, store=store, ha=LONG_LEASE, env=fake_clock(*clock))
        for role, clock in [
            ("master", (tmp_path / "a", "-1h", "JST-9")),
            ("standby", (tmp_path / "b", "+1h", "PST8")),
        ]
    )
    assert (hours_ahead(a), hours_ahead(b)) == (-1, 1)
    with Ledger(brokers.url, seconds=4) as ledger:
        for name, member, hours in [("a", a, 2), ("b", b, -3)]:
            (tmp_path / "step").write_text(f"{hours:+}h")
            (tmp_path / "step").rename(tmp_path / name)
            wait_until(lambda m=member, hours=hours: hours_ahead(m) == hours, "a clock to step")
        assert (roles(a, b), a.status()["epoch"]) == (["master", "standby"], 1)
        a.kill()
        b.wait_for("master")  # Long before the lease runs out.
        ledger.check()
    assert (b.status()["epoch"], b.status()["reason"]) == (2, "'same' died")


def test_a_database_restored_to_an_earlier_point_halts_the_group(brokers, database, store):
    a, b = brokers.pair(store=store, ha=LONG_LEASE)
    database.back_up()
    send(a, "not in the backup")
    wait_until(lambda: b.status()["messages"] == 1, "the standby to see it")
    database.restore()
    for member in (a, b):
        assert member.wait() != 0
        assert "has gone back in time" in member.log().splitlines()[-1]


def test_an_unreachable_database_is_awaited_and_a_wrong_password_is_not(brokers, database, store):
    database.stop()
    patient = brokers.start("a", role=None, store=store)
    patient.wait_for_log("Connection refused")
    status = patient.status()
    assert (status["role"], status["ready"]) == ("starting", False)
    assert f"{database.port}/broker" in status["reason"]
    database.start()
    wrong = brokers.start("b", role=None, store={"url": database.new_url(password="s3cret-wrong")})
    patient.wait_for("master")
    assert wrong.wait() != 0
    assert "check the user and password" in wrong.log()
    assert "s3cret" not in brokers.logs() + json.dumps(status)


def test_a_renewal_that_does_not_fit_in_the_lease_is_refused_at_load(brokers):
    store, ha = {"url": "postgresql://127.0.0.1:1/absent"}, {"lease": "2s", "renew_every": "5s"}
    checked = batonmq("check", brokers.add(store=store, ha=ha).config_path)
    assert checked.returncode == 1
    assert "ha.renew_every" in checked.stdout + checked.stderr


def new_place(kind):
    return (shared_etcd() if kind == "etcd" else shared_database(kind)).new_url()


@pytest.mark.parametrize(
    ("store_kind", "lock_kind"),
    [("directory", "mysql"), ("directory", "etcd"), ("postgresql", "etcd")],
)
def test_a_lock_may_be_kept_apart_from_the_store(brokers, store_kind, lock_kind):
    store = {} if store_kind == "directory" else {"url": new_place(store_kind)}
    brokers.pair(store=store, ha={"lock": new_place(lock_kind), "lease": "2s"})
    first = brokers.master()
    with Client(brokers.url) as client:
        client.send("orders", "before")
    first.kill()
    second = brokers.master()
    send(second, "after")
    assert received(second) == ["before", "after"]


def test_brokers_with_different_lockers_are_fenced_and_told(brokers):
    store = {"url": new_place("postgresql")}
    a = brokers.start("a", store=store, ha={"lease": "2s"})
    send(a, "to a")
    b = brokers.start("b", store=store, ha={"lease": "2s", "lock": new_place("etcd")})
    for member in (a, b):
        member.wait_for_log("the same ha.lock")
    assert "the same ha.lock" in a.status()["reason"]
    terms = a.log().count("is now master")
    send(b, "to b")
    time.sleep(4)  # Two leases, in which a tight loop would show.
    assert a.log().count("is now master") == terms
    assert a.status()["role"] == "standby"
    assert received(brokers.master()) == ["to a", "to b"]


def test_a_small_store_reclaims_archives_and_survives_a_takeover(
    brokers, database, store, tmp_path
):
    archive = tmp_path / "archive"
    a, b = brokers.pair(store=store | {"limit": "8MB", "archive": str(archive)}, ha=LONG_LEASE)
    forgotten = "0123456789" * 150_000
    send(a, forgotten, queue="forgotten")
    with Client(a.url) as client, client.subscribe("busy") as busy:
        for _ in range(200):
            client.send("busy", bytes(100_000))
            client.ack(busy.receive(PATIENCE))
    stored = f"SELECT SUM(LENGTH(data)) FROM {prefix_of(store['url'])}batches"
    wait_until(lambda: int(database.sql(stored)[0][0]) < 8 << 20, "space to be reclaimed")
    assert sum(file.stat().st_size for file in archive.glob("*.seg")) > 10 << 20
    a.kill()
    b.wait_for("master")
    b.kill()
    a.start()  # From a checkpoint, with nothing on its own disk.
    a.wait_for("master")
    assert received(a, "forgotten") == [forgotten]


def test_the_journal_commands_work_on_a_database(brokers, database, store, tmp_path):
    url, table = store["url"], f"{prefix_of(store['url'])}batches"
    assert "no batonmq store" in batonmq("journal", "verify", url).stderr
    a = brokers.start(store=store, ha=LONG_LEASE)
    send(a, "first", "second", "third")
    assert "3 waiting message(s)" in batonmq("journal", "verify", a.config_path).stdout
    assert "second" in batonmq("journal", "dump", "--bodies", url).stdout
    assert batonmq("journal", "backup", url, tmp_path / "backup").returncode == 0
    a.stop()
    database.sql(f"DELETE FROM {table} WHERE POSITION('second' IN data) > 0")
    verified = batonmq("journal", "verify", url)
    assert verified.returncode == 1 and table in verified.stdout
    repaired = batonmq("journal", "repair", url, "--into", tmp_path / "repaired")
    assert "Gone: " in repaired.stdout
    assert "s3cret" not in verified.stdout + repaired.stdout
    for name, left in [("backup", ["first", "second", "third"]), ("repaired", ["first", "third"])]:
        assert received(brokers.start(name, store={"url": str(tmp_path / name)})) == left
