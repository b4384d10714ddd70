"""Logins, rights, the admin port's guards, secrets and SIGHUP."""

import base64
import http.client
import json
import signal
import socket
import time

import pytest
from stompwire import Client as PlainStomp

from batonmq.server.logins import hash_password
from batonmq.wire.mqtt.packets import V5, V31, V311, Connect, Publish, Reason
from batonmq.wire.mqtt.writer import encode
from tests.support.brokers import HOST, PATIENCE, Group, batonmq
from tests.support.mqtt import RawMqtt

APP, OTHER, ROOT = ("app", "app-s3cret"), ("other", "other-s3cret"), ("root", "root-s3cret")
APP_HASH = hash_password(APP[1])
USERS = [
    {"name": "app", "password_hash": APP_HASH, "groups": ["orders"]},
    {"name": "other", "password": OTHER[1], "groups": ["others"]},
    {"name": "root", "password": ROOT[1], "groups": ["admins"]},
]


def rule(destination, *groups):
    return {"destination": destination, "read": groups, "write": groups}


ACL = [
    rule("queue://>,topic://>", "admins"),
    rule("queue://orders.>,topic://orders.>,topic://VirtualTopic.>", "orders"),
    rule("queue://Consumer.orders.>", "orders"),
    rule("topic://shop.*", "orders", "others"),
]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Group(tmp_path_factory.mktemp("guarded")) as group:
        broker = group.start(users=USERS, acl=ACL, admin_hosts=["*.mq.test"])
        yield broker
    assert "Traceback" not in broker.log(), broker.log()


def stomp(broker, login):
    client = PlainStomp(broker.address())
    client.handshake(login=login[0], passcode=login[1])
    return client


def stomp_refusal(client, command, **headers):
    client.write(command, receipt="1", **headers)
    return client.expect("ERROR")["message"]


def mqtt(broker, login, client_id="", **options):
    return RawMqtt(broker.address(), client_id, login=login, **options)


def admin(broker, method, path, login=None, **headers):
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(":".join(login).encode()).decode()
    connection = http.client.HTTPConnection(HOST, broker.admin_port, timeout=PATIENCE)
    connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_a_wrong_stomp_login_ends_the_connection_and_does_not_tell_names_apart(guarded):
    reasons = set()
    for name in ("app", "nobody"):
        client = PlainStomp(guarded.address())
        client.write("CONNECT", accept_version="1.2", login=name, passcode="wrong")
        client.write("SEND", body="sneaked in", destination="/queue/orders.sneaked")
        reasons.add(client.expect("ERROR")["message"])
        client.assert_closed()
    assert len(reasons) == 1
    assert "needs a login" in stomp_refusal(PlainStomp(guarded.address()), "CONNECT")
    assert stomp_refusal(PlainStomp(guarded.address()), "SEND", destination="/queue/orders.sneaked")
    reader = stomp(guarded, APP)
    reader.send("/queue/orders.sneaked", "first")
    reader.subscribe("/queue/orders.sneaked")
    assert reader.texts(1) == ["first"]


def test_a_wrong_mqtt_login_ends_the_connection(guarded):
    for version, login, code in [(V311, ("app", "x"), 4), (V311, (), 5), (V5, ("eve", "x"), 0x86)]:
        client = mqtt(guarded, login, version=version)
        assert (client.connack.reason, client.read()) == (code, None)
    assert mqtt(guarded, APP).connack.reason == 0


@pytest.mark.parametrize(
    ("command", "destination"),
    [
        ("SEND", "/queue/payroll"),
        ("SEND", "/topic/Consumer.orders.x"),
        ("SUBSCRIBE", "/queue/payroll"),
        ("SUBSCRIBE", "/queue/orders.a,/queue/payroll"),
        ("SUBSCRIBE", "/queue/>"),
        ("SUBSCRIBE", "/queue/*.a"),
        ("SUBSCRIBE", "/topic/shop.>"),
        ("SUBSCRIBE", "/queue/Consumer.payroll.VirtualTopic.x"),
    ],
)
def test_stomp_is_denied_what_no_rule_grants(guarded, command, destination):
    reason = stomp_refusal(stomp(guarded, APP), command, destination=destination, id="s")
    assert "user 'app' has no" in reason


def test_a_composite_with_one_forbidden_member_reaches_none(guarded):
    both = "/queue/orders.composite,/queue/payroll.composite"
    assert "payroll" in stomp_refusal(stomp(guarded, APP), "SEND", destination=both, body="denied")
    in_transaction = stomp(guarded, APP)
    in_transaction.call("BEGIN", transaction="t")
    assert "payroll" in stomp_refusal(in_transaction, "SEND", destination=both, transaction="t")
    root = stomp(guarded, ROOT)
    root.send(both, "allowed")
    root.subscribe(both)
    assert root.texts(2) == ["allowed", "allowed"]


