"""What of the Spark jobs needs neither Spark nor a broker."""

import pyarrow as pa
import pytest
from pyspark.sql.types import StructType

from batonmq.config.errors import ConfigError
from batonmq.core.records import Stored, encode, header_for
from batonmq.model.errors import BatonError
from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.model.values import Byte, Char, Float, Int, Short
from batonmq.spark.java import check_java
from batonmq.spark.pipeline.spec import load_pipeline
from batonmq.spark.session import explain
from batonmq.spark.source.columns import MESSAGES, batch_of, for_spark
from batonmq.spark.source.offsets import Offset
from batonmq.spark.source.rows import RowMaker
from batonmq.wire.link.spark import Records

QUEUE = "queue://orders"
SOURCE = 'name = "p"\n[source]\nurl = "tcp://127.0.0.1:1"\ndestinations = "in"\n'


def records_of(*messages):
    encoded = [encode(Stored(1, [], message)) for message in messages]
    numbers = list(range(len(messages)))
    return Records(0, QUEUE, [], numbers, numbers, [header_for(each) + each for each in encoded])


def test_typed_headers_come_back_with_their_types():
    properties = {"s": "1", "none": None, "bool": True, "long": 2**40, "double": 0.1}
    properties |= {"b": Byte(1), "h": Short(2), "i": Int(3), "f": Float(0.5), "c": Char("x")}
    properties |= {"bytes": b"\xff", "list": [1, "a"]}
    batch = batch_of(records_of(Message(QUEUE, properties=properties), Message(QUEUE)), "store")
    [[first, second]] = RowMaker(for_spark(MESSAGES), None).parts(batch)
    assert first.properties == properties and second.properties == {}
    assert list(map(type, first.properties.values())) == list(map(type, properties.values()))


def test_no_message_that_a_client_can_send_stops_a_read():
    odd = Message(QUEUE, b"\0\0\0\7", BodyKind.MAP, encoding=Encoding.OPENWIRE, expires=2**62)
    early = Message(QUEUE, timestamp=-(2**63))
    first, second = batch_of(records_of(odd, early), "store").to_pylist()
    assert (first["bodyType"], first["value"]) == ("malformed", odd.body)
    assert (first["expiration"].year, second["timestamp"]) == (9999, None)


def test_a_damaged_record_is_named_and_not_passed_on():
    records = records_of(Message(QUEUE, b"sound"))
    records.pieces = [records.pieces[0].replace(b"sound", b"round")]
    with pytest.raises(BatonError, match="checksum.*journal verify"):
        batch_of(records, "store")


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"body": "string"}, "needs a column named value"),
        ({"value": "long"}, "cast it to binary"),
        ({"value": "string"}, "needs a destination"),
    ],
)
def test_a_sink_says_what_its_columns_lack(columns, words):
    schema = StructType()
    for name, kind in columns.items():
        schema.add(name, kind)
    with pytest.raises(BatonError, match=words):
        RowMaker(schema, None)


def test_a_key_must_be_text():
    maker = RowMaker(StructType().add("value", "string").add("key", "binary"), QUEUE)
    with pytest.raises(BatonError, match="base64"):
        list(maker.parts(pa.record_batch({"value": ["v"], "key": [b"\xff"]})))


def test_a_newer_checkpoint_is_refused_by_name():
    with pytest.raises(BatonError, match="version 2.*upgrade"):
        Offset.parse({"version": 2})


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("", r"no \[sink\]"),
        ('[sink]\npath = "a"\ndestination = "b"', "either path"),
        ('[sink]\npth = "a"', "did you mean path"),
        ('[sink]\npath = "checkpoints"', "overlap"),
        ('[sink]\npath = "a"\n[decode]\nformat = "json"', "decode.schema: missing"),
        ('[sink]\npath = "a"\n[decode]\nurl = "x"', "use one of format, schema"),
        ('[sink]\npath = "${NOT_SET_ANYWHERE}"', "has no value"),
    ],
)
def test_a_wrong_pipeline_file_names_the_key(tmp_path, rest, words):
    (tmp_path / "p.toml").write_text(SOURCE + rest)
    with pytest.raises(ConfigError, match=words):
        load_pipeline(tmp_path / "p.toml", {})


@pytest.mark.parametrize(("url", "password"), [("", "secret"), ('url = "tcp://other:1"', None)])
def test_the_sources_login_goes_only_to_the_sources_group(tmp_path, url, password):
    text = f'{SOURCE}password = "secret"\n[sink]\ndestination = "out"\n{url}'
    (tmp_path / "p.toml").write_text(text)
    pipeline = load_pipeline(tmp_path / "p.toml", {})
    assert pipeline.sink.password == password and "secret" not in repr(pipeline)


def test_the_cause_is_picked_out_of_sparks_traces():
    trace = """[STREAM_FAILED] Query terminated: Traceback (most recent call last):
  File "stream.py", line 1, in commit
batonmq.model.errors.InUse: cursor 'a' is taken; use another
 SQLSTATE: 38000
\tat org.apache.spark.Foo(Foo.scala:1)"""
    assert explain(trace) == "cursor 'a' is taken; use another"
    assert explain("Oops\n[CAST_INVALID_INPUT] No. SQLSTATE: 1").startswith(
        "[CAST_INVALID_INPUT] No."
    )


def test_an_old_java_is_named(tmp_path, monkeypatch):
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_402\"' >&2")
    java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(BatonError, match="is version 8; install a JDK"):
        check_java()
