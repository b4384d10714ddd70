"""The commands that operators know from ActiveMQ, and JSON logs."""

import json

import pytest

from tests.support.admin import bodies, command, dead_letter, fill, get, stomp
from tests.support.brokers import Group, wait_until

pytestmark = pytest.mark.xdist_group("operator-commands")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("pair")) as group:
        yield group.pair(env={"BATONMQ_LOG_FORMAT": "json"})
        assert "Traceback" not in group.logs()


def printed(broker, *arguments):
    result = command(broker, *arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_bstat_and_query_say_who_is_the_master(pair):
    for broker, slave in zip(pair, ("false", "true"), strict=True):
        lines = printed(broker, "bstat").splitlines()
        assert {f"BrokerName = {broker.name}", f"Slave = {slave}", "StorePercentUsage = 0"} <= set(
            lines
        )
        assert f"OpenWireURL = {broker.url}" in lines
        assert any(line.startswith("Uptime = ") for line in lines)
        for name in ("Type=Broker", "type=Broker", "type=Broker,brokerName=*"):
            assert (
                printed(broker, "query", "--objname", name, "--view", "Slave")
                == f"Slave = {slave}\n"
            )
    assert json.loads(printed(pair[1], "bstat", "b", "--json"))["Slave"] is True


def test_query_and_dstat_show_destinations_on_a_standby_too(pair):
    a, b = pair
    fill(a, "shown.one", ["x"] * 1200)
    fill(a, "shown.two", ["x"])
    query = "query", "-QQueue=shown.*", "-xQQueue=*.two", "--view", "Name,QueueSize"
    assert printed(a, *query) == "Name = shown.one\nQueueSize = 1200\n"
    wait_until(lambda: command(b, *query).stdout == printed(a, *query), "the standby")
    rows = [line.split() for line in printed(a, "dstat", "queues").splitlines()]
    assert ["shown.one", "1200", "0", "0", "1200", "0", "0", "0"] in rows
    assert "shown" not in printed(a, "dstat", "topics")


def test_browse_move_retry_and_purge(pair):
    a, _ = pair
    dead_letter(a, "shop.eu", ["first", "second\n\x1b[2J", "third"])
    wait_until(lambda: get(a, "overview")["totals"]["dead_letters"] == 3, "dead letters")
    shown = printed(a, "browse", "ActiveMQ.DLQ", "--text", "second").splitlines()
    assert "JMS_BODY_FIELD:JMSText = second\\n\\x1b[2J" in shown
    assert "JMS_HEADER_FIELD:OriginalDestination = queue://shop.eu" in shown
    assert len(json.loads(printed(a, "browse", "ActiveMQ.DLQ", "--limit", "2", "--json"))) == 2
    assert "Moved 1 " in printed(a, "move", "ActiveMQ.DLQ", "shop.parked", "--limit", "1")
    assert "Retried 2 " in printed(a, "retry")
    assert (bodies(a, "shop.parked"), len(bodies(a, "shop.eu"))) == (["first"], 2)
    outcomes = json.loads(printed(a, "purge", "shop.*", "--msgsel", "JMSPriority = 4", "--json"))
    assert {name: each["count"] for name, each in outcomes.items()} == {
        "queue://shop.eu": 2,
        "queue://shop.parked": 1,
    }


def test_an_abandoned_subscription_is_removed(pair):
    a, b = pair
    subscriber = stomp(a, client_id="gone/for good")
    subscriber.subscribe("/topic/news", {"activemq.subscriptionName": "all"})
    subscriber.disconnect()
    wait_until(lambda: "gone/for good" in printed(b, "subscription", "list"), "the standby")
    assert (
        command(a, "subscription", "remove", "gone/for good", "all").exit_code == 1
    )  # Unconfirmed.
    assert "gone/for good" in printed(a, "subscription", "list", "--offline")
    printed(a, "subscription", "remove", "gone/for good", "all", "--yes")
    assert json.loads(printed(a, "subscription", "list", "--json")) == []


@pytest.mark.parametrize(
    "place, arguments, words",
    [
        (1, ["purge", "orders"], "ask the master"),
        (0, ["purge", "absent"], "batonmq dstat"),
        (0, ["browse", "absent.*"], "no queue matches"),
        (0, ["bstat", "other"], "is not 'other'"),
        (0, ["query", "--view", "Absent"], "no MBean"),
        (0, ["query", "--objname", "nonsense"], "not an object name"),
        (0, ["query", "-QThing=x"], "-Q<type>=<name>"),
    ],
)
def test_a_mistake_gets_a_plain_error(pair, place, arguments, words):
    result = command(pair[place], *arguments)
    assert result.exit_code != 0 and words in result.stderr


def test_a_json_log_has_one_object_on_each_line(pair):
    entries = [json.loads(line) for line in pair[0].log().splitlines()]
    [led] = [entry for entry in entries if "is now master" in entry["message"]]
    assert (led["broker"], led["level"], led["time"][-6:]) == ("a", "info", "+00:00")
