"""Networks of groups under random faults. `python -m tests.sim.bridged SEED` tells one story.

`python -m tests.sim.bridged traffic` prints how control traffic grows.
"""

import asyncio
import itertools
import sys

from msgspec.structs import replace

from batonmq.config.schema import Network as Bridge
from batonmq.model.demand import Interest
from batonmq.network.network import Network
from tests.sim.clients import Consumer, Producer, body_of
from tests.sim.group import LEASE, PORT, Group
from tests.sim.ledger import Broken, Ledger
from tests.sim.world import World

SHAPES = {
    "hub": lambda size: [(spoke, 0, True) for spoke in range(1, size)],
    "ring": lambda size: [(at, (at + 1) % size, True) for at in range(size)],
    "one-way ring": lambda size: [(at, (at + 1) % size, False) for at in range(size)],
    "mesh": lambda size: [(a, b, False) for a, b in itertools.permutations(range(size), 2)],
}


class BridgedGroup(Group):
    def __init__(self, world, names, ledger):
        super().__init__(world, names, limit=4 << 20)
        self.ledger, self.bridges = ledger, []

    def config_of(self, member):
        listen = (f"tcp://{member.name}:{PORT}",)
        return replace(super().config_of(member), listen=listen, network=tuple(self.bridges))

    def bridge_to(self, other, **settings):
        members = ",".join(f"tcp://{member.name}:{PORT}" for member in other.members)
        self.bridges.append(Bridge(uri=f"masterslave:({members})", **settings))

    @property
    def network(self):
        engines = (member.node.engine for member in self.members if member.is_master)
        engine = next(filter(None, engines), None)
        return engine and engine.broker.shared(Network)


class Net:
    def __init__(self, world, size, bridges, *, pairs=0):
        self.world, self.ledger = world, Ledger()
        self.groups = [
            BridgedGroup(world, [f"g{at}{side}" for side in "ab"[: 1 + (at < pairs)]], self.ledger)
            for at in range(size)
        ]
        for source, target, duplex in bridges:
            self.groups[source].bridge_to(self.groups[target], duplex=duplex)

    def start(self):
        self.heal()
        self.world.wait_until(lambda: self.all_know(lambda known: True), "the bridges")
        self.world.run(1)
        return self

    def heal(self):
        for group in self.groups:
            group.heal()

    def all_know(self, fact, about=None):
        """Whether every master's picture of `about`, or of every group, bears out `fact`."""
        networks = [group.network for group in self.groups]
        if not all(networks):
            return False
        ids = [network.broker.group for network in ([about.network] if about else networks)]
        pictures = (network.topology.groups for network in networks)
        return all(each in known and fact(known[each]) for known in pictures for each in ids)

    def waiting(self):
        counts = [group.waiting() for group in self.groups]
        return None if None in counts else sum(counts)

    def control_traffic(self):
        networks = [group.network for group in self.groups]
        return sum(n.control_frames for n in networks), sum(n.control_bytes for n in networks)


class RemoteConsumer(Consumer):
    """Only the delivery count orders deliveries that different groups make."""

    def __init__(self, group, name, destination, seen, *, selector=None, **options):
        super().__init__(group, name, destination, **options)
        self._seen = seen
        if selector:
            self._headers["selector"] = selector

    def _note(self, headers, body):
        message, count = (self.mailbox, headers["label"]), int(headers.get("JMSXDeliveryCount", 1))
        if (message, count) in self._seen:
            raise Broken(f"{message} exists twice: delivery {count} was made again")
        self._seen.add((message, count))
        self.ledger.deliver(
            message,
            headers["message-id"],
            count,
            redelivered=headers.get("redelivered") == "true",
            intact=body == body_of(headers["label"], len(body)),
        )
        return headers, body, count


class Rover(RemoteConsumer):
    """Leaves its group every so often, unacknowledged messages and all, for another."""

    def __init__(self, net, *arguments, **options):
        super().__init__(net.groups[0], *arguments, **options)
        self._net, self.roams = net, True

    async def _run(self):
        while True:
            self.group = self.random.choice(self._net.groups)
            try:
                async with asyncio.timeout(self.random.uniform(0.2, 2) if self.roams else None):
                    await super()._run()
            except TimeoutError:
                continue


