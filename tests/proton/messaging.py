"""Qpid Proton against one open broker. Each case gets its address and a name of its own."""

import time
from uuid import UUID

import proton
from harness import PATIENCE, main
from proton import Delivery, Message, symbol
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import (
    AtMostOnce,
    Container,
    Copy,
    DurableSubscription,
    LinkOption,
    Selector,
)
from proton.utils import BlockingConnection, LinkDetached


def connect(url, container_id=None, **options):
    container = Container()
    container.container_id = container_id or container.container_id
    return BlockingConnection(url, timeout=PATIENCE, container=container, **options)


def fill(connection, address, *messages):
    sender = connection.create_sender(address)
    for each in messages:
        sender.send(each if isinstance(each, Message) else Message(each, durable=True))
    sender.close()


def take(receiver, count):
    messages = []
    for _ in range(count):
        messages.append(receiver.receive())
        receiver.accept()
    return messages


def bodies(receiver, count):
    return [message.body for message in take(receiver, count)]


def refusal(action):
    try:
        action()
    except LinkDetached as detached:
        return detached.condition
    raise AssertionError("it was not refused")


class Capability(LinkOption):
    def __init__(self, name):
        self.name = name

    def apply(self, link):
        (link.target if link.is_sender else link.source).capabilities.put_object(symbol(self.name))


def case_every_section_arrives_as_sent(url, name):
    values = {
        "ubyte": proton.ubyte(200),
        "short": proton.short(-3),
        "uint": proton.uint(2**32 - 1),
        "ulong": proton.ulong(2**64 - 1),
        "int": proton.int32(7),
        "long": -(2**63),
        "float": proton.float32(0.5),
        "char": proton.char("é"),
        "time": proton.timestamp(1234),
        "symbol": symbol("s"),
        "uuid": UUID(int=5),
        "decimal": proton.decimal64(12),
        "binary": b"\0\xff",
        "null": None,
    }
    array = proton.Array(proton.UNDESCRIBED, proton.Data.INT, 1, 2)
    sent = Message(
        [values, array, proton.Described(symbol("x"), "🙂")],
        durable=True,
        priority=200,
        id=UUID(int=1),
        correlation_id=b"\x01",
        subject="s",
        reply_to="anywhere",
        group_id="g",
        group_sequence=3,
        reply_to_group_id="r",
        content_encoding="identity",
        annotations={symbol("x-opt-trace"): 1},
        properties=values,
    )
    connection = connect(url)
    fill(connection, name, sent)
    (got,) = take(connection.create_receiver(name), 1)
    assert got.encode() == sent.encode(), (got, sent)


def case_more_messages_than_one_grant_of_credit(url, name):
    connection = connect(url)
    sender = connection.create_sender(name)
    deliveries = []
    for number in range(2500):
        connection.wait(lambda: sender.credit > 0)
        deliveries.append(sender.link.send(Message(number, durable=True)))
    connection.wait(lambda: deliveries[-1].settled)
    assert all(each.remote_state == Delivery.ACCEPTED for each in deliveries)
    assert bodies(connection.create_receiver(name, credit=100), 2500) == list(range(2500))


def case_a_large_message_in_small_frames(url, name):
    body = bytes(range(256)) * 12_000
    fill(connect(url), name, body)
    assert bodies(connect(url, max_frame_size=4096).create_receiver(name), 1) == [body]


def case_outcomes(url, name):
    connection = connect(url)
    fill(connection, name, "m")
    receiver = connection.create_receiver(name)
    receiver.receive()
    receiver.release(delivered=False)
    assert receiver.receive().delivery_count == 0
    receiver.fetcher.unsettled[0].local.failed = True
    receiver.release(delivered=True)
    assert receiver.receive().delivery_count == 1
    receiver.reject()
    (dead,) = take(connection.create_receiver(f"dead.{name}"), 1)
    assert (dead.body, dead.annotations["x-opt-original-destination"]) == ("m", f"queue://{name}")


def case_drain(url, name):
    connection = connect(url)
    fill(connection, name, 1, 2)
    receiver = connection.create_receiver(name, credit=0)
    receiver.link.drain(10)
    connection.wait(lambda: not receiver.link.draining() and receiver.fetcher.has_message == 2)
    assert receiver.link.credit == 0


def case_at_most_once(url, name):
    connection = connect(url)
    connection.create_sender(name, name="fast", options=AtMostOnce()).send(Message("once"))
    receiver = connection.create_receiver(name, options=AtMostOnce())
    assert receiver.receive().body == "once"
    receiver.close()
    fill(connection, name, "next")
    assert bodies(connection.create_receiver(name), 1) == ["next"]


