"""`batonmq journal`, on the stores of real brokers."""

import json

import pytest

from batonmq.client import Client
from tests.support.brokers import batonmq
from tests.support.databases import shared_database
from tests.support.queues import drain, texts
from tests.support.traffic import Traffic

ORDERS = [f"order {n:03} " * 20 for n in range(100)]


def send_orders(broker):
    with Client(broker.url) as client:
        for order in ORDERS:
            client.send("kept", order)


def journal(*arguments, status=0):
    done = batonmq("journal", *arguments)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("kind", ["directory", "postgresql"])
def test_a_backup_taken_under_load_restores(brokers, tmp_path, kind):
    url = str(brokers.store) if kind == "directory" else shared_database(kind).new_url()
    master = brokers.start(store={"url": url, "limit": "4MB"})
    send_orders(master)

    with Traffic(brokers.url) as traffic:
        traffic.wait_for_more(3000)
        assert (
            json.loads(journal("verify", url, "--json").stdout)["messages"]["queue://kept"] == 100
        )
        journal("backup", url, tmp_path / "copy")
        traffic.wait_for_more()
    assert master.status()["epoch"] == 1

    assert "sound" in journal("verify", tmp_path / "copy").stdout
    restored = brokers.start("restored", store={"url": str(tmp_path / "copy")})
    assert texts(drain(restored.url, "kept")) == ORDERS


def test_a_backup_after_a_crash_has_the_very_last_message(brokers, broker, tmp_path):
    send_orders(broker)
    broker.kill()
    [head] = brokers.store.glob("epochs/*.head")
    head.write_bytes(b"")

    report = json.loads(journal("backup", broker.directory, tmp_path / "copy", "--json").stdout)

    assert report["messages"] == {"queue://kept": 100}
    assert "is not empty" in journal("backup", brokers.store, tmp_path / "copy", status=1).stderr


def test_dump_shows_bodies_only_on_request(brokers, broker):
    with Client(broker.url) as client:
        client.send("kept", "a secret\n\x1b[2J")
        client.send("other", b"\xff")

    plain = journal("dump", brokers.store).stdout
    rows = journal("dump", brokers.store, "--json", "--bodies", "--queue", "kept").stdout
    stored = [row for row in map(json.loads, rows.splitlines()) if row["record"] == "Stored"]

    assert "Stored" in plain and "secret" not in plain
    assert [row["message"]["body"] for row in stored] == ["a secret\n\x1b[2J"]
    assert "\x1b" not in journal("dump", brokers.store, "--bodies").stdout


def test_damage_stops_a_broker_by_name_and_repair_loses_only_that_message(brokers, broker):
    send_orders(broker)
    assert "Stop every broker" in journal("repair", brokers.store, status=1).stderr
    broker.kill()
    assert "nothing to repair" in journal("repair", brokers.store).stdout
    [file] = brokers.store.glob("segments/*")
    file.write_bytes(file.read_bytes().replace(b"order 050", b"ORDER 050", 1))

    refused = batonmq("run", broker.directory)
    assert refused.returncode == 1 and f"{file} at offset" in refused.stderr
    assert f"{file} at offset" in journal("verify", brokers.store, status=1).stdout
    assert f"{file} at offset" in journal("dump", brokers.store, status=1).stderr
    assert "with any message numbered" in journal("repair", brokers.store).stdout

    broker.start()
    broker.wait_for("master")
    messages = drain(broker.url, "kept")
    assert texts(messages) == ORDERS[:50] + ORDERS[51:]
    assert all(message.redelivered for message in messages)


def test_a_damaged_database_is_repaired_into_a_directory(brokers, tmp_path):
    database = shared_database("postgresql")
    url = database.new_url()
    broker = brokers.start(store={"url": url})
    send_orders(broker)
    broker.kill()
    table = f"{url.rpartition('=')[2]}batches"
    database.sql(f"DELETE FROM {table} WHERE position('order 050'::bytea IN data) > 0")

    found = journal("verify", url, status=1).stdout
    assert table in found and "s3cret" not in found
    assert "--into" in journal("repair", url, status=1).stderr
    journal("repair", url, "--into", tmp_path / "new")

    repaired = brokers.start("repaired", store={"url": str(tmp_path / "new")})
    assert texts(drain(repaired.url, "kept")) == ORDERS[:50] + ORDERS[51:]


@pytest.mark.parametrize("command", ["verify", "dump", "repair"])
def test_a_place_with_no_store_gets_one_line_and_stays_as_it_is(tmp_path, command):
    for place in (tmp_path, tmp_path / "missing"):
        assert len(journal(command, place, status=1).stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())