def run_network(seed, shape=None, size=None, *, rounds=4, verbose=False):
    with World(seed, verbose=verbose) as world:
        random = world.random
        shape, size = shape or random.choice(list(SHAPES)), size or random.randint(2, 5)
        net = Net(world, size, SHAPES[shape](size), pairs=2).start()
        seen, anywhere = set(), lambda: random.choice(net.groups)
        subscribers = [
            RemoteConsumer(group, f"sub{at}", "/topic/news", seen, durable=True).start()
            for at, group in enumerate(random.sample(net.groups, 2))
        ]
        for subscriber in subscribers:
            world.wait_until(lambda s=subscriber: net.all_know(_is_subscribed, s.group), "demand")
        world.run(0.5)  # Until all have journaled it.
        mailboxes = [subscriber.mailbox for subscriber in subscribers]
        producers = [
            Producer(anywhere(), "red", "/queue/work", size=300, pause=0.2),
            Producer(anywhere(), "blue", "/queue/work", size=300, pause=0.2),
            Producer(anywhere(), "news", "/topic/news", mailboxes, size=300, pause=0.2),
        ]
        rovers = [
            Rover(net, "reds", "/queue/work", seen, selector="label LIKE 'red%'"),
            Rover(net, "any", "/queue/work", seen),
        ]
        for client in producers + rovers:
            client.start()
        for _ in range(rounds):
            _strike(net)
            net.heal()
            world.run(random.uniform(0, 2))
        for producer in producers:
            producer.finish()
        for rover in rovers:
            rover.roams = False
        world.wait_until(lambda: all(each.is_done() for each in producers), "the producers")
        drained = _now_and_then(world, lambda: net.waiting() == 0)
        net.ledger.check_nothing_is_lost() if drained else _report_stranded(net)
        assert len(net.ledger.confirmed) > 20
        return net


def _is_subscribed(known):
    return any(want.interest is Interest.DURABLE_SUBSCRIBER for want in known.wants)


def _strike(net):
    world, random = net.world, net.world.random
    members = [member for group in net.groups for member in group.members]
    for _ in range(random.randint(1, 2 + len(net.groups) // 3)):
        group = random.choice(net.groups)
        member = next((each for each in group.members if each.is_master), group.members[0])
        match random.choice(["kill", "kill", "freeze", "power", "stop", "cut", "cut"]):
            case "kill":
                member.kill()
            case "freeze":
                member.process.freeze()
            case "power":
                group.filesystem.lose_power()
            case "stop" if member.is_master:
                member.terminate()
            case "cut":
                for other in random.sample(members, (len(members) + 1) // 2):
                    world.network.cut(member.name, other.name)
        world.run(random.uniform(0, LEASE))
    world.run(random.choice([0.1, 1, 4]))


def _now_and_then(world, condition, seconds=30):
    for _ in range(seconds * 4):
        world.run(0.25)
        if condition():
            return True
    return False


def _report_stranded(net):
    held = {
        (group.members[0].name, key): queue.backlog.count
        for group in net.groups
        for key, queue in (
            group.network.broker.destinations.queues if group.network else {}
        ).items()
        if queue.backlog.count
    }
    raise Broken(f"messages are stranded although a consumer wants them: {held}")


def control_traffic(shape, size, consumers):
    """Frames and bytes in the whole network: to form it, and to tell of that many consumers."""
    with World(0) as world:
        net = Net(world, size, SHAPES[shape](size)).start()
        forming = net.control_traffic()
        for number in range(consumers):
            Consumer(net.groups[number % size], f"c{number}", f"/queue/q{number}").start()
        world.run(0.5)
        after = net.control_traffic()
        return forming, (after[0] - forming[0], after[1] - forming[1])


if __name__ == "__main__":
    if sys.argv[1] == "traffic":
        for case in itertools.product(("hub", "ring", "mesh"), (5, 10, 20), (10, 100)):
            print(*case, *control_traffic(*case))
    else:
        run_network(int(sys.argv[1]), verbose=True)
