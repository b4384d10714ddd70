"""The commands that talk to a running broker, as a user types them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from batonmq.cli.processes import COMMAND
from batonmq.client import Client
from tests.support.brokers import HOST, batonmq, free_port
from tests.support.queues import drain, texts


def output(*arguments):
    result = batonmq(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def error(*arguments):
    result = batonmq(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


def test_producer_status_and_consumer(broker):
    target = ("--url", broker.url, "--destination", "[red]orders")
    assert "Produced 2500 messages" in output("producer", *target, "--message-count", 2500)
    assert re.search(r"\[red\]orders +2,500", output("status", "--admin", broker.admin.address))
    status = json.loads(output("status", "--admin", broker.admin.address, "--json"))
    assert (status["name"], status["role"], status["epoch"]) == ("a", "master", 1)
    lines = output("consumer", *target, "--message-count", 2, "--verbose").splitlines()
    assert lines[:2] == ["Received: test message: 0", "Received: test message: 1"]
    rest = output("consumer", *target, "--message-count", 9999, "--receive-timeout", 2000)
    assert "Consumed 2498 messages" in rest


def test_taking_one_message_at_a_time_never_dead_letters_the_next(brokers):
    broker = brokers.start(extra='[[policy]]\ndestination = ">"\nmax_deliveries = 1')
    output("producer", "--url", broker.url, "--message-count", 4)
    for _ in range(2):
        output("consumer", "--url", broker.url, "--message-count", 1)
    left = [(message.text, message.redelivered) for message in drain(broker.url, "TEST")]
    assert left == [("test message: 2", False), ("test message: 3", False)]


def test_activemqs_spellings(broker):
    target = ("--brokerUrl", broker.url, "--destination", "queue://java")
    options = "--messageCount 5 --parallelThreads 2 --transactionBatchSize 2 --persistent false"
    output("producer", *target, *options.split(), "--message", "hello", "--msgGroupID", "g")
    messages = drain(broker.url, "java")
    assert texts(messages) == ["hello"] * 10
    assert (messages[0].headers["JMSXGroupID"], messages[0].headers.get("persistent")) == (
        "g",
        None,
    )


def test_a_created_instance_runs_and_wants_its_login(brokers):
    login = ("--user", "ops", "--password", "hunter2")
    broker = brokers.add()
    broker.config_path.unlink()
    output("create", broker.directory, *login)
    text = broker.config_path.read_text()
    for default, port in ((61616, broker.port), (61613, free_port()), (8161, broker.admin_port)):
        text = text.replace(f":{default}", f":{port}")
    broker.config_path.write_text(text)
    broker.start()
    broker.wait_for("master")
    producer = ("producer", "--url", broker.url, "--message-count", 1)
    assert "login" in error(*producer)
    output(*producer, *login)
    handover = ("handover", "--admin", broker.admin.address)
    assert "--user" in error(*handover)
    assert "standby" in error(*handover, *login)
    assert broker.stop() == 0
    assert "hunter2" not in broker.log()


def test_a_newcomers_mistakes_are_explained(broker):
    assert "`batonmq run`" in batonmq("start").stderr
    assert "master already" in error("promote", "--admin", broker.admin.address)
    assert error("pipeline", "run", "absent.toml").endswith("no such file; check the path\n")
    with pytest.raises(TypeError, match="failover:"):
        Client([broker.url])
    with Client(broker.url) as client, pytest.raises(TypeError, match="returns None"):
        client.ack(client.subscribe("empty").receive(0))


def test_nobody_listening_is_one_line():
    address = f"{HOST}:{free_port()}"
    assert address in error("status", "--admin", address)
    assert address in error("producer", "--url", f"tcp://{address}")
    assert address in error(
        "consumer", "--url", f"failover:(tcp://{address})?maxReconnectAttempts=2"
    )


def test_an_interrupted_demo_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*COMMAND, "demo"], stdout=subprocess.PIPE, text=True) as demo:
        shown = ""
        for line in demo.stdout:
            shown += line
            if "senders" in line:
                demo.terminate()
    processes = re.findall(r"process (\d+)", shown)
    assert (demo.returncode, len(processes), list(tmp_path.iterdir())) == (1, 2, [])
    assert not any(Path("/proc", pid).exists() for pid in processes)
