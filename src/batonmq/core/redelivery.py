"""What becomes of a message that was delivered and not acknowledged."""

from collections import defaultdict
from typing import TYPE_CHECKING

from batonmq.core.consumer import Delivery
from batonmq.core.queue import Queue

if TYPE_CHECKING:
    from batonmq.core.broker import Broker


class Redelivery:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker

    def failed(self, queue: Queue, number: int, count: int) -> None:
        """Try again after the back-off, or give up at the delivery limit."""
        broker, limit = self._broker, queue.rules.max_deliveries
        if limit and count >= limit and not broker.policies.holds_dead_letters(queue.key):
            reason = f"it was delivered {count} times and never acknowledged"
            broker.dead_letters.condemn(queue, number, reason)
        elif delay := queue.rules.delay_after(count):
            broker.timers.after(delay, lambda: queue.put_back(number))
        else:
            queue.put_back(number)

    def give_back(self, seen: list[Delivery], unseen: list[Delivery], blame: bool = True) -> None:
        """A consumer has gone, leaving these, oldest first.

        Only the oldest is blamed. The others were probably just prefetched, so their counts stop
        at half the limit: else one poison message would take a thousand good ones with it.
        """
        blamed, bystanders = (seen[:1], seen[1:]) if blame else ([], seen)
        counts: dict[Queue, dict[int, int]] = defaultdict(dict)
        for delivery in unseen:
            counts[delivery.queue][delivery.number] = delivery.count - 1
        for delivery in bystanders:
            limit = delivery.queue.rules.max_deliveries
            if limit and delivery.count > (cap := max(limit // 2, 1)):
                counts[delivery.queue][delivery.number] = cap
        for queue, corrected in counts.items():
            queue.recount(corrected)
        for delivery in blamed:
            self.failed(delivery.queue, delivery.number, delivery.count)
        for delivery in bystanders + unseen:
            delivery.queue.put_back(delivery.number)
