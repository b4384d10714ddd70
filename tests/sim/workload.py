"""A mix of clients that uses queues, topics, transactions and duplicate ids, and its audit."""

from tests.sim.clients import Consumer, Mover, Producer

ORDERS, INBOX, FORGOTTEN, NEWS = "/queue/orders", "/queue/inbox", "/queue/forgotten", "/topic/news"


class Workload:
    """Nobody reads one queue and one subscription until the end, so compaction has work."""

    def __init__(self, group):
        self.group = group
        reader = Consumer(group, "reader", NEWS, durable=True).start()
        absent = Consumer(group, "absent", NEWS, durable=True).start()
        group.world.wait_until(lambda: reader.is_subscribed and absent.is_subscribed, "subscribers")
        absent.stop()
        self._late = [absent, Consumer(group, "finder", FORGOTTEN)]
        self.producers = [
            Producer(group, "plain", ORDERS),
            Producer(group, "batcher", INBOX, pause=0.3),
            Producer(group, "editor", NEWS, ["reader", "absent"], pause=1, size=200),
            Producer(group, "rare", FORGOTTEN, pause=1, size=200),
        ]
        self.producers[1].transacted = True
        consumers = [Consumer(group, name, ORDERS) for name in ("first", "second")]
        for client in (*self.producers, *consumers, Mover(group, "mover", INBOX, ORDERS)):
            client.start()

    def wait_for_a_confirm(self, seconds=30):
        confirmed = self.group.ledger.confirmed
        before = len(confirmed)
        self.group.world.wait_until(lambda: len(confirmed) > before, "a confirm", seconds)

    def audit(self):
        """End the faults and the load, and account for every message."""
        group, world = self.group, self.group.world
        group.heal()
        for producer in self.producers:
            producer.finish()
        for client in self._late:
            client.start()
        drain(group, self.producers)
        group.verify()
        world.tell(f"{len(group.ledger.confirmed)} messages are accounted for")


def drain(group, producers):
    def is_drained():
        return all(producer.is_done() for producer in producers) and group.waiting() == 0

    for _ in range(300):
        group.world.run(0.2)
        if is_drained():
            group.world.run(0.1)  # For what is on its way to a client.
            if is_drained():
                return group.ledger.check_nothing_is_lost()
        if not all(member.alive for member in group.members):  # One was still stopping.
            group.heal()
    unfinished = [producer.name for producer in producers if not producer.is_done()]
    raise AssertionError(f"{group.waiting()} messages are stuck, and producers {unfinished}")
