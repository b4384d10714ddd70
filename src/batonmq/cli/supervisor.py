"""Runs several brokers on one host, each in a process of its own that is restarted if it dies."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final

from batonmq.cli.processes import COMMAND
from batonmq.config.errors import Findings
from batonmq.config.listeners import parse_listener
from batonmq.config.schema import Config
from batonmq.config.validate import check_clashes
from batonmq.model.errors import BatonError
from batonmq.model.uri import Uri, parse_address

FIRST_PAUSE: Final = 0.5
LONGEST_PAUSE: Final = 30.0  # A broker that has run for this long starts again from the first.
_MAX_LINE: Final = 1 << 20

log = logging.getLogger("batonmq")


def check_neighbours(configs: Mapping[str, Config]) -> None:
    """Brokers of one shared store may list the same listeners, since only one of them serves."""
    findings = Findings("the brokers cannot run side by side")
    earlier: dict[str, Config] = {}
    for path, config in configs.items():
        for other_path, other in earlier.items():
            shares = config.store.url == other.store.url
            if shares and (config.replication or other.replication):
                findings.error(path, f"has the store of {other_path}; give each its own store.url")
            check_clashes(
                _ports(other_path, other, shares) | _ports(path, config, shares), findings
            )
        earlier[path] = config
    if findings.errors:
        raise BatonError(findings.errors[0])


def _ports(path: str, config: Config, shares_listeners: bool) -> dict[str, Uri]:
    ports = {f"admin of {path}": parse_address(config.admin)}
    if config.replication and config.replication.listen:
        ports[f"replication.listen of {path}"] = parse_address(config.replication.listen)
    for index, text in enumerate(() if shares_listeners else config.listen):
        ports[f"listen[{index}] of {path}"] = parse_listener(text).uri
    return ports


def supervise(configs: Mapping[str, Config], options: Sequence[str]) -> bool:
    """Until SIGTERM or SIGINT, or until each has been stopped. Returns whether all ended well."""
    names = [config.name for config in configs.values()]
    labels = names if len(set(names)) == len(names) else list(configs)
    commands = [[*COMMAND, "run", "--supervised", *options, "--", path] for path in configs]
    return asyncio.run(_Supervisor().run(dict(zip(labels, commands, strict=True))))


def stop_with_supervisor() -> None:
    """In a child. However the supervisor ends, the pipe from it closes."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="batonmq-supervised", daemon=True).start()


class _Supervisor:
    def __init__(self) -> None:
        self._children: dict[str, asyncio.subprocess.Process] = {}
        self._stopping = asyncio.Event()

    async def run(self, commands: Mapping[str, Sequence[str]]) -> bool:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)
        loop.add_signal_handler(signal.SIGHUP, self._pass_on, signal.SIGHUP)
        return all(await asyncio.gather(*map(self._keep_running, commands, commands.values())))

    def _stop(self) -> None:
        self._stopping.set()
        self._pass_on(signal.SIGTERM)

    def _pass_on(self, number: int) -> None:
        for child in self._children.values():
            with suppress(ProcessLookupError):
                child.send_signal(number)

    async def _keep_running(self, label: str, command: Sequence[str]) -> bool:
        time, pause = asyncio.get_running_loop().time, FIRST_PAUSE
        while not self._stopping.is_set():
            began = time()
            status = await self._run_once(label, command)
            if status == 0 or self._stopping.is_set():
                return status in (0, -signal.SIGTERM)
            if time() - began > LONGEST_PAUSE:
                pause = FIRST_PAUSE
            how = f"with status {status}" if status > 0 else f"by signal {-status}"
            log.warning("%s ended %s, and starts again in %g s", label, how, pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        return False

    async def _run_once(self, label: str, command: Sequence[str]) -> int:
        pipe = asyncio.subprocess.PIPE
        child = self._children[label] = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stderr=pipe, limit=_MAX_LINE, start_new_session=True
        )
        log.info("%s runs as process %d", label, child.pid)
        if self._stopping.is_set():
            child.terminate()
        assert child.stderr is not None
        while not child.stderr.at_eof():
            with suppress(ValueError, OSError):  # A line beyond the limit, or a log that is full.
                if line := await child.stderr.readline():
                    mark = "" if line.startswith(b"{") else f"[{label}] "  # JSON names its broker.
                    sys.stderr.write(mark + line.decode(errors="replace"))
                    sys.stderr.flush()
        return await child.wait()
