"""Reading queues in tests, through batonmq.client."""

import uuid

from batonmq.client import Client
from tests.support.brokers import PATIENCE


def take(subscription, count):
    """The next `count` messages, not acknowledged."""
    messages = []
    for _ in range(count):
        message = subscription.receive(PATIENCE)
        assert message is not None, f"only {len(messages)} of {count} messages came"
        messages.append(message)
    return messages


def drain(url, queue, **options):
    """Take all that a queue holds. A marker shows where it ends, so nothing rests on a pause."""
    marker = uuid.uuid4().bytes
    messages = []
    with Client(url, **options) as client, client.subscribe(queue) as subscription:
        client.send(queue, marker, priority=0, wait=False)
        while True:
            (message,) = take(subscription, 1)
            if message.body != marker:
                messages.append(message)
                client.ack(message)
            elif client.ack(message, wait=True):
                return messages


def depth(broker, queue):
    """How many messages it holds. A bare name is a queue's."""
    name = queue if "://" in queue else f"queue://{queue}"
    return sum(row["messages"] for row in broker.status()["destinations"] if row["name"] == name)


def texts(messages):
    return [message.text for message in messages]
