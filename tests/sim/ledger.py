"""What clients were told, and whether the broker's promises hold for it."""


class Broken(AssertionError):
    """A promise was not kept."""


class Ledger:
    """A message is named by its mailbox (a queue or a subscription) and its label."""

    def __init__(self):
        self.sent = set()
        self.confirmed = set()
        self.delivered = {}  # The id that the broker gave it, which differs for each stored copy.
        self.acknowledged = {}  # The serial of the delivery whose acknowledgement was confirmed.
        self.redeliveries = 0
        self._unflagged = set()

    def deliver(self, message, broker_id, serial, *, redelivered, intact):
        """`serial` grows in the order in which masters handed messages out."""
        if message not in self.sent or not intact:
            raise Broken(f"{message} was never sent as it was delivered")
        if self.delivered.setdefault(message, broker_id) != broker_id:
            raise Broken(f"{message} was stored twice")
        if serial > self.acknowledged.get(message, serial):
            raise Broken(f"{message} returned after its acknowledgement was confirmed")
        if redelivered:
            self.redeliveries += 1
        elif message in self._unflagged:
            raise Broken(f"{message} was delivered again without the redelivered flag")
        else:
            self._unflagged.add(message)

    def acknowledge(self, message, serial):
        if self.acknowledged.setdefault(message, serial) != serial:
            raise Broken(f"two acknowledgements of {message} were confirmed")

    def undelivered(self):
        return sorted(self.confirmed - self.delivered.keys())

    def check_nothing_is_lost(self):
        if lost := self.undelivered():
            raise Broken(f"{len(lost)} confirmed message(s) were lost, such as {lost[:3]}")