def test_a_virtual_topic_needs_the_right_to_every_queue_it_feeds(guarded):
    app, root = stomp(guarded, APP), stomp(guarded, ROOT)
    app.subscribe("/queue/Consumer.orders.VirtualTopic.v")
    app.send("/topic/VirtualTopic.v", "allowed")
    assert app.texts(1) == ["allowed"]
    root.subscribe("/queue/Consumer.payroll.VirtualTopic.v")
    assert "Consumer.payroll" in stomp_refusal(app, "SEND", destination="/topic/VirtualTopic.v")
    assert mqtt(guarded, APP).publish("VirtualTopic/v") == Reason.NOT_AUTHORIZED


def test_temporary_queues_need_no_rule_and_advisories_keep_secrets(guarded):
    app, other, root = (stomp(guarded, login) for login in (APP, OTHER, ROOT))
    app.subscribe("/temp-queue/answers")
    other.subscribe("/topic/shop.questions")
    app.send("/topic/shop.questions", reply_to="/temp-queue/answers")
    other.send(other.message()["reply-to"], "answer")
    assert app.texts(1) == ["answer"]
    other.subscribe("/topic/ActiveMQ.Advisory.Queue")
    root.send("/queue/payroll.new")
    other.send("/topic/shop.questions", "next")
    assert other.texts(1) == ["next"]


def test_mqtt_is_denied_what_no_rule_grants(guarded):
    root, app = mqtt(guarded, ROOT), mqtt(guarded, APP)
    root.subscribe("payroll/#")
    for text in ("payroll/a", "#", "+/a", "shop/#", "$share/g/payroll/a"):
        assert app.subscribe(text) == Reason.NOT_AUTHORIZED, text
    assert [app.subscribe(text) for text in ("orders/#", "shop/+", "$share/g/orders/a")] == [1] * 3
    assert {app.publish("payroll/a", b"x", qos, retain=True) for qos in (1, 2)} == {0x87}
    app.publish("payroll/a", qos=0)
    assert app.read().reason == Reason.NOT_AUTHORIZED
    assert mqtt(guarded, APP, version=V311).subscribe("payroll/a") == 0x80
    assert mqtt(guarded, APP, version=V311).publish("payroll/a") is None  # Never a PUBACK.
    with pytest.raises(AttributeError):  # No SUBACK: version 3.1 can only be hung up on.
        mqtt(guarded, APP, "old", version=V31).subscribe("payroll/a")
    assert mqtt(guarded, APP, will=Publish("payroll/a")).connack.reason == Reason.NOT_AUTHORIZED
    root.subscribe("payroll/a")
    assert root.is_quiet()


def test_another_user_cannot_have_an_mqtt_session_or_end_it(guarded):
    owner = mqtt(guarded, APP, "till", session_expiry=600)
    owner.subscribe("orders/till")
    assert mqtt(guarded, OTHER, "till").connack.reason == Reason.INVALID_CLIENT_ID
    owner.disconnect()
    mqtt(guarded, APP).publish("orders/till", b"private")
    for clean in (False, True):
        assert mqtt(guarded, OTHER, "till", clean=clean).connack.reason == Reason.INVALID_CLIENT_ID
    assert mqtt(guarded, APP, "till", clean=False).payloads(1) == [b"private"]


def test_the_admin_port_needs_an_admin_except_for_health_and_status(guarded):
    for path in ("/health/live", "/health/master", "/api/v1/status"):
        assert admin(guarded, "GET", path)[0] == 200
    for login in (None, APP, ("root", "wrong")):
        assert admin(guarded, "POST", "/api/v1/handover", login)[0] == 401
    for path in ("/", "/metrics", "/api/jolokia", "/api/v1/status/more"):
        assert admin(guarded, "GET", path)[0] == 401, path
    assert admin(guarded, "POST", "/api/v1/promote", ROOT)[0] == 409  # It is master already.


def test_the_admin_port_refuses_other_sites_and_foreign_hosts(guarded):
    def promote(**headers):
        """409, for a broker that is master already, means that the guard let it by."""
        return admin(guarded, "POST", "/api/v1/promote", ROOT, **headers)[0]

    assert promote(Origin=f"http://{HOST}:{guarded.admin_port}") == 409
    for origin in ("http://elsewhere.test", f"http://{HOST}:1", "null"):
        assert promote(Origin=origin) == 403
    assert promote(Sec_Fetch_Site="cross-site") == 403
    assert promote(Host="elsewhere.test", Origin="http://elsewhere.test") == 403
    assert admin(guarded, "GET", "/api/v1/status", Host="elsewhere.test")[0] == 403
    assert admin(guarded, "GET", "/api/v1/status", Host="localhost")[0] == 200
    assert promote(Host="A.mq.test:443") == 409
    assert promote(Origin="https://proxy.test", Sec_Fetch_Site="same-origin") == 409
    link = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Mode": "navigate"}
    assert admin(guarded, "GET", "/api/v1/status", ROOT, **link)[0] == 403
    assert admin(guarded, "GET", "/", **link)[0] == 401


