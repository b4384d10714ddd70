"""Each link of a replicated pair is cut, each way, with clients on both sides."""

from types import SimpleNamespace

import pytest

from tests.sim.clients import Producer
from tests.sim.group import LEASE
from tests.sim.replicas import story
from tests.sim.workload import ORDERS

BETWEEN_PEERS = ["ab", "ba", "ab ba"]  # Sender and receiver; a is the master.
TO_THE_ARBITER = ["a*", "*a", "b*", "*b", "ab ba a*", "ab ba b*"]


def client_of(group, member):
    side = SimpleNamespace(world=group.world, ledger=group.ledger, addresses=[member.address])
    return Producer(side, f"beside {member.name}", ORDERS, size=100).start()


def cut(group, sender, receiver):
    if sender and receiver:
        group.world.network.block(sender, receiver)
    elif sender:
        group.arbiter.unreachable.add(sender.name)
    else:
        group.arbiter.unanswered.add(receiver.name)


@pytest.mark.parametrize(
    ("rules", "links"),
    [(rules, links) for rules in ("arbiter", "takeover", "continue") for links in BETWEEN_PEERS]
    + [("arbiter", links) for links in TO_THE_ARBITER],
)
def test_at_most_one_side_of_a_cut_confirms(rules, links):
    with story(0, rules) as group:
        ends = dict(zip("ab", group.by_role(), strict=True))
        clients = [client_of(group, member) for member in group.members]
        for sender, receiver in links.split():
            cut(group, ends.get(sender), ends.get(receiver))
        group.world.run(3 * LEASE)
        before = set(group.ledger.confirmed)
        group.world.run(3 * LEASE)

        senders = {label.partition("-")[0] for _, label in group.ledger.confirmed - before}
        assert sum(client.name in senders for client in clients) == 1
        for client in clients:
            client.stop()
