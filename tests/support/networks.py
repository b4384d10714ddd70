"""Several groups of real brokers, and the bridges between them."""

from contextlib import ExitStack

from tests.support.brokers import Group, wait_until

MULTICAST = "multicast://239.255.2.3:6255?group=orders&timeToLive=0&networkInterface=lo"


class Groups(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self._groups = []

    def __exit__(self, kind, *rest):
        print(*(group.logs() for group in self._groups), sep="\n")  # Shown if the test fails.
        return super().__exit__(kind, *rest)

    def new(self):
        self._groups.append(self.enter_context(Group(self._directory / f"g{len(self._groups)}")))
        return self._groups[-1]

    def single(self, name, *bridges, **settings):
        return self.new().start(name, network=list(bridges), **settings)


def to(*brokers, **settings):
    """A `[[network]]` table for the group of these brokers."""
    return {"uri": f"masterslave:({','.join(broker.url for broker in brokers)})"} | settings


def bridges(broker):
    return broker.admin.call("GET", "/api/v1/status").get("bridges", [])


def wait_for_bridges(broker, count=1):
    def connected():
        return sum(bridge["connected"] for bridge in bridges(broker)) == count

    wait_until(connected, f"{count} bridge(s) of {broker.name}")


def wait_until_empty(broker):
    wait_until(lambda: broker.status()["messages"] == 0, f"{broker.name} to hold nothing")
