"""Qpid Proton reconnecting by itself while the master is killed."""

from harness import ask, main
from messaging import bodies, connect, fill
from proton import Message
from proton.handlers import MessagingHandler
from proton.reactor import Container, DurableSubscription

TOTAL = 600


class Traffic(MessagingHandler):
    """Resends whatever was not accepted, as an application must, and consumes at the same time."""

    def __init__(self, urls):
        super().__init__(prefetch=50)
        self.urls, self.killed = urls, False
        self.unsent, self.in_flight, self.seen = list(range(TOTAL)), {}, set()
        self.unflagged_repeats = []

    def on_start(self, event):
        connection = event.container.connect(urls=self.urls)
        self.sender = event.container.create_sender(connection, "orders")
        event.container.create_receiver(connection, "orders")

    def on_sendable(self, event):
        while self.unsent and self.sender.credit and len(self.in_flight) < 50:
            number = self.unsent.pop(0)
            message = Message(number, durable=True, properties={"_AMQ_DUPL_ID": str(number)})
            self.in_flight[self.sender.send(message).tag] = number

    def on_accepted(self, event):
        self.in_flight.pop(event.delivery.tag, None)
        self.on_sendable(event)
        if not self.killed and len(self.unsent) < TOTAL / 2:
            self.killed = True
            ask("kill")

    def on_disconnected(self, event):
        self.unsent[:0], self.in_flight = self.in_flight.values(), {}

    def on_message(self, event):
        if event.message.body in self.seen and not event.message.delivery_count:
            self.unflagged_repeats.append(event.message.body)
        self.seen.add(event.message.body)
        if len(self.seen) == TOTAL:
            event.connection.close()


def case_nothing_is_lost(*urls):
    durable = {"name": "sub", "options": DurableSubscription()}
    before = connect(urls[0], "subscriber")
    before.create_receiver("topic://news", **durable)
    before.close()
    fill(connect(urls[0]), "topic://news", "from before")

    traffic = Traffic(list(urls))
    Container(traffic).run()
    assert (traffic.killed, len(traffic.seen), traffic.unflagged_repeats) == (True, TOTAL, [])
    after = connect(urls[1], "subscriber").create_receiver("topic://news", **durable)
    assert bodies(after, 1) == ["from before"]


if __name__ == "__main__":
    main(globals())
