"""Real brokers, from the listener to the journal, on the simulated disk and network.

For another journal or locker, subclass `Group` and override `open_journal` or `open_locker`.
"""

from contextlib import suppress

from batonmq.config.schema import Config, Ha, Policy, Store
from batonmq.core.access import ANONYMOUS
from batonmq.ha.board import Role
from batonmq.ha.file_locker import FileLocker
from batonmq.ha.locker import Holder
from batonmq.journal.care.survey import verify
from batonmq.journal.directory import DirectoryJournal
from batonmq.model.errors import BatonError
from batonmq.server.listeners import Listeners
from batonmq.server.node import Node
from tests.sim.disk import SimDisk
from tests.sim.filesystem import FileSystem
from tests.sim.ledger import Broken, Ledger

STORE = "/mnt/store"
ARCHIVE = "/archive"
LEASE = 0.6
PORT = 61613


class Member:
    """One broker, through all its restarts."""

    def __init__(self, group, name):
        self.group, self.name = group, name
        self.address = name, PORT
        self.ha = {}  # Settings, for its next start.
        self.process = self.disk = self.node = None
        self.left_open = None  # After an orderly stop.

    def __repr__(self):
        return self.name

    @property
    def alive(self):
        return self.process is not None and self.process.alive

    @property
    def is_master(self):
        return self._is_awake and self.node.board.role is Role.MASTER

    @property
    def is_ready_standby(self):
        return self._is_awake and self.node.board.role is Role.STANDBY and self.node.board.ready

    @property
    def _is_awake(self):
        return self.alive and not self.process.frozen and self.node is not None

    def start(self):
        world = self.group.world
        world.tell(f"{self} starts")
        self.process, self.node = world.spawn(self.name), None
        self.process.clock_error = world.random.uniform(
            -self.group.clock_skew, self.group.clock_skew
        )
        self.disk = SimDisk(self.process, self.group.filesystem)
        self.process.start(self._run(self.process))
        return self

    def kill(self):
        self.process.kill()

    def terminate(self):
        self.group.world.tell(f"{self} is asked to stop")
        self.process.soon(lambda: self.node.roles.stop())

    def hand_over(self):
        async def ask():
            with suppress(BatonError):
                await self.node.roles.hand_over()

        self.group.world.tell(f"{self} is asked to hand over")
        self.process.soon(lambda: self.process.start(ask()))

    async def _run(self, process):
        config = self.group.config_of(self)
        me = Holder(self.disk.unique(), self.name, host=self.name)
        journal, locker = self.group.open_both(config, me, self.disk)
        doors = _Doors(config, me, _AnyLogin(), None)
        self.node = Node(config, journal, locker, me, doors, process.wall_clock)
        await self.node.run()
        self.left_open = self.disk.open_paths
        process.world.after(0, process.kill)


class _Doors(Listeners):
    def check(self, seen):
        """The real one binds a socket."""


class _AnyLogin:
    async def check(self, name, password):
        return ANONYMOUS


class Group:
    clock_skew = 3600  # How wrong a broker's wall clock may be, in seconds.

    def __init__(self, world, names="ab", *, capacity=1 << 30, **store):
        self.world = world
        self.filesystem = FileSystem(world, capacity)
        self.ledger = Ledger()
        self.members = [Member(self, name) for name in names]
        self.addresses = [member.address for member in self.members]
        self._store = Store(url=STORE, **{"limit": 256 << 10} | store)

    def config_of(self, member):
        return Config(
            name=member.name,
            listen=(f"stomp://{member.name}:{PORT}",),
            store=self._store,
            ha=Ha(lease=LEASE, **member.ha),
            policy=(Policy("queue://>,topic://>", max_deliveries=0),),
        )

    def open_both(self, config, me, disk):
        return self.open_journal(config, disk), self.open_locker(config, me, disk)

    def open_journal(self, config, disk):
        return DirectoryJournal(STORE, archive=config.store.archive, disk=disk)

    def open_locker(self, config, me, disk):
        return FileLocker(STORE, me, config.ha.lease, disk=disk)

    def start(self):
        """The first member is then master, and the others are ready."""
        first, *others = self.members
        first.start()
        self.master()
        for member in others:
            member.start()
        self.wait_for_standbys()
        return self.members

    def master(self, seconds=30):
        """The one with the newest epoch, since a deposed one may not know it yet."""
        self.world.wait_until(lambda: any(m.is_master for m in self.members), "a master", seconds)
        masters = [member for member in self.members if member.is_master]
        return max(masters, key=lambda member: member.node.board.epoch)

    def wait_for_standbys(self):
        def is_settled():
            return sum(m.is_master for m in self.members) == 1 and all(
                m.is_master or m.is_ready_standby for m in self.members
            )

        self.world.wait_until(is_settled, "one master, and the others standing by")

    def heal(self):
        """End every fault, and restart whatever has stopped."""
        self.world.network.heal()
        if self.filesystem.taken_by_others:
            self.filesystem.make_room()
        for member in self.members:
            if member.alive:
                member.disk.heal()
                member.process.thaw()
            else:
                member.start()

    def waiting(self):
        """How many messages the master holds, or None if there is no master."""
        engines = [member.node.engine for member in self.members if member.is_master]
        if len(engines) != 1 or engines[0] is None:
            return None
        return sum(backlog.count for backlog in engines[0].broker.state.backlogs.values())

    def verify(self):
        """What `batonmq journal verify` reports."""
        process = self.world.spawn("verify")
        journal = self.open_journal(
            self.config_of(self.members[0]), SimDisk(process, self.filesystem)
        )
        report = process.complete(verify(journal))
        process.kill()
        if report.damage:
            raise Broken(f"verify found damage: {report.damage}")
        return report
