"""`batonmq bstat` and `batonmq query`, which print what ActiveMQ's commands of those names do."""

import json
from collections.abc import Sequence
from typing import Any, Final

import click

from batonmq.admin.jolokia.names import DOMAIN, escaped
from batonmq.cli.admin_client import AdminClient
from batonmq.cli.options import admin_options, json_option
from batonmq.cli.output import print_json, printable
from batonmq.model.errors import BatonError, quoted

_TIMEOUT: Final = 120
_QUERIES: Final = {
    "broker": "type=Broker,brokerName={}",
    "queue": "destinationType=Queue,destinationName={},type=Broker,brokerName=*",
    "topic": "destinationType=Topic,destinationName={},type=Broker,brokerName=*",
    "connector": "connector=clientConnectors,connectorName={},*",
    "networkconnector": "connector=networkConnectors,networkConnectorName={},*",
}
_ADVISORIES: Final = "destinationName=ActiveMQ.Advisory."
_PARTS_VIEW: Final = """connectorName networkConnectorName destinationType destinationName QueueSize
    EnqueueCount DequeueCount DispatchCount ConsumerCount Duplex NetworkTTL RemoteBrokerName
    RemoteAddress""".split()

Beans = dict[str, dict[str, Any]]


@click.command()
@click.argument("broker", default="*")
@admin_options
@json_option
def bstat(admin: AdminClient, broker: str, as_json: bool) -> None:
    """Show a broker's attributes under ActiveMQ's names. On a standby, Slave = true."""
    brokers = _read(admin, _QUERIES["broker"].format(_value(broker)))
    if not brokers:
        raise BatonError(f"the broker at {admin.address} is not {quoted(broker)}; check --admin")
    [attributes] = brokers.values()
    attributes = {key: value for key, value in attributes.items() if not isinstance(value, list)}
    if as_json:
        print_json(attributes)
        return
    parts = _read(admin, "connector=*,*") | _read(admin, "destinationType=*,*")
    shown = _view({k: v for k, v in parts.items() if _ADVISORIES not in k}, _PARTS_VIEW)
    _print([attributes, *(each for name, each in shown.items() if "endpoint=" not in name)])


@click.command()
@click.option("-Q", "added", multiple=True, metavar="TYPE=NAME", help="Add, as in -QQueue=orders.")
@click.option("-x", "removed", multiple=True, metavar="QTYPE=NAME", help="Leave out: -xQTopic=*.")
@click.option("--objname", multiple=True, help="Add MBeans by object name, such as Type=Broker.")
@click.option("--xobjname", multiple=True, help="Leave MBeans out by object name.")
@click.option("--view", multiple=True, metavar="A,B", help="Show only these attributes.")
@admin_options
@json_option
def query(
    admin: AdminClient,
    added: tuple[str, ...],
    removed: tuple[str, ...],
    objname: tuple[str, ...],
    xobjname: tuple[str, ...],
    view: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show attributes of MBeans, named as in any version of ActiveMQ.

    \b
    batonmq query --objname Type=Broker --view Slave
    batonmq query -QQueue=orders.* -xQQueue=orders.test --view Name,QueueSize
    """
    wanted = [*objname, *map(_predefined, added)]
    unwanted = [*xobjname, *(_predefined(text.removeprefix("Q")) for text in removed)]
    names = [name.strip() for each in view for name in each.split(",") if name.strip()]
    beans: Beans = {}
    for pattern in wanted or ["*"]:
        beans |= _read_loosely(admin, pattern)
    for pattern in unwanted:
        left_out = _read_loosely(admin, pattern)
        beans = {name: each for name, each in beans.items() if name not in left_out}
    if not (shown := _view(beans, names)):
        raise BatonError("no MBean has such a name and attribute; `batonmq query` alone shows all")
    if as_json:
        print_json(shown)
    else:
        _print(list(shown.values()))


def _predefined(text: str) -> str:
    kind, equals, name = text.partition("=")
    if not equals or kind.lower() not in _QUERIES:
        raise click.UsageError(
            f"{quoted(text)} is no query; write -Q<type>=<name>, where <type> is "
            "Broker, Queue, Topic, Connector or NetworkConnector"
        )
    return _QUERIES[kind.lower()].format(_value(name))


def _value(name: str) -> str:
    return "".join(char if char in "*?" else escaped(char) for char in name)


def _read_loosely(admin: AdminClient, pattern: str) -> Beans:
    """Part of a name will do, unless some MBean has just that name."""
    return _read(admin, pattern) or _read(admin, f"{pattern},*")


def _read(admin: AdminClient, pattern: str) -> Beans:
    name = pattern if ":" in pattern else f"{DOMAIN}:{pattern}"
    reply = admin.call("POST", "/api/jolokia", _TIMEOUT, {"type": "read", "mbean": name})
    if reply["status"] == 404:
        return {}
    if reply["status"] != 200:
        raise BatonError(reply["error"].partition(" : ")[2])
    beans: Beans = reply["value"] if "*" in name or "?" in name else {name: reply["value"]}
    return beans


def _view(beans: Beans, names: Sequence[str]) -> Beans:
    """The keys of an object name count as attributes too."""
    shown = {}
    for name, attributes in beans.items():
        keys = dict(pair.split("=", 1) for pair in name.partition(":")[2].split(","))
        every = attributes | {key: value for key, value in keys.items() if key not in attributes}
        if chosen := {key: every[key] for key in names or every if key in every}:
            shown[name] = chosen
    return shown


def _print(beans: Sequence[dict[str, Any]]) -> None:
    blocks = ("\n".join(f"{key} = {_java(value)}" for key, value in b.items()) for b in beans)
    click.echo("\n\n".join(blocks))


def _java(value: Any) -> str:
    match value:
        case {"objectName": name}:
            return printable(name)
        case dict():
            return "{" + ", ".join(f"{key}={_java(each)}" for key, each in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(_java, value)) + "]"
    return printable(value) if isinstance(value, str) else json.dumps(value)
