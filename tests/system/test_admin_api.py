"""The HTTP API and the metrics, against real brokers."""

import json
import re
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate

from batonmq.admin.api import ROUTES
from batonmq.admin.showing import MAX_OPENED, show
from batonmq.client import Client
from batonmq.core.backlog import Backlog
from batonmq.model.errors import BatonError
from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.wire.openwire.body import encode_body, pack_native
from tests.support.admin import bodies, dead_letter, fill, get, metrics, post, request, stomp
from tests.support.brokers import Group, wait_until
from tests.support.mqtt import RawMqtt
from tests.support.networks import Groups, to, wait_for_bridges

ROOT = Path(__file__).parents[2]
POLICIES = [
    {"destination": "queue://>", "dead_letter": "dead.{name}"},
    {"destination": "topic://>", "dead_letter": "dead.{name}"},
    {"destination": "queue://narrow", "max_messages": 3},
]

pytestmark = pytest.mark.xdist_group("admin-api")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("api")) as group:
        yield group.start(policy=POLICIES)
        assert "Traceback" not in group.logs()


def numbered(count):
    return [str(number) for number in range(count)]


def depth(broker, queue):
    listed = get(broker, "destinations", search=queue)["items"]
    return sum(row["messages"] for row in listed if row["name"] == f"queue://{queue}")


def test_the_openapi_document_is_valid_and_true_of_every_reply(shared):
    fill(shared, "described", ["text"], colour="red")
    consumer = stomp(shared, client_id="describer")
    consumer.subscribe("/topic/described", {"activemq.subscriptionName": "kept"})
    document = get(shared, "openapi.json")
    validate(document)
    assert set(document["paths"]) == {route.path for route in ROUTES}
    number = get(shared, "messages", destination="described")["items"][0]["number"]
    known = {"destination": "described", "number": number}
    for path, operation in ((p, o["get"]) for p, o in document["paths"].items() if "get" in o):
        query = [
            f"{p['name']}={known[p['name']]}" for p in operation["parameters"] if p["required"]
        ]
        status, body = request(shared, "GET", f"{path}?{'&'.join(query)}")
        schema = operation["responses"][str(status)]["content"]["application/json"]["schema"]
        OAS31Validator(schema | {"components": document["components"]}).validate(json.loads(body))
    consumer.disconnect()


def test_the_manual_names_every_route():
    manual = (ROOT / "docs" / "http-api.md").read_text()
    names = [route.path.removeprefix("/api/v1/") for route in ROUTES]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_lists_are_paged_filtered_and_sorted(shared):
    for size in range(1, 6):
        fill(shared, f"paged.{size}", numbered(size))
    first = get(shared, "destinations", search="PAGED.", limit=2, sort="messages")
    assert [row["messages"] for row in first["items"]] == [5, 4]
    assert (first["total"], first["next_offset"]) == (5, 2)
    last = get(shared, "destinations", search="paged.", limit=2, offset=4)
    assert ([row["name"] for row in last["items"]], last["next_offset"]) == (
        ["queue://paged.5"],
        None,
    )
    assert get(shared, "destinations", search="paged.", kind="topic")["total"] == 0


def test_browsing_follows_the_order_of_delivery_and_consumes_nothing(shared):
    fill(shared, "browsed", ["low"], priority=1)
    fill(shared, "browsed", numbered(7), region="eu")
    fill(shared, "browsed", ["A Needle"], priority=9, region="us")
    assert bodies(shared, "browsed", limit=2) == ["A Needle", *numbered(7), "low"]
    assert bodies(shared, "browsed", limit=3, selector="region = 'eu'") == numbered(7)
    assert bodies(shared, "browsed", text="needle") == ["A Needle"]
    assert bodies(shared, "browsed", text="needle", selector="region = 'eu'") == []
    assert depth(shared, "browsed") == 9


