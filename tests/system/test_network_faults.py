"""Bridges between real brokers through crashes, freezes, cuts and wrong settings."""

import json
import signal

import pytest

from batonmq.client import Client
from tests.support.brokers import HOST, batonmq, free_port, wait_until
from tests.support.certificates import Authority
from tests.support.netns import own_network
from tests.support.networks import MULTICAST, Groups, bridges, to, wait_for_bridges
from tests.support.proxy import Proxy
from tests.support.queues import depth, drain, take, texts

USERS = [{"name": "bridge", "password": "s3cret", "groups": ["bridges"]}]
LOGIN = {"user": "bridge", "password": "s3cret"}


@pytest.fixture
def groups(tmp_path):
    with Groups(tmp_path) as groups:
        yield groups


@pytest.mark.parametrize("fault", ["kill", "freeze", "cut"])
@pytest.mark.parametrize("end", ["near", "far"])
def test_traffic_resumes_over_exactly_one_link(groups, end, fault):
    """Failure catalogue, row 17."""
    near, far, quick = groups.new(), groups.new(), {"lease": "1s"}
    members = far.pair(ha=quick)
    with Proxy(members[0].port) as proxy:
        uri = f"masterslave:(tcp://{HOST}:{proxy.port},{members[1].url})"
        near.pair(network=[{"uri": uri}], ha=quick)
        wait_for_bridges(near.master())
        struck = (near if end == "near" else far).master()
        {"kill": struck.kill, "freeze": struck.freeze, "cut": proxy.drop}[fault]()
        with Client(near.url) as sender, Client(far.url) as receiver:
            sender.send("q", "after")
            assert texts(take(receiver.subscribe("q"), 1)) == ["after"]
        for group in (near, far):
            wait_until(lambda g=group: [b["connections"] for b in bridges(g.master())] == [1])


def test_a_lost_confirm_and_a_takeover_leave_one_copy(groups):
    """Failure catalogue, row 16."""
    far = groups.new()
    first, second = far.pair()
    with Proxy(first.port) as proxy:
        uri = f"masterslave:(tcp://{HOST}:{proxy.port},{second.url})"
        near = groups.single("near", {"uri": uri, "always": ["q"]})
        wait_for_bridges(near)
        lost = proxy.lose_reply_to(b"the order")
        second.freeze()
        with Client(near.url) as client:
            client.send("q", "the order")
        assert lost.wait(60)
        proxy.hold()
        wait_until(lambda: depth(first, "queue://q") == 1)
        first.kill()
        second.thaw()
        wait_until(lambda: depth(near, "queue://q") == 0, "the doubt to be settled")
    assert texts(drain(second.url, "q")) == ["the order"]


def test_a_remote_durable_subscription_collects_while_both_ends_restart(groups):
    far = groups.single("far")
    near = groups.single("near", to(far))
    with Client(far.url, client_id="app") as client:
        client.subscribe("topic://news.>", durable="d").close()
        probe = client.subscribe("probe")
        with Client(near.url) as sender:
            sender.send("probe", "the subscription is known")
        take(probe, 1)
    far.kill(), near.kill()
    near.start()
    near.wait_for("master")
    with Client(near.url) as sender:
        for number in range(10):
            sender.send("topic://news.today", str(number))
    assert bridges(near)[0]["held"] == 10
    near.kill()
    for broker in (far, near):
        broker.start()
        broker.wait_for("master")
    with Client(far.url, client_id="app") as client:
        subscription = client.subscribe("topic://news.>", durable="d")
        assert texts(take(subscription, 10)) == [str(number) for number in range(10)]


def test_an_operator_releases_what_is_held_for_a_dead_group(groups):
    far = groups.single("far")
    near = groups.single("near", to(far, always=["q"]))
    admin = ["--admin", f"{HOST}:{near.admin_port}"]
    with Client(near.url) as client:
        client.send("q", "opens the flow")
        wait_until(lambda: depth(near, "queue://q") == 0)
        assert "is connected" in batonmq("network", "release", "far", "-y", *admin).stderr
        far.freeze()
        client.send("q", "in doubt")
    far.kill()
    wait_for_bridges(near, 0)
    listed = json.loads(batonmq("network", "list", "--json", *admin).stdout)
    assert [(row["broker"], row["in_doubt"]) for row in listed["bridges"]] == [("far", 1)]
    assert drain(near.url, "q") == []
    assert "requeued 1" in batonmq("network", "release", "far", "-y", *admin).stdout
    assert texts(drain(near.url, "q")) == ["in doubt"]
    assert bridges(near) == []


