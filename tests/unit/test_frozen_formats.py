"""The frozen stores read as they did, hold all that can be stored, and newer forms are refused."""

import asyncio
import importlib
import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

import batonmq
from batonmq.cli.main import main
from batonmq.core import records, snapshot
from batonmq.core.state import State
from batonmq.ha import lock_files
from batonmq.ha.follower import Follower
from batonmq.ha.replication.record import read_record
from batonmq.journal.base import Checkpoint, StoreError
from batonmq.journal.care.archive import Archive
from batonmq.journal.directory import DirectoryJournal
from batonmq.journal.directory.folder import Folder
from batonmq.journal.disk import Disk
from batonmq.journal.format import checksummed
from batonmq.model.errors import BatonError
from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.protocols.mqtt import sessions
from batonmq.protocols.mqtt.stored import unpack
from batonmq.spark.source.offsets import Offset, Range
from batonmq.wire.openwire.body import unpack_native
from tests.support.directory_stores import catch_up, leading, recover

FROZEN = Path(__file__).parents[1] / "frozen"
VERSIONS = sorted(FROZEN.glob("v*"))
each_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)


def journal_command(*arguments):
    return CliRunner().invoke(main, ["journal", *map(str, arguments)], catch_exceptions=False)


def history_of(version):
    async def read():
        batches = []
        for source in (Archive(str(version / "archive")), journal_of(version)):
            await source.open(create=False)
            for number in await source.segments():
                batches += [batch async for batch in source.read_segment(number)]
            await source.close()
        return batches

    return asyncio.run(read())


def journal_of(version):
    return DirectoryJournal(str(version / "directory"))


def recovered(version):
    """The state, and the parts of the checkpoint that it came from."""

    async def read():
        journal = journal_of(version)
        await journal.open(create=False)
        follower = await catch_up(Follower(journal, 100))
        parts = [part async for part in journal.read_checkpoint((await journal.checkpoints())[0])]
        await journal.close()
        return follower.state, parts

    return asyncio.run(read())


def includes(now, then):
    """A later version may add fields, and change none."""
    if isinstance(then, dict):
        return all(key in now and includes(now[key], value) for key, value in then.items())
    return now == then


@each_version
def test_every_record_means_what_it_did(version):
    dumps = [
        journal_command("dump", version / place, "--json", "--bodies").stdout
        for place in ("archive", "directory")
    ]
    frozen = (version / "records.jsonl").read_text().splitlines()
    for now, then in zip("".join(dumps).splitlines(), frozen, strict=True):
        assert includes(json.loads(now), json.loads(then)), now


@each_version
def test_the_checkpoint_gives_the_state_that_the_whole_history_does(version):
    def facts(state):
        entries = {
            (queue, c.priority, c.numbers[at], c.positions[at], c.sizes[at], c.counts[at])
            + (c.deadlines[at] if c.deadlines else 0,)
            for queue, backlog in state.backlogs.items()
            for c, at in backlog.entries()
        }
        notes = {table: entries for table, entries in state.notes.items() if entries}
        identities = list(state.identities.digests), state.identities.producers
        return entries, notes, identities, state.declared, list(state.takeovers), state.records

    replayed = State()
    for batch in history_of(version):
        replayed.apply_batch(batch.payload, batch.position)
    assert facts(recovered(version)[0]) == facts(replayed)


@each_version
def test_every_frozen_directory_is_sound(version):
    for place in ("archive", "directory", "pair/master", "pair/standby", "arbitrated/standby"):
        assert "sound" in journal_command("verify", version / place).stdout
    [lock] = version.glob("directory/locks/*.lock")
    assert lock_files._unpack(lock.read_bytes(), "the lock").holder.name == "frozen"


def note_tables():
    """Those that the source names as it reads or writes a note."""
    tables, root = {sessions._RECEIVED, sessions._SENT}, Path(batonmq.__file__).parent
    for path in root.rglob("*.py"):
        for name in re.findall(r"\.notes?\(([A-Z_]+)\b", path.read_text()):
            module = ".".join(("batonmq", *path.relative_to(root).with_suffix("").parts))
            tables.add(getattr(importlib.import_module(module), name))
    return tables