def test_a_body_is_cut_to_size_and_binary_is_base64(shared):
    fill(shared, "bodies", ["é" * 2_000_000])
    fill(shared, "bodies", [b"\xff\x00\x01"], content_length=3)
    large, binary = get(shared, "messages", destination="bodies", max_body=5)["items"]
    assert (large["body"], large["truncated"], large["size"]) == ("éé", True, 4_000_000)
    assert (binary["body"], binary["body_encoding"]) == ("/wAB", "base64")
    assert (
        len(get(shared, "message", destination="bodies", number=large["number"])["body"]) == 32768
    )


@pytest.mark.parametrize("length, shown", [(10, "xxxx"), (MAX_OPENED + 1, None)])
def test_a_compressed_body_is_inflated_only_within_the_limit(length, shown):
    body = zlib.compress(encode_body("x" * length)[1])
    message = Message("queue://a", body, BodyKind.TEXT, encoding=Encoding.OPENWIRE)
    message.native = pack_native(compressed=True)
    backlog = Backlog({})
    backlog.add(1, 4, 0, len(body), 1, 0)
    assert show(message, backlog.find(1), 4).body == shown


def test_purge_takes_what_matches_and_spares_what_a_consumer_holds(shared):
    fill(shared, "purged", ["held"], keep="yes")
    consumer = stomp(shared)
    consumer.subscribe("/queue/purged", {"activemq.prefetchSize": 1}, ack="client-individual")
    held = consumer.message()
    fill(shared, "purged", numbered(600), keep="no")
    fill(shared, "purged", numbered(1500), keep="yes")
    assert (
        post(shared, "messages/purge", destination="purged", text="keep", limit=300)["count"] == 300
    )
    assert bodies(shared, "purged")[:2] == ["held", "300"]
    assert (
        post(shared, "messages/purge", destination="purged", selector="keep = 'no'")["count"] == 300
    )
    outcome = post(shared, "messages/purge", destination="purged")
    assert outcome == {"count": 1500, "skipped": 0, "remaining": 1}
    [left] = get(shared, "messages", destination="purged")["items"]
    assert left["in_flight"]
    assert (
        post(shared, "messages/purge", destination="purged", number=left["number"])["skipped"] == 1
    )
    consumer.ack(held)
    assert depth(shared, "purged") == 0


def test_a_retry_sends_dead_letters_home_without_their_cause(shared):
    dead_letter(shared, "retried", numbered(3))
    wait_until(lambda: depth(shared, "dead.retried") == 3, "dead letters")
    fill(shared, "dead.retried", ["from nowhere"])
    outcome = post(shared, "messages/retry", destination="dead.retried")
    assert outcome == {"count": 3, "skipped": 1, "remaining": 1}
    consumer = stomp(shared)
    consumer.subscribe("/queue/retried")
    messages = consumer.messages(3)
    assert [message.text for message in messages] == numbered(3)
    assert "dlqDeliveryFailureCause" not in messages[0].headers


def test_a_dead_letter_stays_if_its_topic_would_not_keep_it(shared):
    subscriber = stomp(shared, client_id="leaver")
    subscriber.subscribe("/topic/left", {"activemq.subscriptionName": "s"})
    subscriber.send("/topic/left", "precious", persistent="true", expires=1)
    wait_until(lambda: depth(shared, "dead.left") == 1, "a dead letter")
    with pytest.raises(BatonError, match="in use"):
        post(shared, "subscriptions/delete", queue="subscription://leaver/s")
    subscriber.disconnect()
    post(shared, "subscriptions/delete", queue="subscription://leaver/s")
    assert post(shared, "messages/retry", destination="dead.left")["skipped"] == 1
    passer_by = stomp(shared)
    passer_by.subscribe("/topic/left")
    assert post(shared, "messages/retry", destination="dead.left")["skipped"] == 1
    assert bodies(shared, "dead.left") == ["precious"]


