"""Hosts in network namespaces, joined by a router that can be told to drop their packets."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.servers import program

NAMESPACES = Path("/run/netns")
CLIENTS = "clients"  # The soak's own namespace.


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, f"{command} failed: {done.stderr}"


@dataclass(frozen=True)
class Host:
    name: str
    address: str = ""

    @property
    def prefix(self):
        """Goes before a command that is to run on this host."""
        return [] if self.name == CLIENTS else ["nsenter", f"--net={NAMESPACES / self.name}"]

    def ip(self, arguments):
        run(*self.prefix, program("ip"), *arguments.split())


class Network:
    """Needs network and mount namespaces of its own, and vanishes with them."""

    def __init__(self):
        NAMESPACES.mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "netns", NAMESPACES)
        run(program("ip"), "netns", "add", "router")
        self._router = Host("router")
        run(*self._router.prefix, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        self._hosts = 0
        self._rules = 0
        self.clients = self.add(CLIENTS)

    def add(self, name):
        self._hosts += 1
        subnet = f"10.0.{self._hosts}"
        host = Host(name, f"{subnet}.2")
        if name != CLIENTS:
            run(program("ip"), "netns", "add", name)
        host.ip(f"link add eth0 type veth peer name {name} netns router")
        self._router.ip(f"address add {subnet}.1/24 dev {name}")
        self._router.ip(f"link set {name} up")
        host.ip(f"address add {host.address}/24 dev eth0")
        host.ip("link set lo up")
        host.ip("link set eth0 up")
        host.ip(f"route add default via {subnet}.1")
        return host

    def drop(self, sender=None, receiver=None):
        """Silently, and in this direction only. None stands for every host."""
        source, target = (host.address if host else "all" for host in (sender, receiver))
        self._rules += 1
        self._router.ip(f"rule add priority {self._rules} from {source} to {target} blackhole")

    def heal(self):
        while self._rules:  # By number, since deleting by "all" would match other rules too.
            self._router.ip(f"rule delete priority {self._rules}")
            self._rules -= 1