def test_a_peer_that_is_down_costs_one_log_line(groups):
    far = groups.new().add("far")
    near = groups.single("near", to(far))
    near.wait_for_log("no bridge to")
    far.start()
    wait_for_bridges(near)
    assert near.log().count("no bridge to") == 1


def test_a_bridge_logs_in_over_tls_and_has_only_its_users_rights(groups, tmp_path):
    tls = Authority(tmp_path / "tls").settings
    acl = [{"destination": "open", "read": ["*"], "write": ["bridges"]}]
    far = groups.single("far", listen=["ssl"], tls=tls, users=USERS, acl=acl)
    bridge = {"uri": f"static:(ssl://{HOST}:{far.ports['ssl']})", "always": ["open", "closed"]}
    wrong = groups.single("wrong", bridge | LOGIN | {"password": "guess"}, tls=tls)
    untrusting = groups.single("untrusting", bridge | LOGIN)
    near = groups.single("near", bridge | LOGIN, tls=tls)
    with Client(near.url) as client:
        client.send("closed", "stays")
        client.send("open", "goes")
    with Client(far.url, **LOGIN) as client:
        assert texts(take(client.subscribe("open"), 1)) == ["goes"]
    far.wait_for_log("has no write right to 'queue://closed'")
    assert depth(near, "queue://closed") == 1
    wrong.wait_for_log("password is wrong")
    untrusting.wait_for_log("certificate is not trusted")
    assert "s3cret" not in near.log() + far.log()


def test_a_bridge_is_open_only_while_its_user_has_the_right(groups):
    def give(group):
        far.configure(users=[USERS[0] | {"groups": [group]}])
        far.signal(signal.SIGHUP)

    far = groups.single("far", users=[USERS[0] | {"groups": ["orders"]}])
    near = groups.single("near", to(far) | LOGIN)
    near.wait_for_log("user 'bridge' may not open a bridge")
    assert bridges(near) == []
    give("bridges")
    wait_for_bridges(near)
    give("orders")
    wait_for_bridges(near, 0)


def test_an_anonymous_bridge_ends_when_rules_begin_to_tell_users_apart(groups):
    far = groups.single("far", users=USERS, allow_anonymous=True)
    near = groups.single("near", to(far))
    wait_for_bridges(near)
    far.configure(acl=[{"destination": "open", "write": ["*"]}])
    far.signal(signal.SIGHUP)
    near.wait_for_log("an anonymous client may not open a bridge")
    wait_for_bridges(near, 0)
    far.kill()
    far.start()
    groups.single("late", to(far)).wait_for_log("an anonymous client may not open a bridge")


def test_a_discovered_peer_still_has_to_log_in(tmp_path):
    with own_network(), Groups(tmp_path) as groups:
        discovers = {"uri": MULTICAST, "duplex": True}
        announces = [f"tcp?discoveryUri={MULTICAST}"]
        guarded = groups.single("guarded", discovers | LOGIN, listen=announces, users=USERS)
        stranger = groups.single("stranger", discovers, listen=announces)
        stranger.wait_for_log("needs a login")
        guarded.wait_for_log("must check the bridge's login")
        assert bridges(stranger) == []


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('uri = "static:(tcp://127.0.0.1:1"', "not a list of brokers"),
        ('uri = "static:(stomp://127.0.0.1:1)"', "cannot use stomp://"),
        ('uri = "multicast://127.0.0.1:6155"', "no multicast address"),
        ('uri = "multicast://default?gruop=x"', "group"),
        ('uri = "tcp://127.0.0.1:1"\nttl = 0', "ttl"),
        ('uri = "tcp://127.0.0.1:1"\nexclude = ["a.>.b"]', "exclude[0]"),
    ],
)
def test_a_wrong_bridge_is_named_at_load(tmp_path, table, complaint):
    (tmp_path / "a.toml").write_text(
        f'listen = ["tcp://{HOST}:{free_port()}"]\n[[network]]\n{table}'
    )
    result = batonmq("check", tmp_path / "a.toml", "--json")
    (error,) = json.loads(result.stdout)["errors"]
    assert "network[0]" in error and complaint in error
