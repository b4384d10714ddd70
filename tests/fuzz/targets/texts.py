"""What people write: selectors, URIs and configuration. Nothing here is ever connected to."""

import ast
import os
import re
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest import mock

from batonmq.admin.jolokia import names, requests
from batonmq.admin.jolokia.errors import JolokiaError
from batonmq.client.reconnect import ReconnectPolicy
from batonmq.config.activemq import reader  # noqa: F401  Loaded late, it would not be instrumented.
from batonmq.config.convert import to_tables
from batonmq.config.errors import ConfigError
from batonmq.config.listeners import parse_listener
from batonmq.config.load import read_config
from batonmq.config.networks import parse_connector
from batonmq.config.schema import Network
from batonmq.config.store_urls import parse_database_url, parse_etcd_url
from batonmq.model.destination import covers, members, parse_destination
from batonmq.model.errors import InvalidDestination, InvalidSelector
from batonmq.model.selector import compile_selector
from batonmq.model.uri import InvalidUri, parse_address, parse_composite
from batonmq.spark.pipeline.spec import load_pipeline
from tests.fuzz import seeds
from tests.fuzz.registry import target
from tests.support import xml_files

ROOT = Path(__file__).parents[3]
SELECTORS = [
    "text LIKE '_!%%' ESCAPE '!' OR NOT (long + 1) * -2 / 0 % 3 BETWEEN 0x1F AND 1e3",
    'JMSPriority IN (1, -2) AND "double" <> .5f AND my-header IS NOT NULL -- why\n AND yes',
    "convert_string_expressions: narrow > 017L /* note */ OR map NOT IN ('a', 'it''s')",
]
URIS = [
    "failover:(tcp://127.0.0.1:1,ssl://[::1]:2)?timeout=5&priorityURIs=tcp://127.0.0.1:1",
    "stomp+ssl://127.0.0.1:1?wireFormat.maxFrameSize=1MB&amp;needClientAuth=true;trace=x",
    "tcp://127.0.0.1:1?discoveryUri=multicast://default?group=g&timeToLive=0",
    "static:(masterslave:(tcp://127.0.0.1:1,nio://127.0.0.1:2),tcp://localhost:3)?x=1",
    "jdbc:postgresql://u:p%40@127.0.0.1:1,[::1]/db?sslmode=verify-ca&prefix=p_&crash_grace=1",
    "etcds://u:p@127.0.0.1:1/name?cacert=ca.pem",
    "127.0.0.1:8161",
    "queue://a.*.>,temp-topic://b",
]
URI_READERS = [
    lambda text: next(ReconnectPolicy.of(parse_composite(text)).delays()),
    lambda text: parse_listener(text).uri.is_loopback,
    lambda text: parse_connector(Network(uri=text)).name,
    lambda text: str(parse_database_url(text)),
    lambda text: str(parse_etcd_url(text)),
    lambda text: parse_address(text).address,
    lambda text: [covers(each, "queue://a.b") for each in members(parse_destination(text))],
]
LOGIN_FILES = {
    "login.config": "activemq { /* why */ org.x.PropertiesLoginModule required\n"
    '  org.apache.activemq.jaas.properties.user="users.properties" group="groups.properties";\n'
    "  GuestLoginModule sufficient; };",
    "users.properties": "# why\nadmin = pass\\u0041\\\n  word\napp:${name}",
    "groups.properties": "admins=admin,app",
    "app.properties": "name=${other:b}\nother=#{systemProperties['x']}",
}


def as_text(data):
    return data.decode(errors="replace")


@cache
def _messages():
    return list(seeds.messages())[:1]


@target(
    lambda: map(str.encode, SELECTORS),
    InvalidSelector,
    vocabulary=["model/selector"],
    is_text=True,
)
def selectors(data):
    matches = compile_selector(as_text(data))
    assert all(matches(message) in (True, False) for message in _messages())


