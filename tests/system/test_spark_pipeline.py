"""`batonmq pipeline run` and `replay`."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from batonmq.client import Client
from batonmq.spark.pipeline.job import _Lander
from tests.support.brokers import batonmq
from tests.support.queues import depth, drain
from tests.support.spark import ON_SPARK, pipeline_command, shared_session

pytestmark = ON_SPARK
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "orders-to-lake.toml"
QUEUE = "Consumer.lake.VirtualTopic.orders"
UNDECODABLE = {
    b"\xff\xfe": "it is not UTF-8 text",
    b"": "it is not one JSON object",
    b"null": "it is not one JSON object",
    b'[{"id": 1}]': "it is not one JSON object",
    b'{"id": 1': "it is not one JSON object",
    b'{"id": 1} {"id": 2}': "it is not one JSON object",
    b'{"id": 1}] trailing': "it is not one JSON object",
    b'{"id": "one"}': "its JSON does not fit the schema",
    b'{"id": 1}': "field customer is missing",
}


def order(number):
    lines = [{"sku": "tea", "quantity": number, "price": 4.5}]
    placed = f"2026-03-0{number}T09:30:00Z"
    return json.dumps({"id": number, "customer": "c", "placed_at": placed, "lines": lines})


def write_pipeline(directory, url, rest):
    file = directory / "pipeline.toml"
    file.write_text(f'name = "p"\n[source]\nurl = "{url}"\ndestinations = "in"\n{rest}')
    return file


def test_the_example_lands_orders_quarantines_the_rest_and_can_be_replayed(broker, tmp_path):
    with Client(broker.url) as client:
        for body in (order(1), *UNDECODABLE, order(2), order(3)):
            client.send(QUEUE, body, headers={"region": "eu"}, wait=False)  # So timestamps tie.
        client.flush()
    settings = "-D", f"BROKER={broker.url}", "-D", f"DATA={tmp_path}"
    result = pipeline_command("run", EXAMPLE, "--once", *settings)
    assert result.exit_code == 0, result.output
    assert "3 messages went to" in result.output and "9 did not decode" in result.output
    assert depth(broker, f"queue://{QUEUE}") == 0

    lake, read = tmp_path / "lake" / "orders", shared_session().read
    rows = read.parquet(str(lake)).orderBy("id").collect()
    assert [(row.id, row.total, row.region) for row in rows] == [
        (n, Decimal("4.5") * n, "eu") for n in (1, 2, 3)
    ]
    assert (lake / "date=2026-03-02").is_dir()
    quarantined = read.parquet(str(tmp_path / "quarantine" / "orders-to-lake")).collect()
    assert {bytes(row.value): row.reason for row in quarantined} == UNDECODABLE

    choice = "replay", lake, "--where", "id > 1", "--destination", "Consumer.>"
    assert "2 messages would be published" in pipeline_command(*choice, "--dry-run").output
    assert depth(broker, f"queue://{QUEUE}") == 0
    assert "2 messages were published" in pipeline_command(*choice, "--url", broker.url).output
    replayed = drain(broker.url, QUEUE)
    assert [(m.text, m.headers["region"]) for m in replayed] == [(order(n), "eu") for n in (2, 3)]


@pytest.mark.parametrize("sink", ['destination = "out"', 'path = "lake"'])
def test_a_batch_that_is_repeated_is_written_once(broker, tmp_path, monkeypatch, sink):
    rows = shared_session().sql("""
        VALUES ('{"n":1}', 'map'), ('{"n":2}', 'map'), ('plain', 'text') AS rows (value, bodyType)
    """)
    rows.write.format("batonmq").mode("append").save(url=broker.url, destination="in")
    sql = "SELECT string(body.n * 10) AS value, timestamp FROM messages"
    rest = f'[decode]\nformat = "map"\nschema = "n INT"\n[transform]\nsql = "{sql}"\n[sink]\n{sink}'
    file, land = write_pipeline(tmp_path, broker.url, rest), _Lander.__call__

    def land_and_crash(*arguments):
        land(*arguments)
        raise RuntimeError("the driver dies before it logs the batch as done")

    with monkeypatch.context() as patch:
        patch.setattr(_Lander, "__call__", land_and_crash)
        assert pipeline_command("run", file, "--once").exit_code == 1
    assert depth(broker, "queue://in") == 3
    assert pipeline_command("run", file, "--once").exit_code == 0

    read = shared_session().read
    if "path" in sink:
        values = [row.value for row in read.parquet(str(tmp_path / "lake")).collect()]
    else:
        values = [message.text for message in drain(broker.url, "out")]
    assert sorted(values) == ["10", "20"]
    [bad] = read.parquet(str(tmp_path / "quarantine" / "p")).collect()
    assert (bad.value, bad.reason) == (b"plain", "its body type is text")
    assert depth(broker, "queue://in") == 0


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ('[transform]\nsql = "SELECT valeu FROM messages"', "transform.sql: [UNRESOLVED_COLUMN"),
        ('[transform]\nsql = "SELECT value FROM messages"', "named date or timestamp"),
        ('[decode]\nformat = "json"\nschema = "id NUMBR"', "decode.schema: "),
    ],
)
def test_a_mistake_is_found_before_any_message_is_claimed(broker, tmp_path, rest, words):
    file = write_pipeline(tmp_path, broker.url, f'{rest}\n[sink]\npath = "lake"')
    result = pipeline_command("run", file, "--once")
    assert result.exit_code == 1 and words in result.output
    assert len(result.output.splitlines()) == 1
    assert broker.admin.call("GET", "/api/v1/status")["cursors"] == []


def test_missing_java_and_a_refused_login_are_told_in_one_line(brokers, tmp_path):
    url = brokers.start(extra='[[users]]\nname = "app"\npassword = "right"').url
    file = write_pipeline(tmp_path, url, 'user = "app"\npassword = "${PW}"\n[sink]\npath = "lake"')
    for password, words in (("s3cret", "password"), ("right", "install a JDK")):
        result = batonmq("pipeline", "run", file, env={"PW": password, "PATH": str(tmp_path)})
        [line] = result.stderr.splitlines()
        assert result.returncode == 1 and words in line and password not in line