def test_all_that_can_be_stored_is_in_some_frozen_store():
    """If this fails, raise the format's version and run tests/frozen/generate.py."""
    written = [
        record
        for version in VERSIONS
        for batch in history_of(version)
        for record, _, _ in records.read_records(batch.payload, 0)
    ]
    states, checkpoints = zip(*map(recovered, VERSIONS), strict=True)
    messages = [each.message for each in written if isinstance(each, records.Stored)]

    assert set(map(type, written)) == set(records.Record.__args__)
    assert {each.cause for each in written if hasattr(each, "cause")} == set(records.Cause)
    assert {table for each in states for table, kept in each.notes.items() if kept} == note_tables()
    parts = {type(snapshot._decode(part)) for each in checkpoints for part in each}
    assert parts == set(snapshot._AnyPart.__args__)
    assert {each.encoding for each in messages} == set(Encoding)
    assert {each.kind for each in messages} == set(BodyKind)
    for field in Message.__struct_fields__:
        assert len({repr(getattr(each, field)) for each in messages}) > 1, field


def test_sparks_offsets_of_version_1():
    stored = {"version": 1, "owner": "a token", "ab" * 16: "3.17 5 9"}
    assert Offset.parse(stored) == Offset("a token", {"ab" * 16: Range("3.17", 5, 9)})


def test_a_copy_of_version_1_that_was_cut_short_while_installing(tmp_path):
    (tmp_path / "replica.state").write_bytes(
        checksummed(
            b'{"version":1,"copy":"c","promised":[1,2],"promotions":1,"has_right":false,'
            b'"paired":true,"nonces":{"2":"n"},"installing":[19,"g",[1,2],{"2":"n"},'
            b'{"epoch":2,"ends":[[1,70]],"records":3},[80,4],90,{"1":64},'
            b'[{"position":70,"epoch":1}]]}'
        )
    )
    with Folder(Disk(), str(tmp_path)) as folder:
        wanted = read_record(folder).installing
    assert (wanted.group, wanted.term.epoch, wanted.seal.ends) == ("g", 2, ((1, 70),))
    assert (wanted.confirmed.position, wanted.written, wanted.segments) == (80, 90, {1: 64})
    assert wanted.checkpoints == [Checkpoint(70, 1)]


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FROZEN / "v1/directory", tmp_path / "store")


def check_refused_by_all(store, name):
    """Above all by repair, which would drop what it cannot read."""
    with pytest.raises(BatonError, match=f"{name}.* 99.*(?i:upgrade batonmq)"):
        asyncio.run(recover(store))
    for command in (["verify"], ["repair"], ["backup", store.with_name("copy")]):
        result = journal_command(command[0], store, *command[1:])
        assert result.exit_code == 1 and "upgrade batonmq" in result.output.lower(), command
    assert not list(store.glob("before-repair*"))


@pytest.mark.parametrize(
    "pattern", ["batonmq.store", "epochs/*.seal", "epochs/*.head", "checkpoints/*", "segments/*"]
)
def test_a_file_of_a_newer_format_is_refused_by_name(store, pattern):
    file = max(store.glob(pattern))
    data = file.read_bytes()
    file.write_bytes(checksummed(data[:8] + (99).to_bytes(4, "little") + data[12:56]) + data[64:])
    check_refused_by_all(store, file.name)


def test_a_batch_of_a_newer_format_is_refused_by_name(store):
    file = max(store.glob("segments/*"))
    data = file.read_bytes()
    file.write_bytes(data[:64] + checksummed(data[64:67] + bytes([99]) + data[68:120]) + data[128:])
    check_refused_by_all(store, "batch")


@pytest.mark.parametrize("behind_a_checkpoint", [False, True])
def test_newer_records_and_notes_are_refused_by_name(store, monkeypatch, behind_a_checkpoint):
    async def lead_as_a_newer_version():
        async with leading(store) as master:
            await master.commit(records.EpochBegan(99, master.writer.epoch, 0, "newer", ""))
            for _ in range(2 * behind_a_checkpoint):
                await master.checkpoint()

    with monkeypatch.context() as patch:
        patch.setattr(records, "RECORDS_VERSION", 99)
        asyncio.run(lead_as_a_newer_version())
    check_refused_by_all(store, "record format")
    assert "upgrade batonmq" in journal_command("dump", store).output


def test_smaller_values_of_a_newer_format_are_refused_by_name():
    with pytest.raises(StoreError, match="the lock has format version 99"):
        lock_files._unpack(checksummed(b'{"version":99,"state":[]}\n'), "the lock")
    with pytest.raises(records.NewerFormat, match="MQTT format 99"):
        unpack(bytes([99]) + msgspec.msgpack.encode(1), int)
    with pytest.raises(BatonError, match="OpenWire fields of version 99"):
        unpack_native(bytes([99]))
