"""Real brokers that each have a store of their own.

a, b = add_replicas(brokers, on_peer_loss="takeover")      # Only writes the files.
master, standby = start_in_sync(add_replicas(brokers, ha={"lock": url}))
"""

import shutil

from tests.support.brokers import HOST, free_port, wait_until

SECRET = "what only the group knows"


def add_replicas(group, names="ab", *, ha=None, settings=None, **replication):
    addresses = {name: f"{HOST}:{free_port()}" for name in names}
    return [
        group.add(
            name,
            store={"url": "data"},
            ha=ha or {},
            replication={
                "listen": addresses[name],
                "peers": [addresses[other] for other in names if other != name],
                "secret": SECRET,
            }
            | replication,
            **settings or {},
        )
        for name in names
    ]


def start_in_sync(members):
    """Returns the master first."""
    for member in members:
        member.start()
    return wait_until_in_sync(members)


def wait_until_in_sync(members):
    def settled():
        masters = [member for member in members if member.is_ready_as("master")]
        standbys = [member for member in members if member.is_ready_as("standby")]
        if len(masters) == 1 and len(standbys) == len(members) - 1:
            in_sync = masters[0].status()["replication"]["in_sync"] or ()
            return len(in_sync) == len(members) and masters + standbys
        return None

    return wait_until(settled, "one master, and the others in sync")


def store_of(broker):
    return broker.directory / "data"


def replication_port(broker):
    return int(broker.settings["replication"]["listen"].rpartition(":")[2])


def destroy(broker):
    """The machine is gone, with its disk."""
    broker.kill()
    shutil.rmtree(store_of(broker))
