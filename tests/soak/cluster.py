"""Two bridged pairs: east on PostgreSQL, and west on a shared directory with a small disk."""

import errno
import json
import shutil
from contextlib import suppress

from batonmq.cli.admin_client import AdminClient, AdminUnreachable
from batonmq.model.errors import BatonError
from tests.soak.network import Network, run
from tests.support.brokers import Broker, Group, wait_until
from tests.support.databases import PostgreSQL
from tests.support.networks import bridges, to

PATIENCE = 360  # For anything, on a machine that is busy with other work too.
PORT, ADMIN_PORT = 61616, 8161
OPERATOR = {"name": "operator", "password": "soak", "groups": ["admins"]}
SETTINGS = {
    "allow_anonymous": True,
    "users": [OPERATOR],
    "policy": [{"destination": "queue://>,topic://>", "max_deliveries": 0}],
}
# Small and impatient, so that segments are compacted and a full disk ends in refusals.
STORE = {"limit": "32MB", "full_wait": "3s"}


class Database(PostgreSQL):
    def __init__(self, host):
        self.host = host
        super().__init__()

    def initialise(self):
        self._as_owner = [*self.host.prefix, *self._as_owner]
        super().initialise()
        with (self.data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all 10.0.0.0/16 scram-sha-256\n")

    def server_command(self, settings):
        return super().server_command(settings | {"listen_addresses": self.host.address})

    def new_url(self):
        return super().new_url().replace("127.0.0.1", self.host.address)


class SmallDisk:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=96m", "small", path)

    def fill(self):
        with (self.path / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def make_room(self):
        (self.path / "filler").unlink(missing_ok=True)


class Member(Broker):
    def __init__(self, directory, host, **settings):
        url, admin = f"tcp://{host.address}:{PORT}", f"{host.address}:{ADMIN_PORT}"
        addresses = {"name": host.name, "listen": [url], "admin": admin}
        super().__init__(directory / host.name, SETTINGS | addresses | settings)
        self.host, self.url = host, url
        self.admin = AdminClient(admin, OPERATOR["name"], OPERATOR["password"])
        self.told_to_end = False

    def start(self):
        self.told_to_end = False
        super().start(prefix=self.host.prefix)

    def check_alive(self):
        assert self.running or self.told_to_end, (
            f"{self.name} ended by itself. Its log ends:\n{self.log()[-2000:]}"
        )


class Pair(Group):
    def __init__(self, directory, network, name, store_url, /, **settings):
        super().__init__(directory)
        self.name = name
        store = STORE | {"url": store_url, "archive": str(directory / f"{name}-archive")}
        hosts = [network.add(f"{name}-{letter}") for letter in "ab"]
        self.members = [Member(directory, host, store=store, **settings) for host in hosts]

    def settled(self):
        """The master and the ready standby, or None."""
        for member in self.members:
            member.check_alive()
        for master, standby in (self.members, self.members[::-1]):
            if master.is_ready_as("master") and standby.is_ready_as("standby"):
                return master, standby
        return None

    def by_role(self):
        return wait_until(self.settled, f"a master and a standby in {self.name}", PATIENCE)


class Cluster:
    def __init__(self, directory, cleanup):
        self.network = network = Network()
        self.database = cleanup.enter_context(Database(network.add("database")))
        self.disk = SmallDisk(directory / "disk")
        cleanup.callback(run, "umount", "--lazy", self.disk.path)
        self.west = Pair(directory, network, "west", str(self.disk.path / "store"))
        bridge = to(*self.west.members, duplex=True)
        self.east = Pair(directory, network, "east", self.database.new_url(), network=[bridge])
        self.pairs = [cleanup.enter_context(pair) for pair in (self.east, self.west)]
        self.members = [*self.east.members, *self.west.members]
        for member in self.members:
            member.start()
        self.wait_until_whole()

    def heal(self):
        """End every fault, and start what was stopped. No broker is helped in any other way."""
        self.network.heal()
        self.disk.make_room()
        if not self.database.running:
            self.database.start()
        for member in self.members:
            if member.frozen:
                member.thaw()
        for member in self.members:
            member.check_alive()
            if member.told_to_end:
                member.wait(PATIENCE)
                member.start()

    def wait_until_whole(self):
        def has_one_link(pair):
            with suppress(AdminUnreachable):
                return [bridge["connections"] for bridge in bridges(pair.by_role()[0])] == [1]

        wait_until(lambda: all(map(has_one_link, self.pairs)), "exactly one link", PATIENCE)

    def statuses(self):
        return [pair.by_role()[0].status(PATIENCE) for pair in self.pairs]

    def keep_evidence(self, directory):
        """Copy what would vanish with the soak."""
        for member in self.members:
            with suppress(BatonError):
                (member.directory / "status.json").write_text(json.dumps(member.status(2)))
            member.kill()
        self.database.stop()
        shutil.copytree(self.disk.path / "store", directory / "west-store")
        shutil.copytree(self.database.directory, directory / "database")
