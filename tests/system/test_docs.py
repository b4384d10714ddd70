"""Every example in README.md and docs/ is run, or else checked as far as one machine allows.

Examples with the default ports run as they are written, in a network namespace of their own.
"""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from urllib.parse import urlsplit

import pytest
import yaml

from batonmq.cli.admin_client import AdminClient
from batonmq.client import Client
from batonmq.client.reconnect import ReconnectPolicy
from batonmq.config.load import load_config, read_config
from batonmq.config.schema import Config
from batonmq.journal.directory.identity import mount_problem
from batonmq.model.uri import parse_composite
from tests.support import manual
from tests.support.amqp import PROTON_PYTHON
from tests.support.brokers import HOST, wait_until
from tests.support.certificates import Authority
from tests.support.databases import ENGINES, shared_database
from tests.support.manual import PAGES, ROOT, Terminal, block, claimed, runs, written_in
from tests.support.netns import own_network
from tests.support.networks import Groups, to, wait_for_bridges
from tests.support.queues import depth, drain, take, texts
from tests.support.replicas import add_replicas, start_in_sync
from tests.support.spark import ON_SPARK, pipeline_command, shared_session
from tests.support.stompload import stompload
from tests.support.topologies import TOPOLOGIES
from tests.support.traffic import Traffic

PAIR = "failover:(tcp://127.0.0.1:61616,tcp://127.0.0.1:61716)"
SECRETS = dict.fromkeys(("APP_PASSWORD", "DB_PASSWORD", "BATONMQ_SECRET"), "0123456789abcdef")
ADMIN = AdminClient(Config().admin)
ONLY_PARSED = [
    ("deploying.md", "useradd"),  # It would change this machine.
    ("compatibility.md", "reference-broker"),  # Minutes of ActiveMQ.
]
DEVELOPERS_TOOLS = ("make", "pytest", "python", ".venv/bin/pytest", ".venv/bin/python")


def on_spark(test):
    return ON_SPARK[0](ON_SPARK[1](test))


@pytest.fixture
def terminal(tmp_path):
    with own_network(), Terminal(tmp_path) as terminal:
        yield terminal


def figure(queue, name):
    rows = ADMIN.list_all("destinations")
    return sum(row[name] for row in rows if row["name"] == f"queue://{queue}")


def test_no_example_is_left_out():
    def is_covered(each):
        if each.language in ("sh", "console"):
            return all(command.words[0] in DEVELOPERS_TOOLS for command in each.commands())
        is_picture = each.language == "text" and not re.search(r"^\W*batonmq ", each.text, re.M)
        return each.language == "toml" or is_picture

    known = {block(*each) for each in claimed + ONLY_PARSED}
    left_out = [str(each) for each in manual.blocks() if not (each in known or is_covered(each))]
    assert not left_out, "name each block's language, and give it a test here with @runs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for span in manual.spans(page):
        link = urlsplit(span.attrGet("href") or span.attrGet("src") or "")
        if any(link) and not link.scheme:
            target = (page.parent / link.path).resolve() if link.path else page
            assert target.exists(), link.path
            assert not link.fragment or link.fragment in manual.anchors(target), link.geturl()
    for path, function in re.findall(r"`(\w+/[\w/]+\.py)`(?:: `(\w+)`)?", page.read_text()):
        files = [ROOT / top / path for top in (".", "src/batonmq", "tests")]
        sources = [file.read_text() for file in files if file.exists()]
        assert sources and (not function or f"def {function}(" in sources[0]), f"{path} {function}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / (span.attrGet("href") or "") for span in manual.spans(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


@written_in("toml")
def test_a_configuration_loads(example, tmp_path):
    if "[source]" in example.text:
        assert example in {block(*each) for each in claimed}  # A pipeline's, which is run below.
        return
    Authority(tmp_path)
    (tmp_path / "batonmq.toml").write_text(example.text)
    _, findings = read_config(tmp_path, SECRETS)
    assert findings.errors + findings.ignored == []


@written_in("sh", "console")
def test_a_command_is_well_formed(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "batonmq.toml").touch()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for command in example.commands():
        subprocess.run(["bash", "-nc", command.line], check=True)
        for word in command.words:
            if word.startswith(("tests/", "deploy/", "examples/", "tools/")):
                assert (ROOT / word.partition("::")[0]).exists()
        match command.words:
            case ["batonmq", *arguments]:
                manual.parse_command(arguments)
            case ["make", *_]:
                subprocess.run([*command.words, "--dry-run"], cwd=ROOT, check=True)
            case ["python" | ".venv/bin/python", "-m", module, *_]:
                assert find_spec(module)
            case ["pip", "install", *_]:
                assert set(re.findall(r"\[(\w+)\]", command.line)) <= set(extras)