def test_a_move_stops_at_the_targets_limit_and_loses_nothing(shared):
    fill(shared, "wide", numbered(5))
    with pytest.raises(BatonError, match="stopped after 3 messages.*max_messages"):
        post(shared, "messages/move", destination="wide", to="narrow")
    assert bodies(shared, "narrow") + bodies(shared, "wide") == numbered(5)


def test_a_send_keeps_types_and_a_resend_is_stored_once(shared):
    properties = {"count": 3, "urgent": True, "_AMQ_DUPL_ID": "once"}
    for _ in range(2):
        post(shared, "messages/send", destination="sent", body="hello ✓", properties=properties)
    [message] = get(shared, "messages", destination="sent", selector="urgent AND count > 2")[
        "items"
    ]
    assert (message["body"], message["properties"]) == ("hello ✓", properties)
    post(shared, "destinations/delete", destination="sent")
    assert request(shared, "GET", "/api/v1/destination?destination=sent")[0] == 404


def test_an_abandoned_mqtt_session_is_listed_and_removed(shared):
    device = RawMqtt(shared.address(), "device", version=4, clean=False)
    device.subscribe("fleet/#")
    [row] = get(shared, "subscriptions", search="device")["items"]
    with pytest.raises(BatonError, match="is connected"):
        post(shared, "subscriptions/delete", queue=row["queue"])
    device.socket.close()
    wait_until(lambda: not get(shared, "subscriptions", search="device")["items"][0]["active"])
    post(shared, "messages/send", destination="topic://fleet.news", body="unread")
    assert bodies(shared, row["queue"]) == ["unread"]
    assert post(shared, "subscriptions/delete", queue=row["queue"])["count"] == 1
    assert not RawMqtt(shared.address(), "device", version=4, clean=False).connack.session_present


@pytest.mark.parametrize(
    "method, path, body, status, words",
    [
        ("GET", "destinations?limit=0", None, 400, "limit"),
        ("GET", "destinations?offset=99999999999999999999999", None, 400, "offset"),
        ("GET", "destinations?sorted=name", None, 400, "sorted"),
        ("GET", "messages", None, 400, "destination"),
        ("GET", "messages?destination=absent", None, 404, "there is no"),
        ("GET", "messages?destination=topic://a", None, 400, "subscriptions"),
        ("GET", "messages?destination=there&after=x", None, 400, "after"),
        ("GET", "messages?destination=there&selector=a+%3D", None, 400, "selector"),
        ("GET", "message?destination=there&number=0", None, 404, "browse it again"),
        ("GET", "messages/purge", None, 405, "there is no GET"),
        ("GET", "nothing", None, 404, "openapi"),
        ("POST", "messages/purge", b"\xff{", 400, "not right"),
        ("POST", "messages/purge", {"destination": "there", "selecter": "a"}, 400, "selecter"),
        ("POST", "messages/purge", {"destination": "there", "selector": None}, 400, "selector"),
        ("POST", "messages/purge", {"destination": ">"}, 400, "name one"),
        ("POST", "messages/purge", {"destination": "internal://schedule"}, 404, "there is no"),
        ("POST", "messages/move", {"destination": "there", "to": "there"}, 400, "another queue"),
        ("POST", "messages/send", {"destination": "a", "properties": {"n": 2**70}}, 409, "64-bit"),
        pytest.param("POST", "messages/send", b" " * 2**21, 413, "bytes", id="too large"),
        ("POST", "subscriptions/delete", {"queue": "queue://there"}, 400, "no subscription"),
    ],
)
def test_a_wrong_request_is_refused_by_name(shared, method, path, body, status, words):
    post(shared, "messages/send", destination="there", properties={"_AMQ_DUPL_ID": "one"})
    answered, reply = request(shared, method, f"/api/v1/{path}", body)
    assert (answered, words in json.loads(reply)["error"]) == (status, True), reply
    assert depth(shared, "there") == 1


