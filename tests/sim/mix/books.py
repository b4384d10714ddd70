"""The checker: what clients were told, across groups, protocols and takeovers."""

from collections import Counter

from tests.sim.clients import body_of
from tests.sim.ledger import Broken, Ledger


class Books(Ledger):
    """Deliveries are ordered by their count, which is all that different groups have in common."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()  # How often each kind of thing has happened.
        self.finished = set()  # A client has asked for these to be removed, or may have.
        self._deliveries = {}

    def receive(self, message, broker_id, count, body):
        label = message[1].partition("#")[0]
        intact = body == body_of(label, len(body))
        self.deliver(message, broker_id, count, redelivered=count > 1, intact=intact)
        deliveries = self._deliveries.setdefault(message, set())
        if count in deliveries:
            raise Broken(f"delivery {count} of {message} was made twice")
        deliveries.add(count)
        self.counts["messages redelivered" if count > 1 else "messages delivered"] += 1

    def acknowledge(self, message, serial):
        self.finished.add(message)
        if max(self._deliveries[message]) > serial:
            raise Broken(f"{message} returned although its acknowledgement was confirmed")
        super().acknowledge(message, serial)

    def undelivered(self):
        """To have been seen is not enough: one that nobody acknowledged must come again."""
        return sorted(self.confirmed - self.finished)


class History:
    """Of one group. Every epoch must begin after all that earlier ones ever confirm."""

    def __init__(self):
        self.spans = {}

    def confirm(self, batch):
        self.spans.setdefault(batch.epoch, [batch.previous, None])[1] = batch.end
        start, end = self.spans[batch.epoch]
        for epoch, (other_start, other_end) in self.spans.items():
            if (epoch < batch.epoch and other_end > start) or (
                epoch > batch.epoch and other_start < end
            ):
                raise Broken(f"epochs {epoch} and {batch.epoch} confirmed different histories")
