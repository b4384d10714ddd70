"""Which faults can strike a group, and at which moments."""

from tests.sim import chaos, replica_chaos
from tests.sim.group import LEASE

# A fault strikes after a request that holds this text has taken effect, and before its answer.
REQUESTS = {
    "database": ["", "SET written", "SET written", "checkpoint", "segments", "lock", "members"],
    "etcd": ["", "txn", "txn", "keepalive", "grant"],
}


def cut_the_power(group, member):
    """To a whole site."""
    for each in group.members:
        getattr(each, "filesystem", group.filesystem).lose_power()
    for service in group.services.values():
        service.process.kill()


def _outsiders(group):
    """Clients, and the brokers of other groups. About half of them."""
    world = group.world
    own = {each.name for each in (*group.members, *group.services.values())}
    return [
        p for p in world.processes if p.alive and p.name not in own and world.random.random() < 0.5
    ]


def cut_off_from_outside(group, member):
    for other in _outsiders(group):
        group.world.network.cut(member.name, other.name)


def lose_its_answers(group, member):
    for other in _outsiders(group):
        group.world.network.block(member, other)


def reset_outside_connections(group, member):
    for other in _outsiders(group):
        group.world.network.reset_connections(other, member)


def _service(group):
    return group.world.random.choice(list(group.services.values()))


def hold_up_requests(group, member):
    group.world.network.block(member, _service(group))


def hold_up_replies(group, member):
    group.world.network.block(_service(group), member)


def make_requests_late(group, member):
    """They arrive after those that it sends on new connections."""
    group.world.network.delay_connections(member, _service(group))


def reset_service_connections(group, member):
    group.world.network.reset_connections(_service(group), member)


def kill_a_service(group, member):
    _service(group).process.kill()


def freeze_a_service(group, member):
    _service(group).process.freeze()


def end_the_lease_early(group, member):
    """So that two brokers think that they are master."""
    for service in group.services.values():
        group.world.tell(f"the clock of {service} jumps")
        service.clock_error += 2 * LEASE
        if group.world.random.random() < 0.7:
            group.world.network.delay_connections(member, service)


def wipe(group, member):
    """Only while all is well: no rule survives the loss of the only copy, or of its record."""
    if group.is_in_sync() and not group.services:
        member.wipe()


ANY = [
    chaos.kill,
    chaos.kill,
    replica_chaos.restart,
    chaos.freeze,
    chaos.freeze,
    chaos.terminate,
    chaos.hand_over,
    cut_the_power,
    cut_off_from_outside,
    lose_its_answers,
    reset_outside_connections,
]
DISK = [chaos.fail_one_call, chaos.hang_the_disk, chaos.refuse_one_write]
BY_JOURNAL = {
    "directory": [*DISK, cut_the_power, chaos.lose_the_mount, chaos.fill_the_disk],
    "database": [],
    "replicated": [
        *DISK,
        wipe,
        replica_chaos.cut_its_power,
        replica_chaos.block_one_way,
        replica_chaos.cut_off_from_peers,
        replica_chaos.delay_connections,
        replica_chaos.reset_connections,
    ],
}
FILE_LOCK = [chaos.lose_the_lock, chaos.lose_the_lock, chaos.delete_the_lock]
SERVICE = [
    hold_up_requests,
    hold_up_replies,
    make_requests_late,
    reset_service_connections,
    kill_a_service,
    freeze_a_service,
    end_the_lease_early,
    end_the_lease_early,
]
ALL = {*ANY, *FILE_LOCK, *SERVICE}.union(*BY_JOURNAL.values())


def strike(group):
    """Arm a fault, most often on the master, for now or for some moment soon."""
    random, (journal, locker) = group.world.random, group.kind
    if not (living := [member for member in group.members if member.alive and member.node]):
        return
    masters = [member for member in living if member.is_master]
    member = random.choice(masters if masters and random.random() < 0.7 else living)
    of_the_lock = SERVICE if group.services else FILE_LOCK if locker == "file" else []
    fault = random.choice(ANY + BY_JOURNAL[journal] + of_the_lock)

    def spring():
        group.ledger.counts[f"fault: {fault.__name__}"] += 1
        return fault(group, member)

    moments = ["now", *group.services] + ["disk", "disk"] * (journal != "database")
    match "disk" if fault in DISK else random.choice(moments):
        case "now":
            spring()
        case "disk":
            calls, path = random.choice(
                (chaos if journal == "directory" else replica_chaos).MOMENTS
            )
            member.disk.trap(spring, calls, path, skip=random.randrange(4))
        case sort:
            group.services[sort].trap(member, random.choice(REQUESTS[sort]), spring)
