"""What a fuzz target is, and how one input is judged."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

FINDINGS = Path(__file__).with_name("findings")

TARGETS = {}


@dataclass(frozen=True)
class Target:
    name: str
    parse: Callable[[bytes], None]
    seeds: Callable[[], Iterable[bytes]]  # Good input, which `parse` must accept.
    refusals: tuple[type[Exception], ...]  # The only way in which bad input may end.
    vocabulary: tuple[str, ...]  # Sources, below src/batonmq/, whose strings the fuzzer tries.
    is_text: bool

    def accept(self, data):
        """The broker logs some faults and carries on. Those are raised too."""
        log, faults = logging.getLogger("batonmq"), _Faults()
        settings, log.handlers, log.propagate = (log.handlers, log.propagate), [faults], False
        try:
            self.parse(data)
        finally:
            log.handlers, log.propagate = settings
            if faults.first:
                raise faults.first

    def run(self, data):
        with suppress(*self.refusals):
            self.accept(data)

    def past_findings(self):
        return sorted((FINDINGS / self.name).glob("*"))


class _Faults(logging.Handler):
    first = None

    def emit(self, record):
        record.getMessage()
        self.first = self.first or (record.exc_info and record.exc_info[1])


def target(seeds, *refusals, vocabulary=(), is_text=False):
    def register(parse):
        name = parse.__name__.replace("_", "-")
        TARGETS[name] = Target(name, parse, seeds, refusals, vocabulary, is_text)
        return parse

    return register
