"""What `batonmq create` adds for replicated and colocated brokers."""

from dataclasses import dataclass, replace
from typing import Final

import tomlkit

from batonmq.model.errors import BatonError
from batonmq.model.uri import parse_address

REPLICATION_PORT: Final = 61618
SECRET_VARIABLE: Final = "BATONMQ_SECRET"
_GROUP_SPACING: Final = 100

_LOCK: Final = """\
# The arbiter, which knows which copies are in sync.
lock = {lock}
"""
_REPLICATION: Final = """
[replication]
listen = "{host}:{port}"
peers = [{peers}]
# The same on every broker of the group.
secret = {secret}
"""
_ON_PEER_LOSS: Final = """\
# "takeover" survives losing the master, and "continue" losing the standby. ha.lock survives both.
on_peer_loss = "{choice}"
"""


def literal(text: str) -> str:
    return tomlkit.string(text.replace("${", "$${")).as_string()


def group_offset(group: int) -> int:
    return (group - 1) * _GROUP_SPACING


@dataclass(frozen=True)
class Replicas:
    peers: tuple[str, ...]
    locks: tuple[str, ...]  # One for each group.
    on_peer_loss: str | None
    secret: str | None
    colocated: int | None

    @property
    def groups(self) -> range:
        return range(1, 3 if self.colocated else 2)

    def check(self, *, has_shared_store: bool) -> None:
        if self.locks and not len(self.locks) == len(set(self.locks)) == len(self.groups):
            raise BatonError("each group has one lock of its own; give one --lock for each")
        if not self.peers:
            if self.on_peer_loss or self.secret is not None or self.colocated:
                raise BatonError("those options are for replication; add --replicate-with")
        elif has_shared_store:
            raise BatonError("a replicated broker has its own store; leave --shared-store out")
        elif bool(self.locks) == bool(self.on_peer_loss):
            raise BatonError(
                "give either --lock, to survive the loss of any one broker, or --on-peer-loss"
            )

    def settings(self, group: int, offset: int) -> str:
        """They follow the `[ha]` section."""
        text = _LOCK.format(lock=literal(self.locks[group - 1])) if self.locks else ""
        if not self.peers:
            return text
        peers = [parse_address(peer) for peer in self.peers]
        peers = [replace(peer, port=peer.port + group_offset(group)) for peer in peers]
        text += _REPLICATION.format(
            host="127.0.0.1" if all(peer.is_loopback for peer in peers) else "0.0.0.0",
            port=REPLICATION_PORT + offset,
            peers=", ".join(literal(peer.address) for peer in peers),
            secret=f'"${{{SECRET_VARIABLE}}}"' if self.secret is None else literal(self.secret),
        )
        return text + (_ON_PEER_LOSS.format(choice=self.on_peer_loss) if self.on_peer_loss else "")