@target(
    lambda: map(str.encode, URIS),
    vocabulary=["model/uri.py", "client/reconnect.py"]
    + [f"config/{name}.py" for name in ("listeners", "networks", "store_urls")],
    is_text=True,
)
def uris(data):
    for read in URI_READERS:
        with suppress(InvalidUri, InvalidDestination):
            read(data.decode(errors="surrogateescape"))  # As a command line would give it.


@target(lambda: [b"exec/org.apache.activemq:type=Broker,name=a!/?*,*/purge/[null]"], JolokiaError)
def jolokia_paths(data):
    request = requests.from_path(as_text(data))
    len(request.steps)
    names.Pattern(request.mbean).matches({"type": "Broker", "name": "a/b"})


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="batonmq-fuzz-")


@contextmanager
def folder_of(files):
    """A configuration may name any file or variable. Only these files can be opened."""
    folder, real_open = Path(_scratch().name), open
    for name, content in files.items():
        (folder / name).write_bytes(content)

    def confined(path, mode):
        path = Path(os.path.abspath(path))
        return real_open(path if path.parent == folder else folder / "absent" / path.name, mode)

    with (
        mock.patch.object(Path, "open", confined),
        mock.patch("batonmq.config.keystores.open", confined, create=True),
        mock.patch.object(os, "environ", {"HOME": str(folder)}),
    ):
        yield folder
    for name in files:
        (folder / name).unlink()


def check(files):
    """As `batonmq check` does. Mistakes are findings, and never raised."""
    with folder_of(files) as folder:
        config, _ = read_config(folder / next(iter(files)), {"x": "1"})
    if config is not None:
        to_tables(config)


def toml_seeds():
    pages = (page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    blocks = [block for page in pages for block in re.findall(r"(?s)```toml\n(.*?)```", page)]
    return [block.replace("${", "$${").encode() for block in blocks]


@target(toml_seeds, vocabulary=["config/schema.py", "config/units.py"], is_text=True)
def toml_config(data):
    check({"batonmq.toml": data})


@target(
    lambda: [(ROOT / "examples/orders-to-lake.toml").read_bytes()],
    ConfigError,
    vocabulary=["spark/pipeline/spec.py"],
    is_text=True,
)
def pipeline_config(data):
    with folder_of({"pipeline.toml": data}) as folder:
        load_pipeline(folder / "pipeline.toml", {})


def xml_seeds(test_file, write, root):
    """The topologies, and each fragment that the unit tests of that dialect try."""
    files = [path.read_bytes() for path in sorted(ROOT.glob("tests/topologies/*/*.xml"))]
    yield from (content for content in files if root in content)
    for node in ast.walk(ast.parse((ROOT / "tests/unit" / test_file).read_text())):
        if isinstance(node, ast.Constant) and re.match(r"\s*<\w", str(node.value)):
            yield write(Path(_scratch().name), node.value).read_bytes()


@target(
    lambda: xml_seeds("test_classic_xml.py", xml_files.classic, b"<beans"),
    vocabulary=["config/activemq/classic*.py", "config/activemq/spring.py"],
    is_text=True,
)
def activemq_xml(data):
    check({"activemq.xml": data})


@target(
    lambda: xml_seeds("test_artemis_xml.py", xml_files.artemis, b"<core"),
    vocabulary=["config/activemq/artemis*.py"],
    is_text=True,
)
def artemis_xml(data):
    check({"broker.xml": data})


@cache
def _xml_with_logins():
    plugin = '<plugins><jaasAuthenticationPlugin configuration="activemq"/></plugins>'
    placeholders = '<context:property-placeholder location="app.properties"/>'
    file = xml_files.classic(Path(_scratch().name), plugin, 'useJmx="${name}"', placeholders)
    return file.read_bytes()


@target(
    lambda: ["\f".join(LOGIN_FILES.values()).encode()],
    vocabulary=["config/activemq/jaas.py", "config/activemq/properties.py"],
    is_text=True,
)
def java_files(data):
    files = dict(zip(LOGIN_FILES, data.split(b"\f"), strict=False))
    check({"activemq.xml": _xml_with_logins()} | files)