def case_selector_and_browser(url, name):
    connection = connect(url)
    fill(connection, name, *(Message(n, properties={"n": proton.uint(n)}) for n in range(5)))
    chosen = connection.create_receiver(name, credit=9, name="a", options=Selector("n > 2"))
    assert bodies(chosen, 2) == [3, 4]
    assert bodies(connection.create_receiver(name, name="b", options=Copy()), 3) == [0, 1, 2]
    assert bodies(connection.create_receiver(name, name="c"), 3) == [0, 1, 2]
    wrong = Selector("n >")
    assert refusal(lambda: connection.create_receiver(name, options=wrong)) == "amqp:invalid-field"


def case_topics_by_prefix_capability_and_wildcard(url, name):
    connection = connect(url)
    receivers = [
        connection.create_receiver(f"topic://{name}.a"),
        connection.create_receiver(f"topic://{name}.*"),
        connection.create_receiver(f"{name}.a", options=Capability("topic")),
    ]
    fill(connection, f"queue://{name}.a", "to the queue")
    fill(connection, f"topic://{name}.a", "to all")
    assert [bodies(each, 1) for each in receivers] == [["to all"]] * 3


def case_durable_subscription(url, name):
    topic = f"topic://{name}"

    def subscribe(connection):
        return connection.create_receiver(topic, name="sub", options=DurableSubscription())

    first = connect(url, name)
    subscribe(first)
    assert refusal(lambda: subscribe(connect(url, name))) == "amqp:resource-locked"
    first.close()
    fill(connect(url), topic, "kept")
    second = connect(url, name)
    receiver = subscribe(second)
    assert bodies(receiver, 1) == ["kept"]
    receiver.close()  # Unlike a detach, this unsubscribes.
    fill(second, topic, "missed")
    receiver = subscribe(connect(url, name))
    fill(second, topic, "afresh")
    assert bodies(receiver, 1) == ["afresh"]


def case_request_and_reply_over_dynamic_and_anonymous_links(url, name):
    requester, replier = connect(url), connect(url)
    replies = requester.create_receiver(None, dynamic=True)
    address = replies.remote_source.address
    fill(requester, name, Message("ping", reply_to=address, id=proton.ulong(7)))
    (request,) = take(replier.create_receiver(name), 1)
    anonymous = replier.create_sender(None)
    anonymous.send(Message("pong", address=request.reply_to, correlation_id=request.id))
    (reply,) = take(replies, 1)
    assert (reply.body, reply.correlation_id) == ("pong", 7)
    replies.close()
    late = anonymous.send(Message("late", address=address), error_states=[])
    assert (late.remote_state, late.remote.condition.name) == (Delivery.REJECTED, "amqp:not-found")


def case_a_resend_with_a_duplicate_id_is_stored_once(url, name):
    connection = connect(url)
    once = Message("once", durable=True, properties={"_AMQ_DUPL_ID": "order-1"})
    fill(connection, name, once, once, "end")
    assert bodies(connection.create_receiver(name), 2) == ["once", "end"]


def case_delay_and_expiry(url, name):
    connection, start = connect(url), time.time()
    delayed = Message("delayed", annotations={symbol("x-opt-delivery-delay"): 300})
    fill(connection, name, delayed, Message("stale", durable=True, expiry_time=start - 1))
    assert bodies(connection.create_receiver(name), 1) == ["delayed"]
    assert time.time() - start > 0.25
    (dead,) = take(connection.create_receiver(f"dead.{name}"), 1)
    assert (dead.body, dead.expiry_time) == ("stale", 0)


def case_an_idle_connection_is_kept_alive(url, name):
    connection, start = connect(url, heartbeat=4), time.monotonic()
    frames = connection.conn.transport.frames_input
    connection.wait(lambda: connection.conn.transport.frames_input >= frames + 2)
    assert time.monotonic() - start > 1
    fill(connection, name, "still here")


class Mover(MessagingHandler, TransactionHandler):
    """Moves a message twice: the first transaction is aborted, the second committed."""

    def __init__(self, url, name):
        super().__init__(prefetch=0, auto_accept=False)
        self.url, self.name, self.attempts = url, name, 0

    def on_start(self, event):
        self.container = event.container
        self.connection = event.container.connect(self.url, reconnect=False)
        self.receiver = event.container.create_receiver(self.connection, self.name)
        self.sender = event.container.create_sender(self.connection, f"{self.name}.out")
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.attempts += 1
        self.transaction.send(self.sender, Message([event.message.body, self.attempts]))
        self.transaction.accept(event.delivery)
        self.transaction.abort() if self.attempts == 1 else self.transaction.commit()

    def on_transaction_aborted(self, event):
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_committed(self, event):
        self.connection.close()


def case_transactions(url, name):
    connection = connect(url)
    fill(connection, name, "first", "second")
    Container(Mover(url, name)).run()
    fill(connection, f"{name}.out", "end")
    assert bodies(connection.create_receiver(f"{name}.out"), 2) == [["first", 2], "end"]
    assert bodies(connection.create_receiver(name), 1) == ["second"]


if __name__ == "__main__":
    main(globals())
