import pytest
from msgspec.structs import replace

from batonmq.config.errors import Findings
from batonmq.config.load import build_config
from batonmq.ha.replication.decisions import next_members
from batonmq.ha.replication.history import Reign, common_end
from batonmq.ha.replication.record import VERSION, Record, read_record, write_record
from batonmq.journal.base import Damaged, StoreError
from batonmq.journal.directory.folder import Folder
from batonmq.journal.disk import Disk

PAIR = {
    "listen": "127.0.0.1:61618",
    "peers": ["127.0.0.1:61718"],
    "secret": "long enough to be a secret",
    "on_peer_loss": "takeover",
}


@pytest.mark.parametrize(
    ("one", "other", "end"),
    [
        ([], [(1, "x", 10)], 0),
        ([(1, "x", 10)], [(1, "x", 15), (2, "y", 30)], 10),
        ([(1, "x", 10), (2, "y", 25)], [(1, "x", 10), (3, "z", 30)], 10),
        ([(1, "x", 10), (2, "y", 25)], [(1, "x", 10), (2, "rival", 25)], 10),
        ([(1, "x", 10), (2, "y", 25)], [(1, "x", 10), (2, "y", 28)], 25),
    ],
)
def test_two_histories_agree_up_to_their_first_difference(one, other, end):
    one, other = (tuple(Reign(*reign) for reign in history) for history in (one, other))
    assert common_end(one, other) == common_end(other, one) == end


@pytest.mark.parametrize(
    ("members", "level", "awaited", "min_copies", "wanted"),
    [
        ("abc", "a", "", 1, "a"),
        ("abc", "a", "c", 1, "ac"),
        ("abc", "a", "", 2, "ab"),
        ("ab", "ad", "", 2, "ad"),
        ("a", "a", "d", 2, "a"),
    ],
)
def test_the_in_sync_set(members, level, awaited, min_copies, wanted):
    members, level = ({copy: copy.upper() for copy in copies} for copies in (members, level))
    assert sorted(next_members(members, level, awaited, min_copies)) == list(wanted)


def test_a_newer_or_damaged_record_is_refused_by_name(tmp_path):
    record = Record(VERSION, "id", has_right=True, nonces={3: "x"})
    with Folder(Disk(), str(tmp_path)) as folder:
        write_record(folder, record)
        assert read_record(folder) == record
        path = tmp_path / "replica.state"
        path.write_bytes(path.read_bytes().replace(b'"3"', b'"4"'))
        with pytest.raises(Damaged, match=r"replica\.state is damaged"):
            read_record(folder)
        write_record(folder, replace(record, version=VERSION + 1))
        with pytest.raises(StoreError, match="upgrade batonmq"):
            read_record(folder)


@pytest.mark.parametrize(
    ("changes", "tables", "complaint"),
    [
        ({}, {}, None),
        ({}, {"listen": []}, None),
        ({"peers": []}, {}, None),
        ({"listen": None}, {}, None),
        ({"listen": None, "peers": []}, {}, "replication.listen: missing"),
        ({"on_peer_loss": None}, {}, "replication.on_peer_loss: missing"),
        ({}, {"ha": {"lock": "etcd://127.0.0.1:2379/x"}}, "does not apply with ha.lock"),
        ({"peers": ["127.0.0.1:1", "127.0.0.1:2"]}, {}, "need an arbiter"),
        ({"peers": ["127.0.0.1:61618"]}, {}, "own address"),
        ({"peers": ["nowhere"]}, {}, "not a host and port"),
        ({"listen": "127.0.0.1:61616"}, {}, "also used by"),
        ({"min_copies": 3}, {}, "from 1 to 2"),
        ({"secret": ""}, {}, "replication.secret: is empty"),
        ({"tls": True}, {}, "tls.cert: missing"),
        ({}, {"store": {"url": "postgresql://u@127.0.0.1/db"}}, "is a database"),
        ({}, {"listen": [], "ha": {"preferred": True}}, "no listeners"),
    ],
)
def test_the_configuration(changes, tables, complaint, tmp_path):
    section = {key: value for key, value in (PAIR | changes).items() if value is not None}
    findings = Findings("file")
    config = build_config({"replication": section} | tables, tmp_path, {}, findings)
    assert [complaint in error for error in findings.errors] == ([True] if complaint else [])
    assert PAIR["secret"] not in repr(config)
