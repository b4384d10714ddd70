"""What users' programs and scripts rely on. A line of tests/public/ is never changed or removed.

A new name draws a warning until it is pinned: run this file with BATONMQ_PIN=1, which only adds.
"""

import inspect
import json
import os
import re
import warnings
from pathlib import Path
from typing import Unpack, get_args, get_origin

import click
import msgspec
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from batonmq import client
from batonmq.admin import openapi
from batonmq.admin.api import ROUTES
from batonmq.cli import drill
from batonmq.cli.main import main
from batonmq.client import reconnect
from batonmq.client.drill import Drill
from batonmq.client.migration.lane import Tally
from batonmq.client.openwire import Endpoint
from batonmq.config import listeners, networks
from batonmq.config.schema import Config
from batonmq.journal.care.rebuild import Outcome
from batonmq.spark.audit.report import Report
from batonmq.spark.pipeline.spec import Pipeline
from batonmq.spark.source import browse, columns, events, journal, rows, sink, stream
from batonmq.spark.source.formats import BrokerSource, JournalSource
from tests.support.admin import command, dead_letter, fill, request
from tests.support.networks import Groups, to, wait_for_bridges
from tests.support.replicas import add_replicas, start_in_sync
from tests.support.spark import Driver

pytestmark = pytest.mark.xdist_group("public-names")
PINS = Path(__file__).parents[1] / "public"
MADE_BY_USERS = (client.Client, client.AsyncClient)
SPECIAL = "__enter__ __exit__ __iter__ __next__ __aenter__ __aexit__ __aiter__ __anext__".split()


def check_pins(name, lines):
    file, present = PINS / f"{name}.txt", set(lines)
    pinned = set(file.read_text().splitlines())
    assert sorted(pinned - present) == [], "these are public, so they must stay as they are"
    if os.environ.get("BATONMQ_PIN"):
        file.write_text("".join(f"{line}\n" for line in sorted(present)))
    elif added := sorted(present - pinned):
        warnings.warn(f"new public names; pin them with BATONMQ_PIN=1: {added}", stacklevel=2)


def parameters(name, function):
    yield f"{name}()" + " is awaited" * inspect.iscoroutinefunction(function)
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[1:], 1):
        if get_origin(each.annotation) is Unpack:
            yield from (f"{name}({key}=)" for key in get_args(each.annotation)[0].__annotations__)
        elif not name.endswith("exit__"):
            default = "" if each.default is each.empty else f"={each.default!r}"
            position = "" if each.kind is each.KEYWORD_ONLY else f" is argument {place}"
            yield f"{name}({each.name}{default}){position}"


def python_names():
    for name in client.__all__:
        kind = getattr(client, name)
        yield name
        if issubclass(kind, Exception):
            yield from (f"{name} derives from {base.__name__}" for base in kind.__mro__[1:-3])
        for key, member in vars(kind).items():
            if key == "__init__" and kind in MADE_BY_USERS:
                yield from parameters(name, member)
            elif inspect.isfunction(member) and (key[0] != "_" or key in SPECIAL):
                yield from parameters(f"{name}.{key}", member)
            elif key[0] != "_":
                yield f"{name}.{key}"


def command_names(name, command):
    yield name
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for place, each in enumerate(arguments, 1):
        kind = ("required" if each.required else "optional") + ", repeated" * (each.nargs < 0)
        yield f"{name}: argument {place} is {kind}"
    for each in command.params:
        label = f"{name}: argument" if each in arguments else f"{name} {each.opts[0]}"
        yield from (f"{label} {choice}" for choice in getattr(each.type, "choices", ()))
        if each not in arguments and not each.hidden:
            value = "" if each.is_flag else " VALUE" + "..." * each.multiple
            suffix = value + " (required)" * each.required
            yield from (f"{name} {flag}{suffix}" for flag in each.opts + each.secondary_opts)
            if each.envvar:
                yield f"{label} from ${each.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from command_names(f"{name} {child}", command.get_command(context, child))


def schema_keys(path, schema, components, *, is_input=False):
    """A line for each key, type and choice in a JSON schema."""

    def walk(path, schema):
        if reference := schema.get("$ref"):
            schema = components[reference.rpartition("/")[2]]
        for choice in schema.get("anyOf", ()):
            yield from walk(path, choice)
        yield from (f"{path} = {choice}" for choice in schema.get("enum", ()))
        for key, inner in schema.get("properties", {}).items():
            if is_input and key not in schema["required"]:
                yield f"{path}.{key} is optional"
            yield from walk(f"{path}.{key}", inner)
        if "items" in schema:
            yield from walk(f"{path}[]", schema["items"])
        elif schema.get("type") not in (None, "null") and not schema.get("properties"):
            yield f"{path}: {schema['type']}"

    return (line.replace(" .", " ") for line in walk(path, schema))


def keys_of_type(path, kind, **options):
    def unit(kind):
        return {"type": kind.__name__.lower()}

    (schema,), components = msgspec.json.schema_components([kind], schema_hook=unit)
    return schema_keys(f"{path} ", schema, components, **options)


