"""A whole conversation with each protocol's handler, and then a takeover by the next master."""

from batonmq.core.records import Stored, read_records
from batonmq.core.snapshot import restore_part, take_snapshot
from batonmq.core.state import State
from batonmq.model.errors import BatonError
from batonmq.wire.link import bridge, spark
from batonmq.wire.link.framing import encode_frame
from tests.fuzz import seeds
from tests.fuzz.outlets import deliver
from tests.fuzz.registry import target
from tests.support.conversations import Served, link

BREAK = b"\xc1\xc1"  # Where the client waits for the broker. MessagePack never uses this byte.


def converse(pieces):
    """Only the connection may end in an error: all that follows it must work."""
    site = Served(seeds.HERE)
    site.client().send("y", "for a bridge")
    try:
        line = site.dial()
        for piece in pieces:
            line.say(piece)
            site.advance(0.03)
        line.close()
        site.advance(10)
        site.take_over()
        site.advance(100)
        restored = State()
        for part in take_snapshot(site.broker.state):
            restore_part(restored, part)
    except BatonError as error:
        raise AssertionError("the error would have stopped the whole broker") from error
    for position, payload in site.batches.items():
        for record, _, _ in read_records(payload, position):
            if isinstance(record, Stored):
                deliver(record.message)
    if line.error:
        raise line.error


def session(conversations, *vocabulary):
    return target(lambda: map(BREAK.join, conversations()), BatonError, vocabulary=vocabulary)


def split(data):
    return [piece for piece in data.split(BREAK) if piece]


@session(seeds.stomp_conversations, "protocols/stomp", "core/schedule.py")
def stomp_session(data):
    converse(split(data))


@session(seeds.openwire_conversations, "core/advisories.py")
def openwire_session(data):
    converse(split(data))


@session(seeds.mqtt_conversations, "protocols/mqtt/topics.py")
def mqtt_session(data):
    converse(split(data))


@session(seeds.amqp_conversations, "protocols/amqp")
def amqp_session(data):
    converse(split(data))


def unframed(frames):
    return lambda: [[encode_frame(frame)[4:] for frame in frames()]]


def converse_on_link(service, data):
    converse([*link(service), *(len(piece).to_bytes(4) + piece for piece in split(data))])


@session(unframed(seeds.spark_requests))
def spark_session(data):
    converse_on_link(spark.SERVICE, data)


@session(unframed(seeds.bridge_frames), "model/destination.py")
def bridge_session(data):
    converse_on_link(bridge.SERVICE, data)
