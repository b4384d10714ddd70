"""Random use of the bare core, judged against a plain model and against a standby's state.

The model is what clients have been told. A takeover winds it back to the last commit, so a commit
that is split between batches shows as a message lost or doubled.
"""

import itertools
from collections import Counter
from copy import copy
from functools import partial
from random import Random

from batonmq.config.schema import Policy, Store
from batonmq.core.backlog import IN_MEMORY, READY
from batonmq.core.broker import Broker
from batonmq.core.consumer import ConsumerOptions
from batonmq.core.log import Log
from batonmq.core.records import Checkpointing
from batonmq.core.snapshot import restore_part, take_snapshot
from batonmq.core.state import State
from batonmq.core.upkeep import Upkeep
from batonmq.model.destination import parse_destination
from batonmq.model.errors import InUse, InvalidDestination
from batonmq.model.position import ORIGIN, segment_of
from tests.support.core import Core, message

PLAIN, LIMITED, SCRATCH = "queue://q.plain", "queue://q.limited", "queue://q.scratch"
TOPIC, VIRTUAL = "topic://VirtualTopic.t", "queue://Consumer.a.VirtualTopic.t"
DLQ = "queue://ActiveMQ.DLQ"
MAX_DELIVERIES = 3
SELECTORS = (None, None, None, "n = 0", "n > 0", "n < 2")


class KeptCore(Core):
    """With a standby, checkpoints, compaction, and segments that really go."""

    def __init__(self, **settings):
        self.standby, self.checkpoints, self.segments = State(), {}, {}
        super().__init__(**settings)

    def take_over(self, cold=False):
        state = self._recover(max) if cold else self.standby
        self.standby = self._recover(min)
        assert journaled(state) == journaled(self.standby), "recoveries disagree"
        self._epoch += 1
        self.broker = Broker(self.config, Log(state, self._end, 4096), "g", self._epoch, self.now)
        self.upkeep = Upkeep(self.broker, self.segments, list(self.checkpoints))

    def commit(self):
        end = self._end
        super().commit()
        if self._end != end:
            position = next(reversed(self.batches))
            self.standby.apply_batch(self.batches[position], position)
            self.upkeep.appended(self._end)

    def serve_reads(self):
        reads = self.broker.reads
        reads.finish([self._read(*span) for span in reads.start(self._end)])

    def checkpoint(self):
        self.broker.log.write(Checkpointing())
        self.commit()
        kept = list(self.checkpoints.items())[-1:]
        self.checkpoints = dict([*kept, (self._end, list(take_snapshot(self.broker.state)))])
        self.upkeep.checkpointed(self._end)

    def compact(self):
        for segment in self.upkeep.worth_compacting():
            for group in filter(None, self.upkeep.survivors(segment)):
                spans = [survivor.span for survivor in group]
                self.broker.reads.request(spans, partial(self.upkeep.copy, group))

    def delete_dead(self):
        dead = self.upkeep.deletable()
        self.commit()
        self.batches = {at: b for at, b in self.batches.items() if segment_of(at) not in dead}
        self.upkeep.deleted(dead)

    def _read(self, position, size):
        assert segment_of(position) in self.segments, "a segment was deleted while needed"
        return super()._read(position, size)

    def _recover(self, choose):
        state, start = State(), choose(self.checkpoints, default=ORIGIN)
        for part in self.checkpoints.get(start, ()):
            restore_part(state, part)
        for position, payload in self.batches.items():
            if position >= start:
                state.apply_batch(payload, position)
        return state


def journaled(state):
    held = {
        key: [
            (chunk.numbers[at], chunk.positions[at], chunk.shares[at], chunk.counts[at])
            for chunk, at in backlog.entries()
            if chunk.positions[at] != IN_MEMORY
        ]
        for key, backlog in state.backlogs.items()
    }
    notes = {table: entries for table, entries in state.notes.items() if entries}
    return held, state.declared, notes, state.records


class Told:
    """What clients know. Copies are named by mailbox and label."""

    def __init__(self):
        self.owed = set()  # Must be delivered or dead-lettered.
        self.possible = set()  # May be.
        self.may_die = set()
        self.seen = Counter()
        self.labels = set()  # Of persistent sends, whose resends must change nothing.
        self.prepared = {}
        self.subscription = []  # Its selector, if it exists.

    def copy(self):
        other = Told()
        vars(other).update({name: copy(value) for name, value in vars(self).items()})
        return other