def test_without_users_the_admin_port_is_loopback_only(brokers):
    broker = brokers.add()
    broker.configure(admin="0.0.0.0:8161")
    checked = batonmq("check", broker.config_path)
    assert checked.returncode == 1 and "anyone on the network" in checked.stdout + checked.stderr


def test_secrets_stay_out_of_logs_status_and_errors(guarded):
    token = base64.b64encode(":".join(ROOT).encode())
    mistakes = [
        (guarded.port, b"CONNECT\nlogin:app\npasscode:typo-s3cret\n\n\0"),
        (guarded.port, b"CONNECT\nlogin:typed-s3cret-as-name\npasscode:x\n\n\0"),
        (guarded.port, b"CONNECT\nlogin:app\npasscode app-s3cret\n\n\0"),
        (guarded.port, encode(Connect(V5, user="app", password=b"typo-s3cret"), V5)),
        (guarded.ports["stomp"], encode(Connect(V311, user="app", password=b"app-s3cret"), V311)),
        (guarded.admin_port, b"GET / HTTP/1.1\r\nAuthorization Basic %b\r\n\r\n" % token),
        (guarded.admin_port, b"CONNECT\nlogin:app\npasscode:app-s3cret\n\n\0"),
    ]
    seen = ""
    time.sleep(1)  # Complaints are rationed by the second.
    for port, data in mistakes:
        with socket.create_connection((HOST, port), PATIENCE) as sock:
            sock.sendall(data)
            while reply := sock.recv(4096):
                seen += reply.decode(errors="replace") if port != guarded.admin_port else ""
    seen += admin(guarded, "GET", "/api/v1/status", ROOT)[1]
    checked = batonmq("check", guarded.config_path, "--json").stdout
    assert json.loads(checked)["config"]["users"]
    seen += checked + guarded.log()
    for secret in ("s3cret", APP_HASH, token.decode()):
        assert secret not in seen


def test_sighup_applies_users_and_rights_to_open_connections(brokers):
    broker = brokers.start(users=USERS, acl=ACL)
    removed, bystander, reader = stomp(broker, OTHER), stomp(broker, APP), stomp(broker, APP)
    reader.subscribe("/topic/shop.a")
    sensor = mqtt(broker, APP, "sensor", session_expiry=600)
    for text in ("shop/a", "orders/a"):
        sensor.subscribe(text)
    bystander.send("/topic/shop.b")

    broker.configure(acl=ACL[:-1])
    for arguments in (["remove", "other"], ["add", "new", "-g", "orders"], ["passwd", "root"]):
        assert (
            batonmq("user", *arguments, "-c", broker.config_path, input="fresh\n").returncode == 0
        )
    broker.signal(signal.SIGHUP)
    removed.assert_closed()
    reader.assert_closed()
    assert sensor.read().reason == Reason.NOT_AUTHORIZED
    assert "no write right" in stomp_refusal(bystander, "SEND", destination="/topic/shop.b")
    assert mqtt(broker, ROOT).connack.reason == Reason.BAD_LOGIN
    sensor, root = mqtt(broker, APP, "sensor", clean=False), mqtt(broker, ("root", "fresh"))
    root.publish("shop/a", b"no longer readable")
    root.publish("orders/a", b"still readable")
    assert sensor.payloads(1) == [b"still readable"]

    broker.config_path.write_text("[[users]\npassword = 'half-s3cret")
    broker.signal(signal.SIGHUP)
    broker.wait_for_log("nothing was reloaded")
    assert mqtt(broker, ("new", "fresh")).connack.reason == 0
    assert "s3cret" not in broker.log()


def test_a_thousand_clients_log_in_to_the_new_master_at_once(brokers):
    a, b = brokers.pair(users=USERS)
    a.kill()
    b.wait_for("master")
    sockets = []
    for number in range(1000):
        password = APP[1] if number % 10 else f"wrong {number}"
        sockets.append(socket.create_connection(b.address(), PATIENCE))
        hello = Connect(V311, f"device-{number}", False, user="app", password=password.encode())
        sockets[-1].sendall(encode(hello, V311))
    codes = [sock.recv(4)[3] for sock in sockets]
    for sock in sockets:
        sock.close()
    assert set(codes[::10]) == {3, 4}  # Most wrong ones are told to try later, at no cost.
    del codes[::10]
    assert codes == [0] * 900
    assert b.status()["epoch"] == 2  # A stalled loop would have cost it the lease.
