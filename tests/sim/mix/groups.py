"""A group with any journal and any locker, bridged to others, whose writers are watched."""

from msgspec.structs import replace

from batonmq.config.schema import Network as Bridge
from batonmq.core.records import Cause, Copied, Removed, read_records
from batonmq.ha.lockers import make_locker
from batonmq.ha.replication.locker import ReplicaLocker
from batonmq.ha.replication.registers import make_register
from batonmq.ha.replication.replica import Replica
from batonmq.journal.stores import open_journal
from batonmq.network.network import Network
from tests.sim.database import Database
from tests.sim.etcd import Etcd
from tests.sim.group import ARCHIVE, LEASE, PORT, Group
from tests.sim.ledger import Broken
from tests.sim.mix.books import History
from tests.sim.replicas import ReplicatedGroup, WatchedJournal

# Every journal with every locker that a configuration can give it.
KINDS = [
    ("directory", "file"),
    ("directory", "database"),
    ("directory", "etcd"),
    ("database", "database"),
    ("database", "etcd"),
    ("replicated", "database"),
    ("replicated", "etcd"),
    ("replicated", "takeover"),
    ("replicated", "continue"),
]
SERVICES = {"database": Database, "etcd": Etcd}


class Mixed:
    clock_skew = 0.05  # Schedules go by the wall clock.

    def equip(self, name, kind, books, services):
        self.kind, self.ledger = kind, books
        self.bridges, self.history = [], History()
        self.services = {
            sort: services.setdefault(f"{name}-{sort}", make(self.world, f"{name}-{sort}"))
            for sort, make in SERVICES.items()
            if sort in kind
        }
        for member in self.members:
            member.ha["renew_every"] = LEASE / 3
            if lock := self.services.get(kind[1]):
                member.ha["lock"] = lock.url
        return self

    def bridge_to(self, other, duplex):
        members = ",".join(f"tcp://{member.name}:{PORT}" for member in other.members)
        self.bridges.append(Bridge(uri=f"masterslave:({members})", duplex=duplex))

    @property
    def engine(self):
        return next((m.node.engine for m in self.members if m.is_master and m.node.engine), None)

    @property
    def topology(self):
        return self.engine and self.engine.broker.shared(Network).topology

    def config_of(self, member):
        listen = (f"tcp://{member.name}:{PORT}",)
        return replace(super().config_of(member), listen=listen, network=tuple(self.bridges))

    def heal(self):
        for service in self.services.values():
            service.heal()
        super().heal()

    def watched(self, journal):
        take_over = journal.take_over

        async def take_over_watched():
            writer = await take_over()
            self._after(writer, "append", self._appended)
            self._after(writer, "save_checkpoint", lambda *_: self._count("checkpoints"))
            self._after(writer, "delete", lambda dead: self._count("segments deleted", len(dead)))
            return writer

        journal.take_over = take_over_watched
        return journal

    def _after(self, writer, name, note):
        call = getattr(writer, name)

        async def watched(*arguments):
            await call(*arguments)
            try:
                note(*arguments)
            except Broken as broken:
                self.world.fail(broken)

        setattr(writer, name, watched)

    def _appended(self, batch):
        if self.history.spans and batch.epoch not in self.history.spans:
            self._count("takeovers")
            self.ledger.counts[f"takeovers, {' with '.join(self.kind)}"] += 1
        self.history.confirm(batch)
        for record, _, _ in read_records(batch.payload, 0):
            if isinstance(record, Copied):
                self._count("messages compacted")
            elif isinstance(record, Removed) and record.cause is Cause.FORWARDED:
                self.ledger.counts["messages bridged"] += len(record.numbers)

    def _count(self, what, times=1):
        self.ledger.counts[f"{what}, {self.kind[0]}"] += times


class Sharing(Mixed, Group):
    """Its members share a directory or a database."""

    def open_both(self, config, me, disk):
        locker = make_locker(config, me) if config.ha.lock else self.open_locker(config, me, disk)
        return self.watched(self.open_journal(config, disk)), locker

    def open_journal(self, config, disk):
        if self.kind[0] == "database":
            return open_journal(self.services["database"].url, lease=LEASE)
        return super().open_journal(config, disk)


class Replicating(Mixed, ReplicatedGroup):
    def config_of(self, member):
        config = super().config_of(member)
        if config.ha.lock:
            return replace(config, replication=replace(config.replication, on_peer_loss=None))
        return config

    def open_both(self, config, me, disk):
        register = config.ha.lock and make_register(config.ha.lock, LEASE)
        replica = Replica(config, me, register, disk)
        lock = replica.pair or make_locker(config, me)
        return self.watched(WatchedJournal(replica, self)), ReplicaLocker(replica, lock)


def random_group(world, name, kind, sizes):
    choice = world.random.choice
    journal, locker = kind
    size, limit = choice(sizes), choice([64 << 10, 96 << 10])
    if journal == "replicated":
        size = max(size, 2) if locker in SERVICES else 2
    names = [name + letter for letter in "abc"[:size]]
    if journal == "replicated":
        group = Replicating(world, locker, names, limit=limit, min_copies=choice([1, 1, 2]))
    else:
        archive = choice([None, None, ARCHIVE]) if journal == "directory" else None
        group = Sharing(world, names, limit=limit, archive=archive)
    group.members[0].ha["preferred"] = choice([True, False, False])
    return group