@runs("README.md", pair="batonmq create a", program="import Client")
def test_the_quick_start(terminal, pair, program):
    terminal.follow(pair)
    terminal.start("python", "-c", program.text)
    wait_until(lambda: "order 17\n" in terminal.log(), "the message")
    assert b"<title>" in ADMIN.request("GET", "/")[1]


@runs("client.md", blocking="import Client", waiting="async with", transaction="transaction()")
@runs("amqp.md", proton="proton")
def test_the_clients(terminal, blocking, waiting, transaction, proton):
    terminal.type("batonmq run")
    programs = [(sys.executable, blocking), (sys.executable, waiting), (PROTON_PYTHON, proton)]
    for count, (python, program) in enumerate(programs, 1):
        job = terminal.start(python, "-c", program.text)
        wait_until(lambda n=count: figure("orders", "dequeued") == n, f"{program} to acknowledge")
        assert terminal.log().count("order 17\n") == count
        job.kill()
        wait_until(lambda: not figure("orders", "consumers"))
    with Client() as client:
        client.send("orders", "order 18")
        (message,) = take(client.subscribe("orders"), 1)
        exec(transaction.text, {"client": client, "message": message, "invoice": "invoice 18"})
    assert (figure("orders", "messages"), figure("invoices", "messages")) == (0, 1)


@runs("commands.md", pair="batonmq create a", drill="batonmq drill")
@runs("operations.md", query="batonmq query")
def test_a_pair_is_tried_and_drilled(terminal, pair, query, drill):
    *_, status, consumer = terminal.follow(pair)
    assert re.search(r"orders +1,000", status) and "Consumed 1000" in consumer
    terminal.follow(query)
    assert "Every message is accounted for" in terminal.follow(drill)[0]


@runs("operations.md", look="dstat", change="batonmq retry", abandoned="subscription list")
@runs("http-api.md", curl="curl")
@runs("store.md", backup="journal backup")
def test_an_operators_day(terminal, look, change, abandoned, curl, backup):
    terminal.type("batonmq run")
    with Client(client_id="CLIENT_ID") as client:
        client.subscribe("topic://news", durable="NAME").close()
        for queue in ("orders", "orders.late", "test.one"):
            client.send(queue, f"A-1017 in {queue}", headers={"region": "eu"})
        for text in ("A-1017", "A-1018"):
            client.send("failing", text)
        with client.subscribe("failing") as failing:
            for message in take(failing, 2):
                client.reject(message, wait=True)

    table, by_selector, by_text = terminal.follow(look)
    assert "orders.late" in table and "A-1017 in orders" in by_selector
    assert "A-1017 in orders.late" in [each["body"] for each in json.loads(by_text)]
    assert "dlqDeliveryFailureCause" in terminal.follow(change)[0]
    assert [figure(queue, "messages") for queue in ("failing", "parked", "test.one")] == [1, 1, 0]
    listed, removed = terminal.follow(abandoned, answers="y\n")
    assert "CLIENT_ID" in listed and "Removed" in removed
    largest, retried = map(json.loads, terminal.follow(curl))
    assert (len(largest["items"]), retried["remaining"]) == (5, 0)
    places = {"/srv/orders": "data", "/backups/": ""}
    assert "4 waiting" in terminal.follow(backup.rewritten(places))[0]


@runs("replication.md", pair="--port-offset 100", colocated="--colocated 1")
def test_replicated_and_colocated_brokers(terminal, pair, colocated):
    terminal.follow(pair)
    assert ADMIN.call("GET", "/api/v1/status")["replication"]["peers"][0]["name"] == "b"

    *creations, run = colocated.commands()  # Starting these takes two hosts.
    for creation in creations:
        terminal.type(f"mkdir {creation.host} && cd {creation.host} && {creation.line}")
    preferred = [
        load_config(terminal.directory / creation.host / path, SECRETS).ha.preferred
        for creation in creations
        for path in run.words[2:]
    ]
    assert preferred == [True, False, False, True]


@runs("security.md", settings="[tls]", add_user="kill -HUP", add_bridge="--group bridges")
def test_a_user_is_added_to_a_running_broker(terminal, settings, add_user, add_bridge):
    tls = Authority(terminal.directory).context()
    (terminal.directory / "batonmq.toml").write_text(settings.text)
    terminal.type("batonmq run batonmq.toml")
    terminal.type(f"export BROKER_PID={terminal.jobs[0].pid}")
    terminal.follow(add_bridge, answers="another\n")
    terminal.follow(add_user, answers="a password\n")
    wait_until(lambda: "reloaded" in terminal.log().lower(), "the reload")
    with Client(f"ssl://{HOST}:61617", user="shop", password="a password", tls=tls) as client:
        client.send("orders.new", "order 17")


