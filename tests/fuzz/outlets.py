"""Whatever message gets in, every protocol must deliver it or say why it cannot."""

from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from batonmq.core import records
from batonmq.model.errors import BatonError
from batonmq.protocols.mqtt import messages as mqtt
from batonmq.protocols.openwire import messages as openwire
from batonmq.protocols.stomp.messages import message_frame
from batonmq.protocols.stomp.names import Names
from batonmq.wire.amqp.outbound import encode_message
from batonmq.wire.mqtt.fields import property_list
from batonmq.wire.openwire.encoder import Encoder
from batonmq.wire.openwire.format import WireFormat
from tests.support.core import Core

NOW = 1_000_000


@cache
def _consumer():
    client = Core().client()
    client.send("q", "a stand-in")
    return client.subscribe("q").deliveries[0], Names(client.session, "1.2")


def store_and_deliver(message):
    encoded = records.encode(records.Stored(1, [], message))
    try:
        stored = records.read_message(records.header_for(encoded) + encoded, 0)
    except records.UnreadableRecord as error:
        raise AssertionError("a message was stored that cannot be read back") from error
    deliver(stored)


def deliver(message):
    dead_letter = replace(message, original_destination="queue://q", expires=0)
    for outlet in (_by_stomp, _by_openwire, _by_mqtt, _by_amqp):
        with suppress(BatonError):
            outlet(message)
    with suppress(BatonError):
        _by_amqp(dead_letter)  # For which the sender's own sections are rewritten.


def _by_stomp(message):
    delivery, names = _consumer()
    message_frame(message, delivery, "", names, "1.2")


def _by_openwire(message):
    Encoder(WireFormat()).encode(openwire.to_wire(_consumer()[0], message, NOW))


def _by_mqtt(message):
    property_list(mqtt.properties_of(message, mqtt.native_of(message), NOW))


def _by_amqp(message):
    encode_message(message, "queue://q", 0, NOW)
