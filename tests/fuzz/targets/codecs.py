"""The wire codecs alone. The first byte chooses a dialect."""

from batonmq.core.records import encode
from batonmq.ha.replication import frames as replication
from batonmq.ha.replication.history import Term
from batonmq.journal.base import Batch
from batonmq.journal.directory.epochs import Mark
from batonmq.model.errors import ProtocolError, Refused
from batonmq.model.message import BodyKind, Encoding, Message
from batonmq.network.link import DECODER as BRIDGE
from batonmq.network.receiving import read_forwarded
from batonmq.wire import stomp as stomp_wire
from batonmq.wire.amqp import frames as amqp_wire
from batonmq.wire.amqp.inbound import parse_message
from batonmq.wire.link import framing, spark
from batonmq.wire.mqtt.packets import MqttError
from batonmq.wire.mqtt.reader import PacketReader
from batonmq.wire.openwire.body import decode_body, encode_body, pack_native
from batonmq.wire.openwire.decoder import Decoder
from batonmq.wire.openwire.encoder import Encoder
from tests.fuzz import seeds
from tests.fuzz.outlets import NOW, store_and_deliver
from tests.fuzz.registry import target
from tests.fuzz.targets.stored import INVENTORY

MAX_FRAME_SIZE = 2048
LINK_DECODERS = [
    BRIDGE,
    spark.REQUESTS,
    replication.DECODER,
    framing.decoder_for(spark.REPLIES | framing.Hello | framing.Welcome),
]


def chosen(options, data):
    return options[data[0] % len(options)] if data else options[0]


def read_however_split(begin, data):
    """`begin` makes a reader's `feed` and `take`. Frames must not depend on how bytes arrive."""

    def read(step):
        (feed, take), frames = begin(), []
        try:
            for start in range(1, len(data), step):
                feed(data[start : start + step])
                frames += iter(take, None)
        except ProtocolError as error:
            return frames, error
        return frames, None

    (whole, error), (split, _) = read(len(data) + 1), read(37)
    assert repr(whole) == repr(split)  # NaN differs from itself.
    if error:
        raise error


def joined(conversations, dialect=0, skip=0):
    return [bytes([dialect]) + b"".join(each[skip:]) for each in conversations]


@target(lambda: joined(seeds.stomp_conversations()), ProtocolError, vocabulary=["wire/stomp.py"])
def stomp_frames(data):
    def begin():
        reader = stomp_wire.FrameReader(MAX_FRAME_SIZE)
        reader.version = chosen(["1.2", "1.1", "1.0"], data)
        return reader.feed, reader.next_frame

    read_however_split(begin, data)


def openwire_seeds():
    for dialect, wire_format in enumerate(seeds.WIRE_FORMATS):
        for script in seeds.openwire_scripts():
            yield bytes([dialect]) + b"".join(map(Encoder(wire_format).encode, script))


@target(openwire_seeds, ProtocolError)
def openwire_frames(data):
    def begin():
        decoder = Decoder(MAX_FRAME_SIZE)
        decoder.use(chosen(seeds.WIRE_FORMATS, data))
        return decoder.feed, decoder.next_command

    read_however_split(begin, data)


def body_seeds():
    for content in ("é\0\U0001f600", b"bytes", seeds.VALUES, [*seeds.VALUES.values()]):
        kind, body = encode_body(content)
        yield bytes([kind]) + body
    for message in seeds.messages():
        if message.encoding is Encoding.OPENWIRE:
            yield bytes([message.kind + 22 * len(BodyKind)]) + message.body


@target(body_seeds, ProtocolError)
def openwire_bodies(data):
    message = Message("queue://q", data[1:], chosen(list(BodyKind), data))
    message.encoding, message.native = Encoding.OPENWIRE, pack_native(data[:1] > b"\x7f")
    if isinstance(content := decode_body(message), dict):
        message.properties = content
    store_and_deliver(message)


@target(lambda: joined(seeds.mqtt_conversations()), MqttError)
def mqtt_packets(data):
    def begin():
        reader = PacketReader(MAX_FRAME_SIZE, chosen([5, 4, 3], data))
        return reader.feed, reader.next_packet

    read_however_split(begin, data)


@target(lambda: joined(seeds.amqp_conversations(), skip=1), ProtocolError)
def amqp_frames(data):
    def begin():
        reader = amqp_wire.FrameReader(MAX_FRAME_SIZE)
        return reader.feed, reader.next_frame

    read_however_split(begin, data)


@target(seeds.amqp_payloads, ProtocolError, Refused, vocabulary=["wire/amqp/jms.py"])
def amqp_messages(data):
    store_and_deliver(parse_message(data, "queue://q", NOW))


def link_seeds():
    batch = Batch(64, 0, 1, 1, 1, b"payload")
    copying = [INVENTORY, replication.Append(batch), replication.Confirmed(Mark(9, 1), 0, True)]
    copying += [replication.FetchCheckpoint(Term(), INVENTORY.checkpoints[0], 0, 64)]
    replies = [spark.Records(1, "q", [], [0], [0], [b"x"]), framing.Failure("Refused", "no")]
    scripts = seeds.bridge_frames(), seeds.spark_requests(), copying, replies
    for dialect, frames in enumerate(scripts):
        for frame in frames:
            yield bytes([dialect]) + framing.encode_frame(frame)[4:]


@target(link_seeds, ProtocolError)
def link_frames(data):
    """The length is always right, or few inputs would get as far as the fields."""
    reader = framing.LinkReader(chosen(LINK_DECODERS, data), MAX_FRAME_SIZE, called=True)
    reader.feed(framing.OPENING + len(data[1:]).to_bytes(4) + data[1:])
    if isinstance(frame := reader.next_frame(), framing.Failure):
        frame.error()
    elif isinstance(frame, replication.Inventory):
        len(frame.history)


@target(lambda: map(encode, seeds.messages()), ProtocolError, Refused)
def bridged_messages(data):
    message = read_forwarded(data)
    message.destination, message.advisory = "queue://q", None
    store_and_deliver(message)