@runs("activemq-config.md", commands="batonmq convert")
def test_activemqs_files_are_checked_run_and_converted(terminal, commands):
    here = terminal.directory
    for directory, topology, file, name in (
        ("conf", "shared-kahadb-pair", "broker-a.xml", "activemq.xml"),
        ("etc", "artemis-shared-store-failback", "master.xml", "broker.xml"),
    ):
        shutil.copytree(TOPOLOGIES / topology, here / directory)
        (here / directory / file).rename(here / directory / name)
    terminal.follow(commands.rewritten({"/var/lib/batonmq": here / "new"}))
    assert list((here / "new").rglob("batonmq.store"))
    assert load_config(here / "batonmq.toml").name == "master"


@runs("migrating.md", migrate="batonmq migrate", report="moved in all")
def test_a_migration(terminal, tmp_path, migrate, report):
    """The source here is batonmq too; test_migrate.py has ActiveMQ."""
    with Groups(tmp_path) as groups:
        old, new = groups.single("old"), groups.single("new")
        for count, queue in re.findall(r"([\d,]+)  (\S+)$", report.text, re.MULTILINE):
            options = f"--destination {queue} --message-count {count.replace(',', '')}"
            terminal.type(f"batonmq producer --url {old.url} {options}")
        hosts = {
            "tcp://old:61616": old.url,
            "//a:61616": f"//{HOST}:61616",
            "tcp://b:61616": new.url,
        }
        assert terminal.follow(migrate.rewritten(hosts)) == [report.text]


@pytest.mark.parametrize("kind", ["shared", "takeover"])
@runs("deploying.md", upgrade="batonmq handover")
def test_a_rolling_upgrade_loses_nothing(terminal, brokers, upgrade, kind):
    """This test plays systemd, and the release that it starts is the one that it stopped."""
    pair = brokers.pair() if kind == "shared" else add_replicas(brokers, on_peer_loss=kind)
    hosts = dict(zip("ab", pair if kind == "shared" else start_in_sync(pair), strict=True))
    before = {broker.pid for broker in pair}
    with Traffic(brokers.url, senders=4, pause=0.02) as traffic:
        for command in upgrade.commands():
            broker = hosts[command.host]
            match command.words:
                case ["systemctl", "stop", _]:
                    assert broker.is_ready_as("standby") and broker.stop() == 0
                case ["systemctl", "start", _]:
                    broker.start()
                case ["curl" | "batonmq", *_]:
                    terminal.environment["BATONMQ_ADMIN"] = broker.admin.address
                    terminal.type(command.line.replace("localhost:8161", broker.admin.address))
                case words:
                    assert words[0].endswith("/pip")
            traffic.wait_for_more(10)
    assert hosts["b"].is_ready_as("master") and hosts["a"].is_ready_as("standby")
    assert before.isdisjoint(broker.pid for broker in pair)


@runs("deploying.md", haproxy="haproxy -f")
def test_haproxy_accepts_the_settings(terminal, haproxy):
    """test_deploy.py runs it."""
    terminal.follow(haproxy.rewritten({"10.0.0.": "127.0.0.", "-f ": f"-c -f {ROOT}/"}))


@pytest.mark.parametrize("engine", ENGINES)
@runs("database.md", grants="CREATE ROLE", settings="db.example.com")
def test_the_rights_in_a_database_are_enough(brokers, engine, grants, settings):
    database = shared_database(engine)
    sql = grants.rewritten({"broker": "manual", "'...'": "'secret'"}).text
    database.sql(sql.split("\n\n")[ENGINES.index(engine)], database=None)
    place = {
        "postgresql://broker": f"{engine}://manual",
        "db.example.com": f"{HOST}:{database.port}",
    }
    url = tomllib.loads(settings.rewritten(place).text)["store"]["url"]
    broker = brokers.start(store={"url": url}, env={"DB_PASSWORD": "secret"})
    with Client(broker.url) as client:
        client.send("orders", "order 17")
    assert texts(drain(broker.url, "orders")) == ["order 17"]


