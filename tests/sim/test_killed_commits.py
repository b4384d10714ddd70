"""The master dies at each step of a commit that moves messages between queues."""

import pytest

from tests.sim.clients import Consumer, Mover, Producer
from tests.sim.group import Group
from tests.sim.workload import INBOX, ORDERS, drain

COUNT = 5
NOTHING, ALL = (COUNT, 0), (0, COUNT)


class DoomedMover(Mover):
    """Moves all in one transaction, and never comes back."""

    def __init__(self, group, call, path):
        super().__init__(group, "doomed", INBOX, ORDERS)
        self._moment, self.trap = ((call,), path), None

    async def settle(self, link, messages):
        await link.wait_until(lambda: len(messages) + len(link.messages) == COUNT)
        master = self.group.members[0]
        self.trap = master.disk.trap(master.kill, *self._moment)
        try:
            await super().settle(link, [*messages, *link.messages])
        finally:
            self.stop()
        raise AssertionError("the commit was answered")


def depths(member):
    backlogs = member.node.engine.broker.state.backlogs
    names = ("queue://inbox", "queue://orders")
    return tuple(backlogs[name].count if name in backlogs else 0 for name in names)


@pytest.mark.parametrize(
    ("call", "path", "outcomes"),
    [
        pytest.param("write", ".seg", [NOTHING], id="before the record"),
        pytest.param("sync", ".seg", [NOTHING, ALL], id="after the record"),
        pytest.param("lookup", "begun", [ALL], id="before the reply"),
    ],
)
def test_a_move_is_all_or_nothing_wherever_its_master_dies(world, call, path, outcomes):
    group = Group(world)
    a, b = group.start()
    producer = Producer(group, "sender", INBOX, count=COUNT, size=100).start()
    world.wait_until(producer.is_done, "the sends")
    mover = DoomedMover(group, call, path).start()

    world.wait_until(lambda: b.is_master, "the takeover")
    assert mover.trap.sprung and not a.alive
    assert depths(b) in outcomes

    Mover(group, "mover", INBOX, ORDERS).start()
    Consumer(group, "worker", ORDERS).start()
    drain(group, [producer])
    assert sum(mailbox == ORDERS for mailbox, _ in group.ledger.delivered) == COUNT
