"""Selectors, wildcards, message groups, exclusive consumers and limits, at random over bridges."""

import itertools
from collections import Counter
from random import Random

from batonmq.config.schema import Policy, Store
from tests.sim.bridged import SHAPES
from tests.sim.seeds import seeds
from tests.support.core import message
from tests.support.linked import Linked

QUEUES = ("q.plain", "q.limited")
LIMITED, LIMIT = "queue://q.limited", 5
POLICIES = (Policy("queue://>", max_deliveries=0), Policy(LIMITED, max_messages=LIMIT))


class Story:
    def __init__(self, seed):
        random = self.random = Random(seed)
        self.net = Linked("abcd"[: random.randint(2, 4)], policy=POLICIES, store=Store(full_wait=1))
        self.wiring = dict.fromkeys(random.choice(list(SHAPES.values()))(len(self.sites)))
        self.readers, self.sent, self.consumed = [], {}, Counter()
        self._labels = map(str, itertools.count())
        self.heal()

    @property
    def sites(self):
        return self.net.sites

    def run(self):
        weights = {
            self.send: 10, self.subscribe: 3, self.leave: 2, self.consume: 8, self.carry: 25,
            self.wait: 4, self.congest: 1, self.cut: 0.5, self.take_over: 0.3, self.heal: 1,
        }  # fmt: skip
        for step in self.random.choices(list(weights), list(weights.values()), k=300):
            step()
        self.drain()
        assert set(self.consumed.values()) <= {1}, "a message was doubled"
        is_full = any(site.held().get(LIMITED, 0) >= LIMIT for site in self.sites)
        for label, sent in self.sent.items():
            readers = [each.consumer for _, each in self.readers if _reads(each, sent.destination)]
            is_held_back = sent.destination == LIMITED and is_full
            if not is_held_back and not any(each.options.exclusive for each in readers):
                wanted = any(each.accepts(sent) for each in readers)
                assert label in self.consumed or not wanted, f"{label} is stranded"
        for _, inbox in self.readers:
            inbox.consumer.close()
        self.readers = [(self.sites[0], self.sites[0].client().subscribe("q.>", 5))]
        self.drain()
        assert self.consumed == Counter(list(self.sent)), "a message was lost or doubled"

    def send(self):
        random, site = self.random, self.random.choice(self.sites)
        for label in itertools.islice(self._labels, random.randint(1, 3)):
            sent = message(
                random.choice(QUEUES),
                label,
                properties={"n": random.randrange(2)},
                group=random.choice([None, None, "a", "b"]),
                group_sequence=random.choice([0, 0, 0, -1]),
            )
            site.client().session.send(sent, self._confirmed, sent)
        site.settle()

    def subscribe(self):
        random, site = self.random, self.random.choice(self.sites)
        inbox = site.client().subscribe(
            random.choice([*QUEUES, "q.>"]),
            random.randint(1, 4),
            selector=random.choice([None, None, "n = 0", "n = 1"]),
            exclusive=random.random() < 0.05,
        )
        self.readers.append((site, inbox))

    def leave(self):
        if self.readers:
            self.readers.pop(self.random.randrange(len(self.readers)))[1].consumer.close()

    def consume(self, reader=None):
        if self.readers:
            site, inbox = reader or self.random.choice(self.readers)
            self.consumed.update(inbox.texts)
            inbox.consumer.acknowledge(inbox.deliveries)
            inbox.consumer.grant(len(inbox))
            inbox.clear()
            site.settle()

    def carry(self):
        if self.net.ends:
            self.random.choice(self.net.ends).carry()

    def wait(self):
        self.random.choice(self.sites).advance(0.06)

    def congest(self):
        for end in self.net.ends:
            end.congested = self.random.random() < 0.2

    def cut(self, wire=None):
        wire = wire or self.random.choice(list(self.wiring))
        if self.wiring[wire]:
            self.net.cut(self.wiring[wire])
            self.wiring[wire] = None

    def take_over(self):
        at = self.random.randrange(len(self.sites))
        self.sites[at].commit()
        self.sites[at].take_over()
        self.readers = [each for each in self.readers if each[0] is not self.sites[at]]
        for wire in [wire for wire in self.wiring if at in wire[:2]]:
            self.cut(wire)

    def heal(self):
        for end in self.net.ends:
            end.congested = False
        for wire in [wire for wire, near in self.wiring.items() if near is None]:
            source, target, duplex = wire
            self.wiring[wire] = self.net.bridge(
                self.sites[source], self.sites[target], duplex=duplex
            )

    def drain(self):
        self.heal()
        for _ in range(2):
            self.net.settle(0.5)
            while any(inbox for _, inbox in self.readers):
                for reader in self.readers:
                    self.consume(reader)
                self.net.settle()

    def _confirmed(self, sent, refusal):
        if refusal is None:
            self.sent[sent.body.decode()] = sent


def _reads(inbox, destination):
    return inbox.consumer.destination in (destination, "queue://q.>")


def test_features_in_combination_lose_double_and_strand_nothing():
    for seed in seeds(30):
        print("seed", seed)
        Story(seed).run()