@runs("store.md", mount="nfs4")
@runs("compatibility.md", url="failover:(")
@runs("http-api.md", scraping="scrape_configs")
def test_settings_for_other_programs(mount, url, scraping):
    _, _, kind, options, _, _ = mount.text.split()
    assert mount_problem(kind, options.split(",")) is None
    assert ReconnectPolicy.of(parse_composite(url.text.strip())).max_delay == 0.05
    (job,) = yaml.safe_load(scraping.text)["scrape_configs"]
    ports = {
        target.partition(":")[2] for each in job["static_configs"] for target in each["targets"]
    }
    assert ports == {Config().admin.partition(":")[2]}


def pipeline(example):
    """What each `batonmq pipeline` printed, run on the shared session."""
    commands = [each.words for each in example.commands() if each.words[0] != "pip"]
    results = [pipeline_command(*words[2:]) for words in commands]
    assert [result.exit_code for result in results] == [0] * len(commands), results[-1].output
    return [result.output for result in results]


@on_spark
@runs("spark.md", program="readStream", cursors="cursor list", journal='.load("data")')
def test_sparks_data_sources(broker, tmp_path, program, cursors, journal):
    spark = shared_session()
    spark.range(2).createOrReplaceTempView("refunds")
    with Client(broker.url) as client:
        client.send("orders", "order 17")
    names = {"spark": spark}
    places = {f'"{name}/': f'"{tmp_path}/{name}/' for name in ("lake", "checkpoints")}
    try:
        exec(program.rewritten({PAIR: broker.url} | places).text, names)
        wait_until(lambda: depth(broker, "orders") == 0, "the order to land", 300)
    finally:
        for query in spark.streams.active:
            query.stop()
    assert [row.value for row in spark.read.parquet(f"{tmp_path}/lake/orders").collect()] == [
        b"order 17"
    ]
    assert sorted(texts(drain(broker.url, "refunds"))) == ['{"id":0}', '{"id":1}']
    assert names["waiting"].isEmpty()

    exec(journal.rewritten({'"data"': repr(broker.settings["store"]["url"])}).text, names)
    assert "acknowledged" in {row.event for row in names["events"].collect()}
    with Terminal(tmp_path) as terminal:
        terminal.environment["BATONMQ_ADMIN"] = broker.admin.address
        listed, dropped = terminal.follow(cursors, answers="y\n")
    assert "lake" in listed and "Dropped" in dropped


@on_spark
@runs("spark-pipelines.md", run="--once", settings="[source]", replay="pipeline replay")
@runs("spark-audit.md", audit="pipeline audit")
def test_the_pipeline_commands(tmp_path, monkeypatch, run, settings, replay, audit):
    monkeypatch.chdir(tmp_path)
    order = json.dumps({"id": 17, "total": 9, "customer": "c", "placed_at": "2026-03-01T09:30:00Z"})
    with Groups(tmp_path) as groups:
        west = groups.single("west", store={"url": "data", "archive": "archive", "limit": "4MB"})
        east = groups.single("east", to(west, always=["orders.>"]))
        for name, target in (
            ("east", east.directory),
            ("west", west.directory),
            ("archive", "west/archive"),
        ):
            (tmp_path / name).symlink_to(target)
        wait_for_bridges(east)
        with Client(east.url) as client:
            client.send("Consumer.lake.VirtualTopic.orders", order, headers={"region": "eu"})
            client.send("orders", order)
        wait_until(lambda: depth(west, "orders") == 1, "the order to cross")

        monkeypatch.setenv("BROKER", east.url)
        monkeypatch.setenv("DATA", str(tmp_path))
        assert "1 messages went" in pipeline(run.rewritten({"examples/": f"{ROOT}/examples/"}))[0]
        file = west.directory / "pipeline.toml"
        file.write_text(settings.rewritten({PAIR: west.url}).text)
        assert "1 messages went" in pipeline_command("run", file, "--once").output

        oldest = min((west.directory / "data" / "segments").iterdir())
        stompload(west.ports["stomp"], count=1500, window=50, idle=60)
        wait_until(lambda: not oldest.exists(), "the first segment to be archived")
        today, day = datetime.now(UTC).date(), timedelta(days=1)
        here = {
            "2026-03-01": today - day,
            "2026-03-02": today + 2 * day,
            f"tcp://{HOST}:61616": west.url,
        }
        counted, published = pipeline(replay.rewritten(here))
        assert "1 messages would be" in counted and "1 messages were" in published
        assert texts(drain(west.url, "retry")) == [order]

        whole, _ = audit.commands()  # test_spark_audit.py runs the other, as each is slow.
        assert pipeline_command(*whole.words[2:]).exit_code == 0
        assert "queue://orders" in (tmp_path / "audit.html").read_text()
