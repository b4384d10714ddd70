"""Real broker processes for tests and benchmarks. Tests get a `Group` from `brokers`.

a = brokers.start("a")                        # Waits until it is the master.
b = brokers.start("b", role="standby", ha={"preferred": True})
a, b = brokers.pair(listen=["mqtt", "ws?maximumConnections=5"], extra='[[users]] ...')
a, b = brokers.pair(store={"url": "postgresql://..."}, ha={"lease": "1s"})
c = brokers.add("c")                          # Only writes the file; then `c.start()`.
a.kill(); b.wait_for("master"); a.start(); a.wait_for("standby")
a.port, a.url, a.ports["stomp"], a.admin.call("POST", "/api/v1/handover"), brokers.url
"""

import os
import signal
import subprocess
import time
import tomllib
from pathlib import Path

from batonmq.cli.processes import COMMAND, HOST, PATIENCE, BrokerProcess, free_port

__all__ = ["HOST", "Broker", "Group", "batonmq", "free_port", "wait_until"]


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g}s in vain for {what}")
        time.sleep(0.03)
    return value


def batonmq(*arguments, timeout=PATIENCE, **options):
    """Run the command to its end. The result has `returncode`, `stdout` and `stderr`."""
    command = [*COMMAND, *map(str, arguments)]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


class Broker(BrokerProcess):
    """Listens on tcp:// and stomp://, and on each `scheme` or `scheme?options` in `listen`."""

    def __init__(self, directory, settings, listen=()):
        wanted = {"tcp": "", "stomp": ""} | dict(entry.partition("?")[::2] for entry in listen)
        self.ports = {scheme: free_port() for scheme in wanted}
        self.port = self.ports["tcp"]
        self.url = f"tcp://{HOST}:{self.port}"
        self.admin_port = free_port()
        self.frozen = False
        addresses = {
            "listen": [
                f"{scheme}://{HOST}:{self.ports[scheme]}?{options}".removesuffix("?")
                for scheme, options in wanted.items()
            ],
            "admin": f"{HOST}:{self.admin_port}",
        }
        super().__init__(directory, addresses | settings)

    def address(self, scheme="tcp"):
        return HOST, self.ports[scheme]

    def configure(self, **settings):
        """Change the file, for the next start or SIGHUP."""
        self.settings = merged(self.settings, settings)
        self.write_config()

    def freeze(self):
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.frozen = True

    def thaw(self):
        self.signal(signal.SIGCONT)
        self.frozen = False

    def kill(self):
        super().kill()
        self.frozen = False

    def wait_for_log(self, text, timeout=PATIENCE):
        wait_until(lambda: text in self.log(), f"{text!r} in the log of {self.name}", timeout)


class Group:
    """Brokers that share `store`, unless given another. Leaving the `with` kills them all."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.store = self.directory / "store"
        self.members = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for broker in self.members:
            broker.kill()

    def add(self, name="a", *, listen=(), extra="", **settings):
        """Write a broker's file: `settings` are its keys and tables, `extra` is more TOML."""
        defaults = {"name": name, "store": {"url": str(self.store)}}
        settings = merged(merged(defaults, tomllib.loads(extra)), settings)
        broker = Broker(self.directory / f"broker{len(self.members)}-{name}", settings, listen)
        self.members.append(broker)
        return broker

    def start(self, name="a", *, role="master", env=None, **settings):
        """Add a broker and start it. With `role=None`, do not wait for it."""
        broker = self.add(name, **settings)
        broker.start(env)
        if role:
            broker.wait_for(role)
        return broker

    def pair(self, **settings):
        """The master "a" and the ready standby "b"."""
        return self.start("a", **settings), self.start("b", role="standby", **settings)

    def master(self, timeout=PATIENCE):
        """Wait for a broker that is running, not frozen, and serving."""

        def serving():
            awake = (broker for broker in self.members if broker.running and not broker.frozen)
            return next((broker for broker in awake if broker.is_ready_as("master")), None)

        return wait_until(serving, "a master", timeout)

    @property
    def url(self):
        """A failover: URL of all members so far. More options may be added with `&`."""
        return f"failover:({','.join(broker.url for broker in self.members)})?randomize=false"

    def logs(self):
        return "\n".join(
            f"--- {broker.name} ---\n{broker.log()[-8000:]}" for broker in self.members
        )
