"""Compares what two copies of a journal hold."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from batonmq.journal.directory.epochs import Seal
from batonmq.model.position import ORIGIN


class Term(NamedTuple):
    """Orders masters. A promoted copy outranks all epochs that it did not know of."""

    promotions: int = 0
    epoch: int = 0


class Reign(NamedTuple):
    """What one master wrote. The nonce tells it from a rival that took the same epoch by force."""

    epoch: int
    nonce: str
    end: int


class Newness(NamedTuple):
    """Of two copies, the greater holds all that either has seen confirmed."""

    used: bool = False
    promotions: int = 0
    epoch: int = 0
    end: int = ORIGIN


History: TypeAlias = tuple[Reign, ...]


def history_of(seal: Seal, end: int, nonces: Mapping[int, str]) -> History:
    """The history of a store whose newest seal is `seal`, and whose batches go on to `end`."""
    ends = seal.ends if end == seal.end.position else (*seal.ends, (seal.epoch, end))
    return tuple(Reign(epoch, nonces.get(epoch, ""), end) for epoch, end in ends)


def newness_of(history: History, promotions: int) -> Newness:
    return Newness(True, promotions, history[-1].epoch, history[-1].end) if history else Newness()


def common_end(one: History, other: History) -> int:
    """The position up to which two copies are the same, byte for byte."""
    end = ORIGIN
    for ours, theirs in zip(one, other, strict=False):
        if (ours.epoch, ours.nonce) != (theirs.epoch, theirs.nonce):
            break
        end = min(ours.end, theirs.end)
        if ours.end != theirs.end:
            break
    return end