def keys_of_value(path, value):
    """Keys that are data, such as the names of queues, are left out."""
    if isinstance(value, list):
        for item in value:
            yield from keys_of_value(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{key if key.isidentifier() else '*'}"
            yield inner
            yield from keys_of_value(inner, item)


def route_names():
    document = openapi.document(ROUTES)
    components = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            for each in operation.get("parameters", ()):
                yield f"{route} ?{each['name']} is {'required' if each['required'] else 'optional'}"
                yield from schema_keys(f"{route} ?{each['name']}", each["schema"], components)
            status, reply = next(iter(operation["responses"].items()))
            yield f"{route} answers {status}"
            for label, part in (("takes", operation.get("requestBody")), ("gives", reply)):
                if part:
                    schema, is_input = part["content"]["application/json"]["schema"], part != reply
                    yield from schema_keys(
                        f"{route} {label} ", schema, components, is_input=is_input
                    )


def configuration_names():
    yield from keys_of_type("broker", Config, is_input=True)
    yield from keys_of_type("pipeline", Pipeline, is_input=True)
    for label, names in {
        "listener scheme": listeners._PROTOCOLS,
        "listener option": [*listeners._OPTIONS, *listeners._ALIASES],
        "multicast option": networks.MULTICAST_OPTIONS,
        "failover option": [*reconnect._DEFAULTS, *reconnect._ALIASES],
    }.items():
        yield from (f"{label} {name}" for name in names)


def spark_names():
    yield from (f"format {source.name()}" for source in (BrokerSource, JournalSource))
    for label, names in {
        "batch read option": browse._OPTIONS,
        "stream read option": stream._OPTIONS,
        "batch write option": sink._BATCH_OPTIONS,
        "stream write option": sink._OPTIONS,
        "journal option": journal._OPTIONS,
        "written column": rows.SINK_COLUMNS,
        "journal event": [*events.REMOVALS.values(), events.MISSING],
    }.items():
        yield from (f"{label} {name}" for name in names)
    for label, schema in (("read", columns.MESSAGES), ("journal", events.EVENTS_WITH_BODIES)):
        for field in columns.for_spark(schema):
            yield f"{label} column {field.name}: {field.dataType.simpleString()}"


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    """It has a replica, a bridge, a cursor, a subscription and a dead letter to show."""
    with Groups(tmp_path_factory.mktemp("public")) as groups:
        bridge = {"network": [to(groups.single("far"))]}
        master, _ = start_in_sync(
            add_replicas(groups.new(), on_peer_loss="takeover", settings=bridge)
        )
        wait_for_bridges(master)
        fill(master, "orders", ["order 17"])
        Driver(master.url, []).log()
        dead_letter(master, "late", ["order 18"])
        with client.Client(master.url, client_id="shop") as shop:
            shop.subscribe("topic://news", durable="kept")
        yield master


def test_the_python_api():
    check_pins("python", python_names())


def test_commands_and_flags():
    check_pins("commands", command_names("batonmq", main))


def test_configuration_keys():
    check_pins("configuration", configuration_names())


def test_sparks_options_and_columns():
    check_pins("spark", spark_names())


def test_routes(master):
    others = ["/", "/metrics", "/api/jolokia", "/api/jolokia/version"]
    served = [f"GET {path} answers {request(master, 'GET', path)[0]}" for path in others]
    check_pins("routes", [*route_names(), *served])


def test_metrics(master):
    families = text_string_to_metric_families(request(master, "GET", "/metrics")[1].decode())
    samples = ((family.type, sample) for family in families for sample in family.samples)
    check_pins("metrics", (f"{s.name}{{{','.join(s.labels)}}} {kind}" for kind, s in samples))


def test_what_commands_print_as_json(master, tmp_path):
    def local(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    config = master.config_path
    results = {
        "check": local("check", config, "--json"),
        "journal verify": local("journal", "verify", config, "--json"),
        "journal backup": local("journal", "backup", config, tmp_path / "copy", "--json"),
        "journal repair": local("journal", "repair", tmp_path / "copy", "--json"),
    }
    for words in (
        "status",
        "dstat",
        "network list",
        "cursor list",
        "subscription list",
        "purge late",
    ):
        results[words.removesuffix(" late")] = command(master, *words.split(), "--json")
    not_begun = Drill(Endpoint(f"failover:({master.url})", None, None, None), 1)
    lines = [
        *keys_of_type("journal repair", Outcome),
        *keys_of_type("pipeline audit", Report),
        *keys_of_value("drill ", drill._report_of(not_begun)),
        *keys_of_type("migrate queues.*", Tally),
    ]
    for name, result in results.items():
        assert result.exit_code == 0, result.output
        lines += keys_of_value(f"{name} ", json.loads(result.stdout))
    check_pins("json", (re.sub(r" \.", " ", line) for line in lines))
