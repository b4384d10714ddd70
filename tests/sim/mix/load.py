"""Every feature at once, each client at a group of the seed's choosing, and the final audit.

plain, scheduler ---------------------------------> work --> two consumers
batcher --> inbox --(mover)--> middle --(XA)------> work
editor ---> news ---> two durable subscribers, of which one is away until the end
meter ----> events -> a cursor
"""

from batonmq.model.demand import Interest
from tests.sim.clients import Producer
from tests.sim.ledger import Broken
from tests.sim.mix.stomp import Batcher, Consumer, Mover, Scheduler
from tests.sim.mix.stream import Stream
from tests.sim.mix.xa import Manager

WORK, INBOX, MIDDLE, EVENTS = (f"/queue/{name}" for name in ("work", "inbox", "middle", "events"))
NEWS = "/topic/news"
SETTLING_SECONDS = 40


def poll(world, condition, seconds):
    """Cheaper than asking after every event."""
    return any(world.run(0.05) or condition() for _ in range(round(seconds / 0.05)))


class Load:
    def __init__(self, groups, bridges):
        self._groups, self._world, self._books = groups, groups[0].world, groups[0].ledger
        self._edges = sum(1 + duplex for _, _, duplex in bridges)
        self._subscribers = [
            _start(Consumer(self._anywhere(), name, NEWS, durable=True))
            for name in ("reader", "absent")
        ]
        if not poll(self._world, self._all_know_the_subscribers, SETTLING_SECONDS):
            raise Broken("the network did not form")
        self._wait_until_journaled()
        self._subscribers[1].stop()
        anywhere, metered, firings = self._anywhere, self._anywhere(), {}
        self._producers = [
            Producer(anywhere(), "plain", WORK, pause=0.7, size=4000),
            Scheduler(anywhere(), "scheduler", WORK, pause=1.5, size=200),
            Batcher(anywhere(), "batcher", INBOX, pause=1, size=600),
            Producer(anywhere(), "editor", NEWS, ["reader", "absent"], pause=1.2, size=200),
            Producer(metered, "meter", EVENTS, pause=1, size=1000),
        ]
        self._rover = Consumer(anywhere(), "rover", WORK, firings=firings, roams=groups)
        self._manager = Manager(anywhere(), "manager", MIDDLE, WORK)
        for client in (
            *self._producers,
            self._rover,
            self._manager,
            Consumer(anywhere(), "worker", WORK, firings=firings),
            Mover(anywhere(), "mover", INBOX, MIDDLE),
            Stream(metered, "stream", EVENTS),
        ):
            _start(client)

    def audit(self):
        """End the faults and the load, and account for every message."""
        for producer in self._producers:
            producer.finish()
        self._rover.roams = ()
        self._subscribers[1].start()
        if not poll(self._world, self._is_settled, SETTLING_SECONDS):
            if self._is_drained():
                self._books.check_nothing_is_lost()
            busy = [producer.name for producer in self._producers if not producer.is_done()]
            raise Broken(f"stranded: {self._held()}; unfinished producers: {busy}")

    def _anywhere(self):
        return self._world.random.choice(self._groups)

    def _all_know_the_subscribers(self):
        """A remote subscriber is promised only what is sent once the news of it has arrived."""
        if not all(s.is_subscribed for s in self._subscribers):
            return False
        if len(self._groups) == 1:
            return True
        if not all(topologies := [group.topology for group in self._groups]):
            return False
        homes = {subscriber.group.topology.me for subscriber in self._subscribers}
        return all(
            sum(edge.up for known in topology.groups.values() for edge in known.edges)
            == self._edges
            and homes <= {id_ for id_, known in topology.groups.items() if _subscribes(known)}
            for topology in topologies
        )

    def _wait_until_journaled(self):
        for engine in filter(None, [group.engine for group in self._groups]):
            log = engine.broker.log
            poll(self._world, lambda e=engine, g=log: not g.size and e.confirmed == g.end, 1)

    def _is_drained(self):
        for group in self._groups:
            if not all(member.alive for member in group.members):  # One was still stopping.
                group.heal()
        return (
            all(producer.is_done() for producer in self._producers)
            and self._manager.branch is None
            and all(group.waiting() == 0 for group in self._groups)
        )

    def _is_settled(self):
        return self._is_drained() and not self._books.undelivered()

    def _held(self):
        return {
            group.members[0].name: group.engine
            and {key: b.count for key, b in group.engine.broker.state.backlogs.items() if b.count}
            for group in self._groups
        }


def _start(client):
    client.redial_pause = 0.12  # Or most of the work of an outage would be the clients' dialling.
    return client.start()


def _subscribes(known):
    return any(want.interest is Interest.DURABLE_SUBSCRIBER for want in known.wants)
