"""A deposed master that does not know it yet must not deny what its successor has confirmed."""

import asyncio

import pytest

from batonmq.wire.link.spark import Attach, Claim, Grip
from batonmq.wire.openwire import commands as wire
from batonmq.wire.openwire.commands import TransactionStep as Step
from tests.sim.bridged import BridgedGroup
from tests.sim.group import PORT
from tests.sim.ledger import Broken, Ledger
from tests.sim.mix.stream import SparkLink
from tests.sim.mix.xa import OpenWire

XID = wire.XaTransactionId(1, b"transfer", b"")


async def dial(speaks, member):
    _, link = await asyncio.get_running_loop().create_connection(speaks, member.name, PORT)
    await link.log_in("client")
    return link


@pytest.fixture
def masters(world):
    """The first is frozen, with a hung disk that will keep it from noticing the second."""
    group = BridgedGroup(world, "ab", Ledger())
    old, new = group.start()
    old.disk.stall()
    old.process.freeze()
    world.wait_until(lambda: new.is_master, "the takeover")
    return old, new


@pytest.mark.parametrize("step", [Step.RECOVER, Step.COMMIT_TWO_PHASE, Step.ROLLBACK], ids=repr)
def test_it_says_nothing_of_a_branch_that_was_prepared_since(world, masters, step):
    """Told that it is over, a manager forgets its decision, and later rolls the branch back."""
    old, new = masters

    async def prepare_then_ask():
        link, producer = await dial(OpenWire, new), wire.ProducerId("client", 1, 1)
        await link.step(XID, Step.BEGIN)
        head = producer, wire.Queue("orders"), XID, None, wire.MessageId(None, producer, 1)
        await link.call(wire.BytesMessage, *head, persistent=True)
        await link.step(XID, Step.PREPARE)
        old.process.thaw()
        link = await dial(OpenWire, old)
        with pytest.raises(ConnectionError):
            await link.step(XID, step)
        assert (await (await dial(OpenWire, new)).step(None, Step.RECOVER)).data == (XID,)

    world.spawn("client").complete(prepare_then_ask())


def test_it_does_not_end_a_query_whose_cursor_is_newer(world, masters):
    old, new = masters

    async def attach_then_claim():
        link = await dial(SparkLink, new)
        grip = (await link.call(Attach("query", "queue://orders", "me", None, False))).grip
        old.process.thaw()
        link = await dial(SparkLink, old)
        with pytest.raises(ConnectionError):
            await link.call(Claim(grip, 1, None))
        with pytest.raises(Broken, match="was dropped"):  # A real master still refuses.
            await (await dial(SparkLink, new)).call(Claim(Grip("other", "1.1", 1), 1, None))

    world.spawn("client").complete(attach_then_claim())
