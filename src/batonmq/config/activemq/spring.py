"""What surrounds `<broker>` in an activemq.xml: property files, imports and beans."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Final

from batonmq.config.activemq.document import Node, Source, parse_xml, split_words
from batonmq.config.activemq.draft import Draft
from batonmq.config.activemq.properties import read_properties
from batonmq.config.errors import ConfigError
from batonmq.config.toml_reader import read_text
from batonmq.model.errors import quoted
from batonmq.model.uri import shown

MAX_IMPORTS: Final = 32

_REMOTE = re.compile(r"(?!file:|classpath)[a-z][a-z0-9+.-]+:", re.IGNORECASE)
_CONSOLE = re.compile(r"jetty|webconsole|hawtio|jolokia", re.IGNORECASE)
_BOILERPLATE = re.compile(
    r"LogQuery$|SpringContextHook$|DataSource$|HikariConfig$|^java\.(lang\.String|io\.File)$"
    r"|^org\.(jasypt|eclipse\.jetty|mortbay\.jetty|jolokia)\.|^org\.apache\.activemq\.web\."
    r"|ConnectionFactory$|JmsTemplate$|TransactionManager$"
)


def read_local(draft: Draft, resource: str, origin: Node) -> Path | None:
    if _REMOTE.match(resource):
        origin.refuse(f"{shown(resource)} is never fetched; copy it here, and name the file")
        return None
    return draft.locate(resource, Path.cwd())


def load_property_files(root: Node, draft: Draft) -> None:
    for bean in root.peek("bean", "property-placeholder"):
        if bean.used or (bean.key == "bean" and "Placeholder" not in class_of(bean)):
            continue
        for inline in bean.peek("properties"):
            entries = (node for node in inline.walk() if node.text and node is not inline)
            draft.properties.defaults |= {node.name: node.text for node in entries}
        for setting in bean.peek("location", "locations"):
            for node in setting.walk():
                _load_property_file(node, draft)
        bean.settle()


def _load_property_file(node: Node, draft: Draft) -> None:
    properties = draft.properties
    try:
        resources = split_words(properties.fill(node.text))
    except ConfigError as error:
        properties.absent_files.append(node.text)
        node.ignore(str(error))
        return
    for path in filter(None, (read_local(draft, resource, node) for resource in resources)):
        try:
            properties.from_files |= read_properties(path)
        except ConfigError as error:
            properties.absent_files.append(str(path))
            missing = not os.path.exists(path)
            node.ignore(f"{quoted(path, 200)}{' is missing' if missing else f': {error}'}")


def follow_imports(root: Node, draft: Draft) -> Node | None:
    """Puts what each file holds beside the broker. Returns the web console's file, if any."""
    console, seen = None, {root.source.path.absolute()}
    while pending := [node for node in root.peek("import") if not node.used]:
        node = pending[0]
        node.used = True
        resource = node.require("resource")
        path = read_local(draft, resource, node) if resource else None
        if path is None or path in seen:
            continue
        seen.add(path)
        is_console = _CONSOLE.search(path.name)
        if is_console and not os.path.exists(path):
            node.ignore(f"{quoted(path, 200)} is missing; batonmq has a console of its own")
        elif len(seen) > MAX_IMPORTS:
            node.error(f"more than {MAX_IMPORTS} files are imported; join some")
        elif imported := import_file(path, node):
            if is_console:
                console = console or imported
                _load_property_beside(path, draft)
                node.ignore("only the console's host and port are taken from it")
            else:
                root.children += imported.children
                load_property_files(root, draft)
    return console


def import_file(path: Path, node: Node) -> Node | None:
    source = Source(path, node.source.properties, node.source.findings, imported=True)
    try:
        if not os.path.isfile(path):
            raise ConfigError(
                "no such file, so what it sets is unknown; provide it, or remove this"
            )
        return parse_xml(read_text(path), source)
    except ConfigError as error:
        node.error(f"{quoted(path, 200)}: {error}")
        return None


def _load_property_beside(console: Path, draft: Draft) -> None:
    """ActiveMQ 6 keeps the port in jetty-spring.properties."""
    with suppress(ConfigError):
        draft.properties.defaults |= read_properties(console.with_suffix(".properties"))


def console_address(console: Node) -> tuple[str | None, int | None]:
    """The host is None if the console used TLS, which the admin port would not."""
    properties = console.source.properties
    host, port = properties.get("jetty.http.host"), properties.get("jetty.http.port")
    beans = [node for node in console.walk() if node.key == "bean"]
    for bean in beans:
        if any(node.text[:1] != "#" for node in bean.peek("port")):
            host, port = bean.get("host"), bean.get("port")
            break
    if any("Ssl" in class_of(bean) for bean in beans):
        host = None
    return host, int(port) if port and re.fullmatch("[0-9]{1,5}", port) else None


def class_of(bean: Node) -> str:
    return next((node.text for node in bean.peek("class")), "")


def referenced(node: Node, root: Node) -> Node | None:
    """The bean inside `node`, or the one that its `#name` refers to."""
    if inner := node.one("bean"):
        return inner
    name = (node.value() or "").strip().removeprefix("#")
    for bean in root.children:
        if any(each.text == name for each in bean.peek("id", "name")):
            bean.used = True
            return bean
    node.error(f"no bean is named {quoted(name)}; define it, or import the file that does")
    return None


def path_in(parent: Node, root: Node, *names: str) -> str | None:
    """A path may be a bean of its own."""
    node = parent.one(*names)
    if node is None or not re.match(r"#\w", node.text):
        return parent.get(*names)
    bean = referenced(node, root)
    argument = bean and bean.one("constructor-arg")
    if bean is None or argument is None:
        return None
    value = argument.get("value")
    bean.settle()
    return value


def ignore_boilerplate(root: Node) -> None:
    for bean in root.peek("bean"):
        if not bean.used and _BOILERPLATE.search(class_of(bean)):
            bean.ignore(f"{quoted(class_of(bean), 200)} serves Java only")