def test_a_move_cut_short_by_a_crash_leaves_each_message_in_one_queue(brokers):
    a, b = brokers.pair()
    fill(a, "doomed", ["purged"])
    post(a, "messages/purge", destination="doomed")
    with Client(a.url) as client:
        for text in numbered(20_000):
            client.send("from", text, wait=False)
    with pytest.raises(BatonError, match="not the master"):
        post(b, "messages/purge", destination="from")

    def move():
        with suppress(BatonError):
            post(a, "messages/move", destination="from", to="to")

    mover = threading.Thread(target=move)
    mover.start()
    wait_until(lambda: depth(a, "to") > 600, "the move to begin")
    a.kill()
    mover.join()
    b.wait_for("master")
    assert depth(b, "to") > 0
    assert bodies(b, "to") + bodies(b, "from") == numbered(20_000)
    assert bodies(b, "doomed") == []
    assert [(t["broker"], t["epoch"]) for t in get(b, "takeovers")["items"]] == [("b", 2), ("a", 1)]


def test_metrics_tell_of_roles_depths_ages_and_bridges(tmp_path):
    with Groups(tmp_path) as groups:
        far = groups.single("far")
        a, b = groups.new().pair(network=[to(far)])
        wait_for_bridges(a)
        odd = 'queue://say "\\n"'
        post(a, "messages/send", destination=odd)
        fill(a, "old", ["x"])
        dead_letter(a, "late", ["x"])
        with Client(far.url) as client:
            post(a, "messages/send", destination="crossing")
            client.ack(next(client.subscribe("crossing")), wait=True)
        subscriber = stomp(a, client_id="c")
        subscriber.subscribe("/topic/news", {"activemq.subscriptionName": "s"})
        subscriber.disconnect()
        post(a, "messages/send", destination="topic://news")
        group = get(a, "bridges")["items"][0]["group"]
        wanted = {
            ("batonmq_role", "master"): 1,
            ("batonmq_epoch",): 1,
            ("batonmq_standby_ready",): 1,
            ("batonmq_destination_messages", odd): 1,
            ("batonmq_destination_enqueued_total", "topic://news"): 1,
            ("batonmq_subscription_messages", "subscription://c/s"): 1,
            ("batonmq_dead_letters", "queue://ActiveMQ.DLQ"): 1,
            ("batonmq_bridge_connected", group): 1,
            ("batonmq_bridge_forwarded_total", group): 1,
        }
        wait_until(lambda: wanted.items() <= metrics(a).items(), "the master's metrics")
        age = ("batonmq_destination_oldest_message_age_seconds", "queue://old")
        sent = get(a, "messages", destination="old")["items"][0]["timestamp"] / 1000
        wait_until(
            lambda: time.time() - sent - 0.001 <= metrics(a)[age] <= time.time() - sent, "age"
        )
        seen = metrics(a)
        assert (
            seen["batonmq_commit_seconds_bucket", "+Inf"]
            == seen["batonmq_commit_seconds_count",]
            > 0
        )

        wanted = {
            ("batonmq_role", "standby"): 1,
            ("batonmq_lag_records",): 0,
            ("batonmq_destination_messages", "queue://old"): 1,
        }
        wait_until(lambda: wanted.items() <= metrics(b).items(), "the standby's metrics")
        assert get(a, "overview")["problems"] == []

        rules = (ROOT / "deploy" / "prometheus-alerts.yml").read_text()
        exposed = re.findall(
            r"^(?:# TYPE )?(batonmq_\w+)", request(a, "GET", "/metrics")[1].decode(), re.M
        )
        assert set(re.findall(r"batonmq_\w+", rules)) <= set(exposed)

        b.kill()
        far.kill()
        worries = {"No standby is ready to take over.", "The bridge to far is down."}
        wait_until(
            lambda: worries <= {p["text"] for p in get(a, "overview")["problems"]}, "problems"
        )
        assert metrics(a)["batonmq_bridge_connected", group] == 0
