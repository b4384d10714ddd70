"""A master that was deposed may not know it yet, and knows nothing of what happened since."""

from typing import Final

from batonmq.core.broker import Broker

_PROOF: Final = "proof"


def prove_mastery(broker: Broker) -> None:
    """Hold this turn's answers until a commit has passed the fence.

    For an answer that changes nothing, but says that something does not exist.
    """
    broker.log.note(_PROOF, "", f"{broker.epoch} {broker.next_tag()}".encode())
