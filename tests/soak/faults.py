"""The faults, and the seeded order in which they strike."""

import shutil
import signal
import time
from contextlib import suppress

from batonmq.model.errors import BatonError


class Faults:
    """Each takes a broker, and lasts until the cluster is healed."""

    def __init__(self, cluster, spark):
        self._cluster, self._network, self._spark = cluster, cluster.network, spark

    def kill(self, broker):
        broker.check_alive()
        broker.told_to_end = True
        broker.kill()

    def kill_and_restart(self, broker):
        """So it starts amid the other faults."""
        self.kill(broker)
        broker.start()

    def terminate(self, broker):
        broker.check_alive()
        broker.told_to_end = True
        broker.signal(signal.SIGTERM)

    def freeze(self, broker):
        if broker.running and not broker.frozen and not broker.told_to_end:
            broker.freeze()

    def hand_over(self, broker):
        with suppress(BatonError):  # Another fault may be in the way.
            broker.admin.call("POST", "/api/v1/handover", 3)

    def isolate(self, broker):
        self._network.drop(sender=broker.host)
        self._network.drop(receiver=broker.host)

    def mute(self, broker):
        """It still hears, so it acts on requests whose replies are lost."""
        self._network.drop(sender=broker.host)

    def deafen(self, broker):
        self._network.drop(receiver=broker.host)

    def cut_bridge(self, _):
        for east in self._cluster.east.members:
            for west in self._cluster.west.members:
                self._network.drop(east.host, west.host)
                self._network.drop(west.host, east.host)

    def cut_from_database(self, broker):
        self._network.drop(self._cluster.database.host, broker.host)

    def restart_database(self, _):
        self._cluster.database.stop()
        self._cluster.database.start()

    def crash_database(self, _):
        self._cluster.database.crash()

    def fill_disk(self, _):
        self._cluster.disk.fill()

    def kill_spark(self, _):
        self._spark.check_alive()
        self._spark.kill()
        self._spark.start()


EACH_GROUP = "kill kill kill_and_restart terminate freeze freeze isolate mute deafen".split()
# A fault, its group, and whether it may strike the standby.
DECK = [
    *((fault, group, True) for fault in EACH_GROUP for group in ("east", "west")),
    ("hand_over", "east", False),
    ("hand_over", "west", False),
    ("cut_from_database", "east", True),
    *((fault, None, False) for fault in ("restart_database", "crash_database", "kill_spark")),
    *((fault, None, False) for fault in ("cut_bridge", "fill_disk", "fill_disk", "fill_disk")),
]


def rounds(random):
    """Lists of (fault, group, role, seconds until the next step). All come before any repeats."""
    deck = []
    while True:
        steps = []
        for _ in range(random.choice((1, 2, 3, 3))):
            deck = deck or random.sample(DECK, len(DECK))
            fault, group, either = deck.pop()
            role = "standby" if either and random.random() < 0.2 else "master"
            steps.append((fault, group, role, random.uniform(0, random.choice((1, 8, 8)))))
        yield steps


def plant_loss(cluster):
    """What no broker can survive: west's storage goes back a few seconds."""
    faults, store, copy = Faults(cluster, None), cluster.disk.path / "store", "store-before"
    for source, target in ((store, store.with_name(copy)), (store.with_name(copy), store)):
        for member in cluster.west.members:
            faults.kill(member)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target)
        cluster.heal()
        cluster.wait_until_whole()
        time.sleep(5)
