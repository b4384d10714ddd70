"""`python -m tests.frozen.generate tests/frozen/NAME` freezes what this batonmq writes.

Run it once for each release that changes a format. Never change or remove an earlier directory.
"""

import asyncio
import base64
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from batonmq.ha.file_locker import FileLocker
from batonmq.ha.locker import Holder, LockState
from batonmq.ha.replication.arbiter import read_membership, write_membership
from batonmq.ha.replication.registers import make_register
from batonmq.ha.sql_locker import SqlLocker
from batonmq.journal.stores import open_journal
from tests.frozen.story import write_story
from tests.support.brokers import Group, batonmq
from tests.support.databases import ENGINES, prefix_of, shared_database
from tests.support.etcd import shared_etcd
from tests.support.replicas import add_replicas, store_of, wait_until_in_sync
from tests.support.servers import program

HOLDER = Holder("0" * 32, "frozen", "host", "127.0.0.1:8161", ("tcp://127.0.0.1:61616",))
NOT_KEPT = shutil.ignore_patterns("ballast")


async def write_store(url, locker, archive=None):
    await write_story(open_journal(url, archive))
    lock = locker(url, HOLDER, 3)
    assert await lock.acquire(await lock.observe(0))
    await lock.release(LockState.RELEASED)
    await lock.close()


def freeze_directory(target, scratch):
    asyncio.run(write_store(str(scratch / "store"), FileLocker, str(target / "archive")))
    shutil.copytree(scratch / "store", target / "directory", ignore=NOT_KEPT)
    places = target / "archive", target / "directory"
    dumps = [batonmq("journal", "dump", place, "--json", "--bodies") for place in places]
    assert not any(dump.returncode for dump in dumps)
    (target / "records.jsonl").write_text("".join(dump.stdout for dump in dumps))


def freeze_copies(target, scratch, name, **settings):
    with Group(scratch / name) as group:
        a, b = add_replicas(group, **settings)
        shutil.copytree(target / "directory", store_of(a))
        a.start()
        if "ha" in settings:
            a.wait_for("master")
        b.start()
        master, standby = wait_until_in_sync([a, b])
        standby.freeze()  # Or it would take over.
        master.kill()
        standby.kill()
        for role, member in (("master", master), ("standby", standby)):
            shutil.copytree(store_of(member), target / name / role, ignore=NOT_KEPT)


def freeze_etcd(target, etcd):
    def encoded(text):
        return base64.b64encode(text.encode()).decode()

    found = etcd.call("kv/range", key=encoded("/batonmq/"), range_end=encoded("/batonmq0"))["kvs"]
    lasting = {
        base64.b64decode(each["key"]).decode().split("/", 3)[3]: base64.b64decode(each["value"])
        for each in found
        if "lease" not in each
    }
    texts = {key: value.decode() for key, value in lasting.items()}
    (target / "etcd.json").write_text(json.dumps(texts, indent=2) + "\n")


async def copy_membership(source_url, target_url):
    source, target = make_register(source_url, 3), make_register(target_url, 3)
    _, membership = await read_membership(source)
    await write_membership(target, (await read_membership(target))[0], membership)
    await source.close()
    await target.close()


def freeze_database(target, engine, arbiter_url):
    """With a journal, a lock, and the arbiter's value for the frozen copies."""
    database = shared_database(engine)
    url = database.new_url()
    url = url.replace(f"prefix={prefix_of(url)}", "prefix=frozen_")
    asyncio.run(write_store(url, SqlLocker))
    asyncio.run(copy_membership(arbiter_url, url))
    if engine == "postgresql":
        command = [database._program("pg_dump"), "--inserts", "--no-owner", "--no-privileges"]
        command += ["-U", "admin", "-h", database.directory, "-p", str(database.port)]
    else:
        command = [
            program("mariadb-dump"),
            "--no-defaults",
            "--hex-blob",
            "--compact",
            "-u",
            "root",
        ]
        command += [f"--socket={database.directory}/socket"]
    text = subprocess.run([*command, "broker"], check=True, capture_output=True, text=True).stdout
    settings = r"(?m)^(--|/\*|\\|SET |SELECT pg_catalog|$).*\n"
    (target / f"{engine}.sql").write_text(re.sub(settings, "", text))


def main(target):
    target.mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch, etcd = Path(name), shared_etcd()
        arbiter_url = etcd.new_url()
        freeze_directory(target, scratch)
        freeze_copies(target, scratch, "pair", on_peer_loss="takeover")
        freeze_copies(target, scratch, "arbitrated", ha={"lock": arbiter_url})
        freeze_etcd(target, etcd)
        for engine in ENGINES:
            freeze_database(target, engine, arbiter_url)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
