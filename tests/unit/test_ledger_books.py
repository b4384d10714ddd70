"""The books of the demo and the drill notice each kind of fault."""

from batonmq.client import Message
from batonmq.client.ledger import Books, body_of


def delivery(number, *, sender=0, stored_as=None, redelivered=False, body=None):
    headers = {"number": str(number), "sender": str(sender)}
    body, identity = body or body_of(number), stored_as or f"id{number}"
    return Message(body, "queue://q", headers, identity, None, redelivered, "", None)


def test_each_kind_of_fault_is_counted():
    books = Books()
    for number, now in enumerate([10, 10.1, 12.6, 12.7, 12.8, 12.9], 1):
        books.confirm(number, now)
    for message in (
        delivery(3),
        delivery(2, sender=1),  # Senders are not in order with each other.
        delivery(1),
        delivery(3, redelivered=True),
        delivery(3),
        delivery(2, sender=1, stored_as="another id"),
        delivery(4, body=b"?"),
    ):
        books.enter(message)
    assert (books.lost, books.reordered, books.damaged, books.stored_twice) == (2, 1, 1, 1)
    assert (books.flagged_repeats, books.unflagged_repeats) == (1, 1)
    assert books.outage == 2.5 and not books.balanced
