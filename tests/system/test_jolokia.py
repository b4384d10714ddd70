"""Monitoring that was set up for ActiveMQ."""

import json
import re
import subprocess
from base64 import b64encode
from dataclasses import replace

import pytest

from batonmq.admin.api import ROUTES
from tests.support.admin import get, post, request, stomp
from tests.support.brokers import HOST, PATIENCE, Group
from tests.support.networks import to, wait_for_bridges
from tests.support.node import NODE_DIR, node_modules

USERS = [
    {"name": "root", "password": "secret", "groups": ["admins"]},
    {"name": "app", "password": "secret"},
]
ROOT, APP = (f"Basic {b64encode(f'{name}:secret'.encode()).decode()}" for name in ("root", "app"))
BROKER = "org.apache.activemq:type=Broker,brokerName=a"
KEPT = f"{BROKER},destinationType=Queue,destinationName=kept"
BROWSER = "Mozilla/5.0 (X11; Linux x86_64)"

pytestmark = pytest.mark.xdist_group("jolokia")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("far")) as far, Group(tmp_path_factory.mktemp("a")) as near:
        broker = near.start(users=USERS, network=[to(far.start("far"), name="onward")])
        broker.admin = replace(broker.admin, user="root", password="secret")
        wait_for_bridges(broker)
        post(broker, "messages/send", destination="kept")
        subscriber = stomp(broker, login="app", passcode="secret", client_id="c")
        subscriber.subscribe("/topic/news", {"activemq.subscriptionName": "s"})
        subscriber.disconnect()
        yield broker
        assert "Traceback" not in near.logs()


def ask(broker, given, **headers):
    """A path is a GET, and anything else a POST."""
    call = (
        ("GET", f"/api/jolokia/{given}", None)
        if isinstance(given, str)
        else ("POST", "/api/jolokia", given)
    )
    return json.loads(request(broker, *call, Authorization=ROOT, **headers)[1])


def is_kept(broker):
    return get(broker, "destination", destination="kept")["messages"] == 1


@pytest.mark.parametrize("method", ["get", "post"])
def test_jolokias_own_client(shared, method):
    node_modules()
    command = ["node", "jolokia.mjs", f"http://{HOST}:{shared.admin_port}/api/jolokia", method]
    ran = subprocess.run(command, cwd=NODE_DIR, capture_output=True, text=True, timeout=PATIENCE)
    assert ran.returncode == 0, ran.stderr


def test_attributes_and_operations_are_those_of_activemqs_own_interfaces(shared):
    interfaces = {
        "brokerName=a,type=Broker": ["Broker"],
        "brokerName=a,service=Health": ["Health"],
        "destinationName=kept": ["Destination", "Queue"],
        "consumerId=Durable(c_s)": ["Subscription", "DurableSubscription"],
        "networkBridge=": ["NetworkBridge"],
        "networkConnectorName=onward": ["NetworkConnector", "NetworkBridge"],
    }
    since_dropped = {"OpenWireURL", "SslURL", "StompURL", "StompSslURL", "NetworkTTL"}
    listed = ask(shared, "list")["value"]["org.apache.activemq"]
    for part, views in interfaces.items():
        classes = [f"org.apache.activemq.broker.jmx.{view}ViewMBean" for view in views]
        javap = ["javap", "-cp", "/usr/share/java/activemq-broker.jar", *classes]
        theirs = subprocess.run(javap, capture_output=True, text=True, check=True).stdout
        beans = [bean for name, bean in listed.items() if part in name]
        assert beans, part
        for bean in beans:
            attributes = set(re.findall(r" (?:get|is)(\w+)\(\)", theirs)) | since_dropped
            assert set(bean["attr"]) - attributes == set()
            for name, each in bean["op"].items():
                for signature in each if isinstance(each, list) else [each]:
                    assert f" {name}({', '.join(a['type'] for a in signature['args'])})" in theirs


@pytest.mark.parametrize(
    "pattern",
    [
        "type=Broker,brokerName=*,connector=networkConnectors,networkConnectorName=onward,*",
        "BrokerName=a,Type=NetworkBridge,NetworkConnectorName=onward,Name=*",
    ],
)
def test_a_bridge_answers_to_its_current_and_its_old_name(shared, pattern):
    found = ask(shared, f"read/org.apache.activemq:{pattern}/RemoteBrokerName")["value"]
    assert list(found.values()) == [{"RemoteBrokerName": "far"}]


def test_only_health_and_the_summary_are_open_to_others_than_admins(shared):
    closed = [(route.method, route.path) for route in ROUTES if not route.is_public]
    closed += [("GET", "/metrics"), ("GET", "/console/main.js"), ("POST", "/api/jolokia")]
    closed += [("GET", f"/api/jolokia/exec/{KEPT}/purge")]
    for method, path in closed:
        assert request(shared, method, path)[0] == 401, path
        assert request(shared, method, path, Authorization=APP)[0] == 401, path
    assert b"kept" not in request(shared, "GET", "/api/v1/status", Authorization=APP)[1]


@pytest.mark.parametrize(
    "headers",
    [
        {"User_Agent": BROWSER},
        {"User_Agent": BROWSER, "Origin": "http://localhost"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Mode": "navigate"},
        {"Origin": "http://elsewhere.test"},
    ],
)
def test_a_get_that_another_site_may_have_caused_runs_nothing(shared, headers):
    assert "may not" in ask(shared, f"exec/{KEPT}/purge", **headers)["error"]
    assert is_kept(shared)


def test_a_script_may_send_the_origin_that_activemq_demanded(shared):
    assert ask(shared, f"read/{BROKER}/Slave", Origin="http://localhost")["value"] is False


@pytest.mark.parametrize(
    "given, status",
    [
        (f"write/{BROKER}/MemoryLimit/1", 403),
        (f"exec/{BROKER}/addNetworkConnector/static:(tcp:!/!/{HOST}:1)", 400),
        (f"exec/{KEPT}/removeMatchingMessages/[null]", 400),
        (f"exec/{KEPT}/removeMatchingMessages/a%20=", 500),
        (f"exec/{KEPT}/purge/surplus", 400),
        (f"exec/{KEPT}*/purge", 400),
        ("read/no-colon", 400),
        ("read/java.lang:type=Memory", 404),
        (f"read/{BROKER}/Slave/deeper", 404),
        ("read", 400),
        ("notification/register", 400),
        ({"type": "read", "mbean": BROKER, "target": {"url": "service:jmx:rmi:///a"}}, 403),
        ({"type": "read", "mbean": 5}, 400),
        ({"type": "exec", "mbean": KEPT, "operation": "browse", "arguments": [{}]}, 400),
        (b"[[[", 400),
        (b"null", 400),
    ],
)
def test_what_it_will_not_do_is_refused_in_jolokias_manner(shared, given, status):
    reply = ask(shared, given)
    assert (reply["status"], reply["error_type"][:4]) == (status, "java"), reply
    assert is_kept(shared)
