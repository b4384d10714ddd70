"""The Python client, with `failover:`. Only the names in `__all__` are public.

with Client("failover:(tcp://127.0.0.1:61616,tcp://127.0.0.1:61716)") as client:
    client.send("orders", "order 17")
    for message in client.subscribe("orders"):
        print(message.text)
        client.ack(message)
"""

from batonmq.client.asynchronous import AsyncClient
from batonmq.client.blocking import Client, Subscription, Transaction
from batonmq.client.errors import NotConnected, OutcomeUnknown
from batonmq.client.message import Message
from batonmq.client.subscription import AsyncSubscription
from batonmq.client.transaction import AsyncTransaction
from batonmq.model.errors import BatonError, NoRoom, NotAllowed, Refused, RolledBack

__all__ = [
    "AsyncClient",
    "AsyncSubscription",
    "AsyncTransaction",
    "BatonError",
    "Client",
    "Message",
    "NoRoom",
    "NotAllowed",
    "NotConnected",
    "OutcomeUnknown",
    "Refused",
    "RolledBack",
    "Subscription",
    "Transaction",
]
