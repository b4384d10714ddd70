"""Brokers started from XML files, such as those of tests/topologies with their ports rewritten."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

from batonmq.cli.processes import COMMAND, BrokerProcess
from tests.support.brokers import HOST, free_port

TOPOLOGIES = Path(__file__).parents[1] / "topologies"

_PORT = re.compile(r'(?:(?<=127\.0\.0\.1:)|(?<=name="port" value="))[0-9]+')


class XmlBroker(BrokerProcess):
    frozen = False

    def __init__(self, group, file, *options, admin_port=None):
        """With `admin_port`, the file itself must lead to that port."""
        admin = f"{HOST}:{admin_port or free_port()}"
        directory = group.directory / f"log{len(group.members)}"
        super().__init__(directory, {"name": file.stem, "admin": admin})
        self.address = admin
        self._arguments = [file, "-D", f"activemq.data={group.directory / 'data'}", *options]
        self._arguments += [] if admin_port else ["--admin", admin]
        group.members.append(self)

    def write_config(self):
        """It has its file."""

    def start(self, role=None):
        with self.log_path.open("ab") as log:
            command = [*COMMAND, "run", *self._arguments]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.directory
            )
        if role:
            self.wait_for(role)
        return self


class Topology:
    """`ports` gives the free port that stands for each one in the files."""

    def __init__(self, group, name, ports=(), replacements=()):
        self._group, self._name, self._replacements = group, name, dict(replacements)
        self.ports = defaultdict(free_port, ports)

    def url(self, *ports):
        urls = [f"tcp://{HOST}:{self.ports[port]}" for port in ports]
        return urls[0] if len(urls) == 1 else f"failover:({','.join(urls)})"

    def broker(self, name, folder="conf", **options):
        target = self._group.directory / folder
        target.mkdir(parents=True, exist_ok=True)
        for file in (TOPOLOGIES / self._name).iterdir():
            text = file.read_text()
            for old, new in self._replacements.items():
                text = text.replace(old, new)
            text = _PORT.sub(lambda found: str(self.ports[int(found[0])]), text)
            if not (target / file.name).exists():
                (target / file.name).write_text(text)
        return XmlBroker(self._group, target / f"{name}.xml", **options)
