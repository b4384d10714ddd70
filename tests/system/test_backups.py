"""A backup under load holds one moment: all that was confirmed before it began, and no hole."""

import itertools
import shutil
import threading
from contextlib import contextmanager

from batonmq.client import Client
from tests.support.brokers import batonmq, wait_until
from tests.support.databases import shared_database
from tests.support.queues import drain, texts
from tests.support.replicas import (
    add_replicas,
    destroy,
    start_in_sync,
    store_of,
    wait_until_in_sync,
)

SMALL = {"limit": "1MB"}  # So that checkpoints, compaction and deletion go on meanwhile.


@contextmanager
def churning(url):
    """Each transaction leaves a number in two queues, among much that is soon consumed."""
    confirmed, stop = [], threading.Event()

    def work():
        with Client(url) as client, client.subscribe("churn") as churn:
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                with client.transaction() as transaction:
                    for queue in ("left", "right"):
                        transaction.send(queue, str(number))
                    transaction.send("churn", bytes(4000))
                confirmed.append(number)
                client.ack(churn.receive())

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield confirmed
    finally:
        stop.set()
        thread.join(60)


def back_up_under_load(url, store, target):
    """Returns how many numbers the backup must have at least."""
    with churning(url) as confirmed:
        wait_until(lambda: len(confirmed) > 300, "more traffic than the store can hold")
        before = len(confirmed)
        done = batonmq("journal", "backup", store, target)
        assert done.returncode == 0, done.stderr
        assert len(confirmed) > before
    return before


def check_restored(broker, at_least):
    left, right = (texts(drain(broker.url, queue)) for queue in ("left", "right"))
    assert left == right == [str(number) for number in range(len(left))]
    assert len(left) >= at_least


def test_a_database_restores_as_a_directory(brokers, tmp_path):
    url = shared_database("mysql").new_url()
    master = brokers.start(store={"url": url} | SMALL)

    at_least = back_up_under_load(master.url, url, tmp_path / "copy")

    check_restored(brokers.start("restored", store={"url": str(tmp_path / "copy")}), at_least)


def test_a_standbys_copy_restores_a_replicated_pair(brokers, tmp_path):
    members = add_replicas(brokers, on_peer_loss="takeover")
    for member in members:
        member.configure(store=SMALL)
    master, standby = start_in_sync(members)

    at_least = back_up_under_load(master.url, store_of(standby), tmp_path / "copy")

    for member in (standby, master):
        destroy(member)
    shutil.move(tmp_path / "copy", store_of(standby))
    standby.start()
    master.start()
    check_restored(wait_until_in_sync(members)[0], at_least)
