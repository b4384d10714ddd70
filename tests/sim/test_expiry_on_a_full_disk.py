"""Moving a backlog to the dead-letter queue must not use up the room kept for consumers."""

import pytest

from tests.sim.clients import Consumer, Producer
from tests.sim.group import Group

DLQ = "/queue/ActiveMQ.DLQ"


class Perishable(Producer):
    expires = 0

    def _frame(self, label, headers):
        return super()._frame(label, headers | {"expires": str(self.expires)})


@pytest.mark.parametrize("lasting", [False, True])
def test_consumers_go_on_when_what_filled_the_disk_expires(world, lasting):
    group = Group(world, "a", capacity=16 << 20, limit=8 << 30, full_wait=0.2)
    (master,) = group.start()
    room = master.node.engine.broker.room
    producers = [Perishable(group, "brief", "/queue/brief", [DLQ], pause=0.02, size=60_000)]
    producers[0].expires = int((master.process.wall_clock() + 20) * 1000)
    if lasting:
        producers.append(Producer(group, "lasting", "/queue/lasting", pause=0.02, size=60_000))
    for producer in producers:
        producer.start()
    world.wait_until(lambda: room.disk_full, "a full disk", 15)
    for producer in producers:
        producer.stop()
    world.run(25)
    assert master.is_master and master.node.board.epoch == 1

    Consumer(group, "undertaker", DLQ).start()
    Consumer(group, "worker", "/queue/lasting").start()
    world.wait_until(lambda: group.waiting() == 0, "the queues to drain", 60)
    group.ledger.check_nothing_is_lost()
