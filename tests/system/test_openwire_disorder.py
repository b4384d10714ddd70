"""Well-formed OpenWire commands in any order get answers, and never a fault in the broker."""

import random

import pytest

from batonmq.wire.openwire import commands as c
from batonmq.wire.openwire.format import WireFormat
from tests.support.openwire import RawClient

DESTINATIONS = [
    c.Queue("a"),
    c.Queue("a,b,topic://t"),
    c.Queue(">"),
    c.Queue("ActiveMQ.DLQ"),
    c.Queue("Consumer.x.VirtualTopic.v"),
    c.Topic("t"),
    c.Topic("VirtualTopic.v"),
    c.Topic("ActiveMQ.Advisory.>"),
    c.TempQueue("ID:raw:1"),
    c.TempTopic("ID:raw:2"),
    c.Queue(""),
]
CONSUMERS = [c.ConsumerId("ID:raw", session, n) for session in (1, 2) for n in (1, 2)]
TRANSACTIONS = [
    c.LocalTransactionId(1, c.ConnectionId("ID:raw")),
    c.LocalTransactionId(-1, None),
    c.XaTransactionId(1, b"g", b"b"),
    c.XaTransactionId(-1, None, None),
]
EXTREMES = [0, 1, -1, 2**63 - 1, -(2**63)]


def do_something(client, dice):
    pick = dice.choice
    destination, consumer, transaction = pick(DESTINATIONS), pick(CONSUMERS), pick(TRANSACTIONS)
    maybe_transaction = pick([None, transaction])
    received = [each.message_id for each in client.dispatched[-6:] if each] + [None]
    match dice.randrange(12):
        case 0 | 1 | 2:
            return client.send(
                dice.randrange(10**6),
                pick([b"x", None]),
                destination,
                maybe_transaction,
                expires=pick(EXTREMES),
                timestamp=pick(EXTREMES),
                priority=pick([-128, 4, 127]),
                group=pick([None, "g"]),
                group_sequence=pick([0, -1]),
                compressed=pick([False, True]),
                reply_to=pick([None, destination]),
            )
        case 3:
            return client.call(
                c.ConsumerInfo,
                consumer,
                dice.random() < 0.2,
                destination,
                pick([-1, 0, 2, 100]),
                selector=pick([None, "JMSPriority > 4"]),
                subscription=pick([None, "d", ""]),
                exclusive=dice.random() < 0.2,
            )
        case 4 | 5:
            ends = pick(received), pick(received)
            ack = maybe_transaction, consumer, dice.randrange(8), *ends, pick([-1, 1, 2, 9])
            return client.call(c.MessageAck, None, *ack)
        case 6 | 7:
            step = pick([0, 0, *range(9)])
            return client.call(c.TransactionInfo, None, pick([transaction] * 9 + [None]), step)
        case 8:
            target = pick([consumer, c.SessionId("ID:raw", 2), c.ProducerId(None, 1, 1)])
            return client.call(c.RemoveInfo, target, pick(EXTREMES))
        case 9:
            return client.call(c.DestinationInfo, None, destination, dice.randrange(3))
        case 10:
            if dice.random() < 0.5:
                return client.call(c.MessagePull, consumer, None, pick(EXTREMES))
            return client.call(c.ConsumerControl, None, False, consumer, pick([-1, 0, 5]))
    return client.call(c.RemoveSubscriptionInfo, None, pick(["d", None]), None)


@pytest.mark.parametrize("seed", range(2))
def test_commands_in_any_order(brokers, seed):
    master, standby = brokers.pair()
    dice, offer = random.Random(seed), WireFormat(tight=True, cache_size=8)
    for _ in range(10):
        with RawClient(master.address(), offer=offer) as client:
            assert client.log_in(client_id="app", reconnecting=dice.random() < 0.5) is None
            for _ in range(200):
                failure = do_something(client, dice)
                assert failure is None or failure.class_name.startswith("javax."), failure
    master.kill()
    standby.wait_for("master")
    with RawClient(standby.address()) as client:
        client.log_in()
        assert client.send(10**7) is None
        assert client.browse() == [b"x"]
