"""A broker's admin port, as scripts use it."""

import http.client
import json
from urllib.parse import urlencode

from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from stompwire import Client as Stomp

from batonmq.cli.main import main
from tests.support.brokers import HOST, PATIENCE


def get(broker, path, **query):
    return broker.admin.call("GET", f"/api/v1/{path}?{urlencode(query)}", PATIENCE)


def post(broker, path, **body):
    return broker.admin.call("POST", f"/api/v1/{path}", PATIENCE, body)


def request(broker, method, path, body=None, **headers):
    """The status and the body. Write `_` for `-` in the names of headers."""
    connection = http.client.HTTPConnection(HOST, broker.admin_port, timeout=PATIENCE)
    try:
        body = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def bodies(broker, queue, **query):
    """Of every message that browsing finds."""
    found, after = [], ""
    while after is not None:
        page = get(broker, "messages", destination=queue, after=after, **{"limit": 200} | query)
        found += [message["body"] for message in page["items"]]
        after = page["next"]
    return found


def metrics(broker):
    """By name and label values, as Prometheus's own parser reads them."""
    families = text_string_to_metric_families(request(broker, "GET", "/metrics")[1].decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def command(broker, *arguments):
    """`batonmq ... --admin`, in this process. The result has `exit_code`, `stdout`, `stderr`."""
    arguments = [*arguments, "--admin", broker.admin.address]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def stomp(broker, **headers):
    client = Stomp(broker.address("stomp"))
    client.sock.settimeout(PATIENCE)
    client.handshake(**headers)
    return client


def fill(broker, queue, texts, **headers):
    """Persistent messages, confirmed all at once."""
    client = stomp(broker)
    for text in texts:
        client.write("SEND", body=text, destination=f"/queue/{queue}", persistent="true", **headers)
    client.disconnect()


def dead_letter(broker, queue, texts):
    """They have expired before they arrive."""
    fill(broker, queue, texts, expires=1)