class Work:
    def __init__(self, transaction, xid):
        self.transaction, self.xid = transaction, xid
        self.sends, self.acks = [], []


class Story:
    def __init__(self, seed):
        self.random = Random(seed)
        policies = (
            Policy(destination="queue://>,topic://>", max_deliveries=MAX_DELIVERIES),
            Policy(destination=LIMITED, max_messages=4, redelivery_delay=1),
        )
        memory = self.random.choice([3000, 1 << 20])
        self.core = KeptCore(policy=policies, memory_limit=memory, store=Store(full_wait=3))
        self.told, self._names, self._sent = Told(), itertools.count(), []
        self._begin_epoch()
        self.clients[0].session.create(parse_destination(VIRTUAL))
        self.commit()

    def run(self, steps):
        weights = {
            self.send: 14, self.resend: 1, self.subscribe: 4, self.grant: 6, self.settle_one: 14,
            self.begin: 4, self.end: 3, self.finish_branch: 0.5, self.unsubscribe: 2,
            self.reconnect: 1, self.congest: 1, self.destroy: 0.5, self.turn: 4, self.commit: 8,
            self.read: 5, self.wait: 2, self.keep_house: 3, self.rest: 3, self.take_over: 0.7,
        }  # fmt: skip
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()
        self.account()

    # What clients do.

    def send(self):
        random, label = self.random, f"m{next(self._names)}"
        to = random.choice([PLAIN, PLAIN, LIMITED, SCRATCH, TOPIC, f"{SCRATCH},{TOPIC}"])
        properties = {"n": random.randrange(3), "_AMQ_DUPL_ID": label}
        if to == PLAIN and random.random() < 0.2:
            properties["AMQ_SCHEDULED_DELAY"] = random.randrange(3000)
        sent = message(
            to,
            label.ljust(random.randrange(300)),
            persistent=random.random() < 0.8,
            properties=properties,
            priority=random.choice([4, 4, 4, 9]),
            expires=random.choice([0, 0, 0, self.core.now + random.randrange(1, 4000)]),
            group=random.choice([None, None, "a", "b"]),
            group_sequence=random.choice([0, 0, 0, -1]),
        )
        if self.works and random.random() < 0.4:
            work = random.choice(self.works)
            work.transaction.send(sent)
            work.sends.append(sent)
        else:
            self._sent += [sent] * sent.persistent
            self._send(sent)

    def resend(self):
        if self._sent:
            self._send(copy(self.random.choice(self._sent[-5:])))

    def subscribe(self):
        random, told = self.random, self.told
        client = random.choice(self.clients)
        to = random.choice([PLAIN, PLAIN, LIMITED, SCRATCH, VIRTUAL, TOPIC, "queue://q.>"])
        durable = to == TOPIC and client is self.clients[0]
        options = ConsumerOptions(
            selector=random.choice(SELECTORS),
            durable_name="s" if durable else None,
            exclusive=random.random() < 0.1,
            priority=random.choice([0, 0, 1]),
            browse=to != TOPIC and random.random() < 0.1,
        )
        try:
            consumer = client.session.subscribe(parse_destination(to), self._receive, options)
        except InUse:
            return
        if durable and told.subscription != [options.selector]:
            self._forget(TOPIC)
            told.subscription = [options.selector]
        consumer.grant(random.randrange(6))

    def grant(self):
        if consumers := self._consumers():
            self.random.choice(consumers).grant(self.random.randint(1, 5))

    def settle_one(self):
        unacked = [each for consumer in self._consumers() for each in consumer.unacked.values()]
        if not unacked:
            return
        delivery = self.random.choice(unacked)
        consumer, name = delivery.consumer, self._delivered[delivery]
        works = [work for work in self.works if work.transaction.session is consumer.session]
        match self.random.choice(["ack", "enlist", "enlist", "enlist", "reject", "fail"]):
            case "enlist" if works:
                works[0].transaction.acknowledge(consumer, [delivery])
                works[0].acks.append(name)
            case "reject":
                self.told.may_die.add(name)
                consumer.reject([delivery], "rejected")
            case "fail":
                consumer.release([delivery], failed=True)
            case _:
                consumer.acknowledge([delivery])
                self._consumed(name)

    def begin(self):
        session = self.random.choice(self.clients).session
        xid = self.random.choice([None, f"x{next(self._names)}"])
        branches = self.core.broker.branches
        self.works.append(Work(branches.begin(session, xid) if xid else session.begin(), xid))

    def end(self):
        if not self.works:
            return
        work = self.works.pop(self.random.randrange(len(self.works)))
        session, branches = work.transaction.session, self.core.broker.branches
        if self.random.random() < 0.2:
            branches.rollback(session, work.xid) if work.xid else work.transaction.rollback()
        elif work.xid is None:
            session.commit(work.transaction, self._committed, work)
        elif self.random.random() < 0.3:
            branches.commit(session, work.xid, self._committed, work)
        else:
            branches.prepare(session, work.xid, self._prepared, work)

    def finish_branch(self):
        session, branches = self.random.choice(self.clients).session, self.core.broker.branches
        assert set(branches.prepared(session)) == set(self.told.prepared)
        for xid in [xid for xid in self.told.prepared if xid not in self._committing][:1]:
            if self.random.random() < 0.3:
                branches.rollback(session, xid)
                del self.told.prepared[xid]
            else:
                self._committing.add(xid)
                branches.commit(session, xid, self._committed, self.told.prepared[xid])

    def unsubscribe(self):
        if consumers := self._consumers():
            self.random.choice(consumers).close()

    def reconnect(self):
        at = self.random.randrange(len(self.clients))
        session = self.clients[at].session
        session.close()
        self.works = [work for work in self.works if work.transaction.session is not session]
        self.clients[at] = self.core.client(f"c{at}")

    def congest(self):
        client = self.random.choice(self.clients)
        client.congested = not client.congested and self.random.random() < 0.5
        client.session.wake()

    def destroy(self):
        session = self.clients[0].session
        try:
            if self.random.random() < 0.5:
                session.destroy(parse_destination(SCRATCH))
                self._forget(SCRATCH)
            else:
                self.core.broker.subscriptions.remove_durable(session, "s")
                self._forget(TOPIC)
                self.told.subscription = []
        except (InUse, InvalidDestination):
            pass

    # What the server does.

    def turn(self):
        self.core.broker.run()

    def read(self):
        self.core.serve_reads()

    def commit(self):
        self.core.commit()
        self._durable = self.told.copy()

    def wait(self, seconds=None):
        core, seconds = self.core, seconds or self.random.uniform(0, 1.5)
        core.now = core.broker.now = core.now + int(seconds * 1000)
        core.broker.timers.uptime += seconds
        core.broker.tick()

    def keep_house(self):
        core = self.core
        chore = self.random.choice([core.compact, core.checkpoint, core.delete_dead])
        chore()
        if chore != core.compact:
            self._durable = self.told.copy()

    def take_over(self):
        self.core.take_over(cold=self.random.random() < 0.5)
        self.told = self._durable.copy()
        self._begin_epoch()

    # The judgements.

    def rest(self):
        core = self.core
        core.settle()
        self.commit()
        assert journaled(core.broker.state) == journaled(core.standby), "the standby differs"
        queues, usage = list(core.broker.destinations.queues.values()), Counter()
        for queue in queues:
            for chunk, at in queue.backlog.entries():
                usage[segment_of(chunk.positions[at])] += chunk.shares[at]
            self._check_nothing_waits_for_an_idle_consumer(queue)
        assert usage == Counter(core.broker.state.usage)
        cached = sum(size for queue in queues for _, size in queue.cached.values())
        assert core.broker.cached_bytes == cached

    def account(self):
        """With no takeover first, or it would free what this master has stranded."""
        for client in self.clients:
            client.session.close()
        self.clients, self.works = [self.core.client("c0")], []
        while self.told.prepared:
            self.finish_branch()
            self.core.settle()
        session = self.clients[0].session
        sources = {name: ConsumerOptions() for name in (PLAIN, LIMITED, SCRATCH, VIRTUAL)}
        for selector in self.told.subscription:
            sources[TOPIC] = ConsumerOptions(selector=selector, durable_name="s")
        for name, options in sources.items():
            session.subscribe(parse_destination(name), self._receive, options).grant(10**6)
        for _ in range(4):
            self.wait(5)
            self.rest()
        for consumer in session.consumers:
            for delivery in list(consumer.unacked.values()):
                consumer.acknowledge([delivery])
                self._consumed(self._delivered[delivery])
        for _, letter in self.core.client().subscribe(DLQ, 10**6):
            name = letter.original_destination, letter.body.decode().strip()
            if name[0] != TOPIC or name in self.told.possible:  # Else a passing subscriber's.
                assert name in self.told.may_die or name[0] == TOPIC, f"{name} died for no reason"
                assert name in self.told.possible, f"{name} was doubled by a dead letter"
                self._consumed(name)
        assert not self.told.owed, "lost or stranded"
        self.rest()
        state = self.core.broker.state
        assert [key for key, held in state.backlogs.items() if held.count] in ([], [DLQ])
        assert not any(state.notes.values()), "a note was left behind"

    def _check_nothing_waits_for_an_idle_consumer(self, queue):
        consumers = list(queue.dispatcher.consumers)
        if any(consumer.options.exclusive for consumer in consumers):
            consumers = [each for each in consumers if each.options.exclusive]
        idle = [consumer for consumer in consumers if consumer.can_take()]
        for chunk, at in queue.backlog.entries() if idle else ():
            if chunk.status[at] == READY:
                waiting = []
                queue.fetch([chunk.numbers[at]], lambda _, body, into=waiting: into.append(body))
                self.core.serve_reads()
                wanting = [each for each in consumers if each.accepts(waiting[0])]
                if len(consumers) > 1 and consumers[0].options.exclusive:
                    continue  # Any one of them may be the chosen one.
                takers = [each for each in wanting if each in idle]
                is_owned = waiting[0].group is not None and takers != wanting
                assert not takers or is_owned, f"{waiting[0].body.strip()} is stranded"

    def _receive(self, delivery, received):
        told, queue, consumer = self.told, delivery.queue, delivery.consumer
        name = queue.source_of(received), received.body.decode().strip()
        self._delivered[delivery] = name if queue.durable else None
        if queue.durable and not consumer.options.browse:
            holders = (self._delivered[d] for c in self._consumers() for d in c.unacked.values())
            works = [*self.works, *told.prepared.values()]
            problems = {
                "is held by a transaction": any(name in work.acks for work in works),
                "was never sent, or is already consumed": name not in told.possible,
                "came again unflagged": told.seen[name] and delivery.count == 1,
                "is with two consumers": list(holders).count(name) > 1,
                "has expired": 0 < received.expires <= self.core.now,
                "does not match": not consumer.accepts(received),
            }
            if found := [problem for problem, is_so in problems.items() if is_so]:
                raise Fault(f"{name} {found[0]}")
            told.seen[name] += 1
            if told.seen[name] >= MAX_DELIVERIES:
                told.may_die.add(name)

    # The model.

    def _begin_epoch(self):
        self.clients = [self.core.client(f"c{at}") for at in range(3)]
        self.works, self._committing, self._delivered = [], set(), {}

    def _consumers(self):
        return [consumer for client in self.clients for consumer in client.session.consumers]

    def _send(self, sent):
        session = self.random.choice(self.clients).session
        session.send(sent, lambda _, refusal: refusal or self._stored(sent))

    def _stored(self, sent):
        told, label, n = self.told, sent.body.decode().strip(), sent.properties["n"]
        if label in told.labels:
            return
        told.labels.add(label)
        mailboxes = sent.destination.split(",")
        if TOPIC in mailboxes:
            mailboxes.append(VIRTUAL)
            matches = {None: True, "n = 0": n == 0, "n > 0": n > 0, "n < 2": n < 2}
            if not any(matches[selector] for selector in told.subscription):
                mailboxes.remove(TOPIC)
        names = {(mailbox, label) for mailbox in mailboxes}
        told.possible |= names
        told.owed |= names if sent.persistent else set()
        told.may_die |= names if sent.expires else set()

    def _consumed(self, name):
        self.told.owed.discard(name)
        self.told.possible.discard(name)

    def _forget(self, mailbox):
        self.told.owed = {name for name in self.told.owed if name[0] != mailbox}

    def _prepared(self, work, refusal):
        if refusal is None:
            self.told.prepared[work.xid] = work

    def _committed(self, work, refusal):
        if refusal is None:
            self.told.prepared.pop(work.xid, None)
            for sent in work.sends:
                self._stored(sent)
            for name in work.acks:
                self._consumed(name)


class Fault(BaseException):
    """Not an `Exception`, which a consumer's callback may raise without harm."""
