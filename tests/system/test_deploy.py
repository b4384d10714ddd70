"""The files of deploy/."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from batonmq.client import Client
from batonmq.config.load import load_config
from batonmq.model.errors import BatonError
from tests.support.brokers import HOST, free_port, wait_until
from tests.support.queues import drain, texts
from tests.support.servers import program

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def proxied(brokers):
    """A pair, and the URL of the example HAProxy in front of it."""
    a, b = brokers.pair(ha={"lease": "1s"})
    front = f"{HOST}:{free_port()}"
    addresses = {"BATONMQ_FRONT": front}
    for name, broker in (("A", a), ("B", b)):
        addresses[f"BATONMQ_{name}"] = f"{HOST}:{broker.port}"
        addresses[f"BATONMQ_{name}_ADMIN_PORT"] = str(broker.admin_port)
    command = [program("haproxy"), "-db", "-f", DEPLOY / "haproxy.cfg"]
    with subprocess.Popen(command, env=os.environ | addresses) as haproxy:
        try:
            yield a, b, f"tcp://{front}?connectionTimeout=5000"
        finally:
            haproxy.kill()


def send_once_connected(url, body):
    def sent():
        try:
            with Client(url) as client:
                client.send("orders", body, headers={"_AMQ_DUPL_ID": body})
        except BatonError:
            return False
        return True

    wait_until(sent, f"{body!r} to pass through HAProxy")


def test_haproxy_leads_plain_clients_to_the_master_after_a_crash_and_a_freeze(proxied):
    a, b, url = proxied
    send_once_connected(url, "to a")
    a.kill()
    send_once_connected(url, "to b")
    a.start()
    a.wait_for("standby")

    with pytest.raises(BatonError), Client(url, heartbeat=0) as stranded:
        subscription = stranded.subscribe("idle")
        b.freeze()
        subscription.receive(60)  # With no heart-beats, only HAProxy can end this.
    send_once_connected(url, "to a again")

    assert texts(drain(url, "orders")) == ["to a", "to b", "to a again"]


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "batonmq.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/batonmq/bin/batonmq", f"{sys.executable} -m batonmq"))
    command = [program("systemd-analyze"), "verify", unit]
    verdict = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert verdict.returncode == 0 and unit.name not in verdict.stderr, verdict.stderr


def test_the_configuration_in_the_kubernetes_manifest_loads(tmp_path):
    manifest = (DEPLOY / "kubernetes.yaml").read_text()
    file = tmp_path / "batonmq.toml"
    file.write_text(textwrap.dedent(re.search(r"toml: \|\n(.*?)\n---", manifest, re.DOTALL)[1]))
    secrets = {"STORE_URL": "postgresql://db/broker", "APP_PASSWORD": "x", "ADMIN_PASSWORD": "y"}
    config = load_config(file, {"POD_NAME": "batonmq-0", **secrets})
    assert (config.name, config.allow_anonymous) == ("batonmq-0", False)
