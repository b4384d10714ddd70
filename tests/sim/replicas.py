"""Replicated groups in the simulation: a disk for each broker, and links that fail one way."""

from contextlib import contextmanager

from msgspec.structs import replace

from batonmq.config.schema import Replication
from batonmq.ha.replication.history import common_end
from batonmq.ha.replication.journal import ReplicatedJournal
from batonmq.ha.replication.locker import ReplicaLocker
from batonmq.ha.replication.replica import Replica
from batonmq.journal.care.survey import verify
from batonmq.journal.directory import DirectoryJournal
from tests.sim.arbiter import Arbiter, SimLocker, SimRegister
from tests.sim.clients import Consumer, Producer
from tests.sim.disk import SimDisk
from tests.sim.filesystem import FileSystem
from tests.sim.group import LEASE, STORE, Group, Member
from tests.sim.ledger import Broken
from tests.sim.network import Network
from tests.sim.workload import ORDERS, drain
from tests.sim.world import World

REPLICATION_PORT = 61618


class OneWayNetwork(Network):
    def __init__(self, world):
        super().__init__(world)
        self._blocked = set()
        self._stuck = {}
        self._pipes = {}

    def block(self, sender, receiver):
        self.world.tell(f"nothing gets from {sender} to {receiver}")
        self._blocked.add((sender.name, receiver.name))

    def delay_connections(self, sender, receiver):
        """What is sent on today's connections arrives after `heal`. New ones work."""
        self.world.tell(f"the connections from {sender} to {receiver} are stuck")
        self._stuck |= dict.fromkeys(self._between(sender, receiver))

    def reset_connections(self, one, other):
        self.world.tell(f"the connections between {one} and {other} are reset")
        for pipe in self._between(one, other):
            pipe.process.soon(pipe.abort)

    def heal(self):
        self._blocked.clear()
        self._stuck.clear()
        super().heal()

    def carry(self, pipe, action):
        self._pipes[pipe] = None
        if pipe in self._stuck or (pipe.process.name, pipe.peer.process.name) in self._blocked:
            self._held_back.append((pipe, action))
        else:
            super().carry(pipe, action)

    def _between(self, one, other):
        self._pipes = {pipe: None for pipe in self._pipes if not pipe.is_closing()}
        names = one.name, other.name
        return [
            pipe for pipe in self._pipes if (pipe.process.name, pipe.peer.process.name) == names
        ]


class Copyholder(Member):
    def __init__(self, group, name):
        super().__init__(group, name)
        self.filesystem = FileSystem(group.world)
        self.replication = {}  # Settings, for its next start.
        self.listens = True

    @property
    def replica(self):
        return self.node.journal.replica

    @property
    def reason(self):
        return self.node.board.reason if self.node else ""

    def start(self):
        self.group.filesystem = self.filesystem  # `Member.start` mounts the group's.
        return super().start()

    def lose_power(self):
        self.filesystem.lose_power()

    def wipe(self):
        self.kill()
        self.group.world.tell(f"the disk of {self} is wiped")
        self.filesystem = FileSystem(self.group.world)

    def promote(self):
        self.group.world.tell(f"{self} is promoted")
        self.process.soon(self.node.roles.promote)


class ReplicatedGroup(Group):
    """`rules` is "arbiter", "takeover" or "continue"."""

    def __init__(self, world, rules, names="ab", *, limit=256 << 10, **replication):
        if not isinstance(world.network, OneWayNetwork):
            world.network = OneWayNetwork(world)
        super().__init__(world, names, limit=limit)
        self.rules = rules
        self.members = [Copyholder(self, name) for name in names]
        self.arbiter = Arbiter(world) if rules == "arbiter" else None
        self.confirmed = None  # The history up to the last confirmed batch, and its end.
        self._replication = replication

    def config_of(self, member):
        config = super().config_of(member)
        settings = {
            "listen": f"{member.name}:{REPLICATION_PORT}",
            "peers": tuple(f"{m.name}:{REPLICATION_PORT}" for m in self.members if m is not member),
            "secret": "what only the group knows",
            "on_peer_loss": None if self.arbiter else self.rules,
        }
        return replace(
            config,
            listen=config.listen if member.listens else (),
            replication=Replication(**settings | self._replication | member.replication),
        )

    def open_both(self, config, me, disk):
        register = self.arbiter and SimRegister(self.arbiter, me.name)
        replica = Replica(config, me, register, disk)
        lock = replica.pair or SimLocker(self.arbiter, me, LEASE)
        return WatchedJournal(replica, self), ReplicaLocker(replica, lock)

    def dial_one_way(self):
        called, caller = self.members
        called.replication["peers"], caller.replication["listen"] = (), None

    def start(self):
        for member in self.members:
            member.start()
        return self.by_role()

    def by_role(self):
        """The master first."""
        self.wait_until_in_sync()
        return sorted(self.members, key=lambda member: not member.is_master)

    def is_in_sync(self):
        masters = [member for member in self.members if member.is_master]
        if len(masters) != 1 or (master := masters[0].replica.master) is None:
            return False
        level = [feed for feed in master.feeds.values() if feed.is_level]
        standbys = [member for member in self.members if member.is_ready_standby]
        return len(level) == len(master.rules.in_sync) == len(standbys) == len(self.members) - 1

    def wait_until_in_sync(self):
        self.world.wait_until(self.is_in_sync, "one master, and the others in sync")

    def heal(self):
        if self.arbiter:
            self.arbiter.heal()
        super().heal()

    def note_confirmed(self, history, end):
        """Of any two confirmed batches, one must be in the history of the other."""
        known, known_end = self.confirmed or ((), 0)
        common = common_end(known, history)
        if common >= known_end:
            self.confirmed = history, end
        elif common < end:
            self.world.fail(Broken(f"two histories were confirmed: {known} and {history}"))

    def verify(self):
        """Every copy is an ordinary store, and once level they all hold the same."""
        self.wait_until_in_sync()
        for member in self.members:
            member.kill()
        for member in self.members:
            process = self.world.spawn("verify")
            journal = DirectoryJournal(STORE, disk=SimDisk(process, member.filesystem))
            report = process.complete(verify(journal))
            process.kill()
            if report.damage:
                raise Broken(f"verify found damage on {member}: {report.damage}")


class WatchedJournal(ReplicatedJournal):
    def __init__(self, replica, group):
        super().__init__(replica)
        self._group = group

    async def take_over(self):
        master = await super().take_over()
        append = master.append

        async def watched_append(batch):
            await append(batch)
            self._group.note_confirmed(master.library.inventory().history, batch.end)

        master.append = watched_append
        return master


@contextmanager
def story(seed, rules, names="ab", **settings):
    """A group in sync with producers at work. Afterwards, every message is accounted for."""
    with World(seed) as world:
        group = ReplicatedGroup(world, rules, names, limit=1 << 20, **settings)
        group.start()
        producers = [Producer(group, name, ORDERS, size=100).start() for name in ("one", "two")]
        world.run(0.3)
        yield group
        group.heal()
        for producer in producers:
            producer.finish()
        Consumer(group, "auditor", ORDERS, pause=0).start()
        drain(group, producers)
        group.verify()
