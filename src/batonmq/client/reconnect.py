"""Which broker to try, and when: ActiveMQ's `failover:` options, for any kind of connection."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final, Generic, Protocol, TypeVar

from batonmq.client.errors import ConnectionLost, NotConnected
from batonmq.model.errors import quoted
from batonmq.model.suggest import suggest
from batonmq.model.uri import (
    CompositeUri,
    InvalidUri,
    Uri,
    parse_count,
    parse_flag,
    parse_uri,
)

FOR_EVER: Final = -1
HEAD_START: Final = 0.25  # Seconds that one broker has to answer before the next is tried too.

_DEFAULTS: Final = {
    "randomize": "true",
    "initialReconnectDelay": "10",
    "maxReconnectDelay": "1000",  # ActiveMQ's 30 s would dwarf the takeover it waits for.
    "useExponentialBackOff": "true",
    "backOffMultiplier": "2",
    "maxReconnectAttempts": "-1",
    "startupMaxReconnectAttempts": "-1",
    "timeout": "-1",
    "priorityBackup": "false",
    "priorityURIs": "",
}
_ALIASES: Final = {"reconnectdelayexponent": "backOffMultiplier"}
# What tunes only the Java client, so that its URLs can be used as they are.
_JAVA_ONLY = re.compile(
    r"(jms|nested)\..*|backup(poolsize)?|trackmessages|tracktransactionproducers|maxcachesize"
    r"|updateurissupported|reconnectsupported|warnafterreconnectattempts"
)


@dataclass(frozen=True)
class ReconnectPolicy:
    """Times are seconds. An attempt is one pass over all the brokers."""

    brokers: tuple[Uri, ...]
    randomize: bool
    initial_delay: float
    max_delay: float
    multiplier: float
    attempts: int
    startup_attempts: int
    timeout: float | None  # How long a call waits while there is no connection.
    priority: tuple[Uri, ...]  # Brokers to go back to as soon as they answer.

    @classmethod
    def of(cls, url: CompositeUri) -> "ReconnectPolicy":
        options = _spelt_out(url.options)

        def count(name: str, least: int) -> int:
            return parse_count(name, options[name], least)

        def flag(name: str) -> bool:
            return parse_flag(name, options[name])

        attempts = count("maxReconnectAttempts", FOR_EVER) if url.scheme else 0
        startup_attempts = count("startupMaxReconnectAttempts", FOR_EVER)
        timeout = count("timeout", FOR_EVER)
        multiplier = _parse_multiplier(options["backOffMultiplier"])
        priority = _parse_priority(options["priorityURIs"], url.members)
        return cls(
            brokers=url.members,
            randomize=flag("randomize") and url.scheme != "masterslave",
            initial_delay=count("initialReconnectDelay", 0) / 1000,
            max_delay=count("maxReconnectDelay", 0) / 1000,
            multiplier=multiplier if flag("useExponentialBackOff") else 1,
            attempts=attempts,
            startup_attempts=attempts if startup_attempts == FOR_EVER else startup_attempts,
            timeout=timeout / 1000 if timeout > 0 else None,
            priority=priority if flag("priorityBackup") else (),
        )

    def delays(self) -> Iterator[float]:
        delay = max(self.initial_delay, 0.001)  # Zero would never grow, and would spin.
        while True:
            yield delay
            if self.multiplier > 1:
                delay = max(min(delay * self.multiplier, self.max_delay), 0.001)

    def order(self, failed: Uri | None) -> list[Uri]:
        """The broker that has just failed comes last, since it may be frozen."""
        brokers = list(self.brokers)
        if self.randomize:
            random.shuffle(brokers)
        return sorted(brokers, key=lambda uri: (uri == failed, uri not in self.priority))


def _spelt_out(given: Mapping[str, str]) -> dict[str, str]:
    spellings = {name.lower(): name for name in _DEFAULTS} | _ALIASES
    options = dict(_DEFAULTS)
    for name, value in given.items():
        if name in spellings:
            options[spellings[name]] = value
        elif not _JAVA_ONLY.fullmatch(name):
            raise InvalidUri(f"unknown failover option {quoted(name)}; {suggest(name, _DEFAULTS)}")
    return options


def _parse_multiplier(text: str) -> float:
    if not re.fullmatch(r"[1-9][0-9]{0,5}(\.[0-9]+)?", text):
        raise InvalidUri(f"backOffMultiplier is {quoted(text)}; write a number, 1 or more")
    return float(text)


def _parse_priority(text: str, brokers: tuple[Uri, ...]) -> tuple[Uri, ...]:
    wanted = {parse_uri(part).address for part in text.split(",") if part.strip()}
    if strangers := wanted - {uri.address for uri in brokers}:
        raise InvalidUri(f"priorityURIs names {min(strangers)}; add it to the list of brokers too")
    return tuple(uri for uri in brokers if uri.address in wanted) or brokers[:1]


class Abortable(Protocol):
    def abort(self) -> None: ...


C = TypeVar("C", bound=Abortable)


class Search(Generic[C]):
    """One search for a broker that answers.

    A frozen master still accepts sockets, so a slow broker is left trying while the others get
    their turns. `dial` raises `ConnectionLost` to be tried again; any other error ends the search.
    """

    def __init__(self, policy: ReconnectPolicy, dial: Callable[[Uri], Awaitable[C]]) -> None:
        self._policy = policy
        self._dial = dial
        self._trying: dict[asyncio.Future[C], Uri] = {}
        self._failures: dict[str, str] = {}

    @property
    def progress(self) -> str:
        """What each broker has said so far."""
        addresses = (uri.address for uri in self._policy.brokers)
        return "; ".join(f"{at}: {self._failures.get(at, 'no answer yet')}" for at in addresses)

    async def find(self, failed: Uri | None = None) -> C:
        """`failed` is the broker that was lost, or None for the first connection."""
        policy, delays = self._policy, self._policy.delays()
        attempts = policy.attempts if failed else policy.startup_attempts or 1
        if failed and attempts:
            await asyncio.sleep(policy.initial_delay)
        try:
            while attempts:
                for uri in policy.order(failed):
                    if uri not in self._trying.values():
                        self._trying[trial := asyncio.ensure_future(self._dial(uri))] = uri
                        await asyncio.wait([trial], timeout=HEAD_START)
                    if found := await self._collect(0):
                        return found
                attempts -= attempts != FOR_EVER
                if attempts and (found := await self._collect(next(delays))):
                    return found
            while self._trying:
                if found := await self._collect(None):
                    return found
        finally:
            for loser in self._trying:
                loser.cancel()
                loser.add_done_callback(_discard)
            self._trying.clear()
        raise NotConnected(f"no broker answers ({self.progress}); check the URL and that one runs")

    async def _collect(self, wait: float | None) -> C | None:
        if self._trying:
            await asyncio.wait(self._trying, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
        elif wait:
            await asyncio.sleep(wait)
        for trial in [trial for trial in self._trying if trial.done()]:
            uri = self._trying.pop(trial)
            try:
                return trial.result()
            except ConnectionLost as error:
                self._failures[uri.address] = str(error)
        return None


def _discard(trial: "asyncio.Future[C]") -> None:
    if not trial.cancelled() and trial.exception() is None:
        trial.result().abort()
